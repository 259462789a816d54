"""This module measures how much of an embedding's variance lies between groups, such as sites."""

import numpy as np
import pandas as pd

_PEOPLE_PER_GROUP = 3


def share_between(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the share of each column's variance that the rows' groups explain, less what chance gives (ε²).

    It is NaN with one group, or with too few rows in each to tell.
    """
    table, count = pd.DataFrame(values), len(set(groups))
    if count < 2 or len(table) < _PEOPLE_PER_GROUP * count:
        return np.full(values.shape[1], np.nan)
    within = ((table - table.groupby(groups).transform("mean")) ** 2).sum() / (len(table) - count)
    return (1 - within / table.var()).clip(lower=0).to_numpy()
