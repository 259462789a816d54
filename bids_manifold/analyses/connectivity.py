"""The connectivity features that the context embedding is compared with. None of them sees a label."""

from collections.abc import Sequence

import numpy as np
from nilearn.connectome import ConnectivityMeasure
from sklearn.decomposition import PCA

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


def tangent_connectivity(series: Sequence[np.ndarray]) -> np.ndarray:
    """Runs × features, from each run's frames × components."""
    return ConnectivityMeasure(kind="tangent", vectorize=True).fit_transform(list(series))
