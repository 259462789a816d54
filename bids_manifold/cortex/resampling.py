"""This module resamples other meshes to fsLR-32k, through their registered spheres."""

from functools import cache
from typing import NamedTuple

import nibabel as nib
import numpy as np
from scipy import sparse
lazy from scipy.spatial import ConvexHull, KDTree

from bids_manifold.cortex import templates
from bids_manifold.cortex.templateflow import template_file
from bids_manifold.cortex.templates import CORTEX_VERTICES, HEMISPHERES, MESH_VERTICES
from bids_manifold.errors import MissingInputError
from bids_manifold.series import is_covered

_NEAREST_TRIANGLES = 8
# This distance on the sphere fills the rim between two meshes' medial walls, which would be empty in every run.
_DILATION_MM = 15


class Mesh(NamedTuple):
    """A mesh is known by its space and the number of vertices in one hemisphere."""

    space: str
    vertices: int

    def positions(self) -> np.ndarray:
        """Return the columns of both hemispheres' vertices. On fsLR-32k, the medial wall comes after the cortex."""
        return templates.mesh_positions() if self == STANDARD else np.arange(2 * self.vertices).reshape(2, -1)


STANDARD = Mesh("fsLR", MESH_VERTICES)
# TemplateFlow names a mesh by its density. fsaverage3 is the first vertices of fsaverage4.
DENSITIES = {
    STANDARD: "32k",
    Mesh("fsLR", 59_292): "59k",
    Mesh("fsLR", 163_842): "164k",
    Mesh("fsaverage", 642): "3k",
    Mesh("fsaverage", 2_562): "3k",
    Mesh("fsaverage", 10_242): "10k",
    Mesh("fsaverage", 40_962): "41k",
    Mesh("fsaverage", 163_842): "164k",
}


def sphere_files(mesh: Mesh, hemisphere: str) -> list[str]:
    """Name the mesh's sphere. Outside fsLR, also name the fsLR-32k sphere that is registered to it."""
    native = f"tpl-{mesh.space}_hemi-{hemisphere}_den-{DENSITIES[mesh]}_sphere.surf.gii"
    registered = f"tpl-fsLR_space-fsaverage_hemi-{hemisphere}_den-32k_sphere.surf.gii"
    return [native] if mesh.space == "fsLR" else [native, registered]


def _sphere(name: str, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    path = template_file(name)
    try:
        points, triangles = nib.GiftiImage.from_filename(path).agg_data(("pointset", "triangle"))
    except Exception as error:  # The errors of nibabel, expat and zlib share no narrower class.
        raise MissingInputError(f"{path}: damaged ({error!r}). Delete it, and run bids_manifold_fetch.") from error
    return points[:vertices], triangles if len(points) == vertices else ConvexHull(points[:vertices]).simplices


def _barycentric(points: np.ndarray, sphere: np.ndarray, triangles: np.ndarray) -> sparse.csr_array:
    """Return points × the sphere's vertices: the weights of the corners of the triangle that holds a point."""
    points, sphere = (xyz / np.linalg.norm(xyz, axis=1, keepdims=True) for xyz in (points, sphere.astype(float)))
    corners = sphere[triangles]
    nearby = KDTree(corners.mean(axis=1)).query(points, _NEAREST_TRIANGLES)[1]
    weights = np.einsum("pi,ptij->ptj", points, np.linalg.inv(corners)[nearby])
    rows, best = np.arange(len(points)), weights.min(axis=2).argmax(axis=1)
    weights = weights[rows, best].clip(min=0)
    weights /= weights.sum(axis=1, keepdims=True)
    columns = triangles[nearby[rows, best]].ravel()
    return sparse.csr_array((weights.ravel(), (rows.repeat(3), columns)), (len(points), len(sphere)))


@cache
def _weights(mesh: Mesh) -> sparse.csr_array:
    """Return the resampling matrix, fsLR-32k's positions × the mesh's vertices."""
    halves = []
    for hemisphere in HEMISPHERES:
        native, *registered = sphere_files(mesh, hemisphere)
        source = _sphere(native, mesh.vertices)
        target = _sphere(registered[0], MESH_VERTICES) if registered else templates.mesh(hemisphere, "sphere")
        weights = _barycentric(target[0], *source)
        if mesh.vertices > MESH_VERTICES:
            # Interpolation alone would skip most of a finer mesh's vertices, and keep all of the others' noise.
            weights = _barycentric(source[0], *target).T + weights * 1e-3
        halves.append(weights)
    return sparse.block_diag(halves, "csr", np.float32)[STANDARD.positions().ravel().argsort()]


def _nearest_covered(covered: np.ndarray) -> np.ndarray:
    """Return, for every position of fsLR-32k, the nearest covered position, or itself if none is near."""
    nearest = np.arange(len(covered))
    for hemisphere, positions in zip(HEMISPHERES, STANDARD.positions(), strict=True):
        sphere, is_source = templates.mesh(hemisphere, "sphere")[0], covered[positions]
        distances, others = KDTree(sphere[is_source]).query(sphere[~is_source], distance_upper_bound=_DILATION_MM)
        nearest[positions[~is_source][np.isfinite(distances)]] = positions[is_source][others[np.isfinite(distances)]]
    return nearest


@cache
def _near_medial_wall() -> np.ndarray:
    """Mark the positions of fsLR-32k that another mesh's medial wall may include."""
    wall = np.arange(2 * MESH_VERTICES) >= CORTEX_VERTICES
    return wall[_nearest_covered(wall)]


def measured(mesh: Mesh, alive: np.ndarray) -> np.ndarray:
    """Mark the positions of fsLR-32k that owe their values mostly to `alive` vertices, and not to the filling of a gap.

    The rim of the medial wall counts as measured, since it is a gap even in a complete run.
    """
    weights = _weights(mesh)
    return _near_medial_wall() | is_covered(weights @ alive.astype(np.float32), weights.sum(axis=1))


def resample(series: np.ndarray, mesh: Mesh, alive: np.ndarray) -> np.ndarray:
    """Resample frames × vertices to fsLR-32k. Only `alive` vertices count, and a position far from any becomes NaN."""
    weights = _weights(mesh).copy()
    weights.data *= alive[weights.indices]
    weights.eliminate_zeros()
    weights = weights[_nearest_covered(weights.sum(axis=1) > 0)]
    totals = weights.sum(axis=1)
    resampled = weights @ series.T
    resampled /= np.where(totals > 0, totals, np.nan)[:, None]
    return resampled.T
