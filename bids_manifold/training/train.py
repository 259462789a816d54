"""The `train` level decides which stages are due, and trains them on a bounded sample of the runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch

from bids_manifold.console import abbreviated, log
from bids_manifold.derivatives.fingerprints import fingerprint
from bids_manifold.errors import DataError, NoMatchError
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.headings import family_column, scanning_places
from bids_manifold.inputs.participants import Participants
from bids_manifold.inputs.run import Run, is_rest
from bids_manifold.models.description import Description, Space, Stage
from bids_manifold.models.metadata import Cleaning
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.store import Fitted, Model, pack_stage
from bids_manifold.preparation.failures import Failures
from bids_manifold.preparation.input_space import atlas_files, input_space
from bids_manifold.preparation.source import Source
from bids_manifold.settings import STAGES, CleaningSettings, ContextSettings, FrameSettings, ModelSettings
from bids_manifold.training.context_fits import ContextTrainer
from bids_manifold.training.defaults import with_preset
from bids_manifold.training.frame_encoder import FrameTrainer, latent_size
from bids_manifold.training.sampling import Sample, Sites, assign_roles, draw_sample


def _sites(table: Participants, runs: list[Run]) -> Sites:
    """Return each run's values in the columns of sites and scanners. No other column reaches a network."""
    columns = []
    for name in scanning_places(table.headings):
        try:
            columns.append(table.values(name, (run.entities for run in runs)))
        except DataError as error:
            table.note(f"{error} Until then the context model is trained without {name}, so its traits may reflect it.")
    return dict(zip(runs, zip(*columns, strict=True), strict=True)) if columns else {}


def _without_held_out(
    dataset: Dataset, table: Participants, family_of: Mapping[str, str], conditions: Sequence[str]
) -> Dataset:
    """Leave out everyone who has a run that --hold-out names, and their relatives."""
    named = set()
    for condition in conditions:
        column, _, value = map(str.strip, condition.partition("="))
        cells = table.values(column, (run.entities for run in dataset.runs))
        if not (levels := table.levels_named(column, value, present := sorted(set(filter(None, cells))))):
            raise NoMatchError(
                f"--hold-out {condition}: no run has that value. They have {abbreviated(present, 20) or 'none'}."
            )
        named |= {run.participant for run, cell in zip(dataset.runs, cells, strict=True) if cell in levels}
    families = {family_of[label] for label in named & family_of.keys()}
    runs = [
        run for run in dataset.runs if run.participant not in named and family_of.get(run.participant) not in families
    ]
    if not runs:
        raise NoMatchError("--hold-out leaves no one to train the model on.")
    return replace(dataset, runs=runs) if named else dataset


def draw_samples(
    source: Source, space: Space, settings: ModelSettings, family_of: Mapping[str, str], find_sites: Callable[[], Sites]
) -> tuple[dict[str, Sample], ModelSettings]:
    """Draw the sample of both stages, and settle the defaults. The frame encoder takes only rest, if there is any.

    `find_sites` is called only if a network is told the sites.
    """
    roles, preset = assign_roles(source, family_of, settings.seed), PRESETS[settings.preset]
    rest = [run for run in source.runs if is_rest(run.task)]
    limit = preset.frames[space.kind].runs
    frames, context = (draw_sample(runs, roles, limit, settings.seed) for runs in (rest or source.runs, source.runs))
    settings = with_preset(settings, len({run.participant for run in context.runs["train"]}))
    if "dsvae" in settings.context_model and "context" in settings.stages:
        context = replace(context, sites=find_sites())
    return {"frames": frames, "context": context}, settings


def _samples(dataset: Dataset, space: Space, settings: ModelSettings) -> tuple[dict[str, Sample], ModelSettings]:
    """Draw a dataset's samples, with the families and sites in its table of participants."""
    table = Participants.of(dataset)
    family_of = table.column(name) if (name := family_column(settings.family, table.headings)) else {}
    dataset = _without_held_out(dataset, table, family_of, settings.hold_out)
    return draw_samples(dataset, space, settings, family_of, lambda: _sites(table, dataset.runs))


def _cleaning(settings: CleaningSettings) -> Cleaning:
    return cast(Cleaning, settings.pick(CleaningSettings.names()))


def _stage_settings(stage: str, space: Space, settings: ModelSettings) -> dict[str, Any]:
    """Return the settings that the stage stores. --hold-out is stored only if it is given."""
    held_out = ("hold_out",) if settings.hold_out else ()
    if stage == "context":
        return settings.pick((*ContextSettings.names(), *held_out))
    if settings.frame_weights:
        return {"frame_weights": fingerprint(settings.frame_weights)["sha256"]}
    return settings.pick((*FrameSettings.names(), *held_out)) | {
        "latent_size": latent_size(space, settings.latent_size)
    }


def train_share(
    dataset: Dataset, settings: ModelSettings, device: torch.device, output: Path, failures: Failures
) -> None:
    """Train only the context fits of `--fit-shard`, which a later `train` finds finished."""
    samples, settings = _samples(dataset, space := input_space(dataset, settings), settings)
    trainer = ContextTrainer(dataset, space, samples["context"], settings, device, output, failures)
    if not trainer.train_share(*settings.share("fit_shard")):
        raise DataError(f"No training run has a usable window of {settings.window:g} s. Shorten --window.")
    log.info("When every share is finished, run train with the same settings but without --fit-shard.")


def _plan(
    space: Space, samples: dict[str, Sample], settings: ModelSettings, previous: Model | None
) -> tuple[dict[str, Stage], list[str]]:
    """Return the stages of `previous` that could stay, and the names of those that are due.

    A stage stays if it is not asked for, or if it is unchanged while the other is not.
    """
    stages = {}
    if previous and (previous.description.space, previous.description.cleaning) == (space, _cleaning(settings)):
        stages = dict(previous.description.stages)
    elif previous and (lost := previous.description.stages.keys() - set(settings.stages)):
        raise DataError(
            f"The model's {lost.pop()} stage was trained on other regions or cleaning, and would be lost. "
            "Drop --stages to retrain both, or use a new output folder."
        )

    def unchanged(name: str) -> bool:
        if name not in stages or stages[name].settings != _stage_settings(name, space, settings):
            return False
        return stages[name].training.get("sample_id") in (None, samples[name].identity())

    asked = [name for name in STAGES if name in settings.stages]
    return stages, [name for name in asked if not unchanged(name)] or asked


def assist(
    dataset: Dataset, settings: ModelSettings, device: torch.device, output: Path, previous: Model | None
) -> None:
    """Share the frame encoder's gradient steps as one of torchrun's further processes, and write nothing."""
    samples, settings = _samples(dataset, space := input_space(dataset, settings), settings)
    if "frames" in _plan(space, samples, settings, previous)[1] and not settings.frame_weights:
        FrameTrainer(dataset, space, samples["frames"], settings, device, output, Failures()).train()


def train(
    dataset: Dataset,
    settings: ModelSettings,
    device: torch.device,
    output: Path,
    failures: Failures,
    previous: Model | None,
) -> tuple[Model, set[str]]:
    """Return a dataset's model, and the names of the stages that were trained."""
    samples, settings = _samples(dataset, space := input_space(dataset, settings), settings)
    return train_stages(dataset, space, samples, settings, device, output, failures, previous)


def _fits(frames: FrameTrainer, context: ContextTrainer, due: Sequence[str]) -> dict[str, Fitted | None]:
    """Train the stages that are due, both at once where that is possible."""
    if len(due) == 2 and frames.can_fork:
        with frames.in_a_fork():
            fitted = context.train()
        return {"frames": frames.train(), "context": fitted}
    return {name: (frames if name == "frames" else context).train() for name in due}


def train_stages(
    source: Source,
    space: Space,
    samples: dict[str, Sample],
    settings: ModelSettings,
    device: torch.device,
    output: Path,
    failures: Failures,
    previous: Model | None = None,
) -> tuple[Model, set[str]]:
    """Train the stages that are due on their samples. Return the model, and the names of those stages."""
    stages, due = _plan(space, samples, settings, previous)
    weights = {name: previous.weights[name] for name in stages} if previous else {}
    stored = {name: _stage_settings(name, space, settings) for name in due}
    frames = FrameTrainer(source, space, samples["frames"], settings, device, output, failures)
    context = ContextTrainer(source, space, samples["context"], settings, device, output, failures)
    for name, fitted in _fits(frames, context, due).items():
        if fitted:
            stages[name], weights[name] = pack_stage(fitted, space, stored[name])
            continue
        shortage = f"No training run has a usable window of {settings.window:g} s"
        if "frames" not in settings.stages or name in stages:
            raise DataError(f"{shortage}. Shorten --window.")
        log.warning("%s, so the model has no context stage. A shorter --window would give it one.", shortage)
    description = Description(space, _cleaning(settings), {name: stages[name] for name in STAGES if name in stages})
    return Model(description, weights, atlas_files(source)), set(due)
