"""This module reads CIFTI-2 files: dense and parcellated time series, and labels."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ParcelsAxis, SeriesAxis
from nibabel.cifti2.parse_cifti2 import Cifti2Extension
from nibabel.nifti2 import Nifti2Header

from bids_manifold.cortex.resampling import STANDARD, Mesh
from bids_manifold.errors import DataError
from bids_manifold.inputs.images.surface import Parcellation, Voxels, built_in_parcels, known_mesh, stored_surface
from bids_manifold.inputs.regions import distinct_names
from bids_manifold.inputs.run import MAX_FRAMES, MAX_REGIONS, Atlas, Run, Stored, check_size, parsing, stamp
from bids_manifold.inputs.sidecars import in_seconds
from bids_manifold.series import region_sizes

MAX_GRAYORDINATES = 1_000_000
_CIFTI_EXTENSION = 32
_COLUMNS_PER_READ = 1024
_CORTICES = ("CIFTI_STRUCTURE_CORTEX_LEFT", "CIFTI_STRUCTURE_CORTEX_RIGHT")


def _open(path: Path, kinds: tuple[type, type] | None = None, what: str = "") -> tuple[ArrayProxy, Any, Any]:
    """Return a file's values, which are not yet read, and its two axes, which must be of these `kinds`."""
    values, rows, columns = _parse(path, *stamp(path))
    if kinds and (type(rows), type(columns)) != kinds:
        raise DataError(f"{path}: not {what}. Check the file.")
    return values, rows, columns


@lru_cache(maxsize=2)
def _parsed_xml(content: bytes) -> Any:
    """The XML is slow to parse, and the runs of a study often have the same."""
    return Cifti2Extension(_CIFTI_EXTENSION, content).get_object()


@lru_cache(maxsize=2)
def _axes(content: bytes) -> tuple[Any, Any]:
    return _parsed_xml(content).get_axis(0), _parsed_xml(content).get_axis(1)


@lru_cache(maxsize=1)
def _parse(path: Path, size: int, modified: int) -> tuple[ArrayProxy, Any, Any]:
    """Parse a file's headers, without `nibabel.load`, which refuses the many real files whose pixdim is all zero."""
    with parsing(path, "CIFTI-2"), path.open("rb") as file:
        header = Nifti2Header.from_fileobj(file, check=False)
        xml = next(block for block in header.extensions if block.get_code() == _CIFTI_EXTENSION).content
        frames, features = shape = header.get_data_shape()[4:]
        check_size(path, frames, "frames", MAX_FRAMES)
        # Building an axis allocates whatever the XML claims.
        claimed = sum(model.index_count for model in _parsed_xml(xml).get_index_map(1).brain_models)
        check_size(path, max(features, claimed), "grayordinates", MAX_GRAYORDINATES)
        rows, columns = _axes(xml)
        values = ArrayProxy(str(path), header, mmap=False).reshape(shape)
    if shape != (len(rows), len(columns)):
        raise DataError(f"{path}: its NIfTI and CIFTI headers give different shapes. Download it again.")
    expected = values.offset + frames * features * values.dtype.itemsize
    if size < expected:
        raise DataError(f"{path}: truncated, with {size:,} of {expected:,} bytes. Download it again.")
    return values, rows, columns


def frame_count(path: Path) -> int:
    return _open(path)[0].shape[0]


def header_tr(path: Path) -> float | None:
    series = _open(path)[1]
    return in_seconds(float(series.step)) if isinstance(series, SeriesAxis) else None


def _vertex_positions(brain: BrainModelAxis, mesh: Mesh, path: Path) -> np.ndarray:
    """Return each grayordinate's place among `mesh.positions`, or -1 outside the cortex."""
    positions = np.full(len(brain), -1)
    for structure, places in zip(_CORTICES, mesh.positions(), strict=True):
        members = brain.name == structure
        if members.any() and not 0 <= brain.vertex[members].min() <= brain.vertex[members].max() < len(places):
            raise DataError(f"{path}: names vertices that its mesh does not have. Download it again.")
        positions[members] = places[brain.vertex[members]]
    return positions


def _voxel_volume(brain: BrainModelAxis) -> float:
    return abs(float(np.linalg.det(brain.affine)))


@lru_cache(maxsize=1)
def _read_dlabel(path: Path, size: int, modified: int) -> Parcellation:
    values, maps, brain = _open(path, (LabelAxis, BrainModelAxis), "a CIFTI label file")
    if {brain.nvertices.get(structure, STANDARD.vertices) for structure in _CORTICES} != {STANDARD.vertices}:
        raise DataError(f"{path}: its labels are not on fsLR-32k. Resample them with wb_command -cifti-resample.")
    with parsing(path, "CIFTI-2"):
        keys = values[0].astype(int)
    table = {key: name for key, (name, _) in maps.label[0].items()}
    used = np.array([key for key in np.unique(keys) if table.get(key, "???") != "???" and key], int)
    check_size(path, len(used), "regions", MAX_REGIONS)
    regions = np.where(np.isin(keys, used), np.searchsorted(used, keys), -1)
    positions, by_vertex = _vertex_positions(brain, STANDARD, path), np.full(2 * STANDARD.vertices, -1)
    by_vertex[positions[positions >= 0]] = regions[positions >= 0]
    by_voxel = dict(zip(map(tuple, brain.voxel[brain.volume_mask].tolist()), regions[brain.volume_mask], strict=True))

    def voxel_regions(other: BrainModelAxis) -> np.ndarray:
        found = np.full(len(other), -1)
        if by_voxel and other.volume_mask.any():
            voxels = apply_affine(np.linalg.solve(brain.affine, other.affine), other.voxel[other.volume_mask])
            found[other.volume_mask] = [by_voxel.get(tuple(voxel), -1) for voxel in voxels.round().astype(int).tolist()]
        return found

    volumes = region_sizes(regions[brain.volume_mask], len(used)) * _voxel_volume(brain) if by_voxel else 0
    return Parcellation(distinct_names([table[key] for key in used]), by_vertex, voxel_regions, volumes)


def parcellation(atlas: Atlas) -> Parcellation:
    """Read the first map of a label file, or return the built-in parcels."""
    return _read_dlabel(atlas, *stamp(atlas)) if isinstance(atlas, Path) else built_in_parcels()


def cortical_regions(path: Path) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names of a label file's or a parcellated file's regions, and the region of each fsLR-32k vertex."""
    if not isinstance(parcels := _open(path)[2], ParcelsAxis):
        return parcellation(path)[:2]
    if {parcels.nvertices.get(structure) for structure in _CORTICES} != {STANDARD.vertices}:
        raise DataError(f"{path}: its parcels are not on fsLR-32k. Give a dlabel that is.")
    by_vertex = np.full(2 * STANDARD.vertices, -1)
    for region, vertices in enumerate(parcels.vertices):
        for structure, positions in zip(_CORTICES, STANDARD.positions(), strict=True):
            by_vertex[positions[vertices.get(structure, [])]] = region
    return distinct_names(parcels.name.tolist()), by_vertex


def read_dtseries(run: Run, atlas: Atlas) -> Stored:
    """Read a dense time series. Each grayordinate's series stays contiguous in memory, as it is on disk."""
    path = run.path
    values, series, brain = _open(path, (SeriesAxis, BrainModelAxis), "a dense time series (time × grayordinates)")
    mesh = known_mesh(path, run.derived.get("space", ""), *(brain.nvertices.get(name, 0) for name in _CORTICES))
    positions = _vertex_positions(brain, mesh, path)
    if (positions >= 0).sum() < mesh.vertices:
        raise DataError(f"{path}: holds less than half of the cortex. Check its preprocessing, or leave it out.")
    regions = parcellation(atlas)
    voxel_regions = regions.voxel_regions(brain)

    is_vertex, is_voxel = positions >= 0, voxel_regions >= 0
    vertices, voxels = (np.empty((count, len(series)), np.float32) for count in (2 * mesh.vertices, is_voxel.sum()))
    vertices[np.setdiff1d(np.arange(len(vertices)), positions)] = np.nan
    voxel_rows = is_voxel.cumsum() - 1
    for start in range(0, len(brain), _COLUMNS_PER_READ):
        columns = slice(start, start + _COLUMNS_PER_READ)
        with parsing(path, "CIFTI-2"):
            block = values[:, columns].T
        for target, rows, chosen in (vertices, positions, is_vertex), (voxels, voxel_rows, is_voxel):
            target[rows[columns][chosen[columns]]] = block if chosen[columns].all() else block[chosen[columns]]
    if not brain.volume_mask.any():
        return stored_surface(vertices.T, mesh, regions)
    subcortex = Voxels(voxels.T, voxel_regions[is_voxel], _voxel_volume(brain))
    return stored_surface(vertices.T, mesh, regions, subcortex)


def read_ptseries(run: Run, atlas: Atlas) -> Stored:
    values, _, parcels = _open(run.path, (SeriesAxis, ParcelsAxis), "a parcellated time series (time × parcels)")
    check_size(run.path, len(parcels), "regions", MAX_REGIONS)
    with parsing(run.path, "CIFTI-2"):
        return Stored(np.asarray(values, float), distinct_names(parcels.name.tolist()))
