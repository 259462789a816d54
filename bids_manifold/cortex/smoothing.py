"""This module smooths frames along the cortical surface with a Gaussian kernel."""

from functools import cache

import numpy as np
from scipy import sparse

from bids_manifold.cortex.templates import HEMISPHERES, cortex_vertices, mesh

FWHM_MM = 6.0
# Variances add, so a narrow kernel with few neighbours is applied several times.
_PASSES = 3


@cache
def kernel(hemisphere: str) -> sparse.csr_array:
    """Return the matrix of one pass. A neighbour's weight is its area times exp(−distance² / (2 variance)).

    Neighbours lie within three edges, where straight distance is close to the surface's and cannot jump a sulcus.
    """
    coordinates, triangles = mesh(hemisphere, "midthickness_MSMAll")
    a, b, c = coordinates[triangles].transpose(1, 0, 2)
    area = np.bincount(triangles.ravel(), np.repeat(np.linalg.norm(np.cross(b - a, c - a), axis=1), 3))
    corners = (triangles.ravel(), np.repeat(np.arange(len(triangles)), 3))
    cortex = cortex_vertices(hemisphere)
    incidence = sparse.csr_array((np.ones(triangles.size, bool), corners))[cortex]
    ring = incidence @ incidence.T
    weighted = (ring @ ring @ ring).astype(np.float32)
    coordinates, counts = coordinates[cortex], np.diff(weighted.indptr)
    offsets = np.repeat(coordinates, counts, axis=0) - coordinates[weighted.indices]
    variance = FWHM_MM**2 / (8 * np.log(2)) / _PASSES
    weights = np.exp(-np.einsum("ij,ij->i", offsets, offsets) / (2 * variance)) * area[cortex][weighted.indices]
    weighted.data[:] = weights / np.repeat(np.add.reduceat(weights, weighted.indptr[:-1]), counts)
    return weighted


def smooth(frames: np.ndarray) -> np.ndarray:
    """Smooth frames × 59,412 to 6 mm FWHM on the group-average midthickness surface."""
    halves = np.split(np.ascontiguousarray(frames.T), [len(cortex_vertices("L"))])
    for _ in range(_PASSES):
        halves = [kernel(hemisphere) @ half for hemisphere, half in zip(HEMISPHERES, halves, strict=True)]
    return np.concatenate(halves).T
