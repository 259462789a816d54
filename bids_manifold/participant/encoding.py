"""This module takes one run through the model, and writes its tables and its figure."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bids_manifold import __version__
from bids_manifold.analyses import trajectories
from bids_manifold.console import log
from bids_manifold.derivatives.columns import R2_COLUMNS
from bids_manifold.derivatives.dataset import participant_report
from bids_manifold.derivatives.fingerprints import Fingerprint, fingerprint
from bids_manifold.derivatives.runs import Quality, Record, RunOutputs, RunResults, Scale, recorded_settings
from bids_manifold.errors import DataError
from bids_manifold.files import remove_file
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.events import Event, events_of
from bids_manifold.inputs.layouts import hcp
from bids_manifold.inputs.run import Run
from bids_manifold.inputs.sidecars import start_time
from bids_manifold.models.context.base import ContextModel
from bids_manifold.models.store import Model
from bids_manifold.preparation.loading import LoadedRun, encoded_frames, load_run, window_rows, with_censored_rows
from bids_manifold.series import is_same_sketch, sketch
from bids_manifold.settings import ModelSettings
from bids_manifold.training.reconstruction import Reconstructor
from bids_manifold.training.sampling import ROLES
from bids_manifold.windows import cut_windows
lazy from bids_manifold.participant.figure import RunView, Trajectory, run_figure
lazy from bids_manifold.reports.figures import plane


class Task(NamedTuple):
    """A task computes the stages that are `due` for a run, and keeps those that are `done`."""

    run: Run
    due: list[str]
    done: set[str]
    record: Record | None


class Read(NamedTuple):
    """This holds a run that has been read and cleaned, with the fingerprints of its files.

    `loaded` no longer has the vertices, and `frames` is None if the frames stage is not wanted.
    """

    sources: dict[str, Fingerprint]
    loaded: LoadedRun
    regions: np.ndarray
    frames: Tensor | None
    scale: Scale


@dataclass
class Encoder:
    """An encoder applies one model to a dataset's runs. `read` loads and cleans a run, and `process` does the rest."""

    dataset: Dataset
    output: Path
    model: Model
    settings: ModelSettings
    device: torch.device

    @cached_property
    def reconstructor(self) -> Reconstructor:
        network = self.model.network("frames", self.device)
        return Reconstructor(network, self.model.baselines(), self.model.description.space.kind)

    @cached_property
    def context_networks(self) -> dict[str, ContextModel]:
        fits = self.model.description.stages["context"].fits
        return {name: self.model.network("context", self.device, name) for name in fits}

    def prepare(self) -> None:
        """Load the networks and matplotlib, for workers to share or while the first run is read."""
        _ = run_figure
        for stage in self.settings.stages:
            _ = self.reconstructor if stage == "frames" else self.context_networks

    def _is_same_person(self, run: Run, training: Mapping[str, Any]) -> bool:
        """Tell whether this run's participant is the one of that label whom the model was trained on.

        The model keeps the hash of one of their files. It also keeps a sketch of that run, except in version 0.1.0,
        since the file may have been exported again.
        """
        name, digest = training["witnesses"][run.participant]
        if all(hcp.is_subject(run.participant, path) for path in (Path(name), run.path)):
            return True
        if (trained_file := self.dataset.root / name).is_file() and fingerprint(trained_file)["sha256"] == digest:
            return True
        run_name, stored = training.get("sketches", {}).get(run.participant, (None, []))
        for other in self.dataset.runs:
            # A run that was given as an array has no file, and its name need not be the dataset's.
            if other.name == run_name or (not name and other.participant == run.participant):
                with suppress(DataError):
                    if is_same_sketch(stored, sketch(self._load(other).recording.regions)):
                        return True
        return False

    def _roles(self, run: Run) -> dict[str, str]:
        """Return the participant's part in training each stage."""
        roles = {}
        for name, stage in self.model.description.stages.items():
            split = stage.training.get("split", {})
            role = next((role for role, members in split.items() if run.participant in members), "unseen")
            roles[name] = role if role not in ROLES or self._is_same_person(run, stage.training) else "unseen"
        return roles

    def _load(self, run: Run) -> LoadedRun:
        return load_run(run, self.dataset.input.atlas, self.model.description.space, self.settings, self.device)

    def _quality(self, task: Task, loaded: LoadedRun, split: str) -> Quality:
        """Return the run's quality, with the stored figures of any stage that is not computed again."""
        confounds = loaded.recording.confounds
        stage_of = dict.fromkeys(R2_COLUMNS.values(), "frames") | {"windows": "context"}
        stored = asdict(task.record.quality) if task.record else {}
        return Quality(
            frames=len(loaded.kept),
            frames_kept=int(loaded.kept.sum()),
            mean_fd=loaded.recording.mean_displacement,
            confounds=0 if confounds is None or self.settings.clean == "none" else confounds.shape[1],
            empty_features=loaded.empty_features,
            split=split,
            in_training=split in ROLES,
            **{name: stored[name] for name, stage in stage_of.items() if stage in task.done},
        )

    def _events(self, run: Run, loaded: LoadedRun) -> tuple[Event, ...]:
        """Return the events that shade the figure.

        A bad file is only a warning here, and the group level refuses it.
        """
        try:
            return events_of(self.dataset.tree, run, loaded.tr, len(loaded.kept))
        except DataError as error:
            log.warning("%s", error)
            return ()

    def _trajectory(self, loaded: LoadedRun, frames: Tensor, stored: np.ndarray | None) -> tuple[Trajectory, Tensor]:
        """Return the run's trajectory and its kept frames' latents, which are the `stored` ones if there are any."""
        network = self.reconstructor.network
        if stored is None:
            means = encoded_frames(network, frames, self.settings.clean, self.model.description.cleaning["clean"])
        else:
            means = torch.as_tensor(stored[loaded.kept], device=self.device)
        latents, middle = with_censored_rows(means, loaded.kept), [len(frames) // 2]
        example = torch.cat([frames[middle], network.reconstructions(means[middle])]).cpu().numpy()
        speed = trajectories.speed(trajectories.steps(latents), loaded.tr)
        return Trajectory(latents, speed, example, self.model.description.space.kind == "surface"), means

    def read(self, task: Task) -> Read:
        """Load and clean the run, while another thread hashes its files."""
        log.debug("%s: %s", task.run.name, " and ".join(task.due))
        paths = task.run.named_sources(self.dataset.root)
        with ThreadPoolExecutor(1) as hasher:
            fingerprints = hasher.map(fingerprint, paths.values())
            loaded = self._load(task.run)
            regions, scale = loaded.regions(), loaded.scale()
            frames = loaded.frames() if "frames" in (*task.due, *task.done) else None
            loaded = replace(loaded, recording=replace(loaded.recording, cortex=None))
            return Read(dict(zip(paths, fingerprints, strict=True)), loaded, regions, frames, scale)

    def process(self, task: Task, read: Read) -> None:
        """Compute the stages that are due, and write the run's outputs. No file is touched until all is computed."""
        (run, due, done, _), (sources, loaded, regions, frames, scale) = task, read
        description, outputs, roles = self.model.description, RunOutputs(self.output, run.entities), self._roles(run)
        quality = self._quality(task, loaded, next(iter(roles.values())))
        model_ids = {name: model_id for name, model_id in description.model_ids.items() if name in due or name in done}

        trajectory, onsets, contexts, embeddings = None, np.empty(0), {}, None
        if frames is not None:
            trajectory, means = self._trajectory(
                loaded, frames, outputs.read("latent")[1] if "frames" in done else None
            )
        if "context" in due:
            windows = cut_windows(regions, loaded.tr, self.settings.window, self.settings.step)
            onsets, rows = windows.onsets, window_rows([windows], self.device)
            for name, network in self.context_networks.items():
                states, traits = np.hsplit(network.embed(rows).cpu().numpy(), [network.context_size])
                contexts[name] = states, traits
            quality, embeddings = replace(quality, windows=len(windows)), next(iter(contexts.values()))[0]
        elif "context" in done:
            onsets, embeddings = outputs.read("context")
            embeddings = embeddings[:, : description.stages["context"].primary.architecture["context_size"]]

        is_ordered = embeddings is not None and description.stages["context"].primary.is_ordered
        path = None if embeddings is None or not len(embeddings) else plane(embeddings, is_ordered)
        events, displacement = self._events(run, loaded), loaded.recording.displacement
        fresh = trajectory if "frames" in due else None
        view = RunView(loaded.tr, regions, displacement, events, trajectory, onsets, path)
        with ThreadPoolExecutor(1) as drawer:  # Drawing takes one core, and scoring seldom takes more.
            figure = drawer.submit(run_figure, view, self.settings.print_figures)
            if fresh and frames is not None:
                scores = self.reconstructor.r2(frames, means)
                quality = replace(quality, **{R2_COLUMNS[model]: score for model, score in scores.items()})  # type: ignore[arg-type]
        results = RunResults(
            description.space.networks_by_region,
            None if done else regions,
            fresh.latents if fresh else None,
            fresh.speed if fresh else None,
            onsets,
            contexts,
            self.settings.window,
            figure.result(),
        )
        remove_file(participant_report(self.output, run.participant))
        fits = list(description.stages["context"].fits) if "context" in model_ids else []
        settings = recorded_settings(self.settings)
        record = Record(
            loaded.tr, sources, settings, model_ids, quality, fits, __version__, scale, roles, start_time(run)
        )
        outputs.write(results, record)
