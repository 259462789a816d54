"""The built-in regions of surface input: Glasser's 360 parcels and a CIFTI's 19 subcortical structures."""

import numpy as np
from scipy import sparse

from bids_manifold.cortex.templates import CORTEX_VERTICES, arrays

CORTICAL_PARCELS = 360
_PAIRED_STRUCTURES = (
    "accumbens",
    "amygdala",
    "caudate",
    "cerebellum",
    "diencephalon_ventral",
    "hippocampus",
    "pallidum",
    "putamen",
    "thalamus",
)
SUBCORTICAL_STRUCTURES = (
    *(f"{name}_{side}" for name in _PAIRED_STRUCTURES for side in ("left", "right")),
    "brain_stem",
)


def region_names() -> tuple[str, ...]:
    return (*arrays("mmp_1.0")["labels"][1 : CORTICAL_PARCELS + 1].tolist(), *SUBCORTICAL_STRUCTURES)


def vertex_parcels() -> np.ndarray:
    """Each cortical vertex's parcel, from 0, or -1 for none."""
    return arrays("mmp_1.0")["map_all"][:CORTEX_VERTICES] - 1


def region_means(series: np.ndarray, regions: np.ndarray, count: int) -> np.ndarray:
    """Average frames × features within `count` regions. Features in region -1 are left out; an empty region is 0."""
    members = np.flatnonzero(regions >= 0)
    weights = 1 / np.bincount(regions[members])[regions[members]]
    averaging = sparse.csr_array((weights.astype(series.dtype), (regions[members], members)), (count, len(regions)))
    return (averaging @ series.T).T
