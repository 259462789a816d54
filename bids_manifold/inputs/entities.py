"""This module takes BIDS file names apart and puts them together, and knows what each entity says about a run."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

# These tell acquisitions apart.
ACQUISITION = ("sub", "ses", "task", "acq", "ce", "dir", "run", "chunk")
# These describe how a derivative was made. They are left out of the outputs' names.
DERIVED = ("space", "hemi", "cohort", "den", "res", "seg", "atlas", "scale", "stat", "meas", "desc", "hash")
# These name a way of denoising: BIDS's, C-PAC's two, HALFpipe's two, and XCP-D's.
DENOISING = ("proc", "reg", "filt", "feature", "setting", "hash")
# These tell apart images of the very same frames.
SAME_FRAMES = ("rec", "echo", "part")
_INDICES = ("run", "echo", "res", "chunk")

Acquisition = frozenset[tuple[str, str]]


@cache
def bids_entities() -> dict[str, str]:
    """Map pybids' name for each entity to its key in file names, in BIDS's order.

    This reads pybids' files, since importing it would load a database library and take a third of a second.
    """
    folder = Path(str(distribution("pybids").locate_file("bids/layout/config")))
    configs = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("bids", "derivatives"))
    entities = (entity for config in configs for entity in config["entities"])
    return {entity["name"]: key[1] for entity in entities if (key := re.search(r"([a-z]+)-\(", entity["pattern"]))}


def split_name(name: str) -> tuple[dict[str, str], str]:
    """Return a file name's entities and suffix. pybids' parser would drop the entities that it does not know."""
    *pairs, ending = name.split("_")
    return {key: label for key, _, label in (pair.partition("-") for pair in pairs)}, ending.partition(".")[0]


def join_entities(entities: Mapping[str, str], order: Collection[str] = ()) -> str:
    """Join the entities in `order`, which is BIDS's by default, and then any others alphabetically."""
    order = order or bids_entities().values()
    keys = [key for key in order if key in entities] + sorted(entities.keys() - set(order))
    return "_".join(f"{key}-{entities[key]}" if entities[key] else key for key in keys)


def without_zeros(label: str) -> str:
    return re.sub(r"^0+(?=\d)", "", label)


def unpadded(entities: Mapping[str, str]) -> dict[str, str]:
    """Write run-01 as run-1, since an index is the same with or without its zeros."""
    return {key: without_zeros(label) if key in _INDICES else label for key, label in entities.items()}


def same_label(key: str, label: str, other: str | None) -> bool:
    return other is not None and unpadded({key: label}) == unpadded({key: other})


def acquisition(entities: Mapping[str, str], ignoring: Collection[str] = ()) -> Acquisition:
    """Return what every file of one acquisition shares, however it was processed and its indices are padded."""
    ignored = {*DERIVED, *DENOISING, *ignoring}
    return frozenset((key, label) for key, label in unpadded(entities).items() if key not in ignored)


def joins(joined: Acquisition, single: Acquisition) -> bool:
    """Tell whether `joined` names a concatenation that includes `single`, which has a `run-` or `dir-` besides."""
    return joined < single and {key for key, _ in single - joined} <= {"run", "dir"}


def func_folder(root: Path, entities: Mapping[str, str]) -> Path:
    """Return the folder in which BIDS keeps a run's files."""
    return root.joinpath(*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "func")


def cohort_of(entities: Mapping[str, str]) -> str | None:
    """Return the age group of a template, which is written as cohort-4 or as MNIInfant+4."""
    template = entities.get("space") or entities.get("tpl") or ""
    return without_zeros(entities.get("cohort") or template.partition("+")[2]) or None
