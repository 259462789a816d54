"""This module turns nuisance into regressors and into blocks for permutation.

Nuisance is a table with one row per run. A column is either continuous or categorical.
"""

import numpy as np
import pandas as pd
from scipy import linalg, stats

_PEOPLE_PER_REGRESSOR = 10
# Up to this many whole numbers may be the codes of categories, and lose little by being taken for codes.
MOST_CODES = 5
# An effect is lost in the nuisance if less than this share of its variance is left, as with a VIF above 10.
_LEAST_UNEXPLAINED = 0.1


def varying_columns(nuisance: pd.DataFrame) -> pd.DataFrame:
    return nuisance.loc[:, nuisance.nunique() > 1]


def _is_scale(numbers: pd.Series) -> bool:
    """Tell whether there are over two values, or over MOST_CODES if all of them are whole numbers."""
    return numbers.nunique() > (MOST_CODES if (numbers % 1 == 0).all() else 2)


def _is_continuous(nuisance: pd.DataFrame) -> np.ndarray:
    return np.array([column.dtype.kind == "f" and _is_scale(column) for _, column in nuisance.items()], bool)


def blocks(nuisance: pd.DataFrame) -> np.ndarray:
    """Number the combinations of the categorical columns from 0, and return every row's number."""
    codes = [pd.factorize(column, sort=True)[0] for _, column in nuisance.loc[:, ~_is_continuous(nuisance)].items()]
    return np.unique(np.column_stack([np.zeros(len(nuisance), int), *codes]), axis=0, return_inverse=True)[1]


def continuous_regressors(nuisance: pd.DataFrame, people: int) -> np.ndarray:
    """Return the continuous columns, z-scored, as rows × regressors.

    Motion is skewed, and seldom acts in a straight line. So the columns' normal scores are added, and then their ranks,
    as long as there are ten people for every regressor.
    """
    values = nuisance.loc[:, _is_continuous(nuisance)].to_numpy(float)
    if not values.size:
        return values
    ranks = stats.rankdata(values, axis=0) / (len(values) + 1)
    forms = [values, stats.norm.ppf(ranks), ranks][: max(people // (_PEOPLE_PER_REGRESSOR * values.shape[1]), 1)]
    return stats.zscore(np.hstack(forms))


def regressors(nuisance: pd.DataFrame, people: int) -> np.ndarray:
    """Return rows × regressors: indicators of the categorical levels but the first, then `continuous_regressors`."""
    indicators = [
        pd.get_dummies(column, drop_first=True).to_numpy(float)
        for _, column in nuisance.loc[:, ~_is_continuous(nuisance)].items()
    ]
    return np.column_stack([*indicators, continuous_regressors(nuisance, people)])


def with_constant(*columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns[0])), *columns])


def basis_of(columns: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span these, which must be of similar scales and may repeat each other."""
    columns = columns[:, np.abs(columns).max(axis=0, initial=0) > 1e-9].astype(float)
    return linalg.orth(columns, 1e-8) if columns.size else columns


def residuals(values: np.ndarray, columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the residuals of all rows from a regression on a constant and the columns. A weight of 0 omits a row."""
    columns, root = with_constant(columns), np.ones(len(values)) if weights is None else np.sqrt(weights)
    # This is what lstsq computes, which is slow for many columns of values.
    left, sizes, right = np.linalg.svd(columns * root[:, None], full_matrices=False)
    spanned = sizes > np.finfo(float).eps * max(columns.shape) * sizes[0]
    return values - columns @ right[spanned].T / sizes[spanned] @ (left[:, spanned].T * root @ values)


def is_explained(effect: np.ndarray, basis: np.ndarray, least: float = _LEAST_UNEXPLAINED) -> bool:
    """Tell whether too little of an effect lies outside the `basis_of` the nuisance for it to be tested."""
    whole = np.square(effect - effect.mean() * bool(np.ptp(effect))).sum()
    return bool(np.square(effect - basis @ (basis.T @ effect)).sum() <= least * whole)
