"""This module reduces a run's latents or embeddings to one row, which is what a classifier takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bids_manifold.errors import DataError


class ArraysByRun(list[np.ndarray]):
    """This list says what to do when the next step of a pipeline tries to make one array of runs of several lengths."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if len({array.shape for array in self}) > 1:
            raise DataError(
                "The runs differ in length, so they do not make one array. For a classifier, give the encoder "
                "summary=, which makes one row of each run. To stack their rows, use np.concatenate."
            )
        return np.array(list(self), dtype)


def summarised(values: np.ndarray, summary: str) -> np.ndarray:
    """Return the mean, sd or covariance of the rows that are not censored. A covariance is its upper triangle."""
    rows = values[~np.isnan(values[:, 0])].astype(float)
    if summary == "mean":
        return rows.mean(axis=0)
    if len(rows) < 2:
        raise DataError(f'is too short for summary="{summary}", which needs two frames or windows. Leave it out.')
    covariance = np.atleast_2d(np.cov(rows.T))
    return np.sqrt(covariance.diagonal()) if summary == "sd" else covariance[np.triu_indices(len(covariance))]


def summary_names(columns: Sequence[str], summary: str) -> list[str]:
    """Name the values that `summarised` returns."""
    if summary == "covariance":
        return [f"cov_{first}_{second}" for number, first in enumerate(columns) for second in columns[number:]]
    return [f"{summary}_{column}" for column in columns]
