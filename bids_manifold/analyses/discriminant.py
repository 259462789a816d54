"""This module fits a ridge-regularised linear discriminant to many labellings of the same samples at once.

Whitening by the total covariance needs no labels. After it, a labelling costs only its class means, so a thousand
permutations take about as long as one fit.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

# With this many features the ridge is large, so single precision is enough for their correlations.
_MANY_FEATURES = 512


class Discriminant(NamedTuple):
    """`slopes` is labellings × classes × dimensions, and `intercepts` is labellings × classes × 1."""

    slopes: np.ndarray
    intercepts: np.ndarray

    def log_odds(self, points: np.ndarray) -> np.ndarray:
        """Return the log odds of every class against the rest, with equal priors, as labellings × classes × points.

        With a class's score s = slopes · point + intercept, they are s − log Σ exp(s of another class).
        """
        scores = np.tensordot(self.slopes.astype(points.dtype), points, (2, 1)) + self.intercepts
        if scores.shape[1] == 2:
            return scores - scores[:, ::-1]
        scores = (scores - scores.max(axis=1, keepdims=True)).clip(min=-700)
        return scores - np.log((1 - np.eye(scores.shape[1])) @ np.exp(scores))


def whitening(
    values: np.ndarray, weights: np.ndarray, within: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the matrix that whiten samples × features. Samples of weight 0 are not fitted.

    The weights of a participant's samples must add up to 1. The features are z-scored and multiplied by an inverse root
    of R + λI, where R is their correlation matrix and λ = features / participants. This ridge is slight for an
    embedding, and is about the mean of R's non-zero eigenvalues when features outnumber participants.

    A row may be the mean of several samples. `within` is then the weighted scatter of those samples about their means.
    """
    training = weights > 0
    shares = weights[training] / weights.sum()
    scaled = values[training]
    scaled -= (mean := shares @ scaled)
    scaled *= np.sqrt(shares)[:, None]
    variances = np.einsum("sf,sf->f", scaled, scaled)
    deviation = np.sqrt(variances + (0 if within is None else within.diagonal().clip(min=0) / weights.sum()))
    deviation = np.where(deviation > 1e-7 * np.abs(values).max(axis=0), deviation, np.inf)
    scaled /= deviation
    ridge = values.shape[1] / weights.sum()
    # Any root of the inverse covariance gives the same classifier, so the cheaper one is taken.
    if within is not None or len(scaled) >= values.shape[1]:
        scaled = scaled.astype(np.float32 if values.shape[1] >= _MANY_FEATURES else float, copy=False)
        correlations = scaled.T @ scaled
        if within is not None:
            correlations += within / np.outer(deviation, deviation) / weights.sum()
        correlations[np.diag_indices(len(correlations))] += ridge
        root = linalg.cholesky(correlations, overwrite_a=True, check_finite=False)
        inverse = linalg.get_lapack_funcs("trtri", [root])(root)[0]
        return mean, (inverse / deviation[:, None]).astype(root.dtype, copy=False)
    variances, axes = np.linalg.eigh(scaled @ scaled.T)
    spanned = variances > 1e-12 * variances[-1]
    lengths = np.sqrt(variances[spanned] * (variances[spanned] + ridge))
    return mean, scaled.T @ (axes[:, spanned] / lengths) / deviation[:, None]


def fit_discriminant(
    means: np.ndarray, weights: np.ndarray, labellings: np.ndarray, classes: int, matrix: np.ndarray | None = None
) -> Discriminant:
    """Fit one discriminant per row of `labellings`, which is labellings × units.

    `means` is units × dimensions, and holds the mean of a unit's whitened samples. With m as a class's centre and π as
    its share of the weight, the within-class covariance is W = I − Σ π m mᵀ. Then

        slope = W⁻¹ m,   intercept = −slope · m / 2

    With the whitening `matrix`, the means are only centred, and the slopes apply to such. That suits few labellings.
    """
    weights, members = weights / weights.sum(), [labellings == label for label in range(classes)]
    shares = np.stack([np.einsum("lu,u->l", member, weights) for member in members], axis=1)[:, :, None]
    weighted = means * weights[:, None].astype(means.dtype)
    # The last class has what the others leave, which saves a product.
    sums = [member.astype(means.dtype) @ weighted for member in members[:-1]]
    sums.append(weighted.sum(axis=0, dtype=float) - sum(sums))
    centres = np.stack(sums, axis=1) / np.where(shares > 0, shares, np.inf)
    centres = centres if matrix is None else centres @ matrix
    # W differs from the identity only along the centres, so only a matrix of classes × classes has to be inverted.
    slopes = np.linalg.inv(np.eye(classes) - centres @ centres.mT * shares.mT) @ centres
    intercepts = -(slopes * centres).sum(axis=2, keepdims=True) / 2
    return Discriminant(slopes if matrix is None else slopes @ matrix.T, intercepts)
