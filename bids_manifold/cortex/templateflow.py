"""This module takes files from TemplateFlow's cache.

Importing the templateflow package writes to that cache, so this process imports it only to download a file.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from platformdirs import user_cache_dir
lazy from templateflow import TemplateFlowClient
lazy from tqdm import tqdm  # type: ignore[import-untyped]

from bids_manifold.console import log
from bids_manifold.errors import MissingInputError
from bids_manifold.files import write_file

_ENTITIES = ("res", "den", "hemi", "atlas", "desc", "space")
_QUERY_NAMES = {"res": "resolution", "den": "density"}


def home() -> Path:
    return Path(os.environ.get("TEMPLATEFLOW_HOME") or user_cache_dir("templateflow"))


@cache
def catalogue() -> list[str]:
    """Return the names of the files that TemplateFlow has, fetched or not.

    The package lays out a new cache with a placeholder for every file, and needs no network for that. It does so here
    in another process and a temporary folder, because the user's cache may be read-only or shared by many jobs.
    """
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"TEMPLATEFLOW_HOME": folder, "TEMPLATEFLOW_USE_DATALAD": "off"}
        subprocess.run([sys.executable, "-Pc", "import templateflow"], env=variables, check=True)
        return sorted(path.name for path in Path(folder).glob("tpl-*/*.*"))


@cache
def _client() -> tuple[Any, tempfile.TemporaryDirectory[str]]:
    """Return a client with a private cache. It writes in place without a lock, so other jobs would read half a file.

    The import also lays out the user's cache, which other tools would take for complete once it held our files.
    """
    tqdm.monitor_interval = 0  # The download's bar would leave a thread running, and no worker could be forked.
    folder = tempfile.TemporaryDirectory()
    return TemplateFlowClient(folder.name, use_datalad=False), folder


def _download(name: str) -> bytes:
    stem, _, extension = name.partition(".")
    *pairs, suffix = stem.split("_")
    entities = dict(pair.split("-") for pair in pairs)
    query = {_QUERY_NAMES.get(entity, entity): entities.get(entity) for entity in _ENTITIES}
    client, folder = _client()
    client.get(entities["tpl"], suffix=suffix, extension=extension, **query)
    return Path(folder.name, pairs[0], name).read_bytes()


def _cache_path(name: str) -> Path:
    return home() / name.partition("_")[0] / name


def cached_file(name: str) -> Path | None:
    """Return the file if it has been fetched. The cache starts with empty placeholders."""
    path = _cache_path(name)
    return path if path.is_file() and path.stat().st_size else None


def template_file(name: str) -> Path:
    """Return the file's path in the cache, and download the file unless it is there."""
    path = _cache_path(name)
    if not cached_file(name):
        log.info("Fetching %s from TemplateFlow.", name)
        try:
            content = _download(name)
        except (OSError, RuntimeError) as error:
            raise MissingInputError(
                f"{path}: is not there, and could not be fetched ({type(error).__name__}). Run bids_manifold_fetch on "
                "a machine with a network, and set TEMPLATEFLOW_HOME to the folder that it filled."
            ) from error
        write_file(path, content)
    return path
