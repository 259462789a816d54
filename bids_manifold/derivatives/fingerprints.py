"""Telling whether an input file is still the one that was read."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from bids_manifold.inputs.run import reading, stamp


@cache
def _sha256(path: Path, size: int, modified: int) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(path: Path) -> dict[str, Any]:
    size, modified = stamp(path)
    return {"size": size, "modified": modified, "sha256": _sha256(path, size, modified)}


def unchanged(path: Path, recorded: Mapping[str, Any]) -> bool:
    """The file is opened only if its size is the same and its time is not, as after a copy."""
    if not path.exists():
        return path.is_symlink()  # DataLad content, dropped since
    size, modified = stamp(path)
    if size != recorded["size"]:
        return False
    return modified == recorded["modified"] or _sha256(path, size, modified) == recorded["sha256"]
