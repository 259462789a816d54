"""The participants table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from bids_manifold.console import log, some
from bids_manifold.errors import DataError, UsageError
from bids_manifold.inputs.hcp import SUBJECT
from bids_manifold.inputs.tables import column_key, is_missing, read_columns, to_number

_ID_HEADINGS = ("participant_id", "participant", "subject_id", "subject", "sub_id", "subj_id", "subj", "sub", "id")
_ABIDE_MISSING = -9999


def _loose(label: str) -> str:
    """A label as it survives a spreadsheet."""
    return re.sub(r"^0+(?=\d)|[.,]0+$", "", label.casefold())


def _match_ids(ids: list[str], labels: Sequence[str], path: Path) -> list[str | None]:
    """For each row, the participant with scans that it names, if any."""
    ids = [re.sub(r"^'?(sub[-_])?", "", each, flags=re.IGNORECASE) for each in ids]
    ids = [subject["sub"] if (subject := SUBJECT.fullmatch(each)) else each for each in ids]
    exact, near = set(labels) & set(ids), defaultdict(list)
    for label in set(labels) - exact:
        near[_loose(label)].append(label)
    matched: list[str | None] = []
    for each in ids:
        choices = [each] if each in exact else sorted(near[_loose(each)])
        if len(choices) > 1:
            raise DataError(f"{path}: the id {each!r} could be sub-{' or sub-'.join(choices)}. Write it in full.")
        matched.append(choices[0] if choices else None)
    if ids and not any(matched):
        raise DataError(f"{path}: none of its ids ({some(ids, 3)}) names a participant with scans ({some(labels, 3)}).")
    return matched


def level_key(cell: str) -> str:
    """What the spellings of one level share: Control and CONTROL, 1 and 1.0."""
    number = to_number(cell)
    return " ".join(cell.casefold().split()).rstrip(".") if number is None else repr(number)


class Participants:
    """Several tables, joined on the participant. Headings match whatever their case and punctuation."""

    def __init__(self, root: Path, files: Sequence[Path], labels: Sequence[str]) -> None:
        usual = (root / f"participants.{extension}" for extension in ("tsv", "csv"))
        self.files = list(files) or [path for path in usual if path.exists() or path.is_symlink()][:1]
        self._cells: dict[str, list[tuple[str, str, Path]]] = defaultdict(list)
        for path in self.files:
            columns = read_columns(path, _ID_HEADINGS)
            ids = columns.pop(next(key for key in map(column_key, _ID_HEADINGS) if key in columns))
            matched = _match_ids(ids, labels, path)
            log.debug("%s: %d of %d rows name a participant with scans", path, sum(map(bool, matched)), len(ids))
            for key, cells in columns.items():
                self._cells[key] += [
                    (label, cell, path)
                    for label, cell in zip(matched, cells, strict=True)
                    if label and not is_missing(cell) and to_number(cell) != _ABIDE_MISSING
                ]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if column_key(name) in self._cells), None)

    def column(self, name: str) -> dict[str, str]:
        """Each participant's value, where there is one, in its commonest spelling."""
        if not self.first_of(name):
            where = f"{some(map(str, self.files))} has {some(self._cells, 20)}" if self.files else "There is no table"
            raise UsageError(f"No participants table has a column {name!r}. {where}; see --participants-file.")
        cells = self._cells[column_key(name)]
        spelling: dict[str, str] = {}
        for cell, _ in sorted(Counter(cell for _, cell, _ in cells).items(), key=lambda pair: (-pair[1], pair[0])):
            spelling.setdefault(level_key(cell), cell)
        values: dict[str, str] = {}
        for label, cell, path in cells:
            if values.setdefault(label, spelling[level_key(cell)]) != spelling[level_key(cell)]:
                raise DataError(f"{path}: sub-{label} has both {values[label]!r} and {cell!r} as {name}. Keep one.")
        return values
