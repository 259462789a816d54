"""These types describe a run as it is found, and the parts in which it is read."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bids_manifold.errors import DataError
from bids_manifold.inputs.entities import cohort_of, join_entities, without_zeros
from bids_manifold.settings import STIMULUS_ENTITIES, RunSettings

MAX_FRAMES = 50_000
MAX_REGIONS = 2_000

# An atlas is a file, the name of one in TemplateFlow, or None for the built-in parcels.
Atlas = Path | str | None


class Stored(NamedTuple):
    """This holds the contents of a run's file.

    `values` is frames × regions, vertices or voxels.
    `reduce` is given unless they are regions. From the values and the kept frames, it returns the regions and any
    cortical frames.
    `may_be_transposed` is true for a table without names, which does not say whether a row is a frame or a region.
    """

    values: np.ndarray
    region_names: tuple[str, ...] | None = None
    reduce: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]] | None = None
    may_be_transposed: bool = False


class Noise(NamedTuple):
    """The files beside a run say this about each frame that was acquired.

    `kept` is false for a censored frame, and `stored` for a frame that the run's file lacks.
    `confounds` is frames × regressors, for a run that is not yet denoised.
    `displacement` is framewise, in mm. `mean_displacement` is for a pipeline that gives only the mean.
    `has_spike_regressors` says that the pipeline regressed frames out without saying which.
    """

    kept: np.ndarray
    stored: np.ndarray | None = None
    confounds: np.ndarray | None = None
    displacement: np.ndarray | None = None
    mean_displacement: float | None = None
    has_spike_regressors: bool = False


class StatedTr(NamedTuple):
    """A file states this repetition time."""

    path: Path
    seconds: float


class Companions(NamedTuple):
    """These files accompany a run. The most specific sidecar comes last, and `right` is the other hemisphere."""

    sidecars: tuple[Path, ...] = ()
    right: Path | None = None
    mask: Path | None = None
    confounds: Path | None = None
    confounds_sidecar: Path | None = None
    motion: Path | None = None
    outliers: Path | None = None
    quality: Path | None = None


@dataclass(frozen=True, eq=False)
class Run:
    """A run is one stored version of an acquisition, with the functions that read it.

    `entities` tell acquisitions apart, and `derived` holds the entities that say how the file was processed.
    `form` is surface, volume or table. `space` is the mesh that it is read onto, its template, or its table's atlas.
    `version` names one of the ways in which the acquisition is stored. The version with the lowest `rank` is the best.
    `noise` takes the number of frames in the file.
    `find_companions` is called only for the runs that are used, since most that are found are not.
    `find_source_sidecars` gives the sidecars of the runs that this one was made from, the nearest last.
    `has_regions_in_rows` tells whether the dataset's tables hold one region a row, or None if they do not show it.
    `listed_tr` comes from a table of runs, which counts as a sidecar.
    `fault` says why the run cannot be read.
    """

    entities: Mapping[str, str]
    path: Path
    form: str
    space: str
    version: str
    rank: tuple[int, ...]
    read: Callable[[Run, Atlas], Stored]
    noise: Callable[[Run, int, RunSettings], Noise]
    find_companions: Callable[[], Companions] = Companions
    find_source_sidecars: Callable[[], tuple[Path, ...]] = tuple
    has_regions_in_rows: Callable[[], bool | None] = lambda: None
    header_tr: Callable[[Path], float | None] | None = None
    listed_tr: StatedTr | None = None
    denoised: bool = True
    derived: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None

    @cached_property
    def name(self) -> str:
        return join_entities(self.entities)

    @cached_property
    def companions(self) -> Companions:
        return self.find_companions()

    @cached_property
    def source_sidecars(self) -> tuple[Path, ...]:
        return self.find_source_sidecars()

    @property
    def all_entities(self) -> dict[str, str]:
        return {**self.derived, **self.entities}

    @property
    def participant(self) -> str:
        return self.entities["sub"]

    @property
    def task(self) -> str:
        return self.entities["task"]

    @property
    def cohort(self) -> str | None:
        """This is the age group of the template that a volume is in."""
        return cohort_of(self.derived) if self.form == "volume" else None

    @property
    def has_confounds(self) -> bool:
        return bool(self.companions.confounds or self.companions.motion)

    @property
    def sources(self) -> list[Path]:
        """These are all the files in the dataset that shape the run's results."""
        return [path for path in (self.path, *self.companions.sidecars, *self.companions[1:]) if path]

    def named_sources(self, root: Path) -> dict[str, Path]:
        """Map the path of each source within `root` to its full path."""
        return {path.relative_to(root).as_posix(): path for path in self.sources}


# A search finds a run, or a file that is not one together with the reason.
Found = Run | tuple[Path, str]


def is_rest(task: str) -> bool:
    return task.lower().startswith("rest")


def stimulus_entities(entities: Mapping[str, str], keys: Sequence[str] = STIMULUS_ENTITIES) -> dict[str, str]:
    """Return the entities that say what the participant saw in step with others. run-01 becomes run-1."""
    stimulus = {key: entities[key] for key in ("task", *keys) if key in entities}
    if "run" in stimulus:
        stimulus["run"] = without_zeros(stimulus["run"])
    return stimulus


def natural_order(text: str) -> list[str | int]:
    """Return a key that sorts run-2 before run-10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", text))]


def stimulus_names(runs: Sequence[Run], keys: Sequence[str] = STIMULUS_ENTITIES) -> dict[Run, str]:
    """Name each run's stimulus. Sessions that are labelled by date become each person's visit1, visit2 and so on."""
    sessions = defaultdict(set)
    for run in (run for run in runs if "ses" in run.entities):
        sessions[run.participant].add(run.entities["ses"])
    labels, most = set().union(*sessions.values()), max(map(len, sessions.values()), default=0)
    is_dated = len(labels) > max(2 * most, 3) and all(re.search(r"\d{3}", label) for label in labels)
    names = {}
    for run in runs:
        entities = stimulus_entities(run.entities, keys)
        if is_dated and "ses" in entities:
            visits = sorted(sessions[run.participant], key=natural_order)
            entities["ses"] = f"visit{visits.index(entities['ses']) + 1}"
        names[run] = join_entities(entities)
    return names


def numbered_regions(count: int) -> list[str]:
    """Return names for regions that have none."""
    return [f"region{number:03}" for number in range(1, count + 1)]


def check_size(path: Path, count: int, what: str, limit: int) -> None:
    if not 0 < count <= limit:
        raise DataError(f"{path}: has {count:,} {what}, and the limit is 1 to {limit:,}. Check the file.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the operating system's complaints about `path` into an error for the user."""
    try:
        yield
    except OSError as error:
        if path.is_symlink() and not path.exists():
            raise DataError(f"{path}: a link to content that is not here. Fetch it with `datalad get`.") from error
        raise DataError(f"{path}: cannot be read ({error.strerror or error}). Check the file's permissions.") from error


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Turn any complaint about the image at `path` into an error for the user.

    Every exception counts, since nibabel, expat, zlib and numpy each raise different ones for a damaged file. So only
    the library's calls belong in the block.
    """
    with reading(path):
        path.open("rb").close()
    try:
        yield
    except DataError, MemoryError:
        raise
    except Exception as error:
        if "Only CIFTI-2" in str(error):
            raise DataError(
                f"{path}: a CIFTI-1 file. Convert it: wb_command -file-convert -cifti-version-convert IN 2 OUT"
            ) from error
        raise DataError(f"{path}: not a readable {kind} file; it may be truncated. Download it again.") from error


def stamp(path: Path) -> tuple[int, int]:
    """Return the file's size, and when it was last changed, in nanoseconds."""
    with reading(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns
