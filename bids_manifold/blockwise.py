"""This module multiplies by a recursive filter's matrix in a fraction of the usual operations.

Such a filter carries only a few numbers from one stretch of time to the others. So once the matrix is cut into blocks,
all that lies off the diagonal has a low rank.
"""

import math
from itertools import pairwise

import numpy as np
from scipy import linalg

_LEAST_GAIN = 1e-7  # A pattern that reaches other stretches more weakly than this is dropped.


def _patterns(rows: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the matrix's columns."""
    squared_gains, patterns = np.linalg.eigh(rows @ rows.T)
    return patterns[:, squared_gains > _LEAST_GAIN**2]


class BlockwiseMatrix:
    """This stands for a square matrix in `matrix @ values`, in single precision."""

    def __init__(self, matrix: np.ndarray) -> None:
        count = math.ceil(len(matrix) ** (2 / 3) / 10)  # With a rank of about 25, this takes the fewest operations.
        edges = np.linspace(0, len(matrix), count + 1).astype(int)
        self._stretches = [slice(*pair) for pair in pairwise(edges)]
        near = [matrix[stretch, stretch] for stretch in self._stretches]
        far = matrix - linalg.block_diag(*near)
        sent, received = ([_patterns(side[stretch]) for stretch in self._stretches] for side in (far.T, far))
        between = linalg.block_diag(*received).T @ far @ linalg.block_diag(*sent)
        self._splits = np.cumsum([patterns.shape[1] for patterns in received])[:-1]
        self._near, self._sent, self._received, (self._between,) = (
            [each.astype(np.float32) for each in matrices] for matrices in (near, sent, received, [between])
        )

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        sent = [patterns.T @ values[stretch] for stretch, patterns in zip(self._stretches, self._sent, strict=True)]
        scores, product = np.split(self._between @ np.concatenate(sent), self._splits), np.empty(values.shape, "f4")
        for stretch, near, patterns, own in zip(self._stretches, self._near, self._received, scores, strict=True):
            np.add(near @ values[stretch], patterns @ own, out=product[stretch])
        return product
