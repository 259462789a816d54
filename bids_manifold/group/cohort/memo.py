"""A memo keeps arrays that are slow to compute and need no label, so that an analysis of another target has them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from bids_manifold.files import scratch_folder


@dataclass(frozen=True)
class Memo:
    """`key` changes with all that the arrays depend on. With `is_redone`, the stored ones are not used."""

    path: Path
    key: str
    is_redone: bool

    def read(self) -> dict[str, np.ndarray]:
        """Return the stored arrays, or none if they are of other inputs, missing or damaged."""
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(self.path) as stored:
            if not self.is_redone and stored["key"] == self.key:
                return {name: stored[name] for name in stored if name != "key"}
        return {}

    def write(self, arrays: Mapping[str, np.ndarray]) -> None:
        with scratch_folder(self.path) as scratch:
            np.savez(scratch / self.path.name, allow_pickle=False, key=self.key, **arrays)
            (scratch / self.path.name).replace(self.path)
