"""Correction for several tests."""

import numpy as np
from scipy.stats import false_discovery_control


def q_values(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's, over the values that are not NaN."""
    q, tested = np.full(len(p), np.nan), ~np.isnan(p)
    q[tested] = false_discovery_control(p[tested])
    return q
