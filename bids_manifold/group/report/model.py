"""The report's section on the model says how its stages were trained."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.console import counted
from bids_manifold.models.description import Description, Stage
from bids_manifold.models.metadata import NETWORK_MARGIN, Epoch, kept_epoch
from bids_manifold.options import as_typed, flag
from bids_manifold.reports.figures import panels, pictured
from bids_manifold.reports.page import Section

_STAGE_NAMES = {"frames": "frame encoder", "context": "context model"}
_CLOSED_FORM = "is the closed form alone"
_HOLDOUTS = {
    "participants": "validated on other participants",
    "run ends": "validated on the ends of the same runs, there being too few participants to hold any out",
    "none": "not validated, the runs being too short to hold anything out",
}


@pictured("The loss in training. The ring marks the weights that training ended with; epoch 0 is the start.")
def _curves_picture(curves: Mapping[str, list[Epoch]]) -> Figure:
    figure, all_axes = panels(len(curves), 2, 2.8)
    for axes, (name, epochs) in zip(all_axes, curves.items(), strict=True):
        curve, best = pd.DataFrame(epochs, dtype=float), kept_epoch(epochs)
        for column in ("training", "validation"):
            axes.plot(curve["epoch"], curve[column], label=column)
        axes.scatter(best["epoch"], best["validation"], s=60, facecolor="none", edgecolor="black", zorder=3)
        if "diverged" in curve:
            axes.axvline(curve["diverged"].max(), color="black", linestyle=":", label="diverged")
        axes.set(title=name[0].upper() + name[1:], xlabel="epoch", ylabel="loss (no unit)")
        axes.locator_params("x", integer=True)
        axes.legend()
    return figure


def _divergences(model: Description) -> Iterator[str]:
    """Yield a warning for every fit whose training diverged."""
    for name, stage in model.stages.items():
        for fit_name, fit in stage.fits.items():
            if (curve := fit.training.get("curve")) and (diverged := curve[-1].get("diverged")):
                kept = kept_epoch(curve)["epoch"]
                network = _STAGE_NAMES[name] + (f" ({fit_name})" if name == "context" else "")
                result = f"has the weights of epoch {kept}, and may be undertrained" if kept else _CLOSED_FORM
                yield (
                    f"The training of the {network} diverged by epoch {diverged}, so it {result}. Check the runs for "
                    "extreme values, and train again with another --seed."
                )


def _as_options(settings: Mapping[str, Any]) -> str:
    """Write the settings as they would be typed on the command line."""
    given = {flag(name): value for name, value in settings.items() if value is not False}
    return " ".join(option if value is True else f"{option} {as_typed(value)}" for option, value in given.items())


def _frame_paragraphs(stage: Stage) -> Iterator[str]:
    if gain := stage.training.get("gain"):
        scores = f"{gain['network']:.3f} for the VAE and {gain['linear']:.3f} for the linear model"
        text = f"In the validation frames, r² is {scores}."
        if stage.settings["frame_model"] == "auto":
            kept = "linear model" if stage.primary.network == "linear" else "VAE"
            text += f" The VAE must lead by {NETWORK_MARGIN}, so the frame encoder is the {kept}."
        yield text
    elif stage.settings.get("frame_model") == "auto":
        yield "With no frames held out to judge a VAE by, the frame encoder is the linear model."


def _context_paragraphs(stage: Stage) -> Iterator[str]:
    if any(fit.has_closed_form_context for fit in stage.fits.values()):
        yield (
            "This context model is from before version 0.3. Its context is a linear map of the window's log covariance,"
            " set in closed form, and mixes states, traits and sites. A new model separates them."
        )
    if any(fit.is_ordered for fit in stage.fits.values()):
        yield (
            "In the context embedding, the states (c1…) are how a person's connectivity changes over time, and the"
            " traits (t1…) how people differ. Each part is in order of importance. In training, the decoder was told"
            f" each window's participant and its site and TR ({counted(stage.training['sites'], 'combination')})."
            " Encoding needs neither."
        )
    if gains := stage.primary.training.get("likelihood_gains"):
        parts = (f"{every:+.2f} for the {part} ({two:+.2f} from the first two)" for part, (two, every) in gains.items())
        yield (
            f"In the validation windows, the log likelihood of a sample changes by {' and '.join(parts)}. Near 0 a "
            "part has found little. Below 0, it holds more of the people who trained it than carries over to others. "
            "The curve below also counts spare dimensions that were dropped, so its validation loss may rise."
        )


def model_section(model: Description) -> Section:
    """Describe the model's input and the training of its stages, with their loss curves."""
    space, curves, folded = model.space, {}, {}
    paragraphs = [
        f"Its input is {space.name}, {'with' if space.kind == 'surface' else 'as'} {len(space.regions)} "
        f"regions. It was trained on runs cleaned with {_as_options(model.cleaning)}, as far as their files allowed."
    ]
    for name, stage in model.stages.items():
        subject, training = f"The {_STAGE_NAMES[name]} (ModelID {stage.model_id})", stage.training
        if not training:
            paragraphs.append(f"{subject} was taken from a checkpoint.")
            continue
        curve = stage.primary.training["curve"]
        is_linear = stage.settings.get("frame_model") == "linear"
        validation = _CLOSED_FORM if is_linear else _HOLDOUTS[training["holdout"] if curve else "none"]
        paragraphs.append(
            f"{subject} was trained on {counted(training['examples'], 'frame' if name == 'frames' else 'window')} of "
            f"{counted(len(training['split']['train']), 'participant')} ({', '.join(training['tasks'])}) with "
            f"{_as_options(stage.settings)}, and {validation}."
        )
        paragraphs += _frame_paragraphs(stage) if name == "frames" else _context_paragraphs(stage)
        if curve:
            curves["the VAE that was tried" if stage.primary.network == "linear" else _STAGE_NAMES[name]] = curve
        if "search" in training:
            folded["The search"] = pd.DataFrame(training["search"])
    pictures = [_curves_picture(curves)] if curves else []
    return Section(paragraphs, list(_divergences(model)), pictures, folded_tables=folded, title="Model")
