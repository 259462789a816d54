"""This module counts the principal components that hold 90% of the variance, and tests the count of a mean."""

import math
from collections.abc import Iterable
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft

from bids_manifold.analyses.inference import FLIPS, sign_patterns
from bids_manifold.analyses.trajectories import MARGIN_SECONDS, MIN_FRAMES, Panel, Track, scaled_sums, too_short
from bids_manifold.errors import UnsupportedAnalysisError
from bids_manifold.workers import in_threads

VARIANCE_SHARE = 0.9
SHIFTS = 100
_SIGN_BITS = 10  # Ten free signs give 1,024 patterns, which is about as many as FLIPS.
# The flips stop once this many have done as well as the real signs. That leaves any p of 0.05 or less as it is.
_ENOUGH_REACHED = 50
_PARTICIPANTS_AT_ONCE = 32
_ROUNDING = 1e-4  # The same signs, summed in another order, give numbers of components that differ by less.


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
            centred = track.values[track.inner]
            centred = centred - centred.mean(axis=0)
            total = total + (centred.T @ centred).astype(float) / (len(centred) - 1)
    if not any(counted):
        raise too_short("a participant")
    return total / sum(counted), np.array(counted)


def _scatter(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return Sᵀ S, where S is the `scaled_sums` of these totals."""
    scaled = scaled_sums(totals, counts)
    return scaled.mT @ scaled


def _shifted_components(panel: Panel, shifts: np.ndarray) -> list[float]:
    """Return the mean's number of components for every row of `shifts`, which is draws × participants, in frames."""
    frames, latents = panel.values.frames, panel.values.latents
    # A circular shift turns each frequency's phase, so all the shifted sums are one product of matrices a frequency.
    turns = np.exp(-2j * np.pi * np.arange(frames) / frames).astype(np.complex64)
    spectra = np.zeros((frames // 2 + 1, len(shifts), latents), np.complex64)
    for members in map(list, batched(range(len(panel.values)), _PARTICIPANTS_AT_ONCE, strict=False)):
        own = np.stack(in_threads(lambda member: fft.rfft(panel.values[member], axis=0), members), axis=1)
        for frequency, spectrum in enumerate(spectra):
            spectrum += turns[frequency * shifts[:, members] % frames] @ own[frequency]

    def count_components(draw: int) -> float:
        counts = np.take_along_axis(panel.present, np.arange(frames) - shifts[draw][:, None], axis=1).sum(axis=0)
        return components(variance_curve(_scatter(fft.irfft(spectra[:, draw], frames, axis=0), counts)))

    return in_threads(count_components, range(len(shifts)))


def _needs_more(scatters: np.ndarray, count: float) -> np.ndarray:
    """Tell for each of a stack of scatter matrices, of size n, whether it needs more than `count` components.

    A matrix's k largest eigenvalues exceed k times their mean by at most √(k (n − k) × their variance). The trace and
    the sum of squares give that bound, which often settles the question without any eigenvalue.
    """
    size, leading = scatters.shape[1], min(math.ceil(count), scatters.shape[1])
    traces = np.trace(scatters, axis1=1, axis2=2, dtype=float)
    variances = np.square(scatters, dtype=float).sum(axis=(1, 2)) / np.where(traces, traces, np.nan) ** 2 / size
    bounds = leading / size + np.sqrt(leading * (size - leading) * (variances - 1 / size**2).clip(min=0))
    if (bounds < VARIANCE_SHARE - 1e-4).all():
        return np.ones(len(scatters), bool)
    return np.array([components(curve) > count + _ROUNDING for curve in variance_curve(scatters)])


def _sign_flip_p(panel: Panel, tr: float, rng: np.random.Generator, flips: int) -> float:
    """Return the share of sign flips, the real signs included, whose mean needs no more components than the real one.

    Without a shared response, a participant's trajectory is as likely as its negative, gaps and all. A small group has
    too few patterns of signs, so its runs are cut into stretches, MARGIN_SECONDS apart, that flip independently. The
    components are then counted in the sum of the stretches' scatter matrices. A large group flips in bundles.

    Once `_ENOUGH_REACHED` flips have needed no more, p is that number over the flips so far (Besag and Clifford, 1991).
    """
    values = panel.values.bundled(rng)
    participants, frames = len(values), values.frames
    gap = math.ceil(MARGIN_SECONDS / tr)
    count = max(min(math.ceil(_SIGN_BITS / (participants - 1)), (frames + gap) // (3 * gap)), 1)
    edges = np.linspace(0, frames + gap, count + 1).astype(int)
    stretches = [slice(start, stop - gap) for start, stop in pairwise(edges)]
    signs = sign_patterns(rng, flips, count, participants)

    counts = [panel.present[:, stretch].sum(axis=0) for stretch in stretches]

    def scatters(totals: Iterable[np.ndarray]) -> np.ndarray:
        return np.sum(list(map(_scatter, totals, counts, strict=True)), axis=0)

    everyone = np.ones((1, participants))
    real = components(variance_curve(scatters(values.totals(everyone, stretch) for stretch in stretches)[0]))

    def reach_the_real(draws: np.ndarray) -> np.ndarray:
        totals = (values.totals(draws[:, number], stretch) for number, stretch in enumerate(stretches))
        # A thread gets three matrices at a time, since numpy keeps the GIL for the eigenvalues of a single one.
        chunks = zip(*(np.array_split(total, math.ceil(len(total) / 3)) for total in totals), strict=True)
        return ~np.concatenate(in_threads(lambda chunk: _needs_more(scatters(chunk), real), chunks))

    reached = list[bool]()
    for batch in values.batches(signs[1:]):
        reached += reach_the_real(batch).tolist()
        if sum(reached) >= _ENOUGH_REACHED:
            return _ENOUGH_REACHED / (int(np.flatnonzero(reached)[_ENOUGH_REACHED - 1]) + 1)
    return (1 + sum(reached)) / (1 + len(reached))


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
