"""CIFTI-2 dense time series on the fsLR-32k mesh."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2 import BrainModelAxis, SeriesAxis
from nibabel.nifti2 import Nifti2Header

from bids_manifold.cortex.parcels import SUBCORTICAL_STRUCTURES, region_means
from bids_manifold.cortex.templates import CORTEX_VERTICES, MESH_VERTICES, cortex_vertices
from bids_manifold.errors import DataError
from bids_manifold.inputs.run import MAX_FRAMES, reading, stamp

_CIFTI_EXTENSION = 32
_COLUMNS_PER_READ = 4096
_CORTICES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}


def _open(path: Path) -> tuple[ArrayProxy, SeriesAxis, BrainModelAxis]:
    return _parse(path, *stamp(path))


@lru_cache(maxsize=1)  # half a second of XML, needed for the TR and again for the values
def _parse(path: Path, size: int, modified: int) -> tuple[ArrayProxy, SeriesAxis, BrainModelAxis]:
    with reading(path), path.open("rb") as file:
        try:
            # Not nibabel.load, which refuses the many real files whose pixdim is all zero.
            header = Nifti2Header.from_fileobj(file, check=False)
            cifti = next(each for each in header.extensions if each.get_code() == _CIFTI_EXTENSION).get_content()
            series, brain = cifti.get_axis(0), cifti.get_axis(1)
            values = ArrayProxy(str(path), header, mmap=False).reshape(header.get_data_shape()[4:])
        except Exception as error:  # nibabel, expat and numpy each have their own
            if "Only CIFTI-2" in str(error):
                raise DataError(
                    f"{path}: a CIFTI-1 file. Convert it: wb_command -file-convert -cifti-version-convert IN 2 OUT"
                ) from error
            raise DataError(f"{path}: not a readable CIFTI-2 file; it may be truncated. Download it again.") from error
    if not (isinstance(series, SeriesAxis) and isinstance(brain, BrainModelAxis)):
        raise DataError(f"{path}: not a dense time series (time × grayordinates). Leave it out.")
    if not 0 < values.shape[0] <= MAX_FRAMES:
        raise DataError(f"{path}: has {values.shape[0]:,} frames, and the limit is {MAX_FRAMES:,}. Check the file.")
    if values.shape != (len(series), len(brain)):
        raise DataError(f"{path}: its NIfTI and CIFTI headers give different shapes. Download it again.")
    expected = values.offset + len(series) * len(brain) * values.dtype.itemsize
    if size < expected:
        raise DataError(f"{path}: truncated, with {size:,} of {expected:,} bytes. Download it again.")
    return values, series, brain


def header_tr(path: Path) -> float:
    step = float(_open(path)[1].step)
    # Some tools write milliseconds and call them seconds.
    return step / 1000 if step >= 100 else step


def _frame_positions(brain: BrainModelAxis, path: Path) -> np.ndarray:
    """Each grayordinate's position in a frame, or -1 outside the standard cortex."""
    positions, first = np.full(len(brain), -1), 0
    for hemisphere, structure in _CORTICES.items():
        if brain.nvertices.get(structure) != MESH_VERTICES:
            raise DataError(
                f"{path}: its {hemisphere} cortex has {brain.nvertices.get(structure, 0):,} vertices where fsLR-32k "
                f"has {MESH_VERTICES:,}. Resample it with wb_command -cifti-resample."
            )
        cortex = cortex_vertices(hemisphere)
        by_vertex = np.full(MESH_VERTICES, -1)
        by_vertex[cortex] = first + np.arange(len(cortex))
        members = brain.name == structure
        positions[members] = by_vertex[brain.vertex[members]]
        first += len(cortex)
    return positions


def read_dtseries(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Frames × 59,412 vertices, NaN where the file lacks one, and frames × the subcortical structures' means."""
    values, series, brain = _open(path)
    positions = _frame_positions(brain, path)
    structures = np.full(len(brain), -1)
    for number, name in enumerate(SUBCORTICAL_STRUCTURES):
        structures[brain.name == BrainModelAxis.to_cifti_brain_structure_name(name)] = number

    # On disk each grayordinate's series is contiguous, so it is kept so here.
    cortex = np.full((CORTEX_VERTICES, len(series)), np.nan, np.float32)
    totals, counts = np.zeros((len(series), len(SUBCORTICAL_STRUCTURES))), np.zeros(len(SUBCORTICAL_STRUCTURES))
    for start in range(0, len(brain), _COLUMNS_PER_READ):
        columns = slice(start, start + _COLUMNS_PER_READ)
        with reading(path):
            block = values[:, columns]
        inside = positions[columns] >= 0
        cortex[positions[columns][inside]] = block.T[inside]
        if (structures[columns] >= 0).any():
            finite = np.isfinite(block)
            members = np.where(finite[finite.any(axis=1)].all(axis=0), structures[columns], -1)
            sizes = np.bincount(members[members >= 0], minlength=len(counts))
            totals += region_means(block.astype(np.float64), members, len(counts)) * sizes
            counts += sizes
    return cortex.T, totals / np.maximum(counts, 1)
