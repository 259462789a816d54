"""This module detrends and band-pass filters series that have gaps."""

import numpy as np

from bids_manifold.deferring import deferring

with deferring("scipy.signal", "scipy.stats", "scipy.optimize", "scipy.interpolate", "scipy.spatial"):
    import scipy.signal

TREND_DEGREE = 3
FILTER_ORDER = 5


def cutoffs(band: tuple[float, float], tr: float) -> tuple[float, float]:
    """Return the band's two cutoffs in Hz. One that is not applied is 0, as is any above the Nyquist frequency."""
    return band[0], band[1] if band[1] < 0.5 / tr else 0


def detrend_and_filter(values: np.ndarray, kept: np.ndarray, tr: float, band: tuple[float, float]) -> np.ndarray:
    """Detrend and filter the kept frames, which are all that it is given, so a censored frame cannot leak.

    Censored frames at the ends are dropped, and gaps are bridged linearly. The padding is even, since scipy's default
    of odd padding leaves an artefact at both ends that passes for a shared response.
    """
    times = np.flatnonzero(kept)
    trend = np.linalg.qr(np.polynomial.legendre.legvander(np.interp(times, times[[0, -1]], (-1, 1)), TREND_DEGREE))[0]
    values = values - trend @ (trend.T @ values)

    low, high = cutoffs(band, tr)
    if not (low or high):
        return values
    edges, kind = (band, "bandpass") if low and high else (low, "highpass") if low else (high, "lowpass")
    sections = scipy.signal.butter(FILTER_ORDER, edges, kind, output="sos", fs=1 / tr)

    position = np.interp(np.arange(times[0], times[-1] + 1), times, np.arange(len(times)))
    before, share = position.astype(int), (position % 1)[:, None]
    bridged = values[before] * (1 - share) + values[np.ceil(position).astype(int)] * share
    padding = None if len(bridged) > 3 * (2 * len(sections) + 1) else len(bridged) - 1
    return scipy.signal.sosfiltfilt(sections, bridged, axis=0, padtype="even", padlen=padding)[times - times[0]]
