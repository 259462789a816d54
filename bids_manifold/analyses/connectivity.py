"""This module computes the connectivity baselines for the context embedding. None of them sees a label.

wFNC (windowed functional network connectivity) is Pearson's correlation between regions within a window.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.covariance import ledoit_wolf
from sklearn.decomposition import PCA
lazy from nilearn.connectome import ConnectivityMeasure

# The DSVAE paper's input had this many. The tangent space of hundreds of regions costs minutes and gains nothing.
COMPONENTS = 53
_MODULES = 7
_ROWS_AT_ONCE = 32
_WFNC_SAMPLE_BYTES = 2**29


def unit_windows(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Centre windows × samples × regions and scale them to unit length over the kept samples. The others become 0.

    The wFNC of such a window W is Wᵀ W.
    """
    weights = kept.astype(values.dtype)
    centred = values - (weights / weights.sum(axis=1, keepdims=True))[:, None] @ values
    centred[~kept] = 0
    norms = np.sqrt(np.einsum("wsr,wsr->wr", centred, centred))
    centred /= np.where(norms > 0, norms, 1)[:, None]
    return centred


def window_correlations(unit: np.ndarray) -> np.ndarray:
    """Return the wFNC of these `unit_windows`, as windows × pairs of regions. An empty region's is 0."""
    pairs = np.triu(np.ones((unit.shape[2],) * 2, bool), k=1)
    rows = ((window.T @ window)[pairs] for window in unit)
    return np.fromiter(rows, np.dtype((unit.dtype, (int(pairs.sum()),))), len(unit))


def wfnc_scorer(components: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that projects the wFNC of `unit_windows` on these `principal_components`.

    It takes a few rows of the matrix at a time, from the diagonal on. That skips the lower triangle without picking out
    pairs of regions, and stays in the processor's cache.
    """
    mean, axes = components[0], components[1:]
    regions = math.isqrt(2 * len(mean)) + 1
    full = np.zeros((regions, regions, len(axes)), np.float32)
    full[*np.triu_indices(regions, 1)] = axes.T
    starts, offset = range(0, regions, _ROWS_AT_ONCE), axes @ mean
    strips = [full[start : start + _ROWS_AT_ONCE, start:].reshape(-1, len(axes)) for start in starts]

    def scores(unit: np.ndarray) -> np.ndarray:
        products = (unit[:, :, start : start + _ROWS_AT_ONCE].mT @ unit[:, :, start:] for start in starts)
        return sum(rows.reshape(len(unit), -1) @ strip for rows, strip in zip(products, strips, strict=True)) - offset

    return scores


def summed_correlations(unit: np.ndarray) -> np.ndarray:
    """Return the sum of the wFNC of these `unit_windows`, as regions × regions."""
    samples = unit.reshape(-1, unit.shape[2])
    return samples.T @ samples


def modules(mean: np.ndarray) -> np.ndarray:
    """Number the regions' modules from 1, by Ward's linkage of the mean connectivity. Few regions make one module."""
    if len(mean) < 2 * _MODULES:
        return np.ones(len(mean), int)
    return pd.factorize(fcluster(linkage(mean, "ward"), _MODULES, "maxclust"))[0] + 1


def with_modules(networks: Mapping[str, str | None], numbers: np.ndarray) -> Mapping[str, str | None]:
    """Return every region's network or, if none is known, its module. Unordered, a matrix would look like speckle."""
    if any(networks.values()) or numbers.max() == 1:
        return networks
    return {region: f"module {number}" for region, number in zip(networks, numbers, strict=True)}


def wfnc_sample_size(regions: int) -> int:
    """Return the number of windows whose wFNC may be held in memory at once."""
    return min(_WFNC_SAMPLE_BYTES // (2 * regions**2), 4000)


def principal_components(correlations: np.ndarray, size: int) -> np.ndarray:
    """Return the mean wFNC as row 0, and up to `size` principal components below it. This overwrites `correlations`."""
    pca = PCA(min(size, *correlations.shape), svd_solver="randomized", copy=False, random_state=0)
    with np.errstate(invalid="ignore", divide="ignore"):  # A single window has no variance.
        pca.fit(correlations)
    return np.vstack([pca.mean_, pca.components_])


def leading_patterns(covariance: np.ndarray) -> np.ndarray:
    """Return the covariance's leading eigenvectors as regions × components, without any that have no variance."""
    variances, axes = np.linalg.eigh(covariance)
    return axes[:, variances > 1e-9 * variances[-1]][:, ::-1][:, :COMPONENTS].astype(np.float32)


def segments(frames: np.ndarray, length: int) -> list[np.ndarray]:
    """Cover frames × regions with evenly spaced segments of `length` frames, and z-score every segment.

    A covariance's bias depends on its number of frames, so whole runs would be told apart by their length alone.
    """
    length = min(length, len(frames))
    starts = np.linspace(0, len(frames) - length, math.ceil(len(frames) / length)).round().astype(int)
    centred = (part - part.mean(axis=0) for part in (frames[start : start + length] for start in starts))
    return [part / np.where((sd := part.std(axis=0)) > 0, sd, 1) for part in centred]


def tangent_whitening(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the inverse square root of the geometric mean of the segments' covariances."""
    return ConnectivityMeasure(kind="tangent").fit([part.astype(float) for part in parts]).whitening_


def tangent_connectivity(parts: Sequence[np.ndarray], whitening: np.ndarray) -> np.ndarray:
    """Return the lower triangle of logm(W C W), averaged over one run's segments.

    W is the `tangent_whitening`, and C is a segment's Ledoit-Wolf covariance. nilearn's transform does the same, but it
    cannot take a stored W.
    """
    variances, axes = np.linalg.eigh([whitening @ ledoit_wolf(part.astype(float))[0] @ whitening for part in parts])
    mean = (axes * np.log(variances.clip(min=1e-12))[:, None] @ axes.mT).mean(axis=0)
    return mean[np.tril_indices(len(mean))]
