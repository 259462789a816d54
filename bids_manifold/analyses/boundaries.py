"""This module finds boundaries, which are abrupt changes of the mean trajectory that the participants share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import find_peaks
from scipy.stats import median_abs_deviation

from bids_manifold.analyses.inference import FLIPS, sign_patterns
from bids_manifold.analyses.stacks import Stack
from bids_manifold.analyses.trajectories import Track

ALPHA = 0.05
LOWEST_Z = 2.5
SURROUNDING_SECONDS = 60
_SECONDS_APART = 10  # The low-pass filter rings, which gives an abrupt change a smaller peak 6 s to either side.
MATCH_SECONDS = (-2, 10)  # A boundary in the signal may come this long after its cause.
_FEWEST_TO_FLIP = 13


class Boundary(NamedTuple):
    """A boundary has an onset in seconds, a height `z` above its surroundings in robust SDs, and a corrected p."""

    onset: float
    z: float
    p: float


def _squared_lengths(values: np.ndarray) -> np.ndarray:
    return np.einsum("...l,...l->...", values, values)


def _flipped_agreement(changes: Stack, rng: np.random.Generator, draws: int) -> np.ndarray:
    """Return the agreement at every frame: in row 0 as observed, and below it with participants' signs flipped."""
    batches = changes.batches(sign_patterns(rng, draws, len(changes)))
    lengths = np.concatenate([_squared_lengths(changes.totals(signs)) for signs in batches])
    return lengths / np.maximum(sum(map(_squared_lengths, changes)), 1e-30)


def _shifted_agreement(stack: Stack, rng: np.random.Generator, draws: int) -> np.ndarray:
    """Return the agreement at every frame: in row 0 as observed, and below it with participants shifted in time."""
    changes, frames, rows = np.array(list(stack)), stack.frames, []
    # The last column is the squared length. Every run is laid out twice, so that a circular shift is a slice.
    doubled = np.tile(np.concatenate([changes, np.square(changes).sum(axis=2, keepdims=True)], axis=2), (1, 2, 1))
    shifts = rng.integers(frames, size=(draws + 1, len(changes)))
    shifts[0] = 0
    for draw in shifts:
        total = np.sum([run[shift : shift + frames] for run, shift in zip(doubled, draw, strict=True)], axis=0)
        rows.append(_squared_lengths(total[:, :-1]) / total[:, -1].clip(min=1e-30))
    return np.array(rows)


def shared_change_p(
    tracks: Sequence[Track], tested: np.ndarray, rng: np.random.Generator, draws: int = FLIPS
) -> np.ndarray:
    """Return p for the null that the participants' changes are unrelated at a frame, or NaN where it is not `tested`.

    With d as a participant's change since the previous frame, and sums over the participants,

        agreement = |Σ d|² / Σ |d|²

    Its mean under the null is 1, however many participants are present and however fast they move. The null flips the
    sign of each participant's changes. A small group has too few patterns of signs, so its participants are shifted
    circularly in time instead. p is the share of draws, the observed one included, whose largest agreement at any frame
    reaches this frame's. That corrects it for the number of frames. In a large group, d is a bundle's change.
    """
    frames, latents = np.flatnonzero(tested), tracks[0].values.shape[1]

    def changes_of(number: int) -> np.ndarray:
        track = tracks[number].resized(len(tested))
        steps = track.steps[frames]
        steps[np.isnan(steps[:, 0]) | ~track.inner[frames]] = 0
        return steps

    changes = Stack(changes_of, len(tracks), len(frames), latents).bundled(rng)
    agreement = (_flipped_agreement if len(tracks) >= _FEWEST_TO_FLIP else _shifted_agreement)(changes, rng, draws)
    p = np.full(len(tested), np.nan)
    p[frames] = (agreement.max(axis=1)[:, None] >= agreement[0] * (1 - 1e-6)).mean(axis=0)
    return p


def find_boundaries(
    tracks: Sequence[Track], even_speed: np.ndarray, tr: float, rng: np.random.Generator, searched: int = 1
) -> list[Boundary]:
    """Return the peaks of the mean's speed that stand out from their surroundings and that the participants share.

    The excess of a frame is its speed over the median of the surrounding minute, less 1, and z is the excess in robust
    SDs. A peak must reach LOWEST_Z, since among many participants every moment of a film is shared. Its
    `shared_change_p`, times the number of stimuli `searched` (Bonferroni), must be at most ALPHA.
    """
    tested = ~np.isnan(even_speed)
    if tested.sum() < 3:
        return []
    surroundings = pd.Series(even_speed).rolling(round(SURROUNDING_SECONDS / tr) | 1, 1, center=True).median()
    excess = even_speed / surroundings.where(surroundings > 0).to_numpy() - 1
    z = excess / (median_abs_deviation(np.nan_to_num(excess[tested]), scale="normal") or np.inf)
    peaks = find_peaks(np.nan_to_num(z), height=LOWEST_Z, distance=max(round(_SECONDS_APART / tr), 1))[0]
    # A speed that rises into a gap or into the run's margin is not known to peak there.
    peaks = peaks[tested[peaks - 1] & tested[peaks + 1]]
    p = searched * shared_change_p(tracks, tested, rng, max(FLIPS, 100 * searched)) if len(peaks) else np.empty(0)
    return [Boundary(peak * tr, z[peak], p[peak]) for peak in peaks if p[peak] <= ALPHA]


class Match(NamedTuple):
    """Of the annotated boundaries, `n_matched` have a found one near them, against `null_mean` when shifted."""

    n_found: int
    n_annotated: int
    n_matched: int
    null_mean: float
    median_lag: float
    p: float


def match_boundaries(found: np.ndarray, annotated: Sequence[float], searched: np.ndarray, tr: float) -> Match:
    """Compare the times of found and annotated boundaries. `searched` marks the frames where one could be found.

    The null shifts the annotated ones together, by every number of searched frames, and wraps them round. That keeps
    the spacing of both sets.
    """
    frames, (before, after), kept = np.flatnonzero(searched), MATCH_SECONDS, list[float]()
    for time in sorted(annotated):
        is_searched = round((time + (before + after) / 2) / tr) in frames
        if is_searched and (not kept or time - kept[-1] >= _SECONDS_APART):
            kept.append(time)
    if not (kept and len(found)):
        return Match(len(found), len(kept), 0, np.nan, np.nan, np.nan)
    # Time is counted in searched frames, so that a shifted boundary never falls where none could be found.
    places = np.searchsorted(frames, np.round((np.array(kept) + (before + after) / 2) / tr))
    offsets = np.array(kept) - frames[places] * tr
    shifted = frames[(places + np.arange(len(frames))[:, None]) % len(frames)] * tr + offsets
    lags = np.append(np.sort(found), np.inf)[np.searchsorted(np.sort(found), shifted + before - 1e-6)] - shifted
    counts = (is_matched := lags <= after + 1e-6).sum(axis=1)
    median = float(np.median(lags[0, is_matched[0]])) if counts[0] else np.nan
    return Match(
        len(found), len(kept), int(counts[0]), float(counts.mean()), median, float((counts >= counts[0]).mean())
    )
