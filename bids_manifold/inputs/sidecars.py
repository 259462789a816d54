"""BIDS inheritance, and the TR."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from bids_manifold.errors import DataError
from bids_manifold.inputs.run import Run, reading, split_name
from bids_manifold.settings import OPTIONS


class Tree:
    """A dataset's folders, each listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, list[Path]] = {}
        self._endings: dict[tuple[Path, str], list[tuple[Path, dict[str, str]]]] = {}

    def entries(self, folder: Path) -> list[Path]:
        """Sorted, without hidden files such as macOS's `._*`. Empty for what is not a folder."""
        if folder not in self._listings:
            with reading(folder):
                names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
            self._listings[folder] = [folder / name for name in sorted(names) if not name.startswith(".")]
        return self._listings[folder]

    def ending_in(self, folder: Path, ending: str) -> list[tuple[Path, dict[str, str]]]:
        """The files with this suffix and extension, and their entities, the least specific first."""
        if (folder, ending) not in self._endings:
            paths = (path for path in self.entries(folder) if path.name.rpartition("_")[2] == ending)
            found = [(path, split_name(path.name)[0]) for path in paths]
            self._endings[folder, ending] = sorted(found, key=lambda pair: len(pair[1]))
        return self._endings[folder, ending]

    def inherited(
        self, path: Path, entities: Mapping[str, str], ending: str, ignoring: tuple[str, ...] = ()
    ) -> list[Path]:
        """The files that apply to `path`, the most specific last."""
        folders = [self.root / parent for parent in reversed(path.relative_to(self.root).parents)]
        return [
            candidate
            for folder in folders
            for candidate, own in self.ending_in(folder, ending)
            if all(key in ignoring or _same(key, value, entities.get(key)) for key, value in own.items())
        ]


def _same(key: str, value: str, other: str | None) -> bool:
    return value == other or (key == "run" and other is not None and value.lstrip("0") == other.lstrip("0"))


def _sidecar_tr(path: Path) -> float | None:
    with reading(path):
        try:
            content = json.loads(path.read_bytes())
            tr, frequency = content.get("RepetitionTime"), content.get("SamplingFrequency")
            # XCP-D's SamplingFrequency is the word "TR".
            if tr is None and isinstance(frequency, int | float):
                tr = 1 / frequency
            return None if tr is None else float(tr)
        except (ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise DataError(f"{path}: not a valid sidecar ({error}). Correct it.") from error


def repetition_time(run: Run, option: float | None) -> float:
    """In seconds: from a sidecar, else `--tr`, else the file's header."""
    source, tr = next(
        ((path, tr) for path in reversed(run.sidecars) if (tr := _sidecar_tr(path)) is not None), (None, 0.0)
    )
    if source and option and not math.isclose(tr, option, rel_tol=1e-3):
        raise DataError(f"{source}: gives a TR of {tr:g} s, which --tr {option:g} contradicts. Drop or correct one.")
    if not source:
        if option:
            return option
        if not run.header_tr:
            raise DataError(f"{run.path}: no sidecar gives its RepetitionTime. Add one, or use --tr SECONDS.")
        tr = run.header_tr(run.path)
    low, high = OPTIONS["tr"].limits or (0, math.inf)
    if not low <= tr <= high:
        cure = "Give it in seconds" if source else "Use --tr SECONDS"
        raise DataError(f"{source or run.path}: a TR of {tr:g} s is outside {low}–{high} s. {cure}.")
    return round(tr, 6)
