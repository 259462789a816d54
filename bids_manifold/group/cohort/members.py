"""A member is a finished run. This module holds members, their exclusions, and their arrays on disk."""

import mmap
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bids_manifold.analyses.trajectories import Track
from bids_manifold.console import progress
from bids_manifold.derivatives.runs import Record, RunOutputs
from bids_manifold.files import writing
from bids_manifold.inputs.run import Run
from bids_manifold.workers import in_workers


@dataclass(frozen=True, eq=False)
class Member:
    """A member of the cohort is one run that the participant level has finished."""

    run: Run
    outputs: RunOutputs
    record: Record

    @property
    def participant(self) -> str:
        return self.run.participant

    @property
    def task(self) -> str:
        return self.run.task

    @property
    def entities(self) -> Mapping[str, str]:
        return self.run.entities

    @property
    def windows(self) -> int:
        return self.record.quality.windows or 0

    @property
    def tr(self) -> float:
        return self.record.tr

    @property
    def frames(self) -> int:
        return self.record.quality.frames

    @property
    def file_hash(self) -> str:
        """Return the SHA-256 hash of the run's input file."""
        return next(iter(self.record.sources.values()))["sha256"]

    def was_fitted_to(self, stage: str) -> bool:
        """Return whether that stage's weights were fitted to the participant's data, and not only validated on them."""
        return self.record.roles.get(stage) == "train"

    def was_in_training(self, stage: str) -> bool:
        """Return whether the participant's data were used to fit or to choose that stage's weights."""
        return self.record.roles.get(stage) in ("train", "validation")


@dataclass
class Exclusions:
    """A step lists here the runs that it leaves out of its analysis."""

    rows: list[list[str]] = field(default_factory=list)  # These are rows of the excluded table.
    failures: dict[str, str] = field(default_factory=dict)  # This maps a run's name to why it was refused.

    def add(self, members: Iterable[Member], analysis: str, reason: str) -> None:
        self.rows += [[f"sub-{member.participant}", member.run.name, analysis, reason] for member in members]

    def extend(self, other: Exclusions) -> None:
        self.rows += other.rows
        self.failures |= other.failures


def families(members: Iterable[Member], family_of: Mapping[str, str]) -> list[str]:
    """Return each run's family. Someone whose family is not known is a family of one."""
    labels = (member.participant for member in members)
    return [f"family {family_of[label]}" if label in family_of else f"sub-{label}" for label in labels]


def task_level(task: str) -> str:
    """Return the task as it is classified, with HCP's rest1 to rest4 as one."""
    return re.sub(r"(?i)^(rest)\d+$", r"\1", task)


def grouped[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Return the values that each key is paired with, in their order."""
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def map_runs[Value](
    compute: Callable[[Member], Value], runs: Sequence[Member], title: str
) -> Iterator[tuple[Member, Value]]:
    """Yield each run in order with its result. Workers compute the results, under a progress bar."""
    with in_workers(compute, runs) as results, progress(title, len(runs)) as advance:
        for member, result in results:
            yield member, result()
            advance()


class Spool:
    """A spool keeps arrays in a temporary file, since they are slow to parse and would not all fit in memory."""

    def __init__(self, file: BinaryIO, folder: Path) -> None:
        self._file, self._folder = file, folder

    def keep(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Write the array, and return a function that reads it back.

        That maps the file, so only the parts that are used are read, and threads and forks may read at once.
        """
        if not array.size:
            return array.copy
        shape, dtype, size, page = array.shape, array.dtype, array.nbytes, mmap.ALLOCATIONGRANULARITY
        with writing(self._folder):
            offset = self._file.seek(-(-self._file.seek(0, 2) // page) * page)
            self._file.write(array.tobytes())
            self._file.flush()

        def read() -> np.ndarray:
            mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset, trackfd=False)
            return np.frombuffer(mapped, dtype).reshape(shape)

        return read


@contextmanager
def spool_in(folder: Path) -> Iterator[Spool]:
    """Yield a spool whose file lies in `folder`. Only errors in opening it are reported as errors of writing."""
    with writing(folder):
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    try:
        yield Spool(file, folder)
    finally:
        with suppress(OSError):  # A full disk has already been reported.
            file.close()


class Tracks:
    """Each run's latents are parsed once and spooled. Their masks and speeds are small, and stay in memory."""

    def __init__(self, members: Sequence[Member], parse: Callable[[Member], Track], spool: Spool) -> None:
        tracks = map_runs(parse, members, "Reading the latents")
        self._spooled = {member: (spool.keep(values), rest) for member, (values, *rest) in tracks}

    def __getitem__(self, member: Member) -> Track:
        read_values, rest = self._spooled[member]
        return Track(read_values(), *rest)

    def speed(self, member: Member) -> np.ndarray:
        """Return the run's speed without reading its latents."""
        _, (*_, speed) = self._spooled[member]
        return speed

    def inner(self, member: Member) -> np.ndarray:
        """Return the mask of the run's inner frames without reading its latents."""
        _, (_, inner, _) = self._spooled[member]
        return inner
