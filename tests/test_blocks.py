"""These tests check the target trial_type, the test for states, and subtypes."""

import shutil
from functools import partial

import calibration
import null_states
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from support import first_screen, group, read, run, save

from bids_manifold.analyses.block_design import BlockDesign
from bids_manifold.analyses.stationarity import SharedResponse
from bids_manifold.group.cohort.blocks import timelines_of

REGIONS, PEOPLE, BLOCK = 20, 20, 50
ORDER = list("ABBABAABBA")
NETWORKS = {"A": np.arange(REGIONS) // 5, "B": np.arange(REGIONS) % 4}


def write_events(folder, types, seconds=2 * BLOCK):
    events = {"onset": np.arange(len(types)) * seconds, "duration": seconds, "trial_type": list(types)}
    save(events, folder / "in/task-blocks_events.tsv")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The task has two states and rest none. Half of the people have a further network, and higher scores."""
    folder, rng = tmp_path_factory.mktemp("blocks"), np.random.default_rng(0)
    further = rng.standard_normal(REGIONS)
    for who in range(PEOPLE):
        for task, order in ("blocks", ORDER), ("rest", "AAAA"):
            noise = gaussian_filter1d(rng.standard_normal((len(order) * BLOCK, 5 + REGIONS)), 1, axis=0)
            networks = np.repeat([NETWORKS[name] for name in order], BLOCK, axis=0)
            series = (
                np.take_along_axis(noise, networks, axis=1) + noise[:, 5:] + who % 2 * np.outer(noise[:, 4], further)
            )
            save(series.round(3), folder / f"in/sub-{who:02}/func/sub-{who:02}_task-{task}_timeseries.tsv")
    scores = np.arange(PEOPLE) % 2 + 0.2 * rng.standard_normal(PEOPLE)
    save(
        {"participant_id": [f"sub-{who:02}" for who in range(PEOPLE)], "score": scores}, folder / "in/participants.tsv"
    )
    write_events(folder, ORDER)
    assert run(folder, "all", "--stages", "context", "--tr", 2, "--preset", "quick", "--subtypes", "auto") == 0
    return folder


@pytest.fixture
def blocks(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def classified(folder, *options):
    assert run(folder, "group", "--analyses", "classification", *options) == 0
    return group(folder, "classification").query("target == 'trial_type'").set_index("features")


def test_recurring_blocks_are_classified_by_default_from_the_states(original):
    table = group(original, "classification").set_index(["target", "features"])
    assert table.loc["trial_type", "size"].to_dict() == {"dsvae": 8, "wfnc_pca": 8}
    assert table.xs("dsvae", level="features")["part"].tolist() == ["states", "states"]
    found = table.loc["trial_type", "dsvae"]
    assert (found["window_balanced_accuracy"] > 0.95, found["p"] < 0.02, found["n_participants"]) == (
        True,
        True,
        PEOPLE,
    )
    assert "Yes, the context embedding predicts trial_type (A, B)" in first_screen(original)
    assert len(group(original, "predictions").query("target == 'trial_type' and features == 'dsvae'")) == 2 * PEOPLE


def test_states_are_found_in_the_task_and_not_at_rest(original):
    table = group(original, "stationarity").set_index("task")
    assert table.loc["blocks", "q"] <= 0.05 < table.loc["rest", "q"]
    assert table["n_participants"].tolist() == [4, 4]  # The other sixteen trained the model.
    assert "No lasting states were found within runs of rest" in first_screen(original)
    assert "may be differences in static connectivity" in first_screen(original)


def test_subtypes_are_the_planted_groups_and_clusters_the_planted_states(original):
    members = group(original, "subtypemembers")
    assert pd.crosstab(members["subtype"], np.arange(PEOPLE) % 2).max(axis=1).tolist() == [10, 10]
    assert list(group(original, "subtypes")) == ["subtype", "n_participants", "stability", "t1", "t2", "t3", "t4"]
    tests = group(original, "subtypeassociations").set_index("subtype").loc[members["subtype"][1]]
    assert (tests["covariate"], tests["statistic"] > 0.8, tests["q"] < 0.001) == ("score", True, True)
    assert (original / "out/group/subtype-2_desc-connectivity_relmat.tsv").exists()
    assert group(original, "traits")["person_share"][0] > 0.8
    assert group(original, "occupancy").query("task == 'blocks'")["fraction"].max() < 0.7


def test_a_later_analysis_takes_the_subtypes_and_the_classifier_of_blocks(blocks):
    analyses = ("--analyses", "classification", "subtypes", "--subtypes", 2, "--target", "trial_type")
    first = [f"{who:02}" for who in range(12)]
    assert run(blocks, "group", *analyses, "--participant-label", *first, "--analysis-label", "first") == 0
    assert run(blocks, "group", *analyses, "--apply", blocks / "out/group-first", "--analysis-label", "later") == 0
    before, after = (read(blocks / f"out/group-{name}/desc-subtypemembers_stats.tsv") for name in ("first", "later"))
    assert after["subtype"].tolist() == before["subtype"][:2].tolist() * 10
    tested = read(blocks / "out/group-later/desc-classification_stats.tsv").iloc[0]
    assert (tested["n_participants"], tested["auc_adjusted"] > 0.95, tested["p"] < 0.02) == (8, True, True)


def test_few_blocks_or_types_that_follow_time_support_no_claim(blocks):
    write_events(blocks, "ABBA")
    assert classified(blocks).loc["dsvae", "p"] > 0.25
    assert "too few blocks to tell: they allow no p below 0.3" in first_screen(blocks)
    write_events(blocks, "AAAAABBBBB")
    assert classified(blocks)["p"].isna().all()
    assert "cannot be told from time in the run" in first_screen(blocks)


def test_types_that_do_not_recur_or_hold_no_window_are_no_default(blocks):
    write_events(blocks, "ABC")
    assert classified(blocks).empty
    assert len(classified(blocks, "--target", "trial_type")) == 2
    write_events(blocks, ORDER, seconds=40)
    assert classified(blocks, "--target", "task", "trial_type").empty
    assert "No named event holds a whole window of 64 s" in (blocks / "out/group.html").read_text()


def test_a_timeline_is_relabelled_alike_for_all_who_share_it():
    orders = [tuple("ABAB"), tuple("ABAB"), tuple("ABA"), tuple("BBAA")]
    timelines = timelines_of(orders)
    assert timelines[0] == timelines[1] == timelines[2] != timelines[3]
    rows = [
        {
            "participant": who,
            "family": who,
            "site": "",
            "label": label,
            "timeline": timelines[who],
            "position": n,
            "time": n,
        }
        for who, order in enumerate(orders)
        for n, label in enumerate(order)
    ]
    design = BlockDesign.of(pd.DataFrame(rows))
    first, second, short, other = np.hsplit(design.labellings(200, 0), [4, 8, 11])
    assert np.array_equal(first, second) and np.array_equal(first[:, :3], short)
    assert set(first.sum(axis=1)) == set(other.sum(axis=1)) == {2}
    assert design.smallest_p == pytest.approx(2 / 36, abs=0.015)


def test_a_shared_response_is_taken_out_and_a_runs_own_signal_stays():
    rng = np.random.default_rng(0)
    film, own = 3 * rng.standard_normal((200, 5)), rng.standard_normal((30, 200, 5))
    runs, response = [(film + each)[: 200 - number] for number, each in enumerate(own)], SharedResponse(200, 5)
    runs[0][10:20] = np.nan
    for each in runs:
        response.add(each)
    left = response.taken_from(runs[0], was_added=True)
    assert np.array_equal(np.isnan(left), np.isnan(runs[0]))
    assert np.nanstd((left - own[0])[:180]) < 0.3


def test_neither_a_film_nor_spikes_nor_gaps_pass_for_states_and_no_drift_for_types():
    assert calibration.rejected(partial(null_states.states, "a film, spikes and gaps"), 12)["states"] < 0.2
    rates = calibration.rejected(partial(null_states.blocks, "a shared drift"), 30)
    assert max(rates["random order"], rates["in turn"]) <= 0.1
    assert rates["one after another: not tested"] == 1
