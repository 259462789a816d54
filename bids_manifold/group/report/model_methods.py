"""Two paragraphs of the methods say what the frame encoder and the context model are, and how they were trained."""

from collections.abc import Iterator

import pandas as pd

from bids_manifold.console import counted
from bids_manifold.group.cohort.cohort import Cohort
from bids_manifold.models.description import Fit
from bids_manifold.models.metadata import BETA, COMPONENTS, NETWORK_MARGIN, kept_epoch
from bids_manifold.reports.findings import in_words
from bids_manifold.windows import MAX_CENSORED_SHARE, SAMPLE_SECONDS


def _training_sentences(cohort: Cohort, name: str, example_noun: str, is_given: bool) -> Iterator[str]:
    stage = cohort.description.stages[name]
    if not (training := stage.training):
        yield f"Its weights were trained elsewhere, and came from a checkpoint (ModelID {stage.model_id})."
        return
    yield (
        f"It was fitted without labels to {counted(training['examples'], example_noun)} of "
        f"{counted(len(training['split']['train']), 'participant')} ({', '.join(training['tasks'])}; preset "
        f"{stage.settings['preset']}, seed {stage.settings['seed']}, ModelID {stage.model_id})."
    )
    if held_out := " or ".join(stage.settings.get("hold_out", ())):
        yield f"No one with {held_out}, nor any relative, took part in its training."
    fitted_to = len({member.participant for member in cohort.members if member.was_fitted_to(name)})
    if not fitted_to:
        yield "It was trained elsewhere, on none of the participants analysed here, and was applied unchanged."
    else:
        when = "It was trained beforehand and applied unchanged. " * is_given
        yield f"{when}Of the {len(cohort.participants):,} analysed here, it had been fitted to {fitted_to:,}."


def _frame_sentences(cohort: Cohort, is_given: bool) -> Iterator[str]:
    fit = (stage := cohort.description.stages["frames"]).primary
    layers = counted(len(fit.architecture["hidden"]) if "hidden" in fit.architecture else 1, "hidden layer")
    encoder = {
        "convolutional": "a convolutional β-variational autoencoder (Kim et al., 2021)",
        "dense": f"a β-variational autoencoder with {layers} each way (Kim et al., 2021)",
        "linear": "a linear encoder (probabilistic PCA)",
    }[fit.network]
    yield f"Each frame was encoded into {counted(fit.architecture['latent_size'], 'latent')} by {encoder}."
    if stage.training:
        error = "summed over the hemispheres" if cohort.description.space.kind == "surface" else "doubled"
        loss = f"the mean squared error, {error}, plus β/192² times the KL divergence, with β = {BETA}"
        yield f"It minimised {loss}{', in closed form' * (fit.network == 'linear')}."
    yield from _training_sentences(cohort, "frames", "frame", is_given)
    if not (gain := stage.training.get("gain")):
        return
    if fit.network == "linear":
        yield (
            f"A β-variational autoencoder did not beat it by the margin of {NETWORK_MARGIN} in validation (r² "
            f"{gain['network']:.3f} against {gain['linear']:.3f})."
        )
    elif fit.network == "dense" or stage.settings["preset"] != "paper":
        is_refined = kept_epoch(fit.training["curve"])["epoch"]
        ending = "was refined by gradient descent" if is_refined else "gradient descent did not improve on that"
        yield f"It started as probabilistic PCA, and {ending}."


def _configuration(fit: Fit) -> str:
    """Name a fit's variant and sizes."""
    sizes = [counted(fit.architecture["context_size"], "state" if fit.is_ordered else "context dimension")]
    sizes += [counted(fit.trait_size, "trait")] if fit.trait_size else []
    # The default variant's locals follow from its context, so their number shapes no result.
    if "local_size" in fit.architecture and not fit.is_ordered:
        sizes.append(counted(fit.architecture["local_size"], "local dimension"))
    if noise := fit.architecture["noise"]:
        sizes.append(f"training noise of SD {noise:g}")
    return f"variant {fit.variant}, with {in_words(sizes)}"


def _context_sentences(cohort: Cohort, is_given: bool) -> Iterator[str]:
    fit, kind = (
        (stage := cohort.description.stages["context"]).primary,
        "variational autoencoder (Geenjaar et al., 2025)",
    )
    if fit.network in ("covariance", "dsvae"):
        kind = "disentangled sequential autoencoder (Li and Mandt, 2018; Geenjaar et al., 2025)"
    yield (
        f"The regions' series were resampled to {SAMPLE_SECONDS:g} s and cut into windows of "
        f"{stage.settings['window']:g} s, {stage.settings['step']:g} s apart, of which at most "
        f"{MAX_CENSORED_SHARE:.0%} could be censored. Each window's context embedding came from a {kind}, "
        f"{_configuration(fit)}."
    )
    reduced = f" of the regions' {min(len(cohort.description.space.regions), COMPONENTS)} leading principal components"
    if fit.has_closed_form_context:
        yield f"Unlike the published model's, its context is a closed-form linear map of the log covariance{reduced}."
    if fit.is_ordered:
        traits = ", and the traits to explain that of a distant window of the same person given the site and TR"
        yield (
            f"Unlike the published model's, its encoder works on the log covariance{reduced}, and its decoder "
            "is Gaussian. The states were trained to explain the covariance of a nearby window given the participant"
            f"{traits if fit.trait_size else ''}."
        )
    if widths := stage.training.get("search"):
        yield f"Depths, widths and dropout were chosen by their validation loss, in a search of {len(widths)} fits."
    yield from _training_sentences(cohort, "context", "window", is_given)
    if len(seeds := list(dict.fromkeys(str(each.seed) for each in stage.fits.values()))) > 1:
        yield f"It was fitted from each of the seeds {in_words(seeds)}, and the first fit was analysed."
    elif fit.seed != stage.settings["seed"]:
        yield f"Its weights started from seed {fit.seed}."
    if further := list(dict.fromkeys(map(_configuration, stage.fits.values())))[1:]:
        yield f"For comparison we also trained: {'; '.join(further)}."


def model_paragraphs(cohort: Cohort, quality: pd.DataFrame, is_given: bool) -> Iterator[str]:
    """Describe each stage that encoded any run. `is_given` says that the model came from --model."""
    stages = ("frames", _frame_sentences, "reconstruction_r2"), ("context", _context_sentences, "windows")
    for name, describe, column in stages:
        if name in cohort.stages and quality[column].notna().any():
            yield " ".join(describe(cohort, is_given))
