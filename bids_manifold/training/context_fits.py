"""The context stage trains one fit for every variant, size, noise level and seed that the settings list."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from bids_manifold.console import log
from bids_manifold.inputs.run import Run
from bids_manifold.jobs import ThreadLimit, available_cores, is_sharing_cores
from bids_manifold.models.context.covariance_examples import Basis, Examples, Excerpt
from bids_manifold.models.context.covariance_training import Objective, likelihood_gains
from bids_manifold.models.context.paper import Widths
from bids_manifold.models.description import Fit
from bids_manifold.models.metadata import Architecture, FitMetadata, StageMetadata, kept_epoch
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.store import NETWORKS, Fitted, tensors_of
from bids_manifold.models.training import seeded
from bids_manifold.preparation.loading import LoadedRun, window_rows
from bids_manifold.settings import ContextSettings, WindowSettings
from bids_manifold.training.checkpoints import Checkpoint
from bids_manifold.training.sampling import ROLES
from bids_manifold.training.trainer import Trainer
from bids_manifold.windows import SAMPLE_SECONDS, Windows, cut_windows
from bids_manifold.workers import in_workers

VARIANTS: dict[str, tuple[str, Architecture]] = {
    "dsvae": ("covariance", {}),
    "dsvae_gru": ("dsvae", {"encoder": "gru", "independent": False}),
    "dsvae_conv": ("dsvae", {"encoder": "conv", "independent": False}),
    "idsvae": ("dsvae", {"encoder": "gru", "independent": True}),
    "idsvae_conv": ("dsvae", {"encoder": "conv", "independent": True}),
    "lvae": ("lvae", {}),
    "cvae": ("cvae", {}),
}


def planned_fits(settings: ContextSettings) -> list[Fit]:
    """Return every fit to train, with the primary fit first.

    `--search` repeats a fit with every set of widths, except that a network without a GRU needs only one GRU width.
    """
    preset, fits = PRESETS[settings.preset], {}
    sizes = settings.context_size, settings.trait_size, settings.local_size
    for variant, size, traits, local, noise, seed in product(
        settings.context_model, *sizes, settings.training_noise, settings.context_seeds
    ):
        network, options = VARIANTS[variant]
        architecture = Architecture(context_size=size, noise=noise)
        if network in ("covariance", "dsvae"):
            architecture["local_size"] = local
        if network == "covariance":
            architecture["trait_size"] = traits
        fit = Fit(variant, seed, network, architecture | options)
        fits[fit.name] = fit

    def with_widths(fit: Fit) -> list[Fit]:
        if fit.network == "covariance":
            return [fit]
        return [
            replace(fit, architecture=fit.architecture | cast(Architecture, widths._asdict()))
            for widths in (preset.search if settings.search else [preset.widths])
            if fit.network == "dsvae" or widths.gru_width == preset.widths.gru_width
        ]

    return [each for fit in fits.values() for each in with_widths(fit)]


class _Excerpt(NamedTuple):
    """An excerpt holds the windows of a part of one run."""

    participant: str
    site: Hashable
    windows: Windows


class ContextTrainer(Trainer):
    @cached_property
    def _sampled(self) -> tuple[dict[str, list[_Excerpt]], StageMetadata]:
        """Return a random excerpt of every run, by role, and the stage's metadata."""
        settings, sample = self.settings, self.sample
        seconds = PRESETS[settings.preset].context_samples / len(sample.runs["train"]) * SAMPLE_SECONDS
        excerpts: dict[str, list[_Excerpt]] = {role: [] for role in ROLES}
        rng = np.random.default_rng(settings.seed)

        def take(run: Run, loaded: LoadedRun) -> None:
            site = sample.sites.get(run), run.entities.get("acq"), f"{loaded.tr:.3g}"
            parts = sample.parts(run, loaded, shortest=math.ceil(settings.window / loaded.tr))
            for role, regions in [(role, loaded.regions(part)) for role, part in parts]:
                length = min(math.ceil(max(seconds, 2 * settings.window) / loaded.tr), len(regions))
                start = rng.integers(len(regions) - length + 1)
                if windows := cut_windows(regions[start : start + length], loaded.tr, settings.window, settings.step):
                    excerpts[role].append(_Excerpt(run.participant, site, windows))

        metadata = self.read("context model", take)
        metadata["examples"] = sum(len(excerpt.windows) for excerpt in excerpts["train"])
        metadata["sites"] = len({excerpt.site for excerpt in excerpts["train"]})
        if not excerpts["validation"]:
            metadata["holdout"] = "none"
        return excerpts, metadata

    def _examples(self, noise: float) -> tuple[Examples, Examples]:
        """Return the default variant's training and validation examples. Their noise is drawn once, for all seeds."""

        def of(role: str, noise: float, basis: Basis | None = None) -> Examples:
            excerpts = [Excerpt(who, site, window_rows([windows], "cpu")) for who, site, windows in sampled[role]]
            return Examples(excerpts, self.settings.window, self.settings.step, noise, self.device, basis)

        sampled = self._sampled[0]
        with seeded(self.settings.seed), ThreadLimit(1):  # The last digits must not depend on --nprocs.
            training = of("train", noise)
            return training, of("validation", 0, training.basis) if sampled["validation"] else training

    def _checkpoint(self, fit: Fit) -> Checkpoint:
        return self.checkpoint(WindowSettings.names(), fit)

    def _train(self, fit: Fit, position: str, examples: tuple[Examples, Examples] | None) -> None:
        preset, checkpoint, what = PRESETS[self.settings.preset], self._checkpoint(fit), f"context model ({position})"
        with seeded(fit.seed):
            network: Any = NETWORKS[fit.network](**fit.architecture)
            metadata = FitMetadata()
            if examples:
                objective = Objective(network, examples[0].hours).to(self.device)
                curve = self.fit(objective, what, *examples, preset.covariance_recipe, checkpoint)
                objective.write_into(network, examples[0])
                if self._sampled[0]["validation"]:
                    metadata["likelihood_gains"] = likelihood_gains(network, examples[1])
            else:
                training, validation = ([each.windows for each in self._sampled[0][role]] for role in ROLES)
                rows = window_rows(training, self.device), window_rows(validation or training, self.device)
                curve = self.fit(network.to(self.device), what, *rows, preset.context_recipe, checkpoint)
        checkpoint.finish(tensors_of(network), metadata | {"curve": curve})

    def _fits(self) -> list[Fit]:
        channels = Architecture(channels=len(self.space.regions))
        return [replace(fit, architecture=channels | fit.architecture) for fit in planned_fits(self.settings)]

    def train_share(self, index: int = 0, count: int = 1) -> bool:
        """Train every `count`-th fit from `index` on. Return False if no run is as long as a window.

        Small networks gain little from threads, so they train side by side in workers where they can.
        """
        if not self._sampled[0]["train"]:
            return False
        fits, due, examples = self._fits(), [], cache(self._examples)
        for number in range(index, len(fits), count):
            if self._checkpoint(fits[number]).is_finished():
                log.info("Fit %d of %d was finished earlier.", number + 1, len(fits))
            else:
                fit = fits[number]
                shared = examples(fit.architecture["noise"]) if fit.network == "covariance" else None
                due.append((fit, f"fit {number + 1} of {len(fits)}", shared))
        if not self.trains_in_forks:
            for task in due:
                self._train(*task)
            return True
        while due:
            # The frame encoder's cores may come free at any time, so until then only a few fits are begun.
            size = available_cores() if is_sharing_cores() else len(due)
            begun, due = due[:size], due[size:]
            with in_workers(lambda task: self._train(*task), begun) as outcomes:
                for _, finish in outcomes:
                    finish()
        return True

    def train(self) -> Fitted | None:
        """Return the fits, or None if no run is as long as a window.

        For every variant and size, the widths with the lowest mean validation loss over the seeds are kept.
        """
        if not self.train_share():
            return None
        tried: dict[str, dict[Widths, list[Fit]]] = defaultdict(lambda: defaultdict(list))
        for fit in self._fits():
            tried[fit.configuration][Widths._make(map(fit.architecture.get, Widths._fields))].append(fit)

        def loss(fit: Fit) -> float:
            return kept_epoch(self._checkpoint(fit).metadata()["curve"])["validation"]

        fits, tensors, search = {}, dict[str, torch.Tensor](), []
        for name, by_widths in tried.items():
            losses = {widths: float(np.mean([loss(fit) for fit in seeds])) for widths, seeds in by_widths.items()}
            best = min(losses, key=losses.__getitem__)
            for widths, mean_loss in losses.items() if len(losses) > 1 else ():
                search.append({"model": name, **widths._asdict(), "validation_loss": mean_loss, "kept": widths == best})
            for fit in by_widths[best]:
                checkpoint = self._checkpoint(fit)
                fits[fit.name] = replace(fit, training=checkpoint.metadata())
                tensors |= {f"{fit.name}.{key}": value for key, value in checkpoint.tensors().items()}
        metadata = self._sampled[1]
        return Fitted(fits, tensors, metadata | {"search": search} if search else metadata)
