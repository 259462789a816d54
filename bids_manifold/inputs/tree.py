"""This module lists a dataset's folders, applies BIDS inheritance, and finds the datasets that it was made from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from os.path import isdir, lexists
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bids_manifold.console import log
from bids_manifold.errors import DataError
from bids_manifold.inputs.entities import DENOISING, DERIVED, SAME_FRAMES, func_folder, same_label, split_name
from bids_manifold.inputs.run import reading


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise DataError(f"{path}: not valid JSON ({error}). Correct it.") from error
    if not isinstance(content, dict):
        raise DataError(f"{path}: not a JSON object. Correct it.")
    return content


class Tree:
    """A tree stands for one dataset's folders, and lists each of them only once."""

    def __init__(self, root: Path, source_dirs: Sequence[Path] = ()) -> None:
        self.root, self._source_dirs = root, source_dirs
        self._listings: dict[Path, list[Path]] = {}
        self._names: dict[Path, list[tuple[Path, dict[str, str]]]] = {}
        self._endings: dict[tuple[Path, str], list[tuple[Path, dict[str, str]]]] = {}

    def entries(self, folder: Path) -> list[Path]:
        """List a folder in order, without hidden files such as macOS's `._*`. Anything but a folder is empty."""
        if folder not in self._listings:
            with reading(folder):
                names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
            self._listings[folder] = [folder / name for name in sorted(names) if not name.startswith(".")]
        return self._listings[folder]

    def named(self, folder: Path) -> list[tuple[Path, dict[str, str]]]:
        """Return the folder's files and their entities, the least specific first."""
        if folder not in self._names:
            found = [(path, split_name(path.name)[0]) for path in self.entries(folder)]
            self._names[folder] = sorted(found, key=lambda pair: len(pair[1]))
        return self._names[folder]

    def ending_in(self, folder: Path, ending: str) -> list[tuple[Path, dict[str, str]]]:
        """Return the folder's files that have this suffix and extension, with their entities."""
        if (folder, ending) not in self._endings:
            found = [pair for pair in self.named(folder) if pair[0].name.rpartition("_")[2] == ending]
            self._endings[folder, ending] = found
        return self._endings[folder, ending]

    def inherited(
        self, folder: Path, entities: Mapping[str, str], ending: str, ignoring: tuple[str, ...] = ()
    ) -> list[Path]:
        """Return the files that apply to a file with these entities in `folder`, the most specific last."""
        inner = folder.relative_to(self.root)
        return [
            candidate
            for parent in (*reversed(inner.parents), inner)
            for candidate, named in self.ending_in(self.root / parent, ending)
            if all(key in ignoring or same_label(key, value, entities.get(key)) for key, value in named.items())
        ]

    def source_sidecars(self, entities: Mapping[str, str]) -> tuple[Path, ...]:
        """Return the run's sidecars in the datasets that this one was made from, the nearest last."""
        ignoring = (*DERIVED, *DENOISING, *SAME_FRAMES)
        return tuple(
            path
            for source in reversed(self.related)
            if source is not self
            for path in source.inherited(func_folder(source.root, entities), entities, "bold.json", ignoring)
            if path.exists()
        )

    def _links(self) -> Iterator[Path]:
        """Yield where this dataset's sources may be: its DatasetLinks, its sourcedata/, and the dataset around it.

        A raw dataset holds its derivatives as derivatives/<pipeline>, or one level deeper.
        """
        description, links = self.root / "dataset_description.json", None
        try:
            links = read_json(description).get("DatasetLinks") if lexists(description) else None
        except DataError as error:
            log.warning("%s Until then, the datasets that it links to are not searched.", error)
        for link in map(str, links.values() if isinstance(links, dict) else ()):
            if link.startswith("file:"):
                yield self.root / unquote(urlsplit(link).path)
            elif ":" not in link:
                yield self.root / link
        with suppress(DataError):
            inner = [path for path in self.entries(self.root / "sourcedata") if not path.name.startswith("sub-")]
            yield from (self.root / "sourcedata", *inner)
        yield from (parent.parent for parent in self.root.resolve().parents[:2] if parent.name == "derivatives")

    @cached_property
    def related(self) -> list[Tree]:
        """These are the datasets that the user named, this one, and those that any of them link to, if present."""
        trees = [*map(Tree, self._source_dirs), self]
        seen = {tree.root.resolve() for tree in trees}
        for tree in trees:
            for path in tree._links() if tree is self or (tree.root / "dataset_description.json").exists() else ():
                if isdir(path) and path.resolve() not in seen:  # noqa: PTH112 (never raises)
                    seen.add(path.resolve())
                    trees.append(Tree(path.resolve()))
        return trees
