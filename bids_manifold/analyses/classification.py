"""This module measures how well a feature set predicts the labels of participants whom the classifier has not seen.

A sample is a window or a whole run. A unit is one participant's samples under one label, and is scored by their mean. A
labelling gives every unit a label: the first labelling is the real one, and the others are permutations.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from bids_manifold.analyses.auc_interval import auc_interval
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.discriminant import Discriminant, fit_discriminant, whitening
from bids_manifold.analyses.inference import mean_of_present, permutation_p
from bids_manifold.analyses.nuisance import residuals
from bids_manifold.workers import in_threads

PERMUTATIONS = 999
_FOLDS_AT_ONCE = 4  # A fold takes up to half a GB in a large study.
_SAMPLES_A_FEATURE = 10
POINT_FIGURES = ("window_balanced_accuracy", "participant_auc", "heldout_accuracy")
_UNTESTED: dict[str, Any] = dict.fromkeys(("auc_adjusted", "ci_low", "ci_high", "null_mean", "p"), np.nan)


class Features(NamedTuple):
    """`values` is samples × features, and `run` gives the row of the design's runs that a sample comes from."""

    values: np.ndarray
    run: np.ndarray


@dataclass(frozen=True)
class Classification:
    """These are the figures of one feature set for one target.

    The interval, `null_mean` and `p` describe `auc_adjusted`. All of these are NaN where the nuisance gives the labels
    away. `scores` is classes × units of out-of-fold log odds, averaged over the repeats. `null` holds `auc_adjusted`
    under every permutation.
    """

    window_balanced_accuracy: float
    participant_auc: float
    ci_low: float
    ci_high: float
    null_mean: float
    p: float
    auc_adjusted: float
    auc_new_site: float
    heldout_accuracy: float
    scores: np.ndarray
    null: np.ndarray

    def figures(self) -> dict[str, float]:
        """Return the fields that are single numbers, by name."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, np.ndarray)}

    def untested(self) -> Classification:
        """Return a copy in which the figures that would make a claim are NaN."""
        return replace(self, **_UNTESTED)


class _Fold(NamedTuple):
    """A fold holds the predictions for one test set.

    `test` is a mask of the units, and `scores` is labellings × classes × test units of log odds. `predicted` gives the
    class of every test sample under the real labels.
    """

    test: np.ndarray
    scores: np.ndarray
    predicted: np.ndarray


def _likeliest(scores: np.ndarray) -> np.ndarray:
    """Return the class of every row of samples × classes. A tie goes to the first, whatever the rounding errors."""
    return (scores > scores.max(axis=1, keepdims=True) - 1e-12).argmax(axis=1)


def _wins(fold: _Fold, labellings: np.ndarray) -> np.ndarray:
    """Return the Mann-Whitney U of every class against the rest, and its number of pairs, as 2 × labellings × classes.

    U counts the pairs in which the unit of the class scores higher than the other unit. Only units of one fold are
    paired: pooling the scores of different classifiers would put chance well below 0.5.
    """
    scores = fold.scores[: len(labellings)]
    order = scores.argsort(axis=2)
    classes = np.arange(scores.shape[1])[:, None]
    positive = np.take_along_axis(labellings[:, None, fold.test] == classes, order, axis=2)
    negative = ~positive
    below = negative.cumsum(axis=2, dtype=np.int32)
    double_wins = 2 * below
    if not (rises := np.diff(np.take_along_axis(scores, order, axis=2)) > 0).all():
        # A tie counts half, so add the negatives below a group of equal scores to the negatives up to its end.
        first, last = (np.insert(rises, place, True, axis=2) for place in (0, rises.shape[2]))
        double_wins = np.maximum.accumulate((below - negative) * first, axis=2)
        double_wins += np.minimum.accumulate(np.where(last, below, below[..., -1:])[..., ::-1], axis=2)[..., ::-1]
    return np.array([(positive * double_wins).sum(axis=2) / 2, positive.sum(axis=2) * below[..., -1]])


def _pooled_auc(by_fold: Iterable[np.ndarray]) -> np.ndarray:
    """Return every labelling's AUC from the folds' `_wins`: Σ U / Σ pairs over the folds, averaged over the classes."""
    wins, pairs = np.sum(list(by_fold), axis=0)
    return (wins / np.where(pairs, pairs, np.nan)).mean(axis=1)


def _auc(folds: Iterable[_Fold], labellings: np.ndarray) -> np.ndarray:
    return _pooled_auc(_wins(fold, labellings) for fold in folds)


def _averaging(groups: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Return the matrix that takes rows to the weighted mean of each group of them."""
    return sparse.csr_array((weights / np.bincount(groups, weights)[groups], (groups, np.arange(len(groups)))))


class _CrossValidation:
    """This fits and scores classifiers on one feature set. The weights of a participant's samples add up to 1.

    A run's samples have one nuisance and one fold. So where they are many, a fit needs only the runs' means, and the
    scatter of the samples about those. A row is such a mean, or else a single sample.
    """

    def __init__(self, design: Design, features: Features) -> None:
        self.design, self.values = design, np.asarray(features.values, np.float64)
        self.unit = design.unit_of_run[features.run]
        self.unit_weights = design.weights
        self.weights = self.unit_weights[self.unit] / np.bincount(self.unit)[self.unit]
        self.rows, self._deviations = self.values, None
        row = firsts = np.arange(len(self.values))
        if len(self.values) > _SAMPLES_A_FEATURE * self.values.shape[1]:
            _, firsts, row = np.unique(features.run, return_index=True, return_inverse=True)
            self.rows = _averaging(row, self.weights) @ self.values
            self._deviations = (self.values - self.rows[row]) * np.sqrt(self.weights)[:, None]
            self._scatter = self._deviations.T @ self._deviations
        self._row_run, self._row_unit = features.run[firsts], self.unit[firsts]
        self.row_weights = np.bincount(row, self.weights)
        self.averaging = _averaging(self._row_unit, self.row_weights)

    def whitening(self, rows: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the matrix that whiten the samples of the units outside `test`."""
        within = None
        if self._deviations is not None:
            tested = self._deviations[test[self.unit]]
            within = self._scatter - tested.T @ tested
        return whitening(rows, self.row_weights * ~test[self._row_unit], within)

    def predict(self, test: np.ndarray, labellings: np.ndarray, rows: np.ndarray | None = None) -> _Fold:
        """Fit a discriminant per labelling to the units outside `test`, and score the units in it.

        `rows` may stand in for the features' own, as `adjusted` does. No single sample is then predicted.
        """
        used = self.rows if rows is None else rows
        mean, matrix = self.whitening(used, test)
        means, fitted = self.averaging @ used - mean, (self.unit_weights[~test], labellings[:, ~test])
        if len(labellings) == 1:
            model = fit_discriminant(means[~test], *fitted, len(self.design.classes), matrix)
            slopes = model.slopes[0].T
        else:
            means = means.astype(matrix.dtype, copy=False) @ matrix
            model = fit_discriminant(means[~test], *fitted, len(self.design.classes))
            slopes = matrix @ model.slopes[0].T
        samples = self.values[test[self.unit] & (rows is None)]
        predicted = _likeliest(samples @ slopes - mean @ slopes + model.intercepts[0].T)
        return _Fold(test, model.log_odds(means[test]), predicted)

    def adjusted(self, nuisance: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Return the rows less a regression on runs × regressors, which is fitted to the units marked in `fitted`."""
        weights = self.row_weights * fitted[self._row_unit]
        return residuals(self.rows, nuisance[self._row_run], weights)

    def balanced_accuracy(self, folds: Sequence[_Fold]) -> float:
        """Return the share of a class's test samples that were predicted correctly, averaged over the classes."""
        samples = np.concatenate([np.flatnonzero(fold.test[self.unit]) for fold in folds])
        truth, predicted = self.design.labels[self.unit[samples]], np.concatenate([fold.predicted for fold in folds])
        return float(balanced_accuracy_score(truth, predicted, sample_weight=self.weights[samples]))

    def new_site_auc(self) -> float:
        """Return the AUC when one site at a time is left out. The other sites must have every class.

        Every site is centred on its own mean, and the nuisance is regressed out, both without the labels.
        """
        design, classes = self.design, len(self.design.classes)
        labels, sites = design.labels, design.sites == np.unique(design.sites)[:, None]
        centred = self.adjusted(np.hstack([sites.T[design.unit_of_run], design.regressors]), np.ones(len(labels), bool))
        folds = [self.predict(site, labels[None], centred) for site in sites if len(set(labels[~site])) == classes]
        return _auc(folds, labels[None]).item() if folds else np.nan

    def heldout_accuracy(self, held_out: np.ndarray) -> float:
        """Return the paper's figure: a linear SVM's plain accuracy over the samples of the `held_out` units."""
        tested, labels = held_out[self.unit], self.design.labels[self.unit]
        if not tested.any() or len(set(labels[~tested])) < 2:
            return np.nan
        svm = make_pipeline(StandardScaler(), LinearSVC(max_iter=10_000, random_state=0))
        svm.fit(self.values[~tested], labels[~tested])
        return float(svm.score(self.values[tested], labels[tested]))


def _inference(design: Design, aucs: np.ndarray, cross_validated: bool) -> dict[str, Any]:
    """Return the fields of Classification that follow from the adjusted AUC of every labelling."""
    low, high = auc_interval(design, aucs[0], cross_validated)
    figures = {"auc_adjusted": float(aucs[0]), "ci_low": low, "ci_high": high, "p": permutation_p(aucs[0], aucs[1:])}
    figures["null_mean"] = float(mean_of_present(aucs[1:]))
    return (_UNTESTED if design.is_confounded else figures) | {"null": aucs[1:]}


def classify(
    design: Design,
    features: Features,
    seed: int,
    held_out: Iterable[str] = (),
    permutations: int = PERMUTATIONS,
    repeats: int | None = None,
) -> Classification:
    """Cross-validate a linear discriminant, and test its AUC by permuting the labels.

    The null is that the labels are independent of the features, given the nuisance. The statistic is `auc_adjusted`,
    for which the nuisance is regressed out of the features within every fold. The classifier is refitted to every
    permutation. One seed gives all feature sets the same folds and permutations. `held_out` names the participants for
    `heldout_accuracy`.
    """
    rng, repeats = np.random.default_rng(seed), repeats or design.repeats
    validation = _CrossValidation(design, features)
    tests = [test for _ in range(repeats) for test in design.folds(rng)]
    labellings = design.labellings(0 if design.is_confounded else permutations, seed)
    nuisance = design.regressors

    def score_fold(test: np.ndarray) -> tuple[_Fold, np.ndarray]:
        adjusted = validation.predict(test, labellings, validation.adjusted(nuisance, ~test) if nuisance.size else None)
        plain = validation.predict(test, labellings[:1]) if nuisance.size else adjusted
        return plain._replace(scores=plain.scores[:1].copy()), _wins(adjusted, labellings)

    folds, wins = zip(*in_threads(score_fold, tests, _FOLDS_AT_ONCE), strict=True)
    scores = np.zeros((len(design.classes), len(design.labels)))
    for fold in folds:
        scores[:, fold.test] += fold.scores[0] / repeats
    return Classification(
        window_balanced_accuracy=validation.balanced_accuracy(folds),
        participant_auc=_auc(folds, labellings[:1]).item(),
        **_inference(design, _pooled_auc(wins), cross_validated=True),
        auc_new_site=validation.new_site_auc(),
        heldout_accuracy=validation.heldout_accuracy(np.isin(design.participants, list(held_out))),
        scores=scores,
    )


def classify_best(
    design: Design, candidates: Sequence[Features], seed: int, held_out: Sequence[str] = (), **effort: int
) -> tuple[int, Classification]:
    """Return the position and the result of the feature set with the best balanced accuracy.

    Its p allows for the choice, since the null takes the best AUC of any candidate under every permutation.
    """
    results = [classify(design, features, seed, held_out, **effort) for features in candidates]
    best = int(np.argmax([result.window_balanced_accuracy for result in results]))
    null = np.max([result.null for result in results], axis=0)
    return best, replace(results[best], p=permutation_p(results[best].auc_adjusted, null))


def final_rule(design: Design, features: Features) -> np.ndarray:
    """Fit the discriminant to everyone, and return its slopes as classes × features, plus a column of intercepts."""
    fitting = _CrossValidation(design, features)
    mean, matrix = fitting.whitening(fitting.rows, np.zeros(len(design.labels), bool))
    means = fitting.averaging @ fitting.rows - mean
    slopes, intercepts = fit_discriminant(means, fitting.unit_weights, design.labels[None], len(design.classes), matrix)
    return np.column_stack([slopes[0], intercepts[0, :, 0] - slopes[0] @ mean])


def rule_scores(design: Design, features: Features, rule: np.ndarray) -> np.ndarray:
    """Return the log odds that a `final_rule` gives, as the rule's classes × the design's units."""
    scoring = _CrossValidation(design, features)
    return Discriminant(rule[None, :, :-1], rule[None, :, -1:]).log_odds(scoring.averaging @ scoring.rows)[0]


def evaluate_rule(
    design: Design, features: Features, rule: np.ndarray, seed: int, permutations: int = PERMUTATIONS
) -> Classification:
    """Test an earlier `final_rule` on new participants, without refitting it. The design must have the rule's classes.

    The null is that the labels are independent of the rule's scores, given the nuisance. The statistic is the AUC of
    the scores with the nuisance regressed out, and p comes from permuting the labels.
    """
    scoring, scores = _CrossValidation(design, features), rule_scores(design, features, rule)
    labellings = design.labellings(permutations, seed)
    predicted = _likeliest(scoring.values @ rule[:, :-1].T + rule[:, -1])
    plain = _Fold(np.ones(len(design.labels), bool), scores[None], predicted)
    adjusted = residuals(scores.T, design.by_unit(design.regressors), design.weights).T
    aucs = _auc([plain._replace(scores=np.broadcast_to(adjusted, (len(labellings), *scores.shape)))], labellings)
    return Classification(
        window_balanced_accuracy=scoring.balanced_accuracy([plain]),
        participant_auc=_auc([plain], labellings[:1]).item(),
        **_inference(design, aucs, cross_validated=False),
        auc_new_site=np.nan,
        heldout_accuracy=np.nan,
        scores=scores,
    )
