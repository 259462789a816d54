"""This module reads an output folder's tables into DataFrames."""

import difflib
from functools import cached_property
from pathlib import Path

import pandas as pd

from bids_manifold.console import abbreviated
from bids_manifold.derivatives.columns import RUN_TABLES
from bids_manifold.derivatives.dataset import group_folder
from bids_manifold.derivatives.ownership import written_group_files
from bids_manifold.derivatives.runs import RunOutputs, recorded_runs
from bids_manifold.derivatives.tables import read_table
from bids_manifold.errors import MissingInputError, NoMatchError


class Outputs:
    """`load_outputs` returns this view of an output folder. A table is read only when it is asked for.

    Attributes
    ----------
    folder : Path
        The output folder.
    group_tables : list of str
        The names that `group` takes.

    Examples
    --------
    >>> outputs = bids_manifold.load_outputs("out")
    >>> "classification" in outputs.group_tables
    True
    """

    def __init__(self, folder: Path, analysis_label: str | None) -> None:
        self.folder = folder
        files = written_group_files(group_folder(folder, analysis_label))
        tables = sorted(path for path in files if path.suffix == ".tsv" and path.exists())
        self._group = {path.stem.rpartition("_")[0].removeprefix("desc-"): path for path in tables}
        self.group_tables: list[str] = list(self._group)

    @cached_property
    def _finished(self) -> list[RunOutputs]:
        return [outputs for outputs in recorded_runs(self.folder) if outputs.record()]

    def _why_none(self, kind: str, wanted: dict[str, str]) -> str:
        """Say why no run has this table and these entities, and what there is instead."""
        if not self._finished:
            return "has no finished run. Run the participant level first."
        for key, value in wanted.items():
            if not (values := sorted({run.entities[key] for run in self._finished if key in run.entities})):
                keys = sorted({key for run in self._finished for key in run.entities})
                return f"its runs have no entity {key}. Choose by {', '.join(keys)}."
            if value not in values:
                return f"no finished run has {key}={value!r}. Choose one of: {abbreviated(values, 20)}."
        if not (matching := [run for run in self._finished if wanted.items() <= run.entities.items()]):
            return f"no finished run has all of {wanted}. runs() lists the runs that there are."
        kinds = [name for name in RUN_TABLES if matching[0].table(name).is_file()]
        return f"the runs have no table {kind}. Choose one of: {', '.join(kinds)}."

    def group(self, name: str) -> pd.DataFrame:
        """Return a table of the group level.

        Parameters
        ----------
        name : str
            One of `group_tables`, such as "classification" or "task-movie_desc-mean".

        Examples
        --------
        >>> table = outputs.group("classification")
        """
        if not self._group:
            raise NoMatchError(f"{self.folder}: has no group tables. Run the group level, or give analysis_label=.")
        if name not in self._group:
            nearest = difflib.get_close_matches(str(name), self._group, len(self._group), cutoff=0)
            raise NoMatchError(f"There is no group table {name}. There are: {abbreviated(nearest)}, in group_tables.")
        return read_table(self._group[name])

    def runs(self, kind: str = "quality", **entities: str) -> pd.DataFrame:
        """Return the finished runs' tables of one kind, stacked into one. Each row begins with its run's entities.

        Parameters
        ----------
        kind : str
            "quality", "latent", "velocity", "context" or "regions".
        **entities : str
            Only the runs with these labels.

        Examples
        --------
        >>> latents = outputs.runs("latent", sub="01", task="movie")
        """
        wanted = {key: str(value).removeprefix(f"{key}-") for key, value in entities.items()}
        chosen = [run for run in self._finished if wanted.items() <= run.entities.items() and run.table(kind).is_file()]
        if not chosen:
            raise NoMatchError(f"{self.folder}: {self._why_none(kind, wanted)}")
        tables = [read_table(run.table(kind)) for run in chosen]
        labels = pd.DataFrame(run.entities for run in chosen)
        labels = labels.loc[labels.index.repeat(list(map(len, tables)))].reset_index(drop=True)
        return pd.concat([labels, pd.concat(tables, ignore_index=True)], axis=1)


def load_outputs(folder: str | Path, analysis_label: str | None = None) -> Outputs:
    """Open an output folder, and return it as `Outputs`.

    Parameters
    ----------
    folder : path
        The OUTPUT_DIR of a command.
    analysis_label : str, optional
        The `--analysis-label` of the group analysis to read.

    Examples
    --------
    >>> quality = bids_manifold.load_outputs("out").runs()
    """
    path = Path(folder).expanduser()
    if not (path / "dataset_description.json").is_file():
        raise MissingInputError(f"{path}: not an output folder. Give the OUTPUT_DIR of a command.")
    if analysis_label and not group_folder(path, analysis_label).is_dir():
        labels = sorted(found.name.removeprefix("group-") for found in path.glob("group-*/"))
        cure = f"Choose one of: {abbreviated(labels, 20)}." if labels else "Drop analysis_label=."
        raise MissingInputError(f"{group_folder(path, analysis_label)}: no such analysis. {cure}")
    return Outputs(path, analysis_label)
