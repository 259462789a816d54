"""This module permutes labels in ways that keep their relation to the study's design and to the nuisance.

Categorical nuisance decides which labels may be exchanged. Continuous nuisance decides how likely an exchange is, so
that the permuted patients move in the scanner as much as the real ones. This is a conditional permutation test.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

_ROUNDS = 40
# The logistic model's penalty is weak, since shrinking the nuisance's relation to the labels would reject too often.
_PENALTY = 0.01

# The array is sets × items × units. Within a set, any two items may exchange their units' labels.
Exchanges = np.ndarray


def allowed_exchanges(participants: np.ndarray, families: np.ndarray, blocks: np.ndarray) -> list[Exchanges]:
    """Return the exchanges of labels that the null allows. The arguments have one value per unit.

    A label never leaves its block. A participant with several units exchanges labels only among those. Other labels
    move within a family, and between whole families that have the same number of units in every block.
    """
    _, person, counts = np.unique(participants, return_inverse=True, return_counts=True)
    has_several = counts[person] > 1
    by_family, within = defaultdict(list), defaultdict(list)
    for unit in np.argsort(blocks, kind="stable"):
        within[person[unit] if has_several[unit] else -1, families[unit], blocks[unit]].append(unit)
        if not has_several[unit]:
            by_family[families[unit]].append(unit)
    like_families, by_size = defaultdict(list), defaultdict(list)
    for units in by_family.values():
        like_families[tuple(blocks[units])].append(units)
    for units in within.values():
        by_size[len(units)].append(units)
    exchanges = [np.array(items)[None] for items in like_families.values()]
    exchanges += [np.array(sets)[:, :, None] for sets in by_size.values()]
    return [sets for sets in exchanges if sets.shape[1] > 1]


def _pairings(exchanges: Sequence[Exchanges], rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rounds of exchanges to propose. A round is two arrays of pairs × units, in which no unit occurs twice."""
    for _ in range(_ROUNDS):
        for sets in exchanges:
            pairs, size = sets.shape[1] // 2, sets.shape[2]
            shuffled = sets[:, rng.permutation(sets.shape[1])]
            yield shuffled[:, :pairs].reshape(-1, size), shuffled[:, pairs : 2 * pairs].reshape(-1, size)


def _log_weights(
    labels: np.ndarray, exchanges: Sequence[Exchanges], continuous: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return units × classes of log P(label | the unit's continuous nuisance), up to terms that no exchange alters.

    A logistic model learns to tell the real labels of a pair from the exchanged ones. Blocks and families drop out of
    that comparison, so they need no parameters.
    """
    indicators, differences = np.eye(labels.max() + 1)[labels], []
    for left, right in _pairings(exchanges, rng):
        pairs = np.einsum("pun,puc->pnc", continuous[left] - continuous[right], indicators[left] - indicators[right])
        differences.append(pairs[pairs.any(axis=(1, 2))].reshape(-1, pairs[0].size))
    if not len(stacked := np.concatenate(differences)):
        return np.zeros(indicators.shape)
    model = LogisticRegression(alpha=2 * _ROUNDS * _PENALTY, fit_intercept=False, max_iter=1000)
    model.fit(np.vstack([stacked, -stacked]), np.repeat([1, 0], len(stacked)))
    return continuous @ model.coef_.reshape(continuous.shape[1], -1)


def permuted_labels(
    labels: np.ndarray, exchanges: Sequence[Exchanges], continuous: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` permutations of the labels, as permutations × units.

    `continuous` is units × regressors. Without regressors, all allowed permutations are equally likely. With them, a
    permutation is the end of a Markov chain that starts from the real labels. It accepts an exchange by Barker's rule,
    with probability 1 / (1 + exp(−gain)), where the gain is the rise in the sum of the `_log_weights`.
    """
    drawn = np.tile(labels[:, None], (1, count))
    if not (continuous.size and exchanges):
        for sets in exchanges:
            order = rng.random((*sets.shape[:2], 1, count)).argsort(axis=1)
            drawn[sets] = np.take_along_axis(drawn[sets], order, axis=1)
        return drawn.T
    weights = _log_weights(labels, exchanges, continuous, rng)
    for left, right in _pairings(exchanges, rng):
        first, second = drawn[left], drawn[right]
        pair, unit = np.ogrid[: left.shape[0], : left.shape[1]]
        contrast, place = weights[left] - weights[right], (pair[..., None], unit[..., None])
        gain = (contrast[*place, second] - contrast[*place, first]).sum(axis=1, keepdims=True)
        accepted = rng.random(gain.shape) < expit(gain)
        drawn[left], drawn[right] = np.where(accepted, second, first), np.where(accepted, first, second)
    return drawn.T
