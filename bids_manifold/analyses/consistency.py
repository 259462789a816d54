"""This module measures how closely a participant follows the others along the group's leading components."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bids_manifold.analyses.inference import correlations, fisher_z, mean_r, t_test
from bids_manifold.analyses.trajectories import Panel, leading_axes, scaled_sums
from bids_manifold.workers import in_threads

_FEWEST_FRAMES = 5
_FEWEST_SCORED = 6


class Consistency(NamedTuple):
    """Every field has one value per component.

    `r` correlates a participant with the others' mean, along the others' components, and is averaged over participants
    as Fisher's z. `r_q1` and `r_q3` are its quartiles. `r_inclusive` leaves the participant in the mean and in the
    components, so it is above 0 by chance. `p` comes from `_sequential_p`.
    """

    r: np.ndarray
    r_q1: np.ndarray
    r_q3: np.ndarray
    r_inclusive: np.ndarray
    p: np.ndarray


class _Group(NamedTuple):
    """A group has the leading `axes` of its scaled sum, its `scores` on them, and a mask of the `frames` it has."""

    axes: np.ndarray
    scores: np.ndarray
    frames: np.ndarray


def _group(panel: Panel, total: np.ndarray, counts: np.ndarray) -> _Group:
    """`total` sums the group's trajectories, and `counts` gives the number of participants in it at every frame."""
    scaled = scaled_sums(total, counts)
    axes = leading_axes(scaled, panel.components)
    return _Group(axes, scaled @ axes, counts > 0)


def _correlate(panel: Panel, member: int, values: np.ndarray, group: _Group) -> np.ndarray:
    """Correlate a member's `values` with a group, along the group's components."""
    frames = panel.present[member] & group.frames
    if frames.sum() < _FEWEST_FRAMES:
        return np.full(panel.components, np.nan)
    return correlations((values @ group.axes)[frames], group.scores[frames])


def _sequential_p(panel: Panel) -> np.ndarray:
    """Return every component's p for the null that the participants share no response.

    Leave-one-out correlations count every pair of participants twice, so no t-test holds for them. Instead the
    participants are put in order, and each of the later half is correlated with the earlier participants alone.
    Whatever those did, the correlation is as likely to be negative as positive under the null. A one-sided t-test then
    asks whether its Fisher's z is above 0.
    """
    # This order depends neither on the participants' labels nor on the sign of anyone's trajectory.
    order = np.argsort([np.square(values, dtype=float).sum() for values in panel.values], kind="stable")
    first = max(min(len(order) // 2, len(order) - _FEWEST_SCORED), 1)

    def with_predecessors() -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        total, counts = np.zeros_like(panel.values[0]), np.zeros(panel.present.shape[1], int)
        for position, member in enumerate(order):
            values = panel.values[member]
            if position >= first:
                yield member, values, total, counts
            total, counts = total + values, counts + panel.present[member]

    def score(step: tuple[int, np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
        member, values, total, counts = step
        return _correlate(panel, member, values, _group(panel, total, counts))

    scores = fisher_z(np.array(in_threads(score, with_predecessors())))
    return np.array([t_test(column, "greater")[2] for column in np.transpose(scores)])


def consistency(panel: Panel) -> Consistency:
    """Measure and test the participants' agreement along the leading components of their mean trajectory."""
    total, counts = panel.values.total, panel.present.sum(axis=0)
    everyone = _group(panel, total, counts)

    def with_and_without(numbered: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        member, values = numbered
        others = _group(panel, total - values, counts - panel.present[member])
        return _correlate(panel, member, values, everyone), _correlate(panel, member, values, others)

    inclusive, left_out = np.swapaxes(in_threads(with_and_without, enumerate(panel.values)), 0, 1)
    quartiles = [np.percentile(r[~np.isnan(r)], [25, 75]) if (~np.isnan(r)).any() else [np.nan] * 2 for r in left_out.T]
    low, high = np.array(quartiles).T
    return Consistency(mean_r(left_out), low, high, mean_r(inclusive), _sequential_p(panel))
