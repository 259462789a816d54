"""This module reads the rows and the numbers of every text table, however it was saved."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from charset_normalizer import from_bytes

from bids_manifold.errors import DataError
from bids_manifold.inputs.notation import COMMA, POINT, Notation, column_notation, marks_shown, only_mark, read_with
from bids_manifold.inputs.run import MAX_FRAMES, MAX_REGIONS, reading

MAX_TABLE_BYTES = 2**29
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MISSING = frozenset({"", "n/a", "na", "n.a.", "nan", "null", "<na>", ".", "-", "?"})
_SPREADSHEET_ERRORS = frozenset({"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"})
_MISSING_FOR_PROGRAMS = frozenset({"", "n/a", "na", "nan"})
_SAMPLED_LINES = 50
_SAMPLED_CHARACTERS = 2**22
# A table may exceed its limits by this many rows or columns, for titles, headings, an index and notes.
_SPARE = 100


class Limits(NamedTuple):
    """A table may have this many rows, and this many cells along its shorter side.

    No table may have more than MAX_FRAMES columns. `is_strict` says that a program wrote the table, so anything
    irregular in it is damage.
    """

    rows: int
    shorter_side: int
    advice: str
    is_strict: bool = False


ANY_TABLE = Limits(1_000_000, MAX_FRAMES, f"1,000,000 rows and {MAX_FRAMES:,} columns. Check the file")
FRAME_TABLE = Limits(
    MAX_FRAMES, MAX_FRAMES, f"{MAX_FRAMES:,} frames and as many columns. Check the file", is_strict=True
)
REGION_TABLE = Limits(
    MAX_FRAMES,
    MAX_REGIONS,
    f"{MAX_FRAMES:,} frames and {MAX_REGIONS:,} regions. Use a coarser atlas, with one frame a row",
)


def too_large(path: Path, limits: Limits) -> DataError:
    return DataError(f"{path}: has too many rows or columns; the limits are {limits.advice}.")


class Row(list[str]):
    """A row holds its cells and the number that a spreadsheet shows, which counts titles, headings and blank lines."""

    __slots__ = ("is_strict", "number")

    def __init__(self, cells: Iterable[str], number: int, is_strict: bool = False) -> None:
        super().__init__(cells)
        self.number, self.is_strict = number, is_strict


def place(row: int, column: str | int) -> str:
    """Say where a cell is. Messages reach reports and logs, which are sent around, so they never quote a cell."""
    return f"row {row}, column {column}"


def delimiter_of(text: str) -> str | None:
    """Return the first separator that most lines hold, or None for runs of spaces."""
    opening = (match[0] for match in re.compile(r"[^\r\n]+").finditer(text, endpos=_SAMPLED_CHARACTERS))
    unquoted = (re.sub(r'"[^"]*"', "", line) for line in opening if line.strip())
    lines = [line for line in islice(unquoted, _SAMPLED_LINES) if not line.startswith("#")]
    return next((mark for mark in "\t;,|" if 2 * sum(mark in line for line in lines) > len(lines)), None)


def _check_size(path: Path, limits: Limits) -> None:
    """Count lines and separators without keeping any, since parsed cells take twenty times the memory of their text.

    Latin-1 shows the separators and line ends of every encoding that is read, once UTF-16's zeros are dropped. The
    empty cells with which spreadsheets pad a table, to its right and below it, do not count.
    """
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{path}: larger than the limit of {MAX_TABLE_BYTES >> 20} MB for a table.")
    with path.open(encoding="latin-1") as file:
        delimiter = delimiter_of(file.read(_SAMPLED_CHARACTERS).replace("\0", ""))
        file.seek(0)
        rows = wide_rows = 0
        for line in iter(partial(file.readline, _SAMPLED_CHARACTERS), ""):
            line = line.replace("\0", "")
            rows += bool(line.strip(" \n"))
            if not (line := line.rstrip("\t;,| \n")):
                continue
            columns = line.count(delimiter) + 1 if delimiter else len(line.split())
            wide_rows += columns > limits.shorter_side + _SPARE
            if max(rows - limits.rows, columns - MAX_FRAMES, wide_rows - limits.shorter_side) > _SPARE:
                raise too_large(path, limits)


def parse_rows(text: str, path: Path, limits: Limits) -> Iterator[Row]:
    """Yield the rows that are not blank, up to the limit. `read_text` has shown that any further rows are padding."""
    delimiter, has_quotes = delimiter_of(text), '"' in text
    lines = (match[1] for match in re.finditer(r"([^\r\n]*)(?:\r\n?|\n|$)", text))
    ended = ((line if delimiter else line.replace("\t", " ").strip()) + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter or " ", skipinitialspace=True)
    rows = (Row(map(str.strip, cells), number, limits.is_strict) for number, cells in enumerate(reader, 1))
    try:
        for row in islice((row for row in rows if row not in ([], [""])), limits.rows + _SPARE):
            if has_quotes and any("\n" in cell and cell.count(delimiter or " ") >= len(row) > 1 for cell in row):
                raise DataError(
                    f"{path}: a quote is opened and not closed, which swallows the lines after it. Close it."
                )
            yield row
    except csv.Error as error:
        raise DataError(f"{path}: cannot be read as a table ({error}). Look for an unmatched quote.") from error


def read_text(path: Path, limits: Limits) -> str:
    """Decode a table from UTF-8, UTF-16 or Windows-1252, unless it exceeds the limits."""
    with reading(path):
        _check_size(path, limits)
        readings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=100)
    # The library ranks readings by how much they look like prose, which would garble valid UTF-8 full of symbols.
    decoded = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if decoded is None or "\0" in (text := unicodedata.normalize("NFKC", str(decoded))):
        raise DataError(f"{path}: not a text table. Save it as tab-separated UTF-8 text.")
    return text


def read_rows(path: Path, limits: Limits) -> Iterator[Row]:
    """Yield the cells of each line that is not blank, without the space around them, parsing as they are taken."""
    return parse_rows(read_text(path, limits), path, limits)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or cell.lower() in _SPREADSHEET_ERRORS


def is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not is_missing(row[0])


def to_number(cell: str, marks: str = COMMA + POINT) -> float | None:
    """Return a cell's number by the first of the decimal `marks` that fits, NaN if it is missing, or None for text.

    One cell cannot tell whether 1,248 is above a thousand, so take values from `to_numbers` or `Columns`.
    """
    if "_" not in cell and POINT in marks:
        try:  # This runs for every cell of a table, so the usual case takes the shortest way.
            return float(cell)
        except ValueError:
            pass
    for mark in marks:
        if (number := read_with(mark, cell)) is not None:
            return number
    return math.nan if is_missing(cell) else None


def is_number(cell: str) -> bool:
    return not is_missing(cell) and to_number(cell) is not None


def doubted(cell: str, where: str, notation: Notation, path: Path) -> DataError:
    """Return the error for a cell whose comma or point has more than one reading."""
    return DataError(
        f"{path}: the {'comma' if COMMA in cell else 'point'} in {where} {notation.doubts[cell]}. "
        "Give each cell of the column one number, with a decimal point and no mark for thousands."
    )


def cell_number(cell: str, notation: Notation | None, path: Path, where: Callable[[], str]) -> float:
    """Read a cell in its column's notation. Without a notation, only what programs write is a number."""
    if notation is None:
        if cell.lower() in _MISSING_FOR_PROGRAMS:
            return math.nan
        if re.fullmatch(r"[-+.\w]+", cell) and (number := read_with(POINT, cell)) is not None:
            return number
        raise DataError(
            f"{path}: the cell in {where()} is not a number as a pipeline writes it, with a decimal point alone. "
            "The file may have been saved by a spreadsheet: copy the original again."
        )
    if cell in notation.doubts:
        raise doubted(cell, where(), notation, path)
    if (number := to_number(cell, notation.mark)) is None:
        raise DataError(f"{path}: the cell in {where()} is not a number. Correct it.")
    return number


def column_numbers(
    cells: Sequence[str], notation: Notation | None, path: Path, place_of: Callable[[int], str]
) -> Sequence[float] | np.ndarray:
    """Read a column's cells. `place_of` says where the cell at a position is, for an error."""
    if (notation is None or notation == (POINT, {})) and "_" not in "".join(cells):
        with suppress(ValueError):
            return np.array(cells, dtype=float)
    return [cell_number(cell, notation, path, partial(place_of, position)) for position, cell in enumerate(cells)]


def shared_mark(columns: Sequence[Sequence[str]]) -> str | None:
    """Return the decimal mark that these columns of measurements show between them, if they show one.

    A comma in every number of several columns marks decimals, since some number would be below a thousand.
    """
    if not any(COMMA in "".join(cells) for cells in columns):
        return None
    if mark := only_mark(marks_shown(columns)):
        return mark
    known = (cell for cells in columns for cell in cells if is_number(cell))
    return COMMA if len(columns) > 1 and all(COMMA in cell for cell in known) else None


def truncated(path: Path, row: Row, complete: Row) -> DataError:
    return DataError(
        f"{path}: row {row.number} has {len(row)} values where row {complete.number} has {len(complete)}. "
        "The file may be truncated: copy or export it again."
    )


def to_numbers(rows: Sequence[Row], path: Path, columns: Sequence[int] = ()) -> np.ndarray:
    """Make a matrix of rows of equal length. If cells were dropped, `columns` has the positions of the others."""
    for row in rows:
        if len(row) != len(rows[0]):
            raise truncated(path, row, rows[0])
    if not any("_" in "".join(row) for row in rows):
        with suppress(ValueError):
            return np.array(rows, dtype=float)

    def place_of(column: int, row: int) -> str:
        return place(rows[row].number, 1 + (columns[column] if columns else column))

    by_column = list(zip(*rows, strict=True))
    mark, values = shared_mark(by_column), np.empty((len(rows), len(by_column)))
    for position, cells in enumerate(by_column):
        notation = None if rows[0].is_strict else column_notation(cells, mark)
        values[:, position] = column_numbers(cells, notation, path, partial(place_of, position))
    return values


def column_key(name: str) -> str:
    """Spell a heading without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())
