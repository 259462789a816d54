"""This module measures how much of a frame survives the encoder and the decoder."""

import numpy as np
import pandas as pd

from bids_manifold.analyses.inference import FEWEST_TESTED, Test, t_test, welch


def spatial_r2(decoded: np.ndarray, target: np.ndarray) -> float:
    """Return the squared correlation over features between a decoded frame and its target, averaged over the frames."""
    first, second = (frames - frames.mean(axis=1, keepdims=True) for frames in (decoded, target))
    spread = np.vecdot(first, first).astype(float) * np.vecdot(second, second)
    return float(np.mean(np.square(np.vecdot(first, second), dtype=float) / np.where(spread > 0, spread, 1)))


def between_conditions(contrast: str, first: pd.Series, second: pd.Series) -> Test:
    """Test the null that two conditions have one mean r². Both series are indexed by participant.

    If enough participants are in both, the test is a paired t-test of them. Otherwise it is Welch's test of the
    participants who are in only one.
    """
    both = first.index.intersection(second.index)
    if len(both) >= FEWEST_TESTED:
        return Test(contrast, "paired t", *t_test((first[both] - second[both]).to_numpy()))
    return welch(contrast, first.drop(both), second.drop(both))
