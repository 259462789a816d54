"""How well one feature set tells the labels apart in participants whom the classifier has not seen."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from bids_manifold.analyses.design import Design
from bids_manifold.analyses.discriminant import fit_discriminant, whitened

REPEATS = 10
PERMUTATIONS = 999
BOOTSTRAPS = 1000


class Features(NamedTuple):
    values: np.ndarray  # samples × features, a sample being a window or a whole run
    run: np.ndarray  # for each sample, its run's row in the design


@dataclass(frozen=True)
class Classification:
    window_balanced_accuracy: float
    participant_auc: float
    ci_low: float
    ci_high: float
    null_mean: float
    p: float
    auc_adjusted: float
    auc_new_site: float
    heldout_accuracy: float
    scores: np.ndarray  # classes × units: log odds out of fold, averaged over the repeats


def _auc(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each class against the rest, averaged. `scores` is … × classes × units, `labels` … × units."""
    positive = labels[..., None, :] == np.arange(scores.shape[-2])[:, None]
    count = positive.sum(axis=-1)
    wins = (rankdata(scores, axis=-1) * positive).sum(axis=-1) - count * (count + 1) / 2
    pairs = count * (labels.shape[-1] - count)
    return (wins / np.where(pairs, pairs, np.nan)).mean(axis=-1)


class _CrossValidation:
    def __init__(self, design: Design, features: Features) -> None:
        self.design, self.values = design, features.values.astype(np.float64)
        self.unit = design.unit_of_run[features.run]
        share = 1 / np.bincount(self.unit)[self.unit]
        self.averaging = sparse.csr_array((share, (self.unit, np.arange(len(share)))))
        self.unit_weights = design.weights
        self.weights = share * self.unit_weights[self.unit]

    def predict(
        self, folds: Iterable[np.ndarray], labellings: np.ndarray, nuisance: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Log odds for labellings × classes × units, and each sample's class under the first labelling."""
        classes = len(self.design.classes)
        scores = np.zeros((len(labellings), classes, len(self.unit_weights)))
        predicted = np.zeros(len(self.values), int)
        for test in folds:
            tested = test[self.unit]
            values, weights = self.values, self.weights * ~tested
            if nuisance is not None:
                root = np.sqrt(weights)[:, None]
                values = values - nuisance @ np.linalg.lstsq(nuisance * root, values * root)[0]
            samples = whitened(values, weights)
            means = self.averaging @ samples
            model = fit_discriminant(means[~test], self.unit_weights[~test], labellings[:, ~test], classes)
            scores[:, :, test] = model.log_odds(means[test])
            predicted[tested] = (model.slopes[0] @ samples[tested].T + model.intercepts[0]).argmax(axis=0)
        return scores, predicted

    def new_site_auc(self) -> float:
        """Scored within each site left out, and averaged by size, so that offsets between sites do not count."""
        labels, classes = self.design.labels, len(self.design.classes)
        sites = [self.design.sites == site for site in np.unique(self.design.sites)]
        sites = [site for site in sites if len(set(labels[site])) == len(set(labels[~site])) == classes]
        if not sites:
            return np.nan
        scores = self.predict(sites, labels[None])[0][0]
        return float(np.average([_auc(scores[:, site], labels[site]) for site in sites], weights=np.sum(sites, axis=1)))

    def heldout_accuracy(self, held_out: np.ndarray) -> float:
        """The paper's figure: a linear SVM's plain accuracy over the samples of one test set."""
        tested, labels = held_out[self.unit], self.design.labels[self.unit]
        if not tested.any() or len(set(labels[~tested])) < 2:
            return np.nan
        svm = make_pipeline(StandardScaler(), LinearSVC(max_iter=10_000, random_state=0)).fit(
            self.values[~tested], labels[~tested]
        )
        return float(svm.score(self.values[tested], labels[tested]))


def _interval(design: Design, scores: np.ndarray, bootstraps: int, rng: np.random.Generator) -> np.ndarray:
    families = design.families.max() + 1
    draws = rng.multinomial(families, np.full(families, 1 / families), bootstraps)[:, design.families]
    resamples = (np.repeat(np.arange(len(copies)), copies) for copies in draws)
    return np.nanpercentile([_auc(scores[:, units], design.labels[units]) for units in resamples], [2.5, 97.5])


def classify(
    design: Design,
    features: Features,
    seed: int,
    nuisance: np.ndarray | None = None,
    held_out: Iterable[str] = (),
    permutations: int = PERMUTATIONS,
    repeats: int = REPEATS,
    bootstraps: int = BOOTSTRAPS,
) -> Classification:
    """`nuisance` is runs × columns; `held_out` names the test set. One seed gives every feature set the same folds."""
    rng = np.random.default_rng(seed)
    validation = _CrossValidation(design, features)
    partitions = [list(design.folds(rng)) for _ in range(repeats)]
    labellings = np.vstack([design.labels, design.permuted_labels(permutations, rng)])

    scores, accuracies = np.zeros((len(labellings), len(design.classes), len(design.labels))), []
    for folds in partitions:
        fold_scores, predicted = validation.predict(folds, labellings)
        scores += fold_scores / repeats
        truth = design.labels[validation.unit]
        accuracies.append(balanced_accuracy_score(truth, predicted, sample_weight=validation.weights))
    aucs = _auc(scores, labellings)

    adjusted = np.nan
    if nuisance is not None:
        columns = np.column_stack([np.ones(len(nuisance)), nuisance])[features.run]
        total = sum(validation.predict(folds, labellings[:1], columns)[0][0] for folds in partitions)
        adjusted = float(_auc(np.asarray(total), design.labels))
    low, high = _interval(design, scores[0], bootstraps, rng)
    return Classification(
        window_balanced_accuracy=float(np.mean(accuracies)),
        participant_auc=float(aucs[0]),
        ci_low=low,
        ci_high=high,
        null_mean=float(aucs[1:].mean()),
        p=float(np.mean(aucs >= aucs[0] - 1e-12)),
        auc_adjusted=adjusted,
        auc_new_site=validation.new_site_auc(),
        heldout_accuracy=validation.heldout_accuracy(np.isin(design.participants, list(held_out))),
        scores=scores[0],
    )
