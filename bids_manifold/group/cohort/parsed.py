"""The runs' large tables are kept as arrays once they are parsed, since several steps and every rerun read them."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_manifold.derivatives.runs import RunOutputs, recorded_runs
from bids_manifold.files import remove_file, remove_leftovers, write_file

_KINDS = ("latent", "regions")


@dataclass(frozen=True)
class ParsedTables:
    """All the analyses of an output folder share these copies. A copy's name has its table's size and time."""

    output: Path

    @property
    def _folder(self) -> Path:
        return self.output / ".steps" / "parsed"

    def _copy_of(self, table: Path) -> Path:
        status = table.stat()
        return self._folder / f"{table.stem}-{status.st_size}-{status.st_mtime_ns}.npy"

    def read(self, outputs: RunOutputs, kind: str) -> np.ndarray:
        """Return the values of a run's `latent` or `regions` table. A missing or damaged copy is made again."""
        copy = None
        with suppress(OSError, ValueError, EOFError):
            return np.load(copy := self._copy_of(outputs.table(kind)))
        values = np.ascontiguousarray(outputs.read(kind)[1])
        if copy:
            np.save(content := io.BytesIO(), values)
            write_file(copy, content.getvalue())
        return values

    def prune(self, everything: bool) -> None:
        """Remove the copies of tables that have changed or are gone, such as a withdrawn participant's."""
        current = set()
        for table in (run.table(kind) for run in recorded_runs(self.output) for kind in _KINDS if not everything):
            with suppress(OSError):
                current.add(self._copy_of(table))
        for copy in set(self._folder.glob("sub-*.npy")) - current:
            remove_file(copy)
        remove_leftovers(self._folder)
