import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

from bids_manifold.analyses import classification, discriminant
from bids_manifold.analyses.classification import Features, _auc, _Fold, classify
from bids_manifold.analyses.connectivity import (
    tangent_connectivity,
    tangent_whitening,
    unit_windows,
    window_correlations,
)
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.discriminant import fit_discriminant, whitening


def design_of(labels, participants=None, families=None, sites=""):
    participants = np.arange(len(labels)) if participants is None else participants
    families = participants if families is None else families
    return Design.of(pd.DataFrame({"participant": participants, "label": labels, "family": families, "site": sites}))


def windows_around(centres, rng):
    """Ten windows a run, which resemble each other more than another run's."""
    run = np.repeat(np.arange(len(centres)), 10)
    return Features(centres[run] + 0.5 * rng.standard_normal((len(run), centres.shape[1])), run)


def test_the_discriminant_is_scikit_learns():
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    values = rng.standard_normal((300, 4)) @ rng.standard_normal((4, 4)) + labels[:, None]
    weights = np.full(300, 1e9)  # so many participants that the ridge vanishes
    mean, matrix = whitening(values, weights)
    points = (values - mean) @ matrix
    odds = fit_discriminant(points, weights, labels[None], 3).log_odds(points)[0].T
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(values, labels)
    expected = reference.predict_proba(values) / reference.priors_
    assert 1 / (1 + np.exp(-odds)) == pytest.approx(expected / expected.sum(axis=1, keepdims=True), abs=1e-4)


def test_single_precision_gives_the_same_figures_for_many_features(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    values = rng.standard_normal((90, 5)) @ rng.standard_normal((5, 40)) + rng.standard_normal((90, 40))
    values = (values + 0.3 * labels[:, None] + 1e4) * np.logspace(-6, 6, 40)
    arguments = design_of(labels, sites=np.arange(90) // 30), Features(values, np.arange(90)), 0
    double = classify(*arguments, permutations=99, repeats=2)
    monkeypatch.setattr(discriminant, "_MANY_FEATURES", 40)
    single = classify(*arguments, permutations=99, repeats=2)
    assert single.figures() == pytest.approx(double.figures(), abs=1e-3, nan_ok=True)
    assert 0 < np.abs(single.scores - double.scores).max() < 1e-3


@pytest.mark.parametrize("rounding", [-1e-15, 0, 1e-15])
def test_a_sample_midway_between_two_classes_goes_to_the_first(rounding):
    labels = np.arange(20) % 2
    features, rule = Features(labels[:, None] * 2.0, np.arange(20)), np.array([[0, 0], [1, rounding]])
    assert classification.evaluate_rule(design_of(labels), features, rule, 0, 9).window_balanced_accuracy == 1


def test_a_planted_difference_is_found():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    features = windows_around(rng.standard_normal((60, 2)) + 2 * labels[:, None], rng)
    found = classify(design_of(labels, sites=np.arange(60) // 20), features, 0, held_out=map(str, range(10)))
    assert found.participant_auc == pytest.approx(roc_auc_score(labels, found.scores[1]), abs=0.02)
    assert 0.75 < found.ci_low < found.auc_adjusted <= found.ci_high
    assert min(found.window_balanced_accuracy, found.auc_new_site, found.heldout_accuracy) > 0.75
    assert found.p == 0.001


@pytest.mark.parametrize("levels", [5, 10**9])
def test_the_auc_is_scikit_learns_with_ties(levels):
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(3, size=60), rng.integers(levels, size=(3, 60))
    expected = roc_auc_score(np.eye(3)[labels], scores.T)
    assert _auc([_Fold(np.ones(60, bool), scores[None], None)], labels[None]) == pytest.approx([expected])


def test_chance_is_a_half_even_in_a_small_sample():
    rng = np.random.default_rng(0)
    found = classify(design_of(np.arange(20) % 2), windows_around(rng.standard_normal((20, 2)), rng), 0)
    assert found.null_mean == pytest.approx(0.5, abs=0.02)


def test_a_label_that_differs_only_by_site_is_not_significant():
    rng, sites = np.random.default_rng(0), np.arange(100) // 50
    labels = (np.arange(100) % 50 < np.where(sites, 42, 8)).astype(int)
    features = windows_around(rng.standard_normal((100, 2)) + 4 * sites[:, None], rng)
    found = classify(design_of(labels, sites=sites), features, 0)
    assert found.participant_auc > 0.7 > found.ci_high - 0.1
    assert found.ci_low < 0.5 < found.ci_high
    assert found.p > 0.05
    assert max(found.auc_adjusted, found.auc_new_site) < 0.62


@pytest.mark.parametrize("kind", ["participants", "twins", "tasks"])
def test_with_unrelated_labels_p_is_uniform(kind):
    rng, pairs, p = np.random.default_rng(0), np.arange(24) // 2, []
    design = {
        "participants": design_of(np.arange(24) % 2),
        "twins": design_of(pairs % 2, families=pairs),
        "tasks": design_of(np.arange(24) % 2, participants=pairs),
    }[kind]
    for seed in range(200):
        centres = rng.standard_normal((24, 3)) + (kind != "participants") * 2 * rng.standard_normal((12, 3))[pairs]
        p.append(classify(design, windows_around(centres, rng), seed, permutations=39, repeats=1).p)
    assert np.mean(np.array(p) <= 0.05) < 0.1
    assert np.mean(p) == pytest.approx(0.5, abs=0.07)


def test_folds_are_stratified_and_keep_relatives_together():
    families = np.arange(40) // 2
    folds = list(design_of(families % 2, families=families).folds(np.random.default_rng(0)))
    assert np.sum(folds, axis=0).tolist() == [1] * 40
    for test in folds:
        assert set(families[test]).isdisjoint(families[~test])
        assert np.mean(families[test] % 2) == 0.5


def test_wfnc_is_pearsons_over_the_kept_samples():
    values, kept = np.random.default_rng(0).standard_normal((1, 20, 4)), np.arange(20)[None] > 2
    values[:, :, 3] = 0
    expected = np.zeros((4, 4))
    expected[:3, :3] = np.corrcoef(values[0, 3:, :3].T)
    assert window_correlations(unit_windows(values, kept))[0] == pytest.approx(expected[np.triu_indices(4, 1)])


def test_choosing_the_better_of_two_feature_sets_keeps_p_uniform():
    rng, design, p = np.random.default_rng(0), design_of(np.arange(24) % 2), []
    for seed in range(200):
        candidates = [windows_around(rng.standard_normal((24, 2)), rng) for _ in range(2)]
        p.append(classification.classify_best(design, candidates, seed, permutations=39, repeats=1)[1].p)
    assert np.mean(np.array(p) <= 0.05) < 0.075
    assert np.mean(p) == pytest.approx(0.5, abs=0.07)


def test_the_tangent_space_is_nilearns():
    rng = np.random.default_rng(0)
    parts = [rng.standard_normal((60, 5)) @ (np.eye(5) + 0.3 * rng.standard_normal((5, 5))) for _ in range(6)]
    expected = ConnectivityMeasure(kind="tangent").fit_transform(parts)[:2].mean(axis=0)[np.tril_indices(5)]
    assert tangent_connectivity(parts[:2], tangent_whitening(parts)) == pytest.approx(expected)


def test_labels_that_change_for_a_few_participants_still_move_between_the_others():
    design = design_of([0, 1, *np.arange(10) % 2], participants=[0, 0, *range(1, 11)])
    permuted = design.labellings(200, 0)[1:]
    assert (permuted[:, :2].sum(axis=1) == 1).all()
    assert permuted.mean(axis=0) == pytest.approx(0.5, abs=0.12)
