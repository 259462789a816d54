"""This module holds what the statistical tests share. Their samples are participants, never frames or windows."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import stats

FLIPS = 999
FEWEST_TESTED = 3


class Test(NamedTuple):
    """This is one row of the table of tests. `contrast` says what was compared, and `test` names the method."""

    contrast: str
    test: str
    statistic: float
    df: float
    p: float
    df_error: float = np.nan


def q_values(p: np.ndarray) -> np.ndarray:
    """Return Benjamini and Hochberg's adjusted p-values, over the values that are not NaN."""
    q, tested = np.full(len(p), np.nan), ~np.isnan(p)
    q[tested] = stats.false_discovery_control(p[tested])
    return q


def permutation_p(observed: float, null: np.ndarray) -> float:
    """Return (1 + the permutations that reach the observed value) / (1 + all permutations), leaving out NaN."""
    known = null[~np.isnan(null)]
    reached = np.sum(known >= observed - 1e-9 * max(abs(observed), 1e-3))
    return np.nan if np.isnan(observed) else float((1 + reached) / (1 + len(known)))


def mean_of_present(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return the mean of the values that are not NaN. Where there are none, return NaN without a warning."""
    count = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(count, count, np.nan)


def t_test(values: np.ndarray, alternative: str = "two-sided") -> tuple[float, float, float]:
    """Return t, its degrees of freedom, and p for the null that the values have a mean of 0.

    Values that are NaN are left out. The results are NaN if too few are left, or if they are all equal.
    """
    values = values[~np.isnan(values)]
    if len(values) < FEWEST_TESTED or not np.ptp(values):
        return np.nan, np.nan, np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # scipy warns of nearly equal values.
        result = stats.ttest_1samp(values, 0, alternative=alternative)
    return float(result.statistic), float(result.df), float(result.pvalue)


def welch(contrast: str, first: ArrayLike, second: ArrayLike) -> Test:
    """Test the null that two independent samples have one mean, two-sided and without assuming equal variances."""
    first, second = np.asarray(first), np.asarray(second)
    if min(len(first), len(second)) < FEWEST_TESTED or not (np.ptp(first) and np.ptp(second)):
        return Test(contrast, "Welch's t", np.nan, np.nan, np.nan)
    result = stats.ttest_ind(first, second, equal_var=False)
    return Test(contrast, "Welch's t", result.statistic, result.df, result.pvalue)


def fisher_z(r: np.ndarray) -> np.ndarray:
    """Return arctanh(r), kept finite at ±1."""
    return np.arctanh(np.clip(r, -1 + 1e-7, 1 - 1e-7))


def mean_r(r: np.ndarray) -> np.ndarray:
    """Average correlations over the first axis as Fisher's z, leaving out NaN."""
    return np.tanh(mean_of_present(fisher_z(r)))


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine between matching columns, or NaN where either is 0."""
    norms = np.linalg.norm(first, axis=0).astype(float) * np.linalg.norm(second, axis=0)
    return (first * second).sum(axis=0) / np.where(norms > 0, norms, np.nan)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Pearson's correlation between matching columns."""
    return cosines(first - first.mean(axis=0), second - second.mean(axis=0))


def sign_patterns(rng: np.random.Generator, flips: int, *shape: int) -> np.ndarray:
    """Return `flips` + 1 arrays of random signs. The first is all +1, and so stands for the observed data."""
    signs = rng.choice(np.array([-1, 1], np.float32), (flips + 1, *shape))
    signs[0] = 1
    return signs


def halves(count: int, rng: np.random.Generator, splits: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the masks of a random half and of the rest for every split, and then the same two the other way round."""
    for _ in range(splits):
        half = rng.permutation(count) < count // 2
        yield from ((half, ~half), (~half, half))
