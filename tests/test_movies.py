"""Whole studies with clips, through the command line."""

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from support import first_screen, group, read, run, save, source

from bids_manifold.inputs.hcp_movies import CLIPS

REGIONS, DIMENSIONS, PEOPLE = 30, 4, 10
TITLES = list(dict.fromkeys(title for clips in CLIPS.values() for title in clips))
GAINS = dict(zip(TITLES, np.random.default_rng(3).permutation(np.linspace(1.5, 3.5, len(TITLES))), strict=True))
CUTS = {"movie1": [150, 400], "movie2": [380], "movie3": [520], "movie4": [100, 640]}
FRAMES_ONLY = ("--stages", "frames")


def slow(rng, frames, count):
    noise = gaussian_filter1d(rng.standard_normal((frames, count)), 2, axis=0)
    return noise / noise.std(axis=0)


def response(task, frames, viewing):
    """Each clip at its own gain, the repeated one fading. The state jumps at each cut, and 5 s into each break."""
    courses, jumps = np.zeros((2, frames, DIMENSIONS))
    for title, (start, stop) in CLIPS[task, frames].items():
        own = slow(np.random.default_rng(TITLES.index(title)), int(stop - start), DIMENSIONS) * [1.3, 1.1, 0.9, 0.8]
        gain = GAINS[title] * (0.7**viewing if title == "Test-retest" else 1)
        courses[round(start) :][: len(own)] = 0.6 * gain * own / np.linalg.norm(np.diff(own, axis=0), axis=1).mean()
        jumps[round(stop) + 5, 3] = 20
    jumps[CUTS[task], 2] = 30
    patterns = np.linalg.qr(np.random.default_rng(0).standard_normal((REGIONS, DIMENSIONS)))[0].T
    # Down and then up, so that a jump leaves nothing behind.
    return (courses + gaussian_filter1d(jumps, 3, axis=0, order=1) * 25) @ patterns


@pytest.fixture(scope="module")
def hcp(tmp_path_factory):
    """sub-0 lacks the second run, sub-1's third is cut short, and sub-2 to sub-4 are censored together in the first."""
    folder, rng = tmp_path_factory.mktemp("hcp"), np.random.default_rng(0)
    shared = {task: response(task, frames, viewing) for viewing, (task, frames) in enumerate(CLIPS)}
    for person in range(PEOPLE):
        for task, signal in (shared | {"rest1": np.zeros((900, REGIONS))}).items():
            series = signal + 0.8 * slow(rng, len(signal), REGIONS)
            if task == "movie1" and person in (2, 3, 4):
                series[600:615] = np.nan
            if (person, task) != (0, "movie2"):
                name = f"in/sub-{person}/func/sub-{person}_task-{task}_acq-7T_timeseries.tsv"
                save(series[: 500 if (person, task) == (1, "movie3") else None].round(3), folder / name)
    assert run(folder, "all", "--tr", 1, "--preset", "quick", *FRAMES_ONLY) == 0
    return folder


def test_the_dimensionality_comes_back(hcp):
    table = group(hcp, "dimensionality").query("kind == 'average'").set_index("stimulus")
    assert table.loc["all", ["n_components", "n_participants"]].tolist() == pytest.approx([DIMENSIONS, PEOPLE], abs=0.5)
    assert table.loc["all", "p"] < 0.01 < table.loc["task-rest1_acq-7T", "p"]
    assert len(read(hcp / "out/group/all_desc-mean_timeseries.tsv")) == sum(frames for _, frames in CLIPS)
    assert read(hcp / "out/group/all_desc-covariance_stats.tsv").shape == (2 * REGIONS, 2 + REGIONS)
    consistent = group(hcp, "consistency").query("stimulus == 'all'")["r"].to_numpy()
    assert consistent[:DIMENSIONS].min() > 0.8 > 0.15 > np.abs(consistent[DIMENSIONS:]).max()


def test_the_order_of_engagement_and_the_decline_come_back(hcp):
    table = group(hcp, "engagement").astype({"trial_type": str})
    first = table.query("viewing == 1").set_index("trial_type")
    assert (len(table), set(first.index)) == (18, set(TITLES))
    planted = {}
    for task, frames in CLIPS:
        speeds = np.linalg.norm(np.diff(gaussian_filter1d(response(task, frames, 0), 1.5, axis=0), axis=0), axis=1)
        planted |= {
            title: speeds[round(start) : round(stop)].mean() for title, (start, stop) in CLIPS[task, frames].items()
        }
    for column in ("speed", "group_speed"):
        assert first[column].corr(pd.Series(planted)) > 0.95
        assert table.query("trial_type == 'Test-retest'").sort_values("viewing")[column].is_monotonic_decreasing
    # Someone who lacks the second run still saw the clip a fourth time in the fourth.
    assert table.query("trial_type == 'Test-retest'").sort_values("viewing")["n_participants"].tolist() == [
        10,
        9,
        9,
        10,
    ]
    tests = group(hcp, "tests").set_index("test")
    assert tests.loc["repeated-measures ANOVA", "p"] < 0.05
    (decline,) = tests.query("analysis == 'repetition'").itertuples()
    assert (decline.statistic < 0, decline.q < 0.001) == (True, True)


def test_the_boundaries_and_the_response_to_breaks_come_back(hcp):
    found = group(hcp, "boundaries")
    for task, frames in CLIPS:
        onsets = found.loc[found["stimulus"] == f"task-{task}_acq-7T", "onset"].to_numpy()
        planted = np.array(CUTS[task] + [round(stop) + 5 for _, stop in CLIPS[task, frames].values()][:-1])
        distances = np.abs(onsets - planted[:, None])
        assert distances.min(axis=1).max() <= 2
        # The clips' own fastest moments may count too, but below every planted jump.
        heights = found.loc[found["stimulus"] == f"task-{task}_acq-7T", "z"].to_numpy()
        assert (distances.min(axis=0)[np.argsort(-heights)[: len(planted)]] <= 2).all()
    assert not found["stimulus"].str.contains("rest").any()
    breaks = group(hcp, "transitions").query("transition == 'break'").set_index("lag")
    assert list(breaks.index) == list(range(-5, 26))
    assert (breaks["speed_change"].idxmax(), breaks["group_speed_z"].idxmax()) == pytest.approx((5, 5), abs=1)
    assert breaks.loc[5, "q"] < 0.01


def test_the_repeated_clip_the_subspaces_and_the_components_come_back(hcp):
    retest = group(hcp, "retest").query("viewing_b == 2")
    assert retest.query("component <= 2")[["r_pattern", "r_dynamics"]].min(axis=None) > 0.8
    assert len(group(hcp, "retest").query("component == 1")) == 6
    overlap = group(hcp, "overlap").query("not stimulus_b.str.contains('rest')")
    assert (overlap["overlap"].min() > 0.9, overlap["null_mean"].max() < 0.5) == (True, True)
    assert group(hcp, "decoding").set_index("task").loc["rest", "accuracy"] > 0.6  # of five tasks
    assert (group(hcp, "map")["trial_type"][0], group(hcp, "path")["trial_type"][0]) == ("Northwest", "Test-retest")

    maps = read(hcp / "out/group/all_desc-components_stats.tsv").filter(like="pc").to_numpy()[:, :DIMENSIONS]
    planted = np.linalg.qr(np.random.default_rng(0).standard_normal((REGIONS, DIMENSIONS)))[0]
    assert (np.linalg.norm(planted.T @ maps, axis=0) / np.linalg.norm(maps, axis=0)).min() > 0.9


def write_shuffled(folder, runs):
    """The finished study's movie, with its clips in another order for each participant, in one run or two."""
    events = read(folder / "in/task-movie_events.tsv")
    (folder / "in/task-movie_events.tsv").unlink()
    for number in range(1, 11):
        path = source(folder, f"{number:02}", "movie")
        series, order = read(path), np.random.default_rng(number).permutation(4)
        path.unlink()
        for part, clips in enumerate(np.split(order, runs), 1):
            name = path.name.replace("movie", f"movie_run-{part}" if runs > 1 else "movie")
            rows = [*range(10), *(10 + 35 * clip + frame for clip in clips for frame in range(35))]
            save(series.iloc[rows], path.with_name(name))
            own = events.iloc[clips].assign(onset=events["onset"][: len(clips)].to_numpy())
            own.loc[9] = [number * 7, 0, "button"]
            save(own, path.with_name(name.partition("_seg")[0] + "_events.tsv"))


@pytest.mark.parametrize("runs", [1, 2])
def test_clips_in_another_order_for_each_participant_are_aligned(study, finished, runs):
    write_shuffled(study, runs)
    assert run(study, "all", *FRAMES_ONLY, "--stimulus-by", "task", "--map-clip", "Market") == 0
    before, after = (
        group(folder, "consistency").query("stimulus == 'task-movie'")["r"].iloc[0] for folder in (finished, study)
    )
    assert after == pytest.approx(before, abs=0.1)
    assert group(study, "engagement")["n_participants"].tolist() == [10] * 4
    assert set(group(study, "map")["trial_type"]) == {"market"}
    assert set(group(study, "excluded")["reason"]) <= {"no longer in the input"}


def test_brief_events_in_different_orders_give_responses_but_no_mean(study):
    for number in range(1, 11):
        onsets = np.sort(np.random.default_rng(number).uniform(0, 280, 20))
        save({"onset": onsets, "duration": 1}, study / f"in/sub-{number:02}/func/sub-{number:02}_task-movie_events.tsv")
    assert run(study, "group", *FRAMES_ONLY) == 0
    assert set(group(study, "transitions")["n_participants"]) == {10}
    assert not (study / "out/group/task-movie_desc-mean_timeseries.tsv").exists()
    assert "no clips of 10 s" in group(study, "excluded")["reason"][0]


def test_onsets_in_milliseconds_and_mistyped_names_are_refused(study, capsys):
    assert run(study, "group", "--map-clip", "typo") == run(study, "group", "--join", "typo") == 64
    assert "harbour, market, forest" in capsys.readouterr().err
    path = study / "in/task-movie_events.tsv"
    save(read(path).eval("onset = 1000 * onset"), path)
    assert run(study, "group") == 65
    assert "in seconds" in capsys.readouterr().err


def test_reconstruction_leaves_out_those_trained_on_and_carries_the_models_test_set(finished, fresh):
    table = group(finished, "reconstruction").set_index(["task", "model"])
    assert set(table["n_participants"]) == {1}
    assert table.loc["rest", "r2"].to_dict() == pytest.approx(table.loc["model-test", "r2"].to_dict(), abs=1e-4)

    for number in range(1, 11):
        save(read(source(fresh, f"{number:02}"))[::-1], source(fresh, f"{number:02}"))
    assert run(fresh, "all", "--model", finished / "out/model", "--task-id", "rest", *FRAMES_ONLY) == 0
    table = group(fresh, "reconstruction").set_index(["task", "model"])
    assert table.xs("linear", level="model")["n_participants"].to_dict() == {"model-test": 1, "rest": 10}
    assert table.loc[("rest", "null"), "p_vs_linear"] < 0.001
    # The linear model of regions is PCA, so nothing is tested against it, and no row or test names a VAE.
    assert table.drop("null", level="model")["p_vs_linear"].isna().all() and table["p_vs_vae"].isna().all()
    assert set(group(fresh, "tests").query("analysis == 'reconstruction'")["contrast"]) <= {
        "linear - null, rest",
        "model-test - rest",
    }
    assert "is a linear model" in first_screen(fresh) and "VAE" not in first_screen(fresh)
