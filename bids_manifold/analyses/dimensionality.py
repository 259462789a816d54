"""How many principal components hold 90% of the latents' variance, and whether a mean needs fewer than by chance."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from bids_manifold.errors import UnsupportedAnalysisError

VARIANCE_SHARE = 0.9
# Filtering disturbs both ends of everyone's run alike, which would pass for a shared response.
MARGIN_SECONDS = 30
NULL_SAMPLES = 999
_MIN_FRAMES = 20


class AverageDimensionality(NamedTuple):
    curve: np.ndarray
    null: np.ndarray  # the number of components, for each shifted average
    p: float
    participants: int


def variance_curve(covariance: np.ndarray) -> np.ndarray:
    """The share of variance in the leading 0, 1, 2… components."""
    variances = np.linalg.eigvalsh(covariance.astype(np.float64))[::-1].clip(min=0)
    if not variances.any():
        raise UnsupportedAnalysisError("The latents do not vary.")
    return np.concatenate([[0], np.cumsum(variances) / variances.sum()])


def components(curve: np.ndarray) -> float:
    """Interpolated, since whole numbers would tie with the null's."""
    return float(np.interp(VARIANCE_SHARE, curve, np.arange(len(curve))))


def _inner_frames(trajectory: np.ndarray, tr: float) -> np.ndarray:
    """The uncensored frames that lie clear of the first and the last."""
    present = np.flatnonzero(~np.isnan(trajectory[:, 0]))
    margin = math.ceil(MARGIN_SECONDS / tr)
    return present[(present >= present[0] + margin) & (present <= present[-1] - margin)]


def _too_short(who: str) -> UnsupportedAnalysisError:
    return UnsupportedAnalysisError(
        f"It needs {who} with {_MIN_FRAMES} usable frames more than {MARGIN_SECONDS} s from both ends of the run."
    )


def individual_covariance(trajectories: Sequence[np.ndarray], tr: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the participants' own covariances, and which trajectories are long enough to count."""
    inner = [_inner_frames(trajectory, tr) for trajectory in trajectories]
    counted = np.array([len(frames) >= _MIN_FRAMES for frames in inner])
    if not counted.any():
        raise _too_short("a participant")
    total = np.zeros((trajectories[0].shape[1],) * 2)
    for trajectory, frames in compress(zip(trajectories, inner, strict=True), counted):
        total += np.cov(trajectory[frames].T)
    return total / counted.sum(), counted


def average_dimensionality(
    trajectories: Sequence[np.ndarray], tr: float, rng: np.random.Generator, null_samples: int = NULL_SAMPLES
) -> AverageDimensionality:
    """The participant-averaged trajectory against averages in which each participant is shifted circularly in time.

    Values are shifted through a participant's own usable frames, so each frame keeps its members in the null.
    """
    inner = [_inner_frames(trajectory, tr) for trajectory in trajectories]
    attendance = np.bincount(np.concatenate(inner), minlength=1)
    shared = attendance >= max(2, attendance.max() / 2)
    row_of_frame = np.cumsum(shared) - 1
    members, counts = [], np.zeros(shared.sum())
    for trajectory, frames in zip(trajectories, inner, strict=True):
        if len(frames := frames[shared[frames]]) >= _MIN_FRAMES:
            values, rows = trajectory[frames].astype(np.float32), row_of_frame[frames]
            unbroken = rows[-1] - rows[0] + 1 == len(rows)
            members.append((values - values.mean(axis=0), slice(rows[0], rows[-1] + 1) if unbroken else rows))
            counts[rows] += 1
    if len(members) < 2:
        raise _too_short("two participants")
    # Dividing by √n gives every frame the same noise, however many were censored in it.
    scale = (1 / np.sqrt(counts.clip(min=1))).astype(np.float32)[:, None]

    def curve_of(shifts: np.ndarray) -> np.ndarray:
        total = np.zeros((len(counts), trajectories[0].shape[1]), np.float32)
        for (values, rows), shift in zip(members, shifts, strict=True):
            total[rows] += np.roll(values, shift, axis=0)
        total *= scale
        total -= total.mean(axis=0)
        return variance_curve(total.T @ total)

    lengths = np.array([len(values) for values, _ in members])
    observed = curve_of(np.zeros_like(lengths))
    null = np.array([components(curve_of(rng.integers(lengths))) for _ in range(null_samples)])
    p = (1 + np.sum(null <= components(observed))) / (1 + null_samples)
    return AverageDimensionality(observed, null, float(p), len(members))
