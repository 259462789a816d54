"""This module runs k-means on the context embeddings."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin, silhouette_score
from sklearn.metrics.cluster import contingency_matrix

from bids_manifold.errors import UnsupportedAnalysisError

RESAMPLES = 50
_COUNTS_TRIED = range(2, 9)
_WINDOWS_FOR_SILHOUETTE = 3000


class Clusters(NamedTuple):
    """`centres` is clusters × dimensions, and `assigned` gives every window's cluster, counted from 0.

    A cluster's `stability` is its Jaccard index, |A ∩ B| / (|A| + |B| − |A ∩ B|), with the best-matching cluster of a
    bootstrap sample of the participants, averaged over the samples.
    """

    centres: np.ndarray
    stability: np.ndarray
    assigned: np.ndarray


def nearest(embeddings: np.ndarray, centres: np.ndarray) -> Clusters:
    """Assign every window to the nearest of the given centres. Nothing is fitted, so the stability is NaN."""
    return Clusters(centres, np.full(len(centres), np.nan), pairwise_distances_argmin(embeddings, centres))


def silhouettes(embeddings: np.ndarray, participants: np.ndarray, seed: int) -> dict[int, float]:
    """Return the mean silhouette for every number of clusters tried.

    It is computed on a sample of the windows, drawn with weights that add up to 1 for every participant.
    """
    _, person, windows = np.unique(participants, return_inverse=True, return_counts=True)
    size, weights = min(len(embeddings), _WINDOWS_FOR_SILHOUETTE), 1 / windows[person]
    rng = np.random.default_rng(seed)
    points = embeddings[rng.choice(len(weights), size, False, weights / weights.sum())] if size else embeddings
    counts = [count for count in _COUNTS_TRIED if 2 * count <= len(np.unique(points, axis=0))]
    if not counts:
        raise UnsupportedAnalysisError("It needs four distinct windows to cluster.")
    return {
        count: silhouette_score(points, KMeans(count, n_init=5, random_state=seed).fit_predict(points))
        for count in counts
    }


def find_clusters(
    embeddings: np.ndarray,
    participants: np.ndarray,
    cases: np.ndarray,
    controls: np.ndarray,
    count: int,
    seed: int,
    resamples: int = RESAMPLES,
) -> Clusters:
    """Fit k-means to the windows marked in `cases`, with every participant weighing the same, and assign all windows.

    Clusters are numbered from the nearest to the mean of the windows marked in `controls`. Without controls, they are
    numbered from the largest.
    """
    _, person, windows = np.unique(participants, return_inverse=True, return_counts=True)
    weights, points, people = 1 / windows[person], embeddings[cases], np.unique(person[cases])
    if len(people) < 2 or len(np.unique(points, axis=0)) < 2 * count:
        raise UnsupportedAnalysisError(f"It needs two participants, and {2 * count} distinct windows, to cluster.")
    fitted = KMeans(count, n_init=10, random_state=seed).fit(points, sample_weight=weights[cases])

    rng, matches = np.random.default_rng(seed), []
    for _ in range(resamples):
        copies = np.bincount(rng.choice(people, len(people)), minlength=len(windows))[person[cases]]
        drawn = copies > 0
        refitted = KMeans(min(count, drawn.sum()), n_init=3, random_state=seed)
        refitted.fit(points[drawn], sample_weight=(weights[cases] * copies)[drawn])
        shared = contingency_matrix(fitted.labels_, refitted.predict(points))
        matches.append((shared / (shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared)).max(axis=1))

    if controls.any():
        control_centre = np.average(embeddings[controls], axis=0, weights=weights[controls])
        order = np.argsort(np.linalg.norm(fitted.cluster_centers_ - control_centre, axis=1))
    else:
        order = np.argsort(-np.bincount(fitted.labels_), kind="stable")
    assigned = np.argsort(order)[fitted.predict(embeddings)]
    return Clusters(fitted.cluster_centers_[order], np.mean(matches, axis=0)[order], assigned)


def counterparts(embeddings: np.ndarray, participants: np.ndarray, clusters: Clusters, seed: int) -> np.ndarray:
    """Cluster everyone's windows afresh, and return each window's cluster, numbered as the most alike of `clusters`.

    k-means draws its borders where the windows that it is fitted to are sparse. So people who shaped the clusters cross
    them less often than others do, and seem to switch less and to dwell longer, even if they do not differ at all.
    """
    _, person, windows = np.unique(participants, return_inverse=True, return_counts=True)
    count = len(clusters.centres)
    assigned = KMeans(count, n_init=10, random_state=seed).fit_predict(embeddings, sample_weight=1 / windows[person])
    shared = np.bincount(assigned * count + clusters.assigned, minlength=count**2).reshape(count, count)
    return linear_sum_assignment(shared, maximize=True)[1][assigned]
