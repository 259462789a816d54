"""This module measures how well a feature set predicts a score in participants whom the predictor has not seen.

The predictor is ridge regression with a fixed penalty, so its predictions are linear in the training scores. One matrix
then gives the cross-validated predictions of the real scores and of every permutation.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from bids_manifold.analyses.auc_interval import independent_units
from bids_manifold.analyses.comparisons import Comparison
from bids_manifold.analyses.inference import correlations, cosines, fisher_z, permutation_p
from bids_manifold.analyses.nuisance import basis_of, residuals, with_constant
from bids_manifold.workers import in_threads

FEWEST_PEOPLE = 15
# In cross-validation each participant also helps to fit the others' predictors, which adds to the variance of r.
_INFLATION = 2


class Regression(NamedTuple):
    """`r`, its interval and `p` are adjusted for the nuisance, and the other figures are not.

    `predictions` has each participant's predicted score. `adjusted` has the part that goes beyond the nuisance.
    """

    r: float
    ci_low: float
    ci_high: float
    p: float
    r_new_site: float
    r_unadjusted: float
    mean_absolute_error: float
    predictions: np.ndarray
    adjusted: np.ndarray

    def figures(self) -> dict[str, float]:
        return {name: float(value) for name, value in self._asdict().items() if np.ndim(value) == 0}


def _ridge(training: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the matrix that turns the training scores into predictions at `points`, from their inner products.

    The penalty is the participants' mean squared length, which is the number of features if these have unit variance.
    The features keep their relative sizes, since those of an embedding say how much each matters.
    """
    penalty = training.diagonal().mean() or 1
    return linalg.solve(training + penalty * np.eye(len(training)), points.T, assume_a="pos").T


def _smoother(products: np.ndarray, nuisance: np.ndarray, tests: Sequence[np.ndarray]) -> np.ndarray:
    """Return the matrix that turns everyone's scores into predictions of what lies beyond the nuisance.

    `products` has the inner products of the participants' features. Each mask in `tests` is predicted from the others,
    to whom alone the nuisance is fitted. A participant's predictions are averaged over the masks that hold them.
    """

    def rows(test: np.ndarray) -> np.ndarray:
        fitting = np.linalg.pinv(nuisance[~test], 1e-8)
        adjusted = products - nuisance @ (fitting @ products[~test])
        adjusted = adjusted[:, ~test] - (adjusted[:, ~test] @ fitting.T) @ nuisance[~test].T
        weights = _ridge(adjusted[~test], adjusted[test])
        return weights - weights @ nuisance[~test] @ fitting

    total = np.zeros(products.shape)
    for test, weights in zip(tests, in_threads(rows, tests), strict=True):
        total[np.ix_(test, ~test)] += weights
    return total / np.sum(tests, axis=0).clip(min=1)[:, None]


def _partial_r(comparison: Comparison, predictions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the correlation of matching columns, given the nuisance."""
    return cosines(*(comparison.beyond_nuisance(values.T).T for values in (predictions, scores)))


def _interval(comparison: Comparison, r: float, inflation: float) -> tuple[float, float]:
    """Return Fisher's interval. Relatives count as copies of each other, and each regressor costs a participant."""
    count = independent_units(comparison.design.families) - basis_of(comparison.nuisance).shape[1] - 2
    margin = stats.norm.ppf(0.975) * np.sqrt(inflation / max(count, 1))
    return float(np.tanh(fisher_z(np.array(r)) - margin)), float(np.tanh(fisher_z(np.array(r)) + margin))


def _new_site_r(comparison: Comparison, features: np.ndarray) -> float:
    """Return r when each site is predicted from the others. Every site is centred on its own mean, without scores."""
    sites = comparison.design.sites[:, None] == np.unique(comparison.design.sites)
    if sites.shape[1] < 2:
        return np.nan
    centred, scores = residuals(features, sites), comparison.effect[:, None]
    smoother = _smoother(centred @ centred.T, comparison.nuisance, list(sites.T))
    return _partial_r(comparison, smoother @ scores, scores).item()


def _unadjusted(predictions: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    return correlations(predictions[:, None], scores[:, None]).item(), float(np.abs(predictions - scores).mean())


def regress(comparison: Comparison, candidates: Iterable[np.ndarray]) -> tuple[int, Regression]:
    """Cross-validate each candidate, of participants × features, and return the position and result of the best.

    The null is that the score is unrelated to the features, given the nuisance. Its residuals are permuted within
    sites and families, and the predictor is refitted. p allows for the choice among the candidates.
    """
    rng, candidates = np.random.default_rng(comparison.seed), list(candidates)
    tests = [test for _ in range(comparison.design.repeats) for test in comparison.design.folds(rng)]
    scores, permuted = comparison.effect, comparison.effects.T
    products = [features @ features.T for features in candidates]
    smoothers = [_smoother(each, comparison.nuisance, tests) for each in products]
    all_r = np.array([_partial_r(comparison, smoother @ permuted, permuted) for smoother in smoothers])
    best = int(np.nan_to_num(all_r[:, 0], nan=-1).argmax())
    r, constant = all_r[best, 0], np.ones((len(scores), 1))
    # The mean is that of each fold's training participants, which is why a useless predictor's r lies below 0.
    means = np.average([scores[~test].mean() * constant[:, 0] for test in tests], axis=0, weights=tests)
    predictions = means + _smoother(products[best], constant, tests) @ scores
    return best, Regression(
        r,
        *_interval(comparison, r, _INFLATION),
        permutation_p(r, np.fmax.reduce(all_r[:, 1:])),
        _new_site_r(comparison, candidates[best]),
        *_unadjusted(predictions, scores),
        predictions,
        smoothers[best] @ scores,
    )


def final_predictor(comparison: Comparison, features: np.ndarray) -> np.ndarray:
    """Fit to everyone, and return two rows of slopes and an intercept: for the score, and beyond the nuisance."""
    rows = []
    for nuisance, mean in (np.ones((len(features), 1)), comparison.effect.mean()), (comparison.nuisance, 0):
        adjusted = residuals(features, nuisance)
        slopes = _ridge(adjusted @ adjusted.T, adjusted.T) @ residuals(comparison.effect, nuisance)
        rows.append([*slopes, mean - slopes @ features.mean(axis=0)])
    return np.array(rows)


def predicted(predictor: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return both predictions of a `final_predictor`, as 2 × participants."""
    return np.roll(predictor, 1, axis=1) @ with_constant(features).T


def evaluate_predictions(comparison: Comparison, predictions: np.ndarray, adjusted: np.ndarray) -> Regression:
    """Test what an earlier predictor gives for new participants, without refitting it."""
    permuted = comparison.effects.T
    r = _partial_r(comparison, adjusted[:, None], permuted)
    figures = *_interval(comparison, r[0], 1), permutation_p(r[0], r[1:]), np.nan
    return Regression(r[0], *figures, *_unadjusted(predictions, comparison.effect), predictions, adjusted)
