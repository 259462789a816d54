"""This module measures how closely a participant follows the others along the group's leading components."""

from typing import NamedTuple

import numpy as np

from bids_manifold.analyses.inference import correlations, fisher_z, mean_r, t_test
from bids_manifold.analyses.stacks import bundles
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


def _axes(panel: Panel, total: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the leading components of a sum of trajectories, which has `counts` participants at every frame."""
    return leading_axes(scaled_sums(total, counts), panel.components)


def _correlate(panel: Panel, member: int, own: np.ndarray, total: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Correlate a member's `own` trajectory with a sum of trajectories, both along the same components."""
    frames = panel.present[member] & (counts > 0)
    if frames.sum() < _FEWEST_FRAMES:
        return np.full(panel.components, np.nan)
    return correlations(own[frames], scaled_sums(total, counts)[frames])


def _sequential_p(panel: Panel, order: np.ndarray) -> np.ndarray:
    """Return every component's p for the null that the participants share no response.

    Leave-one-out correlations count every pair of participants twice, so no t-test holds for them. Instead the
    participants are put in `order`, and each of the later half is correlated with those before their bundle alone.
    Whatever those did, the correlation is as likely to be negative as positive under the null. A one-sided t-test then
    asks whether its Fisher's z is above 0.
    """
    earlier, later = np.split(order, [max(min(len(order) // 2, len(order) - _FEWEST_SCORED), 1)])
    total, counts = panel.values.sum_of(earlier), panel.present[earlier].sum(axis=0)
    scores = []
    for bundle in bundles(later):
        axes = _axes(panel, total, counts)
        before = total @ axes, counts
        for member in bundle:
            values = panel.values[member]
            scores.append(_correlate(panel, member, values @ axes, *before))
            total, counts = total + values, counts + panel.present[member]
    return np.array([t_test(column, "greater")[2] for column in fisher_z(np.transpose(scores))])


def consistency(panel: Panel) -> Consistency:
    """Measure and test the participants' agreement along the leading components of their mean trajectory.

    In a large group the components are found without a whole bundle of participants, and serve for each of those.
    """
    total, counts = panel.values.total, panel.present.sum(axis=0)
    shared_axes = _axes(panel, total, counts)
    everyone = total @ shared_axes, counts
    # This order depends neither on the participants' labels nor on the sign of anyone's trajectory.
    order = np.argsort([np.square(values, dtype=float).sum() for values in panel.values], kind="stable")

    def with_and_without(bundle: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        trajectories, pairs = [panel.values[member] for member in bundle], []
        axes = _axes(panel, total - sum(trajectories), counts - panel.present[bundle].sum(axis=0))
        along_axes = total @ axes
        for member, values in zip(bundle, trajectories, strict=True):
            own = values @ axes
            without = _correlate(panel, member, own, along_axes - own, counts - panel.present[member])
            pairs.append((_correlate(panel, member, values @ shared_axes, *everyone), without))
        return pairs

    inclusive, left_out = np.concatenate(in_threads(with_and_without, bundles(order))).swapaxes(0, 1)
    quartiles = [np.percentile(r[~np.isnan(r)], [25, 75]) if (~np.isnan(r)).any() else [np.nan] * 2 for r in left_out.T]
    low, high = np.array(quartiles).T
    return Consistency(mean_r(left_out), low, high, mean_r(inclusive), _sequential_p(panel, order))
