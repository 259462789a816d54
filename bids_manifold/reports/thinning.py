"""This module chooses which points of a large cloud a figure draws."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

_FURTHEST = 20  # This many are kept by each way of measuring distance.


def _squared_distances(centred: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the points' squared distances from the centre, in each way that a reader may see or compute them.

    A figure stretches its axes to fit, so the distances within a plane are in SDs.
    """
    squares = np.square(centred.T, order="C")
    yield squares.sum(axis=0)
    squares /= squares.mean(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
    yield squares.sum(axis=0)
    yield from squares
    yield from (first + second for first, second in combinations(squares, 2))


def thinned(points: np.ndarray, most: int, owners: np.ndarray | None = None) -> np.ndarray:
    """Return the numbers of at most `most` rows of points × axes, in ascending order.

    The furthest points come first, on every axis and in every plane. Then each of the `owners` gets a point, so that no
    run vanishes. The rest are drawn at random.
    """
    if len(points) <= most:
        return np.arange(len(points))
    count, shuffled = min(_FURTHEST, most), np.random.default_rng(0).permutation(len(points))
    centred = points - points.mean(axis=0, dtype=float)
    chosen = [np.argpartition(distances, -count)[-count:].copy() for distances in _squared_distances(centred)]
    if owners is not None:
        chosen.append(shuffled[np.unique(owners[shuffled], return_index=True)[1]])
    by_priority = np.concatenate([*chosen, shuffled[:most]])
    first_mentions = np.sort(np.unique(by_priority, return_index=True)[1])
    return np.sort(by_priority[first_mentions[:most]])
