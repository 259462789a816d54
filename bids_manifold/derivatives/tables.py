"""This module writes and reads tables and their sidecars."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_manifold.derivatives.columns import TEXT_COLUMNS, Table
from bids_manifold.errors import DataError
from bids_manifold.files import write_file, write_json

# These match where a spreadsheet could see a formula begin. Apostrophes are skipped, so that text which already starts
# with one gets another, and reading can always take exactly one away.
_CELL_START, _FORMULA = r"(?:^|(?<=[\t\r\n]))", r"(?=['\s]*[=+\-@\uff1d\uff0b\uff0d\uff20])"
_NEGATIVE_NUMBER = re.compile(r"-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def _escaped(text: str) -> str:
    """Put an apostrophe before anything that looks like a formula, so that a spreadsheet takes it for text."""
    return text if _NEGATIVE_NUMBER.fullmatch(text) else re.sub(_CELL_START + _FORMULA, "'", text)


def _unescaped(text: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", "", text)


def _with_text_changed(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """Apply `change` to the headings and to every cell that is text."""
    table = table.rename(columns=change)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = table.iloc[:, position]
            texts = (cell for cell in cells.unique() if isinstance(cell, str))
            if changes := {text: changed for text in texts if (changed := change(text)) != text}:
                table.isetitem(position, cells.map(lambda cell, changes=changes: changes.get(cell, cell)))
    return table


def as_tsv(table: pd.DataFrame) -> str:
    table = _with_text_changed(table, _escaped)
    return table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.6g", lineterminator="\n")


def _numbers(values: np.ndarray, first_format: str) -> str:
    """Return the rows as text. Formatting each row at once is several times as fast as pandas."""
    line = first_format + "\t%.6g" * (values.shape[1] - 1) + "\n"
    return "".join(line % tuple(row.tolist()) for row in values).replace("nan", "n/a")


def _write(path: Path, kind: Table, columns: Sequence[str], text: str, metadata: Mapping[str, Any]) -> None:
    described_columns = {_escaped(column): kind.describe(column) for column in columns}
    described_table = {"Description": kind.description, "Columns": list(map(_escaped, columns))}
    # The metadata come last, so that a region cannot displace them by its name.
    write_json(path.with_suffix(".json"), {**described_columns, **described_table, **metadata})
    write_file(path, text)


def write_table(path: Path, kind: Table, table: pd.DataFrame, metadata: Mapping[str, Any]) -> None:
    is_matrix = kind.suffix == "relmat"
    text = as_tsv(table[:0]) + _numbers(table.to_numpy(), "%.6g") if is_matrix else as_tsv(table)
    _write(path, kind, list(table.columns), text, metadata)


def write_series(
    path: Path, kind: Table, onsets: np.ndarray, columns: Sequence[str], values: np.ndarray, metadata: Mapping[str, Any]
) -> None:
    """Write a numeric table with onsets."""
    columns, body = ["onset", *columns], _numbers(np.column_stack([onsets, values]), "%.10g")
    _write(path, kind, columns, as_tsv(pd.DataFrame(np.empty((0, len(columns))), columns=columns)) + body, metadata)


def read_series(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a numeric table's onsets, and its other columns."""
    try:
        values = pd.read_csv(path, sep="\t", dtype=float).to_numpy()
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: cannot be read ({error}). Run participant with --overwrite.") from error
    return values[:, 0], values[:, 1:].astype(np.float32)


def read_table(path: Path) -> pd.DataFrame:
    """Read a table. Labels stay as the user typed them, even where they look like numbers or like NA."""
    labels = dict.fromkeys(TEXT_COLUMNS, str)
    try:
        table = pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False, dtype=labels)
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: cannot be read ({error}). Run its level again with --overwrite.") from error
    return _with_text_changed(table, _unescaped)
