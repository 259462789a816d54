"""This module finds the values and the regions' names in a table of frames × regions."""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from bids_manifold.errors import DataError
from bids_manifold.inputs.motion import without_hash
from bids_manifold.inputs.regions import distinct_names
from bids_manifold.inputs.run import MAX_FRAMES, MAX_REGIONS, Stored
from bids_manifold.inputs.tables import (
    REGION_TABLE,
    Row,
    column_key,
    delimiter_of,
    is_comment,
    is_missing,
    parse_rows,
    read_text,
    to_number,
    to_numbers,
    too_large,
)

_INDEX_HEADINGS = frozenset({"", "unnamed0", "index", "frame", "volume", "timepoint", "time", "onset", "t", "tr"})
_FIRST_ROWS = 60


def _is_values(row: list[str]) -> bool:
    numbers = sum(to_number(cell) is not None for cell in row if cell)
    return not is_comment(row) and (2 * numbers > sum(map(bool, row)) or numbers == len(row))


def _is_label_numbers(row: list[str], following: list[str]) -> bool:
    """Tell whether a row of whole numbers is a header, because they count up or stand above fractions."""
    labels = row[1:] if column_key(row[0]) in _INDEX_HEADINGS else row
    if not all(map(str.isdecimal, labels)) or len(set(labels)) < len(labels):
        return False
    steps = np.diff(list(map(int, labels)))
    fractions = any(not cell.lstrip("-").isdecimal() and not is_missing(cell) for cell in following)
    return fractions or (len(steps) > 1 and bool((steps == 1).all()))


def _split_header(rows: list[Row], path: Path) -> tuple[list[str] | None, list[Row]]:
    """Return the header, if there is one, and the rows of values.

    Titles and comments are dropped, as are the empty cells with which spreadsheets pad every row to the widest.
    """
    rows = rows[: 1 + max((number for number, row in enumerate(rows) if any(row)), default=-1)]
    while rows and all(len(row) > 1 and not row[-1] for row in rows if len(row) > 1) and max(map(len, rows)) > 1:
        rows = [Row(row[:-1] or row, row.number) for row in rows]
    first_values = next((number for number, row in enumerate(rows) if _is_values(row)), None)
    if first_values is None or len(rows) - first_values < 2:
        raise DataError(f"{path}: holds no time series; it may be empty or truncated. Copy or export it again.")
    above = rows[:first_values]
    body = [row for row in rows[first_values:] if not is_comment(row) or len(row) == len(rows[first_values])]
    while above and not any(above[-1]):
        body.insert(0, above.pop())  # pandas writes a censored frame as an empty row.
    if len(body) > 1 and _is_label_numbers(body[0], body[1]):
        return body[0], body[1:]
    if not above or (sum(map(bool, above[-1])) == 1 and len(body[0]) > 1):
        return None, body[next(number for number, row in enumerate(body) if any(row)) if above else 0 :]
    header = [cell.lstrip("# ") for cell in above[-1] if cell != "#"]
    if len(header) == len(body[0]) - 1:
        header.insert(0, "")  # R leaves its row names without a heading.
    if len(header) != len(body[0]):
        if is_comment(above[-1]):
            return None, body
        raise DataError(f"{path}: has {len(header)} headings over {len(body[0])} columns. Separate both with tabs.")
    return header, body


def _is_index(column: np.ndarray, heading: str | None, path: Path) -> bool:
    """Tell whether a column counts frames or seconds, by its heading and its even steps."""
    steps = np.diff(column)
    rising = bool((steps > 0).all())
    even = rising and np.allclose(steps, np.median(steps), rtol=0.05)
    if heading is None or column_key(heading) not in _INDEX_HEADINGS:
        return even and len(column) > 4
    if rising and not even:
        raise DataError(f"{path}: its first column counts frames and skips some. Keep censored frames as rows of n/a.")
    return even


def _without_notes(header: list[str] | None, body: list[Row]) -> tuple[list[str] | None, list[Row], Sequence[int]]:
    """Drop the columns that hold text and no number, unless it is the first and could name the regions.

    The result is the header, the rows, and the positions of the columns that are left.
    """
    if any(len(row) != len(body[0]) for row in body):
        return header, body, range(len(body[0]))

    def is_note(position: int) -> bool:
        if any(to_number(row[position]) is not None and not is_missing(row[position]) for row in body):
            return False
        texts = {row[position] for row in body if not is_missing(row[position])}
        is_index = bool(header and header[0] and column_key(header[0]) in _INDEX_HEADINGS - {"index", "unnamed0"})
        return bool(texts) and (position > 0 or is_index or 2 * len(texts) <= len(body))

    kept = [position for position in range(len(body[0])) if not is_note(position)]
    if len(kept) in (0, len(body[0])):
        return header, body, range(len(body[0]))
    body = [Row((row[position] for position in kept), row.number) for row in body]
    return header and [header[position] for position in kept], body, kept


def _transposed(
    header: list[str] | None, body: list[Row], positions: Sequence[int], path: Path
) -> tuple[list[str], list[Row]]:
    """Transpose a table whose rows start with regions' names and whose headings only count, as pandas' and R's do."""
    counts = [re.fullmatch(r"(?:[VXt]|Var)?(\d+)", cell) for cell in (header or [])[1:]]
    names = [row[0] for row in body]
    if not all(counts) or len(set(names)) < len(names) or any(re.search(r"\d:\d\d|^t\d", name) for name in names):
        raise DataError(
            f"{path}: its first column holds text, so it may hold one region a row. "
            "Save it with one frame a row, and without that column."
        )
    frames = to_numbers([Row(row[1:], row.number) for row in body], path, positions[1:]).T.astype(str).tolist()
    return names, [Row(frame, number) for number, frame in enumerate(frames, 1)]


def _cell_by_cell(rows: list[Row], path: Path) -> tuple[list[str] | None, np.ndarray]:
    """Return the header and the values, however they were saved."""
    header, body = _split_header(rows, path)
    header, body, positions = _without_notes(header, body)
    if all(to_number(row[0]) is None for row in body):
        header, body = _transposed(header, body, positions, path)
    if set(body[0]) == {"-"}:
        raise DataError(f"{path}: its first row of dashes could be units or a censored frame. Remove it, or write n/a.")
    return header, to_numbers(body, path, positions)


def _at_once(first_rows: list[Row], text: str, path: Path) -> tuple[list[str] | None, np.ndarray] | None:
    """Return the same several times as fast, if there is nothing but plain numbers and n/a below the header."""
    with suppress(DataError, ValueError):
        header, body = _split_header(first_rows, path)
        lines, above = io.StringIO(re.sub(r"n/a(?<![-+]n/a)", "nan", text), newline=None), body[0].number - 1
        values = np.loadtxt(lines, comments=None, delimiter=delimiter_of(text), skiprows=above, ndmin=2)
        if values.shape[1] == len(body[0]):
            return header, values
    return None


def _stored(header: list[str] | None, values: np.ndarray, path: Path) -> Stored:
    while values.shape[1] > 1 and (
        _is_index(values[:, 0], header[0] if header else None, path)
        or (header and not header[0] and np.isnan(values[:, 0]).all())
    ):
        values, header = values[:, 1:], header and header[1:]
    if values.shape[1] < 2:
        raise DataError(f"{path}: has one column of values. Give it a column a region, separated by tabs.")
    is_unnamed = not header or all(map(str.isdecimal, header))
    if max(values.shape) > MAX_FRAMES or (min(values.shape) if is_unnamed else values.shape[1]) > MAX_REGIONS:
        raise too_large(path, REGION_TABLE)
    names = distinct_names(list(map(without_hash, header))) if header else None
    return Stored(values, names, may_be_transposed=is_unnamed)


def read_region_table(path: Path) -> Stored:
    """Read frames × regions, with NaN for a missing value, and the regions' names if the table has them.

    A very wide table is valid only with one region a row. Its first rows show that, which spares parsing the rest.
    """
    rows = parse_rows(text := read_text(path, REGION_TABLE), path, REGION_TABLE)
    first = list(islice(rows, _FIRST_ROWS))
    if len(first) == _FIRST_ROWS and sum(map(bool, first[-1])) > MAX_REGIONS:
        _stored(*_cell_by_cell(first, path), path)
    return _stored(*_at_once(first, text, path) or _cell_by_cell([*first, *rows], path), path)
