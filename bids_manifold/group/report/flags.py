"""This module judges each run's quality against that of the other runs of its task."""

from typing import NamedTuple

import numpy as np
import pandas as pd

OUTLYING_SDS = 3.5
FLAG_RULE = (
    f"A run is flagged if it is {OUTLYING_SDS} robust SDs worse than the others of its task, and by enough to matter."
)


class Measure(NamedTuple):
    """`sign` is that of a bad difference from the median, and `least` is the smallest one that matters."""

    heading: str
    flag: str
    sign: int
    least: float


MEASURES = {
    "mean_fd": Measure("mean FD (mm)", "motion", 1, 0.1),
    "censored_share": Measure("censored share", "censoring", 1, 0.1),
    "minutes": Measure("minutes kept", "short", -1, 1),
    "reconstruction_r2": Measure("r²", "reconstruction", -1, 0.05),
    "empty_features": Measure("{features} without signal", "missing signal", 1, 2),
}


def measure_headings(quality: pd.DataFrame, on_surface: bool) -> dict[str, str]:
    """Map each measure that is known for any run to its heading in the pages."""
    features = "vertices" if on_surface else "regions"
    known = (column for column in MEASURES if quality[column].notna().any())
    return {column: MEASURES[column].heading.format(features=features) for column in known}


def severities(quality: pd.DataFrame) -> pd.DataFrame:
    """Return runs × flags, with how much worse than its task's median a run is. Above 1 it is flagged.

    A robust SD is 1.4826 × the median absolute deviation, which equals the SD of a normal distribution.
    """
    by_flag = {}
    for column, measure in MEASURES.items():
        values = quality[column].astype(float)
        excess = measure.sign * (values - values.groupby(quality["task"]).transform("median"))
        spread = 1.4826 * excess.abs().groupby(quality["task"]).transform("median")
        by_flag[measure.flag] = excess / (OUTLYING_SDS * spread).clip(lower=measure.least)
    return pd.DataFrame(by_flag)


def with_flags(quality: pd.DataFrame) -> pd.DataFrame:
    """Add a column that names the measures on which a run is far worse than the other runs of its task."""
    is_flagged = severities(quality) > 1
    return quality.assign(flags=[", ".join(np.array(is_flagged.columns)[row]) for row in is_flagged.to_numpy()])
