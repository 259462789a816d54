"""How many principal components hold 90% of the latents' variance, and whether a mean needs fewer than by chance."""

import math
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from bids_manifold.errors import UnsupportedAnalysisError

VARIANCE_SHARE = 0.9
# Filtering disturbs both ends of everyone's run alike, which would pass for a shared response.
MARGIN_SECONDS = 30
FLIPS = 999
SHIFTS = 100
_SIGN_BITS = 10  # about as many patterns of signs as FLIPS
_FLIPS_AT_ONCE = 50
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


def _aligned(trajectories: Sequence[np.ndarray], tr: float) -> tuple[np.ndarray, np.ndarray]:
    """Participants × frames × latents, 0 where absent, and who is present, over the frames that half of them have."""
    inner = [_inner_frames(trajectory, tr) for trajectory in trajectories]
    attendance = np.bincount(np.concatenate(inner), minlength=1)
    shared = attendance >= max(2, attendance.max() / 2)
    members = [(each, frames[shared[frames]]) for each, frames in zip(trajectories, inner, strict=True)]
    members = [(each, frames) for each, frames in members if len(frames) >= _MIN_FRAMES]
    if len(members) < 2:
        raise _too_short("two participants")
    row_of_frame = np.cumsum(shared) - 1
    values = np.zeros((len(members), shared.sum(), trajectories[0].shape[1]), np.float32)
    present = np.zeros(values.shape[:2], bool)
    for number, (trajectory, frames) in enumerate(members):
        values[number, row_of_frame[frames]] = trajectory[frames] - trajectory[frames].mean(axis=0)
        present[number, row_of_frame[frames]] = True
    return values, present


def _scatter(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of sums over participants, … × frames × latents. Over √n, each frame has the same noise, whoever is absent."""
    scaled = totals / np.sqrt(counts.clip(min=1), dtype=np.float32)[:, None]
    scaled -= scaled.mean(axis=-2, keepdims=True)
    return scaled.mT @ scaled


def _shifted_components(values: np.ndarray, present: np.ndarray, rng: np.random.Generator) -> float:
    total, counts = np.zeros_like(values[0]), np.zeros(present.shape[1], int)
    for own, mask, shift in zip(values, present, rng.integers(len(total), size=len(values)), strict=True):
        total += np.roll(own, shift, axis=0)
        counts += np.roll(mask, shift)
    return components(variance_curve(_scatter(total, counts)))


def _sign_flip_p(values: np.ndarray, present: np.ndarray, tr: float, rng: np.random.Generator, flips: int) -> float:
    """Without a shared response, a participant's trajectory is as likely as its negative, gaps and all.

    A few participants have too few patterns of signs, so their runs are cut into distant stretches that flip apart.
    """
    participants, frames, size = values.shape
    gap = math.ceil(MARGIN_SECONDS / tr)
    count = max(min(math.ceil(_SIGN_BITS / (participants - 1)), (frames + gap) // (3 * gap)), 1)
    edges = np.linspace(0, frames + gap, count + 1).astype(int)
    stretches = [slice(start, stop - gap) for start, stop in pairwise(edges)]
    signs = rng.choice(np.array([-1, 1], np.float32), (flips + 1, count, participants))
    signs[0] = 1

    statistics = []
    for batch in np.array_split(signs, math.ceil(len(signs) / _FLIPS_AT_ONCE)):
        scatter = np.zeros((len(batch), size, size), np.float32)
        for number, stretch in enumerate(stretches):
            totals = batch[:, number] @ values[:, stretch].reshape(participants, -1)
            scatter += _scatter(totals.reshape(len(batch), -1, size), present[:, stretch].sum(axis=0))
        statistics += [components(variance_curve(each)) for each in scatter]
    return float(np.mean(np.array(statistics) <= statistics[0] + 1e-6))


def average_dimensionality(
    trajectories: Sequence[np.ndarray], tr: float, rng: np.random.Generator, flips: int = FLIPS, shifts: int = SHIFTS
) -> AverageDimensionality:
    """The participant-averaged trajectory, beside averages in which each participant is shifted circularly in time.

    The shifts show what averaging alone would give, but they make no valid test: they scatter the run's ends and gaps,
    which adds dimensions, and so reject too often. The p comes from flipping signs.
    """
    values, present = _aligned(trajectories, tr)
    curve = variance_curve(_scatter(values.sum(axis=0), present.sum(axis=0)))
    p = _sign_flip_p(values, present, tr, rng, flips)
    null = np.array([_shifted_components(values, present, rng) for _ in range(shifts)])
    return AverageDimensionality(curve, null, p, len(values))
