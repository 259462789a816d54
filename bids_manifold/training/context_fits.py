"""The context stage trains one fit for every variant, size, noise level and seed that the settings list."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from bids_manifold.console import log
from bids_manifold.models.context.base import Widths, WindowRows
from bids_manifold.models.context.moments_initialisation import initialise_moments
from bids_manifold.models.description import Fit
from bids_manifold.models.metadata import Architecture, FitMetadata, StageMetadata
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.store import NETWORKS, Fitted, tensors_of
from bids_manifold.models.training import best_epoch, seeded
from bids_manifold.preparation.loading import LoadedRun, window_rows
from bids_manifold.settings import ContextSettings, WindowSettings
from bids_manifold.training.checkpoints import Checkpoint
from bids_manifold.training.sampling import ROLES
from bids_manifold.training.trainer import Trainer
from bids_manifold.windows import SAMPLE_SECONDS, Windows, cut_windows
from bids_manifold.workers import in_workers

VARIANTS: dict[str, tuple[str, Architecture]] = {
    "dsvae": ("dsvae", {"encoder": "moments", "independent": False}),
    "dsvae_gru": ("dsvae", {"encoder": "gru", "independent": False}),
    "dsvae_conv": ("dsvae", {"encoder": "conv", "independent": False}),
    "idsvae": ("dsvae", {"encoder": "gru", "independent": True}),
    "idsvae_conv": ("dsvae", {"encoder": "conv", "independent": True}),
    "lvae": ("lvae", {}),
    "cvae": ("cvae", {}),
}
_PAPERS_SEEDS = (1337, 1212, 9999, 42)
# The closed form would be the same for every seed, so each seed draws this share of the training participants.
_DRAWN_SHARE = 0.8
# A stretch is long enough to average a window's noise away, and short enough that states within a run still differ.
_STRETCH_SECONDS = 256


def with_preset[SettingsType: ContextSettings](settings: SettingsType) -> SettingsType:
    """Return the settings with the preset's variant and seeds, where the user gave none."""
    preset = PRESETS[settings.preset]
    seeds = list(dict.fromkeys([settings.seed, *_PAPERS_SEEDS]))[: preset.context_seeds]
    return settings.with_defaults({"context_model": [preset.context_model], "context_seeds": seeds})


def planned_fits(settings: ContextSettings) -> list[Fit]:
    """Return every fit to train, with the primary fit first.

    `--search` repeats a fit with every set of widths, except that a network without a GRU needs only one GRU width.
    """
    preset, fits = PRESETS[settings.preset], {}
    lists = settings.context_model, settings.context_size, settings.local_size, settings.training_noise
    for variant, size, local, noise, seed in product(*lists, settings.context_seeds):
        network, options = VARIANTS[variant]
        architecture = Architecture(context_size=size, noise=noise)
        if network == "dsvae":
            architecture["local_size"] = local
        fit = Fit(variant, seed, network, architecture | options)
        fits[fit.name] = fit
    return [
        replace(fit, architecture=fit.architecture | cast(Architecture, widths._asdict()))
        for fit, widths in product(fits.values(), preset.search if settings.search else [preset.widths])
        if fit.network == "dsvae" or widths.gru_width == preset.widths.gru_width
    ]


class _Excerpt(NamedTuple):
    """An excerpt holds the windows of a part of one run."""

    participant: str
    windows: Windows


class ContextTrainer(Trainer):
    @cached_property
    def _sampled(self) -> tuple[dict[str, list[_Excerpt]], StageMetadata]:
        """Return a random excerpt of every run, by role, and the stage's metadata."""
        settings, sample = self.settings, self.sample
        seconds = PRESETS[settings.preset].context_samples / len(sample.runs["train"]) * SAMPLE_SECONDS
        excerpts: dict[str, list[_Excerpt]] = {role: [] for role in ROLES}
        rng = np.random.default_rng(settings.seed)

        def take(run_role: str, participant: str, run: LoadedRun) -> None:
            parts = sample.parts(run_role, run, shortest=math.ceil(settings.window / run.tr))
            for role, regions in [(role, run.regions(part)) for role, part in parts]:
                length = min(math.ceil(max(seconds, 2 * settings.window) / run.tr), len(regions))
                start = rng.integers(len(regions) - length + 1)
                if windows := cut_windows(regions[start : start + length], run.tr, settings.window, settings.step):
                    excerpts[role].append(_Excerpt(participant, windows))

        metadata = self.read("context model", take)
        metadata["examples"] = sum(len(excerpt.windows) for excerpt in excerpts["train"])
        if not excerpts["validation"]:
            metadata["holdout"] = "none"
        return excerpts, metadata

    def _rows(self, excerpts: list[_Excerpt]) -> WindowRows:
        return window_rows([excerpt.windows for excerpt in excerpts], self.device)

    def _initialise(self, network: Any, fit: Fit) -> list[str]:
        """Set the moment encoder in closed form, and return the participants who were drawn for that."""
        excerpts = self._sampled[0]["train"]
        everyone = sorted({excerpt.participant for excerpt in excerpts})
        shuffled = np.random.default_rng(fit.seed).permutation(everyone).tolist()
        drawn = sorted(shuffled[: round(_DRAWN_SHARE * len(everyone))])
        excerpts = [excerpt for excerpt in excerpts if excerpt.participant in drawn]
        people, stretches, first_stretch = [], [], 0
        for participant, windows in excerpts:
            count = min(max(round(len(windows) * self.settings.step / _STRETCH_SECONDS), 1), len(windows))
            stretches.append(first_stretch + torch.arange(len(windows)) * count // len(windows))
            people.append(torch.full((len(windows),), drawn.index(participant)))
            first_stretch += count
        noise = fit.architecture["noise"]
        initialise_moments(network.encoder, self._rows(excerpts), torch.cat(people), torch.cat(stretches), noise)
        return drawn

    def _checkpoint(self, fit: Fit) -> Checkpoint:
        return self.checkpoint(WindowSettings.names(), fit)

    def _train(self, fit: Fit, position: str) -> None:
        excerpts, preset, checkpoint = self._sampled[0], PRESETS[self.settings.preset], self._checkpoint(fit)
        training = self._rows(excerpts["train"])
        validation = self._rows(excerpts["validation"]) if excerpts["validation"] else training
        metadata, recipe = FitMetadata(), preset.context_recipe
        with seeded(fit.seed):
            network = NETWORKS[fit.network](**fit.architecture).to(self.device)
            if fit.architecture.get("encoder") == "moments":
                metadata["drawn"], recipe = self._initialise(network, fit), preset.closed_form_recipe
            what = f"context model ({position})"
            metadata["curve"] = self.fit(network, what, training, validation, recipe, checkpoint)
        checkpoint.finish(tensors_of(network), metadata)

    def _fits(self) -> list[Fit]:
        channels = Architecture(channels=len(self.space.regions))
        return [replace(fit, architecture=channels | fit.architecture) for fit in planned_fits(self.settings)]

    def train_share(self, index: int = 0, count: int = 1) -> bool:
        """Train every `count`-th fit from `index` on. Return False if no run is as long as a window.

        Small networks gain little from threads, so they train side by side in workers. The paper's networks are large,
        and autograd cannot be forked on a machine with a GPU, so in those cases the fits train in turn.
        """
        if not self._sampled[0]["train"]:
            return False
        fits, due = self._fits(), []
        for number in range(index, len(fits), count):
            if self._checkpoint(fits[number]).is_finished():
                log.info("Fit %d of %d was finished earlier.", number + 1, len(fits))
            else:
                due.append((fits[number], f"fit {number + 1} of {len(fits)}"))
        if self.settings.preset == "paper" or torch.accelerator.is_available():
            for fit, position in due:
                self._train(fit, position)
        else:
            with in_workers(lambda task: self._train(*task), due) as outcomes:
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
            return best_epoch(self._checkpoint(fit).metadata()["curve"])["validation"]

        fits, tensors, search = {}, dict[str, torch.Tensor](), []
        for name, by_widths in tried.items():
            losses = {widths: float(np.mean([loss(fit) for fit in seeds])) for widths, seeds in by_widths.items()}
            best = min(losses, key=losses.__getitem__)
            for widths, mean_loss in losses.items():
                search.append({"model": name, **widths._asdict(), "validation_loss": mean_loss, "kept": widths == best})
            for fit in by_widths[best]:
                checkpoint = self._checkpoint(fit)
                fits[fit.name] = replace(fit, training=checkpoint.metadata())
                tensors |= {f"{fit.name}.{key}": value for key, value in checkpoint.tensors().items()}
        metadata = self._sampled[1]
        return Fitted(fits, tensors, metadata | {"search": search} if self.settings.search else metadata)
