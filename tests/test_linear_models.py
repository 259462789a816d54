"""Contrasts, regression, harmonising and patterns on arrays: against other libraries, and with nothing to find."""

from functools import partial

import calibration
import null_contrasts
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression, Ridge

from bids_manifold import ManifoldError, WindowEmbeddings, contrast
from bids_manifold.analyses import comparisons, regression
from bids_manifold.analyses.comparisons import Comparison
from bids_manifold.analyses.connectivity import unit_windows
from bids_manifold.analyses.dynamics import early_dwell, run_dynamics
from bids_manifold.analyses.harmonising import Harmoniser
from bids_manifold.analyses.linear_model import linear_tests
from bids_manifold.analyses.patterns import NetworkPairs, slope_weights, weighted_correlations


@pytest.fixture
def people():
    """Nineteen people are too few for a continuous nuisance to be joined by its ranks, so the model is a plain one."""
    rng, count = np.random.default_rng(0), 19
    table = pd.DataFrame({"who": range(count), "ill": np.arange(count) % 3 == 0, "site": np.arange(count) % 2})
    table["age"] = rng.uniform(20, 60, count)
    return table.assign(
        y=table["ill"] + table["site"] + table["age"] / 20 + rng.standard_normal(count) * (1 + table["ill"])
    )


def test_a_contrast_between_groups_agrees_with_statsmodels(people):
    measures = people[["y"]].assign(partly=people["y"].mask(people["who"] < 2))
    found = contrast(measures, people["who"], groups=people["ill"], sites=people["site"], nuisance=people[["age"]])
    for row, rows in zip(found.itertuples(), (people, people[2:]), strict=True):
        fit = smf.ols("y ~ ill + C(site) + age", rows).fit(cov_type="HC2")
        assert (row.n, row.estimate, row.t) == pytest.approx((len(rows), fit.params.iloc[1], fit.tvalues.iloc[1]))
        assert row.d == pytest.approx(fit.params.iloc[1] / np.sqrt(fit.scale))
        assert row.ci_high - row.estimate == pytest.approx(stats.t.ppf(0.975, row.df) * fit.bse.iloc[1])
        assert row.p == pytest.approx(2 * stats.t.sf(abs(row.t), row.df), abs=0.04)


def test_pairs_give_the_paired_t_and_an_interaction_gives_welchs_t_of_the_changes(people):
    later = people.assign(y=people["y"] + 0.5 + np.random.default_rng(1).standard_normal(len(people)))
    runs = pd.concat([people.assign(time=1), later.assign(time=2), people[:1].assign(who=99, time=1)])
    (paired,) = contrast(runs[["y"]], runs["who"], conditions=runs["time"]).itertuples()
    expected = stats.ttest_rel(later["y"], people["y"])
    assert (paired.contrast, paired.n, paired.t) == ("2 − 1", 19, pytest.approx(expected.statistic))
    assert (paired.ci_low, paired.ci_high) == pytest.approx(expected.confidence_interval())
    assert paired.p == pytest.approx(expected.pvalue, abs=0.01)
    (both,) = contrast(runs[["y"]], runs["who"], conditions=runs["time"], groups=runs["ill"]).itertuples()
    change, ill = later["y"] - people["y"], people["ill"]
    assert both.t == pytest.approx(stats.ttest_ind(change[ill], change[~ill], equal_var=False).statistic)


def test_relatives_errors_are_statsmodels_clustered_ones_and_copies_add_no_evidence():
    rng, family = np.random.default_rng(2), np.arange(400) // 2
    table = pd.DataFrame({"ill": family % 2, "y": rng.standard_normal(200)[family] + 0.3 * (family % 2)})
    twins = contrast(table[["y"]], range(400), groups=table["ill"], families=family).iloc[0]
    fit = smf.ols("y ~ ill", table).fit(cov_type="cluster", cov_kwds={"groups": family})
    assert twins["t"] == pytest.approx(fit.tvalues["ill"], rel=0.01)
    assert twins["p"] == pytest.approx(
        contrast(table[::2][["y"]], range(200), groups=table["ill"][::2])["p"][0], abs=0.01
    )


@given(st.integers(0, 2**32 - 1), st.floats(0.01, 100), st.floats(-100, 100))
def test_t_ignores_the_order_the_units_and_the_nuisance(seed, scale, shift):
    rng = np.random.default_rng(seed)
    nuisance, families = np.column_stack([np.ones(20), rng.standard_normal(20)]), rng.integers(12, size=20)
    outcomes, effects, order = rng.standard_normal((20, 3)), rng.standard_normal((9, 20)), rng.permutation(20)
    first = linear_tests(outcomes, effects, nuisance, families)
    moved = scale * outcomes + shift * nuisance.sum(axis=1, keepdims=True)
    second = linear_tests(moved[order], effects[:, order], nuisance[order], families[order])
    np.testing.assert_allclose(first[["t", "d", "p", "p_fwe"]], second[["t", "d", "p", "p_fwe"]], rtol=1e-5)
    assert (first["p_fwe"] >= first["p"]).all()


def test_what_cannot_be_tested_is_refused_or_has_no_p(people):
    measures = pd.DataFrame({"flat": 1.0, "absent": np.nan, "ill": people["y"].where(people["ill"]), "y": people["y"]})
    assert contrast(measures, people["who"], groups=people["ill"])["p"].notna().tolist() == [False] * 3 + [True]
    for options, cause in (
        ({"groups": people["ill"], "sites": people["ill"]}, "cannot be told from site"),
        ({"groups": people["who"] % 3}, "two groups, not 3"),
        ({"groups": people["who"] < 3}, "4 unrelated participants in each group"),
        ({"conditions": people["ill"]}, "who have both conditions"),
        ({}, "groups=, conditions= or both"),
    ):
        with pytest.raises(ManifoldError, match=cause):
            contrast(measures, people["who"], **options)


@pytest.mark.parametrize(
    ("make", "case", "names"),
    [
        (null_contrasts.clustered, "sites", ["dwell", "switching", "occupancy", "pairs in a cluster"]),
        (null_contrasts.contrast, "twins", ["groups", "sessions", "interaction", "interval"]),
        (null_contrasts.regression, "sites", ["10 features", "applied", "pairs of networks"]),
    ],
)
def test_with_nothing_to_find_few_tests_reject(make, case, names, monkeypatch):
    monkeypatch.setattr(comparisons, "PERMUTATIONS", 99)
    monkeypatch.setattr("bids_manifold.analyses.design.REPEATS", 1)
    rates = calibration.rejected(partial(make, case), 50)
    assert max(rates[name] for name in names) <= 0.14


def test_the_predictions_are_scikit_learns_ridge_with_the_nuisance_fitted_in_each_fold(people):
    features, scores = np.random.default_rng(3).standard_normal((19, 30)) + people[["y"]].to_numpy(), people["y"]
    runs = pd.DataFrame({"participant": people["who"], "family": people["who"], "label": scores})
    comparison = Comparison.of(runs, people[["age"]], 0)
    rng, age, expected = np.random.default_rng(0), people[["age"]], np.zeros(19)
    for test in (test for _ in range(10) for test in comparison.design.folds(rng)):
        x, y = (each - LinearRegression().fit(age[~test], each[~test]).predict(age) for each in (features, scores))
        ridge = Ridge(np.square(x[~test]).sum(axis=1).mean()).fit(x[~test], y[~test])
        expected[test] += ridge.predict(x[test]) / 10
    np.testing.assert_allclose(regression.regress(comparison, [features])[1].adjusted, expected, atol=1e-8)


def test_a_score_comes_back_beyond_its_sites_and_one_that_only_follows_them_does_not():
    rng, sites = np.random.default_rng(4), np.arange(90) % 3
    own = rng.standard_normal(90)
    runs = [
        rng.standard_normal((4, 5)) + 3 * site + [value, 0, 0, 0, 0] for site, value in zip(sites, own, strict=True)
    ]
    embeddings = WindowEmbeddings(runs, range(90))
    found = embeddings.regress(own + 5 * sites, sites=sites)
    assert found["p"] < 0.001
    assert 0.7 < found["ci_low"] < found["r"] < found["ci_high"] and found["r_new_site"] > 0.8
    nothing = embeddings.regress(rng.standard_normal(90) + 5 * sites, sites=sites)
    assert nothing["r_unadjusted"] > 0.9 and nothing["p"] > 0.05 and nothing["ci_low"] < 0
    shares = [
        each.clusters(3).fractions.groupby(sites).mean().max(axis=None)
        for each in (embeddings, embeddings.harmonised(sites))
    ]
    assert shares[0] > 0.95 and shares[1] < 0.5


def test_harmonising_removes_sites_but_not_their_tasks_and_leaves_a_tiny_site_alone():
    cells = [("a", "rest")] * 6 + [("a", "film")] * 6 + [("b", "rest")] * 6
    rows = pd.DataFrame(cells, columns=["site", "task"]).assign(participant=[*range(6), *range(12)])
    values = (3.0 * (rows["site"] == "b") + 10 * (rows["task"] == "film")).to_numpy()[:, None]
    harmoniser = Harmoniser.fit(values, rows)
    rest, film, other_rest = harmoniser.applied(values, rows)[::6, 0]
    assert (other_rest, film) == pytest.approx((rest, rest + 10), abs=0.01)
    new = pd.DataFrame({"site": ["c"] * 5 + ["d"], "task": "rest", "participant": range(6)})
    spread = np.array([[-2.0], [-1], [0], [1], [2], [0]])
    assert harmoniser.applied(50 + spread, new)[:, 0] == pytest.approx([*(rest + spread[:5, 0]), 50], abs=0.01)
    assert harmoniser.applied(50 + spread, new, centres_new_sites=False) == pytest.approx(50 + spread)


def test_early_dwell_times_do_not_depend_on_the_length_of_the_run():
    rng, lengths = np.random.default_rng(5), np.repeat([20, 100], 2000)
    run = np.repeat(range(len(lengths)), lengths)
    cluster = 1 + (rng.random(len(run)) < 0.1).cumsum() % 2
    windows = pd.DataFrame({"run": run, "onset": 8.0 * np.arange(len(run)), "cluster": cluster})
    whole, cut = (
        table["dwell_1"].groupby(lengths).mean()
        for table in (run_dynamics(windows, 2, 8), early_dwell(windows, 2, 8, 20))
    )
    assert whole[100] > 1.15 * whole[20]
    assert cut[100] == pytest.approx(cut[20], rel=0.05)
    assert run_dynamics(windows, 2, 8)["switching"].mean() == pytest.approx(0.1 * 60 / 8, rel=0.05)


def test_patterns_and_pairs_are_what_numpy_gives_and_skip_an_empty_region():
    rng, networks = np.random.default_rng(6), dict(enumerate(["a", "a", "b", "a", "b", "b", "c"]))
    series, scores = rng.standard_normal((12, 30, 7)), rng.standard_normal((12, 1))
    correlations = np.array([np.corrcoef(run.T) for run in series])
    series[:, :, 3] = 0
    unit, pairs = unit_windows(series, np.ones((12, 30), bool)), NetworkPairs.of(networks)
    by_run = pd.DataFrame(pairs.of_windows(unit), columns=pairs.table.sum(axis=1))
    assert by_run["aa"].to_numpy() == pytest.approx(correlations[:, 0, 1])
    assert by_run["ab"].to_numpy() == pytest.approx(correlations[:, :2][:, :, [2, 4, 5]].mean(axis=(1, 2)))
    assert by_run["cc"].isna().all()
    (pattern,) = weighted_correlations(unit, slope_weights(scores, np.empty((12, 0)), np.ones(12)), 7)
    slope = stats.linregress(stats.zscore(scores[:, 0]), correlations[:, 0, 1]).slope
    assert (pattern[0, 1], pairs.of_matrix(pattern)[0]) == pytest.approx((slope, slope), abs=1e-6)
