"""This module measures whether two viewings of a clip give the same components, with the same time courses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bids_manifold.analyses.inference import correlations, cosines, halves, mean_of_present, mean_r
from bids_manifold.analyses.stacks import Stack
from bids_manifold.analyses.trajectories import COMPONENTS, leading_axes, scaled_sums, too_short

FEWEST_PARTICIPANTS = 4
FEWEST_FRAMES = 10
_SPLITS = 10


class Retest(NamedTuple):
    """Every field has one value per component.

    `r_pattern` is the cosine between the two viewings' patterns over the latents, and `r_dynamics` is the correlation
    between their time courses. The `_inclusive` fields pair everyone's components by rank, as the paper does, with no
    half held out.
    """

    r_pattern: np.ndarray
    r_dynamics: np.ndarray
    r_pattern_inclusive: np.ndarray
    r_dynamics_inclusive: np.ndarray


def _sums(viewing: Sequence[np.ndarray], present: np.ndarray, frames: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return groups × frames × latents of `scaled_sums`, with every participant centred. `groups` holds masks."""

    def centred(number: int) -> np.ndarray:
        values = viewing[number][frames]
        return np.nan_to_num(values - mean_of_present(values))

    totals = Stack(centred, len(viewing), len(frames), viewing[0].shape[1]).totals(groups)
    return np.array(list(map(scaled_sums, totals, groups.astype(int) @ present[:, frames], strict=False)))


def retest(first: Sequence[np.ndarray], second: Sequence[np.ndarray], rng: np.random.Generator) -> Retest:
    """Measure the agreement between the components of two viewings. Nothing is tested.

    A viewing is participants × frames × latents, with NaN where someone is absent, and both have the same participants
    in the same order. One half of the participants gives either viewing's components, and matches them in order and
    sign. The other half is scored on them. The scores are averaged over random splits, both ways round.
    """
    length = min(len(first[0]), len(second[0]))
    present = np.array([[~np.isnan(values[:length, 0]) for values in viewing] for viewing in (first, second)])
    attendance = present.sum(axis=1)
    frames = np.flatnonzero(np.all([n >= max(FEWEST_PARTICIPANTS, n.max() / 2) for n in attendance], axis=0))
    if len(frames) < FEWEST_FRAMES:
        raise too_short(f"{FEWEST_PARTICIPANTS} participants", FEWEST_FRAMES)
    count = min(COMPONENTS, first[0].shape[1], len(frames) // 3)
    # Rows 2k and 2k + 1 are the two halves of a split, so `half ^ 1` is the other half. The last row is everyone.
    groups = np.array([*(half for half, _ in halves(len(first), rng, _SPLITS)), np.ones(len(first), bool)])
    sums_a, sums_b = _sums(first, present[0], frames, groups), _sums(second, present[1], frames, groups)

    patterns, dynamics = [], []
    for half in range(2 * _SPLITS):
        fit_a, fit_b, score_a, score_b = sums_a[half], sums_b[half], sums_a[half ^ 1], sums_b[half ^ 1]
        axes_a, axes_b = leading_axes(fit_a, count), leading_axes(fit_b, count)
        likeness = axes_a.T @ axes_b
        rows, columns = linear_sum_assignment(np.abs(likeness), maximize=True)
        axes_b = axes_b[:, columns] * np.sign(likeness[rows, columns])
        # The scored half's patterns come from the fitted half's time courses, and its time courses from their axes.
        patterns.append(cosines(score_a.T @ (fit_a @ axes_a), score_b.T @ (fit_b @ axes_b)))
        dynamics.append(correlations(score_a @ axes_a, score_b @ axes_b))

    mean_a, mean_b = sums_a[-1], sums_b[-1]
    axes_a, axes_b = leading_axes(mean_a, count), leading_axes(mean_b, count)
    likeness = cosines(axes_a, axes_b)
    inclusive = np.abs(likeness), correlations(mean_a @ axes_a, mean_b @ axes_b) * np.sign(likeness)
    return Retest(mean_r(np.array(patterns)), mean_r(np.array(dynamics)), *inclusive)
