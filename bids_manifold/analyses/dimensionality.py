"""This module counts the principal components that hold 90% of the variance, and tests the count of a mean."""

import math
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from bids_manifold.analyses.inference import FLIPS, sign_patterns
from bids_manifold.analyses.trajectories import MARGIN_SECONDS, MIN_FRAMES, Panel, Track, scaled_sums, too_short
from bids_manifold.errors import UnsupportedAnalysisError
from bids_manifold.workers import in_threads

VARIANCE_SHARE = 0.9
SHIFTS = 100
_SIGN_BITS = 10  # Ten free signs give 1,024 patterns, which is about as many as FLIPS.


class AverageDimensionality(NamedTuple):
    """This holds the mean trajectory's covariance, the number of components of every shifted mean, and p."""

    covariance: np.ndarray
    null: np.ndarray
    p: float


def variance_curve(covariance: np.ndarray) -> np.ndarray:
    """Return the share of variance in the leading 0, 1, 2… components of a covariance, or of a stack of them."""
    sums = np.linalg.eigvalsh(covariance.astype(np.float64))[..., ::-1].clip(min=0).cumsum(axis=-1)
    if not sums[..., -1].all():
        raise UnsupportedAnalysisError("The latents do not vary.")
    return np.insert(sums / sums[..., -1:], 0, 0, axis=-1)


def components(curve: np.ndarray) -> float:
    """Return the number of components at which a `variance_curve` reaches VARIANCE_SHARE.

    The number is interpolated, since whole numbers would tie with the null's.
    """
    return float(np.interp(VARIANCE_SHARE, curve, np.arange(len(curve))))


def individual_covariance(tracks: Iterable[Track]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the tracks' covariances, and a mask of the tracks that are long enough to count."""
    total, counted = np.zeros(()), []
    for track in tracks:
        counted.append(track.inner.sum() >= MIN_FRAMES)
        if counted[-1]:
            total = total + np.atleast_2d(np.cov(track.values[track.inner].T))
    if not any(counted):
        raise too_short("a participant")
    return total / sum(counted), np.array(counted)


def _scatter(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return Sᵀ S, where S is the `scaled_sums` of these totals."""
    scaled = scaled_sums(totals, counts)
    return scaled.mT @ scaled


def _shifted_components(panel: Panel, shifts: np.ndarray) -> list[float]:
    """Return the mean's number of components for every row of `shifts`, which is draws × participants, in frames."""
    frames = panel.values.frames
    totals = np.zeros((len(shifts), frames, panel.values.latents), np.float32)
    counts = np.zeros((len(shifts), frames), int)
    for values, mask, member_shifts in zip(panel.values, panel.present, shifts.T, strict=True):
        for total, shift in zip(totals, member_shifts, strict=True):
            total[shift:] += values[: frames - shift]
            total[:shift] += values[frames - shift :]
        counts += mask[np.arange(frames) - member_shifts[:, None]]
    return [components(variance_curve(scatter)) for scatter in map(_scatter, totals, counts, strict=False)]


def _sign_flip_p(panel: Panel, tr: float, rng: np.random.Generator, flips: int) -> float:
    """Return the share of sign flips, the real signs included, whose mean needs no more components than the real one.

    Without a shared response, a participant's trajectory is as likely as its negative, gaps and all. A small group has
    too few patterns of signs, so its runs are cut into stretches, MARGIN_SECONDS apart, that flip independently. The
    components are then counted in the sum of the stretches' scatter matrices.
    """
    participants, frames = panel.present.shape
    gap = math.ceil(MARGIN_SECONDS / tr)
    count = max(min(math.ceil(_SIGN_BITS / (participants - 1)), (frames + gap) // (3 * gap)), 1)
    edges = np.linspace(0, frames + gap, count + 1).astype(int)
    stretches = [slice(start, stop - gap) for start, stop in pairwise(edges)]
    signs = sign_patterns(rng, flips, count, participants)

    counts = [panel.present[:, stretch].sum(axis=0) for stretch in stretches]

    def count_components(totals: tuple[np.ndarray, ...]) -> list[float]:
        return list(map(components, variance_curve(np.sum(list(map(_scatter, totals, counts, strict=False)), axis=0))))

    statistics: list[float] = []
    for batch in panel.values.batches(signs):
        totals = (panel.values.totals(batch[:, number], stretch) for number, stretch in enumerate(stretches))
        # A thread gets three matrices at a time, since numpy keeps the GIL for the eigenvalues of a single one.
        chunks = (np.array_split(total, math.ceil(len(total) / 3)) for total in totals)
        statistics += chain(*in_threads(count_components, zip(*chunks, strict=True)))
    return float(np.mean(np.array(statistics) <= statistics[0] + 1e-6))


def average_dimensionality(
    panel: Panel, tr: float, rng: np.random.Generator, flips: int = FLIPS, shifts: int = SHIFTS
) -> AverageDimensionality:
    """Test whether the mean trajectory needs fewer components than it would if the participants shared no response.

    p comes from flipping the participants' signs. `null` comes from shifting them circularly in time, and shows what
    averaging alone would give. The shifts make no valid test: they scatter the run's ends and gaps, which adds
    dimensions, and so they would reject too often.
    """
    counts = panel.present.sum(axis=0)
    covariance = _scatter(panel.values.total, counts) / counts.sum()
    p = _sign_flip_p(panel, tr, rng, flips)
    drawn = rng.integers(panel.values.frames, size=(shifts, len(panel.values)))
    null = [count for batch in panel.values.batches(drawn) for count in _shifted_components(panel, batch)]
    return AverageDimensionality(covariance, np.array(null), p)
