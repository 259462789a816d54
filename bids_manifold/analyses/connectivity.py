"""The connectivity features that the context embedding is compared with. None of them sees a label."""

import math
from collections.abc import Sequence

import numpy as np
from nilearn.connectome import ConnectivityMeasure
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

# As many as the second paper's input had. The tangent space of hundreds of regions costs minutes and gains nothing.
TANGENT_COMPONENTS = 53
_WFNC_SAMPLE_BYTES = 2**29


def window_correlations(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """wFNC: windows × pairs of regions, from windows × samples × regions. An empty region correlates 0 with all."""
    weights = kept[:, :, None].astype(values.dtype)
    centred = (values - (values * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)) * weights
    norms = np.linalg.norm(centred, axis=1, keepdims=True)
    unit = centred / np.where(norms > 0, norms, 1)
    pairs = np.triu(np.ones((values.shape[2],) * 2, bool), k=1)
    return np.stack([(window.T @ window)[pairs] for window in unit])


def wfnc_sample_size(regions: int) -> int:
    """How many windows' correlations may be held at once."""
    return min(_WFNC_SAMPLE_BYTES // (2 * regions**2), 4000)


def fit_wfnc_pca(correlations: np.ndarray, size: int) -> PCA:
    return PCA(min(size, *correlations.shape), svd_solver="randomized", copy=False, random_state=0).fit(correlations)


def leading_patterns(covariance: np.ndarray) -> np.ndarray:
    """Regions × components, on which series are projected before the tangent space. Few regions stay as they are."""
    if len(covariance) <= TANGENT_COMPONENTS:
        return np.eye(len(covariance))
    return np.linalg.eigh(covariance)[1][:, -TANGENT_COMPONENTS:]


def segments(frames: np.ndarray, length: int) -> list[np.ndarray]:
    """Cover frames × regions with evenly spaced stretches of `length`, each z-scored.

    A covariance's bias depends on its number of frames, so whole runs would be told apart by their length alone.
    """
    length = min(length, len(frames))
    starts = np.linspace(0, len(frames) - length, math.ceil(len(frames) / length)).round().astype(int)
    return [StandardScaler().fit_transform(frames[start : start + length]) for start in starts]


def tangent_connectivity(runs: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Runs × features: the mean over each run's segments, which are frames × components."""
    vectors = ConnectivityMeasure(kind="tangent", vectorize=True).fit_transform([part for run in runs for part in run])
    return np.stack([own.mean(axis=0) for own in np.split(vectors, np.cumsum(list(map(len, runs)))[:-1])])
