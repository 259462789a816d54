"""What makes a large study fit must not change its results."""

import os
import shutil
import sys

import calibration
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import read, run, tables

from bids_manifold import workers
from bids_manifold.analyses import classification, connectivity, dimensionality, similarity, stacks
from bids_manifold.analyses.boundaries import shared_change_p
from bids_manifold.analyses.consistency import consistency
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.trajectories import Panel, Track
from bids_manifold.derivatives.runs import recorded_runs
from bids_manifold.errors import DataError, ManifoldError
from bids_manifold.group.cohort.parsed import ParsedTables
from bids_manifold.group.steps import overlap
from bids_manifold.jobs import available_cores
from bids_manifold.preparation import early_read
from bids_manifold.workers import in_workers

forks = pytest.mark.skipif(sys.platform != "linux" or available_cores() < 2, reason="needs Linux and two cores")


def test_a_cohort_too_large_to_hold_gives_the_same_tables(study, finished, monkeypatch):
    monkeypatch.setattr(stacks, "HELD_BYTES", 4 * 120 * 40 * 7)
    assert run(study, "group", "--stages", "frames") == 0
    for kind in ("dimensionality", "consistency", "boundaries", "overlap", "decoding", "retest"):
        streamed, held = (read(each / f"out/group/desc-{kind}_stats.tsv") for each in (study, finished))
        pd.testing.assert_frame_equal(streamed, held, atol=2e-3)


def test_short_runs_give_the_same_bytes_on_one_core(fresh, finished):
    assert run(fresh, "participant", "--model", finished / "out/model", "--nprocs", 1, "--task-id", "movie") == 0
    assert len(written := tables(fresh / "out")) == 60
    assert written.items() <= tables(finished / "out").items()


@forks
def test_workers_keep_the_order_and_each_error_with_its_item():
    def work(number):
        if number == 3:
            raise DataError("three")
        return number, os.getpid(), torch.get_num_threads()

    results, threads = [], torch.get_num_threads()
    with in_workers(work, range(40)) as outcomes:
        for number, result in outcomes:
            if number == 3:
                with pytest.raises(DataError, match="three"):
                    result()
            else:
                results.append(result())
    numbers, processes, worker_threads = zip(*results, strict=True)
    assert numbers == (0, 1, 2, *range(4, 40))
    assert os.getpid() not in processes
    assert (set(worker_threads), torch.get_num_threads()) == ({1}, threads)


@forks
def test_a_killed_worker_is_an_error_and_not_a_hang():
    with pytest.raises(ManifoldError, match="Lower --nprocs"), in_workers(os._exit, [9, 9]) as outcomes:
        next(outcomes)[1]()


@forks
def test_steps_give_the_same_bytes_in_a_fork_and_a_failure_there_is_reported_once(study, monkeypatch, capfd):
    options = "--overwrite", "--analyses", "consistency", "overlap", "reliability"
    assert run(study, "group", *options) == 0
    forked = tables(study / "out")
    with monkeypatch.context() as patch:
        patch.setattr(workers, "available_cores", lambda: 1)
        assert run(study, "group", *options) == 0
    assert tables(study / "out") == forked

    monkeypatch.setattr(overlap, "_section", lambda _: 1 / 0)
    assert run(study, "group", *options) != 0
    assert capfd.readouterr().err.count("Overlap failed.") == 1


@forks
def test_a_large_run_is_read_once_and_early_and_gives_the_same_values(fresh, finished, monkeypatch):
    reads, read_run = [], early_read.read_run
    monkeypatch.setattr(early_read, "_SHORT_RUN_BYTES", 0)
    monkeypatch.setattr(early_read, "read_run", lambda run, *rest: reads.append(run.name) or read_run(run, *rest))
    assert run(fresh, "participant", "--model", finished / "out/model", "--participant-label", "01") == 0
    assert sorted(reads) == ["sub-01_task-movie", "sub-01_task-rest"]
    for table in fresh.glob("out/sub-01/func/*latent_timeseries.tsv"):
        pd.testing.assert_frame_equal(read(table), read(finished / table.relative_to(fresh)), atol=1e-4)


@given(st.integers(0, 999), st.floats(0, 3), st.floats(0.5, 12))
def test_the_bound_on_the_eigenvalues_never_changes_an_answer(seed, steepness, count):
    rows = np.random.default_rng(seed).standard_normal((50, 12)) / np.arange(1, 13) ** steepness
    needed = dimensionality.components(dimensionality.variance_curve(rows.T @ rows))
    assert dimensionality._needs_more((rows.T @ rows)[None], count).item() == (needed > count + 1e-4)


def test_stopping_early_changes_only_a_large_p_and_shifts_are_circular(monkeypatch):
    rng = np.random.default_rng(0)
    noise, response = rng.standard_normal((14, 121, 8), "f4"), rng.standard_normal((121, 1), "f4")
    panels = [Panel.of([Track.of(own + size * response, 2) for own in noise]) for size in (0, 1)]

    def p_values():
        return [dimensionality._sign_flip_p(panel, 2, np.random.default_rng(1), 999) for panel in panels]

    early = p_values()
    monkeypatch.setattr(dimensionality, "_ENOUGH_REACHED", 1000)
    whole = p_values()
    assert early[1] == whole[1] < 0.05 < whole[0] == pytest.approx(early[0], abs=0.15)

    shifts = rng.integers(panels[1].values.frames, size=(1, 14))
    total = sum(np.roll(values, shift, 0) for values, shift in zip(panels[1].values, shifts[0], strict=True))
    expected = dimensionality.components(dimensionality.variance_curve(np.cov(total.T)))
    assert dimensionality._shifted_components(panels[1], shifts) == pytest.approx([expected], abs=1e-4)


def viewers(rng, response):
    """Sixty people, of whom a third lack the same ten frames."""
    series = rng.standard_normal((60, 100, 6), "f4") + response
    series[::3, 40:50] = np.nan
    return [Track.of(own.astype("f4"), 2) for own in series]


def test_bundles_find_what_single_participants_find(monkeypatch):
    rng = np.random.default_rng(0)
    response = rng.standard_normal((100, 2)) * [1, 0.5] @ np.eye(2, 6)
    response[60:, 0] += 6
    tracks = viewers(rng, response)

    def results():
        panel, tested = Panel.of(tracks), tracks[1].inner
        p = dimensionality._sign_flip_p(panel, 2, rng, 199), shared_change_p(tracks, tested, rng, 199)[60]
        return consistency(panel), p

    single, single_p = results()
    monkeypatch.setattr(stacks, "MOST_BUNDLES", 16)
    bundled, bundled_p = results()
    assert bundled_p == single_p == (0.005, 0.005)
    assert bundled.r_inclusive == pytest.approx(single.r_inclusive, abs=1e-5)
    assert 0 < np.abs(bundled.r - single.r)[:2].max() < 0.005
    assert bundled.p[:2].max() < 1e-6


def test_bundles_find_nothing_where_nothing_is_shared(monkeypatch):
    monkeypatch.setattr(stacks, "MOST_BUNDLES", 13)

    def outcomes(rng):
        panel = Panel.of(tracks := viewers(rng, 0))
        found = consistency(panel)
        return {
            "dimensionality": dimensionality._sign_flip_p(panel, 2, rng, 99),
            "boundaries": np.nanmin(shared_change_p(tracks, tracks[1].inner, rng, 99)),
            "consistency": found.p,
        }

    assert max(calibration.rejected(outcomes, 80).values()) < 0.12


def test_the_methods_tell_of_bundles_and_of_fewer_repeats(study, monkeypatch):
    assert "bundles" not in (study / "out/group/methods.md").read_text()
    for module in ("analyses.stacks", "group.cohort.stimuli"):
        monkeypatch.setattr(f"bids_manifold.{module}.MOST_BUNDLES", 9)
    monkeypatch.setattr("bids_manifold.analyses.design._PARTICIPANTS_TIMES_REPEATS", 30)
    analyses = "consistency", "dimensionality", "mean", "classification"
    assert run(study, "group", "--overwrite", "--analyses", *analyses) == 0
    text = (study / "out/group/methods.md").read_text()
    assert (text.count("9 bundles of them"), text.count("in 3 repeats of 5-fold")) == (3, 1)


def test_a_table_is_parsed_again_only_if_it_or_its_copy_changed(study, monkeypatch):
    parsed, outputs = ParsedTables(study / "out"), next(recorded_runs(study / "out"))
    table, copies = outputs.table("latent"), study / "out/.steps/parsed"
    parsed.prune(everything=True)
    assert not list(copies.iterdir())
    first = parsed.read(outputs, "latent")
    with monkeypatch.context() as patch:
        patch.setattr(pd, "read_csv", None)
        assert np.array_equal(parsed.read(outputs, "latent"), first, equal_nan=True)

    (copy,) = copies.iterdir()
    for damaged in (b"", copy.read_bytes()[:-9], b"text"):
        copy.write_bytes(damaged)
        assert np.array_equal(parsed.read(outputs, "latent"), first, equal_nan=True)
    (2 * read(table)).to_csv(table, sep="\t", index=False)
    assert parsed.read(outputs, "latent") == pytest.approx(2 * first, nan_ok=True)
    parsed.prune(everything=False)
    assert len(list(copies.iterdir())) == 1 and not copy.exists()
    table.unlink()
    with pytest.raises(DataError, match="cannot be read"):
        parsed.read(outputs, "latent")


def test_a_withdrawn_participant_leaves_no_copy_of_their_tables(study):
    assert run(study, "group", "--overwrite", "--analyses", "identification") == 0
    assert list(study.glob("out/.steps/parsed/sub-01_*"))
    for side in ("in", "out"):
        shutil.rmtree(study / side / "sub-01")
    assert run(study, "group", "--analyses", "identification") == 0
    assert not list(study.glob("out/**/sub-01_*"))


@given(st.integers(0, 999), st.integers(8, 30))
def test_the_models_of_similarity_are_correlated_over_just_the_pairs(seed, people):
    rng = np.random.default_rng(seed)
    first, second = np.nonzero(np.triu(rng.random((people, people)) < 0.8, 1))
    values, ranks = stats.zscore(rng.standard_normal(len(first))), rng.integers(1, 99, (3, people)) / 2
    alike, is_pair = np.zeros((2, people, people))
    alike[first, second], is_pair[first, second] = values, 1
    models = -np.abs(ranks[:, first] - ranks[:, second]), ranks[:, first] + ranks[:, second]
    found = similarity._model_correlations(ranks, alike + alike.T, is_pair + is_pair.T)
    assert np.array(found) == pytest.approx(stats.pearsonr(models, values, axis=-1).statistic)


def test_runs_means_and_scatter_give_the_classifier_that_their_windows_give(monkeypatch):
    rng, people = np.random.default_rng(0), np.arange(60) // 2
    runs = pd.DataFrame({"participant": people, "label": people % 2, "family": people, "site": people // 15})
    motion, run_of = rng.random(60) + people % 2 / 2, np.repeat(np.arange(60), rng.integers(3, 9, 60))
    design = Design.of(runs, pd.DataFrame({"motion": motion}))
    features = classification.Features(rng.standard_normal((len(run_of), 4)) + 9 * motion[run_of, None], run_of)
    by_runs = classification.classify(design, features, 0, permutations=19, repeats=1)
    monkeypatch.setattr(classification, "_SAMPLES_A_FEATURE", np.inf)
    by_windows = classification.classify(design, features, 0, permutations=19, repeats=1)
    assert by_runs.scores == pytest.approx(by_windows.scores) and by_runs.null == pytest.approx(by_windows.null)
    # Only motion tells the groups apart, and that is no more a finding at a new site than elsewhere.
    assert by_runs.participant_auc > 0.85 > 0.7 > by_runs.auc_new_site


def test_another_target_reuses_the_baselines_and_gets_what_it_would_have(study, monkeypatch):
    options = "group", "--target", "site", "--analyses", "classification"
    with monkeypatch.context() as patch:
        patch.setattr(connectivity, "principal_components", None)
        patch.setattr(connectivity, "tangent_connectivity", None)
        assert run(study, *options) == 0
        reused = tables(study / "out")
        assert run(study, *options, "--exclude-participant", "01") != 0
    assert run(study, *options, "--overwrite") == 0
    assert tables(study / "out") == reused


def test_wfnc_is_projected_without_being_held():
    rng = np.random.default_rng(0)
    values, kept = rng.standard_normal((30, 32, 39), "f4"), rng.random((30, 32)) > 0.1
    correlations = connectivity.window_correlations(unit := connectivity.unit_windows(values, kept))
    components = connectivity.principal_components(correlations.copy(), 3)
    expected = (correlations - components[0]) @ components[1:].T
    np.testing.assert_allclose(connectivity.wfnc_scorer(components)(unit), expected, atol=1e-5)
