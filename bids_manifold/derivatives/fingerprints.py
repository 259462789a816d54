"""Telling whether an input file is still the one that was read."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from bids_manifold.inputs.run import reading


@cache
def _sha256(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(path: Path) -> dict[str, Any]:
    with reading(path):
        status = path.stat()
        digest = _sha256(path, status.st_size, status.st_mtime_ns)
    return {"size": status.st_size, "modified": status.st_mtime_ns, "sha256": digest}


def unchanged(path: Path, recorded: Mapping[str, Any]) -> bool:
    """The file is opened only if its size is the same and its time is not, as after a copy."""
    if not path.exists():
        return path.is_symlink()  # DataLad content, dropped since
    with reading(path):
        status = path.stat()
    if status.st_size != recorded["size"]:
        return False
    return status.st_mtime_ns == recorded["modified"] or fingerprint(path)["sha256"] == recorded["sha256"]
