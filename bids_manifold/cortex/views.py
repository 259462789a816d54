"""This module views the inflated cortex from four sides, as an image whose pixels are positions in a frame."""

from functools import cache

import numpy as np
from scipy.ndimage import distance_transform_edt, uniform_filter

from bids_manifold.cortex.templates import CORTEX_VERTICES, HEMISPHERES, mesh, mesh_positions

MEDIAL_WALL, BACKGROUND = -2, -1
# These are one view's pixels across. For print, four views give over 300 dpi on a figure that is 9 inches wide.
SCREEN_WIDTH, PRINT_WIDTH = 220, 700
_REACH_MM = 2.5


def _view(hemisphere: str, side: int, width: int) -> np.ndarray:
    """View the hemisphere from the left for `side` -1, and from the right for 1.

    A pixel takes its nearest vertex. A distance transform finds them all in one pass, without a search for each pixel.
    """
    points, triangles = mesh(hemisphere, "very_inflated_MSMAll")
    a, b, c = points[triangles].transpose(1, 0, 2)
    facing = np.unique(triangles[np.cross(b - a, c - a)[:, 0] * side > 0])
    flat = points[facing][:, 1:] * (side, -1)
    low, pixel = flat.min(axis=0) - 4, (np.ptp(flat[:, 0]) + 8) / width
    columns, rows = np.rint((flat - low) / pixel).astype(int).T
    vertices = np.full((round(0.72 * width), width), -1)
    vertices[rows, columns] = facing
    distance, nearest = distance_transform_edt(vertices < 0, sampling=pixel, return_indices=True)
    # Beyond the rim each vertex would show as a stripe with a round end, so the outline is smoothed and drawn in.
    is_cortex = uniform_filter((distance <= _REACH_MM).astype(float), 2 * round(_REACH_MM / pixel) + 1) > 0.88
    positions = mesh_positions()[HEMISPHERES.index(hemisphere)][vertices[*nearest]]
    return np.where(is_cortex, np.where(positions < CORTEX_VERTICES, positions, MEDIAL_WALL), BACKGROUND)


@cache
def four_views(width: int) -> np.ndarray:
    """Return the left lateral, left medial, right medial and right lateral views, each `width` pixels wide."""
    return np.hstack([_view(hemisphere, side, width) for hemisphere in HEMISPHERES for side in (-1, 1)])
