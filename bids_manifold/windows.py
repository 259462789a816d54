"""This module cuts a run into windows, which are sampled every 2 s whatever its TR."""

from dataclasses import dataclass

import numpy as np

from bids_manifold.deferring import deferring

with deferring("scipy.interpolate", "scipy.optimize", "scipy.spatial"):
    from scipy.interpolate import make_interp_spline

SAMPLE_SECONDS = 2.0
MAX_CENSORED_SHARE = 0.2
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Windows:
    """Overlapping windows share their samples, so each window is a list of rows.

    `onsets` are in seconds, and `samples` is samples × regions.
    `kept` is false for a sample whose nearest frame is censored.
    `rows` is windows × samples in a window, and indexes `samples`.
    """

    onsets: np.ndarray
    samples: np.ndarray
    kept: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.onsets)


def resampled(series: np.ndarray, tr: float, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return frames × regions at these times, and whether each time's nearest frame is kept, rather than a row of NaN.

    The samples come from a cubic spline, since linear resampling would damp the signal by an amount that depends on the
    TR, and so tell sites apart. Gaps are first bridged linearly, or the spline would overshoot in them.
    """
    kept, frames = ~np.isnan(series).all(axis=1), np.arange(len(series))
    position, samples = np.minimum(times / tr, len(series) - 1), np.empty((0, series.shape[1]))
    if len(times):
        if not kept.all():
            series = np.column_stack([np.interp(frames, frames[kept], column) for column in series[kept].T])
        if (position % 1).any():
            samples = make_interp_spline(frames, series, k=min(3, len(frames) - 1))(position)
        else:  # The spline passes through the frames.
            samples = series[position.astype(int)]
    return samples.astype(np.float32), kept[position.round().astype(int)]


def cut_windows(series: np.ndarray, tr: float, window: float, step: float) -> Windows:
    """Cut frames × regions, in which a censored frame is a row of NaN. Windows with too many of those are skipped."""
    onsets = np.arange(max(int(np.floor((len(series) * tr - window) / step + _TOLERANCE)) + 1, 0)) * step
    first, last = (np.ceil(edge / tr - _TOLERANCE).astype(int) for edge in (onsets, onsets + window))
    censored = np.concatenate([[0], np.cumsum(np.isnan(series).all(axis=1))])
    onsets = onsets[(last > first) & (censored[last] - censored[first] <= MAX_CENSORED_SHARE * (last - first))]

    times = onsets[:, None] + np.arange(round(window / SAMPLE_SECONDS)) * SAMPLE_SECONDS
    distinct, rows = np.unique(times.round(6), return_inverse=True)
    return Windows(onsets, *resampled(series, tr, distinct), rows.reshape(times.shape))
