"""This module tells whether an input file is still the one that was read."""

import hashlib
import os
import re
from functools import cache
from pathlib import Path
from typing import NotRequired, TypedDict

from bids_manifold.inputs.run import reading, stamp

_BYTES_AT_ONCE = 2**22
_ANNEX_KEY = re.compile(r"(?P<backend>[A-Z0-9_]+)(?:-s(?P<size>\d+))?(?:-[a-zA-Z]\d+)*--(?P<digest>[^.]+).*")


class Fingerprint(TypedDict):
    """A record keeps this about each input file, to tell later whether the file has changed.

    `size` is in bytes and `modified` in nanoseconds. `link` is a digest of the target's name, if the file is a link.
    """

    size: int
    modified: int
    sha256: str
    link: NotRequired[str]


def _annex_key(path: Path) -> re.Match[str] | None:
    """Parse the key by which git-annex names a file's content, such as MD5E-s1024--<digest>.nii.gz for 1,024 bytes."""
    return _ANNEX_KEY.fullmatch(Path(os.path.realpath(path)).name)


def _link(path: Path) -> str | None:
    """Return a digest of what a link names. The name itself stays out of the record, since it could be a person's."""
    if not path.is_symlink():
        return None
    key = _annex_key(path)
    return hashlib.sha256(os.fsencode(key[0] if key else path.readlink())).hexdigest()[:16]


@cache
def _sha256(path: Path, size: int, modified: int, link: str | None) -> str:
    with reading(path), path.open("rb") as file:
        # file_digest takes small pieces, and would wait for Python's lock after each while another thread runs.
        digest = hashlib.sha256()
        while piece := file.read(_BYTES_AT_ONCE):
            digest.update(piece)
        return digest.hexdigest()


def fingerprint(path: Path) -> Fingerprint:
    """Measure and hash a file. A process hashes an unchanged file only once."""
    (size, modified), link = stamp(path), _link(path)
    recorded = Fingerprint(size=size, modified=modified, sha256=_sha256(path, size, modified, link))
    return recorded | {"link": link} if link else recorded


def _names_the_same_content(path: Path, recorded: Fingerprint) -> bool:
    """Judge a link whose content is not here, as after `datalad drop` or `datalad update`, by its target's name."""
    key = _annex_key(path)
    if key and key["backend"] in ("SHA256", "SHA256E"):
        return key["digest"] == recorded["sha256"]
    if key and key["size"] and int(key["size"]) != recorded["size"]:
        return False
    return recorded.get("link") in (None, _link(path))


def unchanged(path: Path, recorded: Fingerprint) -> bool:
    """Tell whether a file still has the recorded content.

    It is opened only if its size is the same and its time or its link is not, as after a copy.
    """
    if not path.exists():
        return path.is_symlink() and _names_the_same_content(path, recorded)
    (size, modified), link = stamp(path), _link(path)
    if size != recorded["size"]:
        return False
    untouched = modified == recorded["modified"] and recorded.get("link") in (None, link)
    return untouched or _sha256(path, size, modified, link) == recorded["sha256"]
