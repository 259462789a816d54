"""This module checks the runs that a Python program brings, and makes them the runs that the levels read."""

import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.filebasedimages import FileBasedImage
from numpy.typing import ArrayLike

from bids_manifold.console import abbreviated
from bids_manifold.cortex.templates import CORTEX_VERTICES
from bids_manifold.errors import DataError, UsageError
from bids_manifold.inputs import run as inputs
from bids_manifold.inputs.choice import choose
from bids_manifold.inputs.images.surface import SPACE
from bids_manifold.inputs.regions import distinct_names
from bids_manifold.inputs.sidecars import repetition_time
from bids_manifold.inputs.single import run_of
from bids_manifold.models.description import Space
from bids_manifold.options import converted
from bids_manifold.preparation.arrays import run_of_array
from bids_manifold.preparation.source import RunList
from bids_manifold.settings import OPTIONS, DataSettings
from bids_manifold.training.sampling import Sites

# Tables whose file names give no atlas are listed under this name too.
UNNAMED = "unnamed"
NO_TR = "does not say how far apart its frames are. Give the repetition time in seconds, as in tr=2."
_NO_TASK = "task not stated"  # The report prints this where it lists the tasks that a model was trained on.
_FRAME_COUNTERS = ("onset", "time", "frame", "index", "unnamed: 0")


@dataclass(frozen=True, eq=False)
class Run:
    """A run with what is known about it, for `FrameEncoder` and `ContextEncoder`.

    The details travel with the run, so they follow it into every fold of a cross-validation. A file in a BIDS or HCP
    tree gives its own TR, participant and task, but not its site or family.

    Parameters
    ----------
    data : array, DataFrame or path
        Frames × regions, or × 59,412 cortical vertices, in which a row of NaN is a censored frame; or a file.
    tr : float, optional
        The repetition time in seconds, for studies in which it differs between runs.
    participant : optional
        Whose run it is. One person's runs are kept together in training, and the traits are what they share.
        Without it, the run counts as the only one of its person.
    task : str, optional
        If any run's task begins with "rest", the frame encoder trains on those runs only.
    site : optional
        The site or scanner. The context model is told it in training, to keep it out of the traits.
    family : optional
        Relatives are kept together when participants are set aside for validation.

    Examples
    --------
    >>> values = np.random.default_rng(0).standard_normal((150, 20))
    >>> run = bids_manifold.Run(values, tr=0.8, participant="01", site="north")
    """

    data: ArrayLike | str | os.PathLike[str]
    _: KW_ONLY
    tr: float | None = None
    participant: Hashable = None
    task: str | None = None
    site: Hashable = None
    family: Hashable = None


def as_floats(values: Any, called: str, dtype: type | None = None) -> np.ndarray:
    """Return the values as an array of floats. Without `dtype`, single precision stays, so that it is not copied."""
    if isinstance(values, pd.DataFrame):
        values = values.infer_objects()
        if others := [str(name) for name, kind in values.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]:
            raise DataError(f"{called} has columns that are not numbers: {abbreviated(others)}. Drop them.")
        if not all(isinstance(kind, np.dtype) for kind in values.dtypes):
            values = values.to_numpy(float, na_value=np.nan)
    try:
        array = np.asarray(values)
        return array.astype(dtype or (np.float32 if array.dtype == np.float32 else float), copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"{called} is not an array of numbers. Give rows of one length, with NaN for gaps.") from error


def as_list(runs: Any, name: str) -> list[Any]:
    """Return the items of a sequence of runs, after checking that it is not itself one run."""
    is_one = isinstance(runs, str | pd.DataFrame) or (isinstance(runs, np.ndarray) and runs.ndim == 2)
    if isinstance(runs, Mapping):
        raise DataError(f"Expected a list of {name}, not a mapping. Pass list() of its .values().")
    if isinstance(runs, pd.api.typing.DataFrameGroupBy):
        raise DataError(f"Expected a list of {name}, not a groupby. Take its tables: [rows for _, rows in grouped].")
    if is_one or not isinstance(runs, Iterable):
        raise DataError(f"Expected a list of {name}, not one {type(runs).__name__}. Put a single one in a list: [run].")
    if not (items := list(runs)):
        raise DataError(f"The list of {name} is empty. Check how they were selected.")
    return items


def alike_arrays(runs: Any, name: str, shape: str, dtype: type) -> list[np.ndarray]:
    """Return a list of runs as 2-D arrays with the same number of columns. `shape` says in words what each must be."""
    arrays = [as_floats(run, f"{name}[{number}]", dtype) for number, run in enumerate(as_list(runs, name))]
    for number, array in enumerate(arrays):
        if array.ndim != 2 or not array.size or array.shape[1] != arrays[0].shape[1]:
            first = f", and {name}[0] has {arrays[0].shape}" if number else ""
            raise DataError(f"{name}[{number}] has the shape {array.shape}{first}. Give each as {shape}.")
    return arrays


def checked_tr(tr: Any) -> float:
    """Return a repetition time that the setting `tr` would accept."""
    try:
        return converted("tr", OPTIONS["tr"], float(tr))
    except (TypeError, ValueError, UsageError) as error:
        limits = "{:g} to {:g}".format(*OPTIONS["tr"].limits or ())
        raise DataError(f"tr={tr!r} is no repetition time. Give one number of seconds, from {limits}.") from error


def check_form(run: inputs.Run, space: Space) -> None:
    """Refuse a run that a model of this input cannot take."""
    wrong_volume = run.form == "volume" and (run.space != space.template or space.template in ("", SPACE))
    if wrong_volume or (space.kind == "surface" and run.form != "surface"):
        raise DataError(
            f"{run.path}: is a {f'{run.form} {run.space}'.strip()}, but the model takes {space.kind} ({space.name}). "
            "Give the run in that form, or train a model on runs like this one."
        )


def _array_run(data: Any, called: str) -> inputs.Run:
    if isinstance(data, FileBasedImage):
        raise DataError(f"{called} is an image. Give the path of its file, so that its sidecars are found too.")
    values, names = as_floats(data, called), None
    if values.ndim != 2 or not values.size:
        raise DataError(f"{called} has the shape {values.shape}. Give each run as frames × regions.")
    if values.shape[1] > inputs.MAX_REGIONS and values.shape[1] != CORTEX_VERTICES:
        raise DataError(
            f"{called} has {values.shape[1]:,} columns. Give at most {inputs.MAX_REGIONS:,} regions, or the "
            f"{CORTEX_VERTICES:,} cortical vertices with which a CIFTI file begins, with one frame a row."
        )
    if isinstance(data, pd.DataFrame) and not data.columns.equals(pd.RangeIndex(data.shape[1])):
        if str(data.columns[0]).casefold() in _FRAME_COUNTERS:
            raise DataError(f"{called} begins with the column {data.columns[0]!r}, which is no region. Drop it.")
        names = distinct_names(list(map(str, data.columns)))
    return run_of_array(values, names, called)


def _label(value: Any) -> str:
    """Return a detail of a run as text, which is empty if the detail is missing."""
    return "" if pd.isna(value) is True else str(value)


def _readable(given: Run, number: int, settings: DataSettings, volume_space: str) -> inputs.Run:
    called = f"runs[{number}]"
    if isinstance(given.data, str | os.PathLike):
        if (path := Path(given.data).expanduser().absolute()).is_dir():
            raise DataError(f"{path}: is a folder. List the runs' files, as with Path(folder).glob(pattern).")
        run = run_of(path, volume_space, settings)
    elif given.tr is None and settings.tr is None:
        raise DataError(f"{called} {NO_TR} If it differs between runs, wrap each in bids_manifold.Run(run, tr=...).")
    else:
        run = _array_run(given.data, called)
    if given.tr is not None:
        run = replace(run, listed_tr=inputs.StatedTr(run.path, repetition_time(run, checked_tr(given.tr))))
    participant = _label(given.participant).removeprefix("sub-") or run.participant or f"{UNNAMED}{number:06}"
    return replace(
        run, entities={**run.entities, "sub": participant, "task": _label(given.task) or run.task or _NO_TASK}
    )


def readable_runs(runs: Any, settings: DataSettings, volume_space: str = "") -> dict[inputs.Run, Run]:
    """Map each run, as the levels read it, to what the user said of it. They keep their order."""
    described = (run if isinstance(run, Run) else Run(run) for run in as_list(runs, "runs"))
    return {_readable(run, number, settings, volume_space): run for number, run in enumerate(described)}


def _dataset_root(run: inputs.Run) -> Path | None:
    """Return the folder that holds the participant's folder, if the run is a file in one."""
    names = run.participant, f"sub-{run.participant}"
    return next((folder.parent for folder in run.path.parents if folder.name in names), None)


def training_source(runs: Mapping[inputs.Run, Run], settings: DataSettings) -> tuple[RunList, dict[str, str], Sites]:
    """Return the runs to train on, each participant's family, and each run's site.

    The runs are sorted as a dataset's are, so that the order in which participants are listed does not matter.
    """
    tables = (run.space for run in runs if run.form == "table" and run.space)
    atlas = next(tables, settings.atlas if isinstance(settings.atlas, str) else UNNAMED)
    named = {replace(run, space=run.space or atlas) if run.form == "table" else run: said for run, said in runs.items()}
    ordered = sorted(named, key=lambda run: (run.participant, run.name))
    choice = choose(ordered, settings, None)
    if odd := next((run for run in ordered if not choice.takes(run)), None):
        raise DataError(
            f"{odd.path}: is a {odd.form} ({odd.space}), but others are {choice.form}s ({choice.space}). "
            "Give all the runs in one form, with one atlas."
        )
    family_of: dict[str, str] = {}
    for run, said in named.items():
        if (family := _label(said.family)) and family_of.setdefault(run.participant, family) != family:
            raise DataError(f"Participant {run.participant} is in two families. Give all their runs the same one.")
    sites = {run: (_label(said.site) or None,) for run, said in named.items()}
    return RunList(ordered, choice, _dataset_root(ordered[0])), family_of, sites
