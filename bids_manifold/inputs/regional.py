"""Regional tables under BIDS names: `sub-<label>_…_timeseries.{tsv,csv,1D,txt}`."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bids_manifold.errors import DataError
from bids_manifold.inputs.region_table import read_region_table
from bids_manifold.inputs.run import Recording, Run, join_entities, split_name
from bids_manifold.inputs.sidecars import Tree
from bids_manifold.inputs.tables import read_columns, to_numbers

_EXTENSIONS = (".tsv", ".csv", ".1D", ".txt")
# These describe how a derivative was made, not which acquisition it came from.
_DERIVED = ("space", "cohort", "den", "res", "seg", "atlas", "scale", "stat", "meas", "desc")
_NOT_REGIONS = re.compile("confound|aroma|physio", re.IGNORECASE)


def participant_of(entry: Path) -> str | None:
    match = re.fullmatch(r"sub-([^_.]+)(_.*_timeseries\.\w+|_timeseries\.\w+)?", entry.name)
    return match[1] if match else None


def _files(tree: Tree, entry: Path) -> Iterator[Path]:
    yield entry
    for child in tree.entries(entry):
        if child.name == "func" or child.name.startswith("ses-"):
            yield from _files(tree, child)
        else:
            yield child


def _atlas(entities: dict[str, str]) -> str:
    details = {key: entities[key] for key in ("scale", "desc", "stat") if entities.get(key, "mean") != "mean"}
    atlas = entities.get("seg") or entities.get("atlas") or "unnamed"
    return f"{atlas}_{join_entities(details)}" if details else atlas


def scan(tree: Tree, entry: Path) -> Iterator[Run | tuple[Path, str]]:
    for path in _files(tree, entry):
        if path.name.endswith((".nii", ".nii.gz", ".gii")):
            yield path, "images are read only in HCP's layout"
        if not path.name.endswith(tuple(f"_timeseries{extension}" for extension in _EXTENSIONS)):
            continue
        named = split_name(path.name)[0]
        if _NOT_REGIONS.search(named.get("desc", "")):
            yield path, "confounds, not regions"
        elif path.name.count(".") > 1:
            yield path, "a BIDS name has no full stop before its extension"
        elif named.get("sub") != participant_of(entry):
            yield path, "its name and its folder give different participants"
        else:
            yield _run(tree, path, named)


def _run(tree: Tree, path: Path, named: dict[str, str]) -> Run:
    folders = path.parent.relative_to(tree.root).parts
    session = next(({"ses": name.removeprefix("ses-")} for name in folders if name.startswith("ses-")), {})
    entities = {"task": "unknown"} | session | {key: value for key, value in named.items() if key not in _DERIVED}
    version: dict[str, str] = {key: named[key] for key in ("space", "cohort", "den", "res") if key in named}

    def beside(ending: str) -> Path | None:
        # XCP-D's concatenated copies have fewer entities, so only an exact match will do.
        matches = (
            candidate
            for candidate, own in tree.ending_in(path.parent, ending)
            if session | {key: value for key, value in own.items() if key not in _DERIVED} == entities
        )
        return next(matches, None)

    return Run(
        entities,
        path,
        kind="regions",
        space=_atlas(named),
        version=join_entities(version) or "no space",
        rank=(named.get("space") != "fsLR", join_entities(version), _EXTENSIONS.index(path.suffix)),
        read=_read,
        sidecars=(
            *tree.inherited(path, entities, "bold.json", ignoring=_DERIVED),
            *tree.inherited(path, entities | named, "timeseries.json"),
        ),
        motion=beside("motion.tsv"),
        outliers=beside("outliers.tsv"),
    )


def _displacement_column(path: Path) -> np.ndarray:
    cells = read_columns(path, ["framewise_displacement"])["framewisedisplacement"]
    return to_numbers([[cell] for cell in cells], path).ravel()


def _read(run: Run, fd_threshold: float) -> Recording:
    values, names = read_region_table(run.path)
    kept = np.ones(len(values), bool)
    if run.outliers:
        # XCP-D flags frames under this heading, and either drops them from the table or interpolates them.
        kept = _displacement_column(run.outliers) == 0
        if len(values) not in (len(kept), kept.sum()):
            raise DataError(
                f"{run.path}: has {len(values)} frames, but {run.outliers.name} lists {len(kept)} and keeps "
                f"{kept.sum()}. One of them may be truncated: copy them again."
            )
        if len(values) < len(kept):
            values, stored = np.full((len(kept), values.shape[1]), np.nan), values
            values[kept] = stored
    displacement = _displacement_column(run.motion) if run.motion else None
    return Recording(values, kept, region_names=names, displacement=displacement)
