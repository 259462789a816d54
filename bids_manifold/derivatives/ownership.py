"""This module tells which files bids_manifold wrote. Any other is the user's, and is never replaced or removed."""

import filecmp
import glob
import json
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from bids_manifold.derivatives.dataset import group_report
from bids_manifold.errors import OutputError
from bids_manifold.files import exchange, files_in, holds, refuse_foreign, scratch_folder, write_file, write_json

_HEAD_BYTES = 1024
_MANIFEST = ".bids_manifold_files"
# The participants' reports load this script from a group's folder. It begins with this call.
STANDING_FILE, STANDING_CALL = "standing.js", "showStanding("
METHODS_NOTICE = "Written by bids_manifold. The next analysis replaces this file, so edit a copy."
# A group's folder without a manifest may hold files of these names. The user's files must not take them.
_STIMULUS = r"(all|rest|(ses-[^_]+_)?task-[^_]+(_[a-z]+-[^_]+)*)"
_SECTIONS = (
    "data|model|reconstruction|mean-trajectories|dimensionality|components|consistency|engagement|transitions|"
    "speed-in-clips|test-retest|maps|overlap|decoding|identification|classification|reliability|geometry|clusters|"
    "associations|states|subtypes|subtype-associations|contrasts|regression|patterns|individuals|annotations|"
    "groups-and-conditions|individual-differences"
)
_TABLES = (
    "dimensionality|variance|reconstruction|(clip)?consistency|engagement|transitions|boundaries|retest|map|path|runs|"
    "overlap|decoding|identification|tests|classification|predictions|clusters|seeds|reliability|geometry|excluded|"
    "clustercounts|switches|associations|occupancy|stationarity|traits|subtypes|subtypemembers|subtypeassociations|"
    "contrasts|measures|regression|scorepredictions|patterns|networkpairs|networks|strengths|tangent(components)?|"
    "individuals|annotations|trajectorydifferences|partings|similarity|boundarymatch"
)
_GROUP_NAMES = re.compile(
    rf"(desc-({_TABLES})_stats|(cluster|subtype)-\d+_desc-connectivity_relmat"
    r"|pattern-[a-z]+\d+_desc-pattern_relmat|comparison-\d+_desc-levelmeans_stats"
    rf"|{_STIMULUS}_desc-(mean_timeseries|(covariance|components|directions|annotationmaps)_stats))\.(tsv|json)"
    rf"|({_STIMULUS}_desc-(components|annotationmaps)|(space-fsLR_den-32k_)?desc-strengths)_boldmap\.(dscalar\.nii|nii\.gz|json)"
    rf"|fitted\.(safetensors|json)|methods\.(md|bib)|{re.escape(STANDING_FILE)}|figures/({_SECTIONS})-\d+\.svg"
)
# A PNG states its resolution in pixels a metre. A run's figure has 105 pixels an inch.
_FIGURE_RESOLUTION = b"pHYs" + struct.pack(">I", 4134)
# One for print has 300, as a user's own figure may, so it names its maker.
PRINT_FIGURE_MAKER = "bids_manifold, for print"


def is_our_report(path: Path) -> bool:
    return holds(path, " · bids_manifold</title>".encode(), within=_HEAD_BYTES)


def is_our_figure(path: Path) -> bool:
    """Return whether the file looks like a run's figure. Nothing else tells once the run's tables are deleted."""
    is_for_print = holds(path, PRINT_FIGURE_MAKER.encode(), within=_HEAD_BYTES)
    return is_for_print or holds(path, b"Matplotlib", _FIGURE_RESOLUTION, within=_HEAD_BYTES)


def is_our_run_table(table: Path) -> bool:
    """Return whether bids_manifold wrote the table. Its sidecar tells, being written first and removed last."""
    return holds(table.with_suffix(".json"), b'"bids:source:', b'"Columns"', b'"dummy_scans"')


def further_fit_tables(context: Path) -> Iterator[Path]:
    """Yield the further fits' tables that lie beside a run's `context` table. Each is named after its fit."""
    stem, _, ending = context.with_suffix(".json").name.rpartition("_")
    for sidecar in context.parent.glob(f"{glob.escape(stem)}?*_{ending}"):
        fit = sidecar.name.removeprefix(stem).removesuffix(f"_{ending}")
        if is_our_run_table(sidecar) and holds(sidecar, f'"Fit": "{fit}"'.encode()):
            yield sidecar.with_suffix(".tsv")


def files_with_group_names(folder: Path) -> list[Path]:
    paths = (*folder.glob("*"), *folder.glob("figures/*"))
    return sorted(path for path in paths if _GROUP_NAMES.fullmatch(path.relative_to(folder).as_posix()))


def _has_our_marks(path: Path) -> bool:
    """Return whether bids_manifold wrote a file in a group's folder that has no manifest.

    Matplotlib dates a figure by default, and the reports' figures have no date.
    """
    if path.suffix == ".svg":
        return holds(path, b"Matplotlib", within=_HEAD_BYTES) and not holds(path, b"<dc:date>", within=_HEAD_BYTES)
    if path.stem == "methods":
        return holds(path, METHODS_NOTICE.encode(), within=_HEAD_BYTES)
    if path.name == STANDING_FILE:
        return holds(path, STANDING_CALL.encode(), within=len(STANDING_CALL))
    marks = (b'"model_id"', b'"classifiers"') if path.stem == "fitted" else (b'"ModelID"', b'"bids::sub-')
    return holds(path.with_name(re.sub(r"\.(nii|gz)$", "", path.name)).with_suffix(".json"), *marks)


def _read_manifest(folder: Path) -> list[Path] | None:
    """Return the files that the folder's manifest lists, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        names = map(Path, json.loads((folder / _MANIFEST).read_bytes())["bids_manifold"])
        return [folder / name for name in names if not name.is_absolute() and ".." not in name.parts]
    return None


def written_group_files(folder: Path) -> set[Path]:
    """Return the files of the analysis in `folder`, and its report."""
    if (paths := _read_manifest(folder)) is None:
        paths = list(filter(_has_our_marks, files_with_group_names(folder)))
    return {path for path in paths if not path.is_dir()} | set(filter(is_our_report, [group_report(folder)]))


def _write_manifest(folder: Path, paths: Iterable[Path]) -> None:
    inside = sorted(path for path in paths if path.is_relative_to(folder))
    if inside != _read_manifest(folder):
        write_json(folder / _MANIFEST, {"bids_manifold": [path.relative_to(folder).as_posix() for path in inside]})


@contextmanager
def new_analysis(folder: Path, report: str, copied: Mapping[str, Path]) -> Iterator[Path]:
    """Yield a folder to fill. Its files, those in `copied` and the report then replace the earlier analysis's.

    A file that would come out the same is left in place.
    """
    with scratch_folder(folder) as scratch:
        yield scratch
        for name, path in copied.items():
            write_file(scratch / name, path.read_bytes())
        new, old = {folder / name: scratch / name for name in files_in(scratch)}, written_group_files(folder)
        same = {path for path in old & new.keys() if path.is_file() and filecmp.cmp(path, new[path], shallow=False)}
        new[group_report(folder)] = scratch / group_report(folder).name
        write_file(new[group_report(folder)], report)
        refuse_foreign(new, old)
        # Listing both first means that a job which is killed halfway leaves no file that the next takes for the user's.
        _write_manifest(folder, old | new.keys())
        try:
            exchange(old - same, {path: new[path] for path in new if path not in same}, last=group_report(folder))
        except OutputError:
            _write_manifest(folder, old)
            raise
        _write_manifest(folder, new)
