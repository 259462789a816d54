"""A run as it is found, and as it is read."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_manifold.errors import DataError

MAX_FRAMES = 50_000
_ENTITY_ORDER = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part", "chunk")


@dataclass(frozen=True)
class Recording:
    features: np.ndarray  # frames × cortical vertices or regions, as stored
    kept: np.ndarray  # false for a censored frame
    region_names: tuple[str, ...] | None = None  # of regional input with a header
    subcortex: np.ndarray | None = None  # frames × structures, of surface input
    confounds: np.ndarray | None = None  # frames × regressors, of a run that is not yet denoised
    displacement: np.ndarray | None = None  # framewise, mm


@dataclass(frozen=True, eq=False)
class Run:
    entities: Mapping[str, str]  # those that tell acquisitions apart
    path: Path
    kind: str  # surface or regions
    space: str  # the mesh or the atlas
    # The same acquisition may be stored in several versions; the lowest rank is the best.
    version: str
    rank: tuple[object, ...]
    read: Callable[["Run", float], Recording]  # given the threshold for censoring, in mm
    header_tr: Callable[[Path], float] | None = None
    sidecars: tuple[Path, ...] = ()  # the most specific last
    motion: Path | None = None
    outliers: Path | None = None
    denoised: bool = True

    @property
    def name(self) -> str:
        return join_entities(self.entities)

    @property
    def participant(self) -> str:
        return self.entities["sub"]

    @property
    def task(self) -> str:
        return self.entities["task"]

    @property
    def sources(self) -> list[Path]:
        """Every file that shapes the run's results."""
        return [path for path in (self.path, *self.sidecars, self.motion, self.outliers) if path]

    def named_sources(self, root: Path) -> dict[str, Path]:
        return {path.relative_to(root).as_posix(): path for path in self.sources}


def is_rest(task: str) -> bool:
    return task.lower().startswith("rest")


def split_name(name: str) -> tuple[dict[str, str], str]:
    """A BIDS file name's entities and suffix. Entities that BIDS does not define are kept."""
    *pairs, suffix = name.partition(".")[0].split("_")
    return {key: value for key, _, value in (pair.partition("-") for pair in pairs)}, suffix


def join_entities(entities: Mapping[str, str]) -> str:
    keys = [key for key in _ENTITY_ORDER if key in entities] + sorted(entities.keys() - set(_ENTITY_ORDER))
    return "_".join(f"{key}-{entities[key]}" if entities[key] else key for key in keys)


def stimulus_entities(entities: Mapping[str, str]) -> dict[str, str]:
    """What the participant saw in step with others. run-01 and run-1 are the same."""
    stimulus = {key: entities[key] for key in ("ses", "task", "acq", "dir", "run") if key in entities}
    if "run" in stimulus:
        stimulus["run"] = re.sub(r"^0+(?=\d)", "", stimulus["run"])
    return stimulus


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the operating system's complaints about `path` into an error for the user."""
    try:
        yield
    except OSError as error:
        if path.is_symlink() and not path.exists():
            raise DataError(f"{path}: a link to content that is not here. Fetch it with `datalad get`.") from error
        raise DataError(f"{path}: cannot be read ({error.strerror or error}). Check the file's permissions.") from error


def stamp(path: Path) -> tuple[int, int]:
    """The file's size, and when it was last changed, in nanoseconds."""
    with reading(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns
