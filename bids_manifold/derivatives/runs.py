"""This module reads and writes one run's outputs, and the record that says they are complete."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np
import pandas as pd

from bids_manifold import __version__
from bids_manifold.derivatives.columns import RUN_TABLES, context_columns, latent_columns
from bids_manifold.derivatives.fingerprints import Fingerprint, unchanged
from bids_manifold.derivatives.ownership import further_fit_tables, is_our_run_table
from bids_manifold.derivatives.tables import read_series, write_series, write_table
from bids_manifold.errors import DataError
from bids_manifold.files import remove_file, write_file, write_json
from bids_manifold.inputs.entities import func_folder, join_entities, split_name
from bids_manifold.inputs.run import Run
from bids_manifold.inputs.sidecars import source_tr
from bids_manifold.settings import RUN_SETTINGS, RunSettings

FORMAT_VERSION = 4
_STAGE_TABLES = {"frames": ("latent", "velocity"), "context": ("context",)}
_RECORD_ENDING = "_record.json"
# Version 0.1.0 knew only these entities, and put any other after them.
_FIRST_RELEASE_ORDER = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part", "chunk")


class RecordedSettings(TypedDict):
    """A record stores the fields of `RunSettings` in this form."""

    clean: str
    band: list[float]
    confounds: str
    fd_threshold: float
    tr: float | None
    dummy_scans: int | None


def recorded_settings(settings: RunSettings) -> RecordedSettings:
    return cast(RecordedSettings, settings.pick(RUN_SETTINGS))


class Scale(NamedTuple):
    """Z-scoring took this out of a run, and comparing two runs must put it back.

    `deviations` has each region's SD, and 0 for an empty region. Their `unit` is "mean signal" or "file". It is None if
    the run came z-scored, so that its scale is lost.
    """

    unit: str | None
    deviations: list[float]


@dataclass(frozen=True)
class Quality:
    """This is the row of a run's quality table. The figures of a stage that was not computed are None."""

    frames: int
    frames_kept: int
    mean_fd: float | None
    confounds: int
    empty_features: int
    split: str
    in_training: bool
    reconstruction_r2: float | None = None
    pca_r2: float | None = None
    ica_r2: float | None = None
    null_r2: float | None = None
    windows: int | None = None
    reconstruction_r2_unsmoothed: float | None = None
    pca_r2_unsmoothed: float | None = None
    ica_r2_unsmoothed: float | None = None
    null_r2_unsmoothed: float | None = None


@dataclass(frozen=True)
class Record:
    """A record says what a run's outputs were made from. It is written last, so it also shows that they are complete.

    `sources` maps each input file's path within the dataset to its fingerprint.
    `model_ids` has the stages that were computed, and `roles` the participant's part in training each stage.
    `fits` names the context stage's fits, the primary first.
    `version` is that of the software, and `start_time` the time of the first frame in seconds.
    """

    tr: float
    sources: dict[str, Fingerprint]
    settings: RecordedSettings
    model_ids: dict[str, str]
    quality: Quality
    fits: list[str]
    version: str
    scale: Scale | None
    roles: dict[str, str]
    start_time: float = 0.0

    def matches_input(self, run: Run, root: Path) -> bool:
        """Tell whether the run's files are unchanged since the record was written.

        The TR is compared too, since it may come from a mapping or another dataset, which have no fingerprints here.
        """
        paths = run.named_sources(root)
        if paths.keys() != self.sources.keys() or not all(unchanged(paths[name], self.sources[name]) for name in paths):
            return False
        with suppress(DataError):
            stated = run.listed_tr or source_tr(run, self.settings["tr"])
            return not stated or round(stated.seconds, 6) == self.tr
        return False

    def made_by(self, model_ids: Mapping[str, str]) -> bool:
        """Tell whether every computed stage comes from the model with these ids."""
        return self.model_ids.items() <= model_ids.items()

    def current_stages(self, run: Run, root: Path, settings: RunSettings, model_ids: Mapping[str, str]) -> set[str]:
        """Return the stages that this model computed, or none if the software, input or settings have changed."""
        is_comparable = self.version == __version__ and self.settings == recorded_settings(settings)
        if is_comparable and self.matches_input(run, root):
            return {stage for stage, _ in self.model_ids.items() & model_ids.items()}
        return set()


@dataclass(frozen=True)
class RunResults:
    """These results were computed anew, and the rest stay on disk as they are.

    `networks` maps each region to its network, and `contexts` each fit to its states and its traits.
    """

    networks: Mapping[str, str | None]
    regions: np.ndarray | None
    latents: np.ndarray | None
    speed: np.ndarray | None
    window_onsets: np.ndarray
    contexts: Mapping[str, tuple[np.ndarray, np.ndarray]]
    window: float
    figure: bytes


def _record(content: dict[str, Any]) -> Record:
    """Make a record of its JSON. Format 2 has no version and no scale, and gives only the role in the first stage."""
    roles = dict.fromkeys(content["model_ids"], content["quality"]["split"])
    content["quality"] = Quality(**content["quality"])
    scale = Scale(**content.pop("scale")) if content.get("scale") else content.pop("scale", None)
    return Record(**{"version": "0.1.0", "roles": roles, **content}, scale=scale)


def _context_kinds(fits: Sequence[str]) -> dict[str, str]:
    """Return the `desc-` label of each fit's table. The primary fit's is `context` alone."""
    return {fit: f"context{fit}" if number else "context" for number, fit in enumerate(fits)}


def table_kinds(stages: Iterable[str], fits: Sequence[str] = ()) -> set[str]:
    """Return the `desc-` labels of the tables that a run has once these stages and context fits are computed."""
    of_stages = (kind for stage in stages for kind in _STAGE_TABLES[stage])
    return {"regions", "quality", *of_stages, *_context_kinds(fits).values()}


@dataclass(frozen=True)
class RunOutputs:
    """This names, reads and writes the files of one run in the output folder."""

    output: Path
    entities: Mapping[str, str]

    @cached_property
    def name(self) -> str:
        """Files that already exist under the first release's order of entities keep their names."""
        name, earlier = join_entities(self.entities), join_entities(self.entities, _FIRST_RELEASE_ORDER)
        earlier_record = func_folder(self.output, self.entities) / (earlier + _RECORD_ENDING)
        return earlier if earlier != name and earlier_record.exists() else name

    def _path(self, ending: str) -> Path:
        return func_folder(self.output, self.entities) / (self.name + ending)

    @property
    def record_file(self) -> Path:
        return self._path(_RECORD_ENDING)

    @property
    def figure(self) -> Path:
        return self.output / f"sub-{self.entities['sub']}" / "figures" / f"{self.name}_desc-overview_bold.png"

    def table(self, kind: str) -> Path:
        return self._path(f"_desc-{kind}_{'stats' if kind == 'quality' else 'timeseries'}.tsv")

    def contexts(self, fits: Sequence[str]) -> dict[str, np.ndarray]:
        return {fit: self.read(kind)[1] for fit, kind in _context_kinds(fits).items()}

    def read(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the onsets and the values of `latent`, `velocity`, `regions` or `context`."""
        onsets, values = read_series(self.table(kind))
        return onsets, values[:, 1:] if kind.startswith("context") else values

    def empty_regions(self, record: Record, count: int) -> np.ndarray:
        """Return the mask of the `count` regions in which the run has no signal."""
        if record.scale:
            return np.array(record.scale.deviations) == 0
        if not record.quality.empty_features:
            return np.zeros(count, bool)
        return ~np.nan_to_num(self.read("regions")[1]).any(axis=0)

    def record(self) -> Record | None:
        """Return the record, or None if it is missing, damaged or lacks one of its files. The run is then redone."""
        try:
            content = json.loads(self.record_file.read_bytes())
            if content.pop("format_version") > FORMAT_VERSION:
                raise DataError(f"{self.record_file}: written in a newer format. Upgrade bids_manifold.")
            record = _record(content)
        except OSError, ValueError, KeyError, TypeError:
            return None
        files = (self.figure, *(path for table in self.tables(record) for path in (table, table.with_suffix(".json"))))
        return record if all(map(Path.exists, files)) else None

    def tables(self, record: Record) -> list[Path]:
        return list(map(self.table, sorted(table_kinds(record.model_ids, record.fits))))

    def write(self, results: RunResults, record: Record) -> None:
        """Write the new results, remove the tables that the record no longer covers, and write the record last."""
        remove_file(self.record_file)
        current = table_kinds(record.model_ids, record.fits)
        dropped = map(self.table, table_kinds(_STAGE_TABLES) - current)
        stale = {*filter(is_our_run_table, dropped), *further_fit_tables(self.table("context"))}
        for table in stale - set(map(self.table, current)):
            remove_file(table)
            remove_file(table.with_suffix(".json"))

        common = {"Sources": [f"bids:source:{name}" for name in record.sources], "Settings": record.settings}
        timing: dict[str, Any] = {"RepetitionTime": record.tr, "SamplingFrequency": 1 / record.tr}
        timing |= {"StartTime": record.start_time} if record.start_time else {}
        onsets = record.start_time + np.arange(record.quality.frames) * record.tr
        if results.regions is not None:
            known = {name: network for name, network in results.networks.items() if network}
            metadata = common | timing | ({"Networks": known} if known else {})
            write_series(
                self.table("regions"), RUN_TABLES["regions"], onsets, list(results.networks), results.regions, metadata
            )
        if results.latents is not None and results.speed is not None:
            metadata = common | timing | {"ModelID": record.model_ids["frames"]}
            columns = latent_columns(results.latents.shape[1])
            write_series(self.table("latent"), RUN_TABLES["latent"], onsets, columns, results.latents, metadata)
            write_series(self.table("velocity"), RUN_TABLES["velocity"], onsets, ["speed"], results.speed, metadata)
        kinds, window_onsets = _context_kinds(record.fits), record.start_time + results.window_onsets
        for fit, (states, traits) in results.contexts.items():
            metadata = common | {"ModelID": record.model_ids["context"], "Fit": fit}
            columns = ["duration", *context_columns(states.shape[1], traits.shape[1])]
            values = np.column_stack([np.full(len(states), results.window), states, traits])
            write_series(self.table(kinds[fit]), RUN_TABLES["context"], window_onsets, columns, values, metadata)
        metadata = common | {"ModelID": record.model_ids.get("frames") or record.model_ids["context"]}
        write_table(self.table("quality"), RUN_TABLES["quality"], pd.DataFrame([asdict(record.quality)]), metadata)
        write_file(self.figure, results.figure)
        content = asdict(record) | {"scale": record.scale and record.scale._asdict()}
        write_json(self.record_file, {"format_version": FORMAT_VERSION, **content})


def recorded_runs(output: Path, participant: str | None = None) -> Iterator[RunOutputs]:
    """Yield the outputs of each run that has a record, for one participant or for all."""
    for folder in [output / f"sub-{participant}"] if participant else sorted(output.glob("sub-*/")):
        for path in sorted(folder.glob(f"**/func/sub-*{_RECORD_ENDING}")):
            yield RunOutputs(output, split_name(path.name)[0])
