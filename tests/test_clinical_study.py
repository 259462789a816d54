"""A study at three sites with a planted dwell time, score and pair of networks, from the command line."""

import html
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import adjusted_mutual_info_score
from support import first_screen, read, resting, run, save, write_run

from bids_manifold import load_outputs
from bids_manifold.demo.simulation import REGIONS

PEOPLE, FRAMES = np.arange(48), 320
SITES = np.array(["east", "west", "new"])[PEOPLE // 16]
# The sites have unequal shares of patients.
IS_PATIENT = np.array([10, 6, 8])[PEOPLE // 16] > PEOPLE % 16
SCORE = np.random.default_rng(0).uniform(0, 1, len(PEOPLE))
NETWORKS = np.repeat(["visual", "motor", "default", "salience", "limbic"], 8)
TRAINING = ("--stages", "context", "--preset", "quick", "--context-seeds", 1, "--hold-out", "site=NEW")


def slow(rng, count):
    return 1.9 * gaussian_filter1d(rng.standard_normal((FRAMES, count)), 1, axis=0)


def planted_run(person, rng):
    """Everyone spends half of the time in each state, but patients stay twice as long."""
    regions, sources, series = np.arange(16), slow(rng, 4), 0.6 * slow(rng, REGIONS)
    is_second = (np.arange(FRAMES) + rng.integers(FRAMES)) // (160 if IS_PATIENT[person] else 80) % 2 == 1
    series[:, :16] += 1.5 * np.where(is_second[:, None], sources[:, regions % 4], sources[:, regions // 4])
    series[:, 16:] += 0.7 * slow(rng, 3).repeat(8, axis=1)
    series += 0.5 * IS_PATIENT[person] * slow(rng, 1) * np.isin(NETWORKS, ["default", "salience"])
    series += 1.5 * SCORE[person] * slow(rng, 1) * (NETWORKS == "limbic") * (-1) ** np.arange(REGIONS)
    return series + 0.5 * slow(rng, 1) * np.random.default_rng(person // 16).standard_normal(REGIONS)


def describe(folder, **columns):
    table = {"participant_id": [f"sub-{person:02}" for person in PEOPLE], "site": SITES}
    table |= {"diagnosis": np.where(IS_PATIENT, "patient", "control"), "severity": 10 * SCORE + PEOPLE // 16 * 5}
    save(table | {"age": PEOPLE * 7 % 23 + 20} | columns, folder / "in/participants.tsv")


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("clinical"), np.random.default_rng(1)
    for person in PEOPLE:
        write_run(folder, f"{person:02}", planted_run(person, rng))
    regions = {"index": range(1, REGIONS + 1), "name": [f"ROI{number + 1}" for number in range(REGIONS)]}
    save(regions | {"network": NETWORKS}, folder / "in/atlas-Simulated_dseg.tsv")
    describe(folder)
    assert run(folder, "all", *TRAINING, "--clusters", 2, "--target", "diagnosis", "severity") == 0
    return folder


@pytest.fixture
def table(analysed):
    return load_outputs(analysed / "out").group


def test_the_planted_dwell_time_comes_back_and_occupancy_does_not_differ(table, analysed):
    tests = table("contrasts").set_index("measure")
    assert set(tests["contrast"]) == {"patient − control"} and set(tests["adjusted_for"]) == {"site, age"}
    assert (tests.loc["dwell", "q"] < 0.01).all() and (tests.loc["dwell", "ci_low"] > 20).all()
    assert tests.loc["switching", "p_fwe"] < 0.01 and tests.loc["switching", "d_high"] < 0
    assert tests.loc["occupancy", "estimate"].abs().max() < 0.06
    shares = table("measures")["occupancy_1"].to_numpy()
    assert shares == pytest.approx(table("occupancy").query("cluster == 1")["fraction"].to_numpy(), abs=1e-5)
    assert tests.loc["occupancy", "mean_a"].iloc[0] == pytest.approx(shares[IS_PATIENT].mean(), abs=1e-5)
    assert "between the levels of diagnosis" in first_screen(analysed)
    results = (
        html.unescape((analysed / "out/group.html").read_text())
        .partition("<h3>Results</h3>")[2]
        .partition("</section>")[0]
    )
    assert "dwell time in cluster" in results and "between default and salience" in results and "severity" in results


def test_the_planted_score_comes_back_also_at_a_new_site(table, analysed):
    found = table("regression").set_index("features").loc["tangent"]
    assert found["r"] > 0.8 and found["q"] < 0.001 and found["r_new_site"] > 0.7
    assert found["adjusted_for"] == "site, age, diagnosis"
    assert "The best baseline, " in first_screen(analysed).partition("predictor had not seen")[2]
    assert set(table("classification")["target"]) == {"diagnosis"}


def test_the_planted_pair_of_networks_comes_back_in_the_difference_and_the_classifier(table, analysed):
    names, pairs = table("patterns").set_index("description")["pattern"], table("networkpairs")
    between = pairs.query("cluster.isna() and network_a != network_b").set_index(["network_a", "network_b"])
    difference = between[between["pattern"] == names["patient − control"]]
    assert difference.query("p_fwe < 0.01").index.tolist() == [("default", "salience")]
    classifier = between[between["pattern"] == names.filter(like="patient (diagnosis), from tangent").item()]
    assert classifier["estimate"].idxmax() == ("default", "salience") and classifier["p"].isna().all()
    matrix = read(analysed / "out/group/pattern-contrast1_desc-pattern_relmat.tsv").to_numpy()
    assert matrix[16:24, 24:32].mean() == pytest.approx(difference["estimate"].max(), abs=1e-4)
    assert {"c1", "t1", "cluster2", "subtype3", "score1", "predictor1"} <= set(pairs["pattern"])
    assert table("networks")["network"].tolist() == NETWORKS.tolist()
    assert table("tangent").shape == (48, 2 + 40 * 41 // 2)


def test_a_site_that_is_held_out_trains_nothing_and_becomes_no_subtype(table, analysed, capsys):
    runs = table("runs").sort_values("participant_id")
    assert (runs["split"] == "unseen").tolist() == (SITES == "new").tolist()
    assert adjusted_mutual_info_score(table("subtypemembers")["subtype"], SITES) < 0.05
    assert "No one with site=NEW" in (analysed / "out/group.html").read_text()
    assert run(analysed, "train", "--hold-out", "site=east") == 64
    assert "was not trained with --hold-out site=east" in capsys.readouterr().err


def test_relatives_are_held_out_too_and_a_mistyped_site_is_refused(analysed, tmp_path, brief_training, capsys):
    shutil.copytree(analysed / "in", tmp_path / "in")
    describe(tmp_path, family_id=np.where(PEOPLE == 0, 47, PEOPLE))
    assert run(tmp_path, "train", *TRAINING[:-1], "site=north") != 0
    assert "They have east, new, west" in capsys.readouterr().err
    assert run(tmp_path, "train", *TRAINING) == 0
    split = json.loads((tmp_path / "out/model/model.json").read_text())["stages"]["context"]["training"]["split"]
    assert sorted(int(label) for labels in split.values() for label in labels) == list(range(1, 32))


def test_an_earlier_analysis_applies_at_a_new_site_which_is_centred_without_its_labels(analysed, tmp_path):
    folder = shutil.copytree(analysed, tmp_path / "study")
    steps = "--analyses", "classification", "regression", "subtypes"
    assert (
        run(
            folder,
            "group",
            *steps,
            "--target",
            "diagnosis",
            "severity",
            "--where",
            "site!=new",
            "--analysis-label",
            "first",
        )
        == 0
    )

    def applied(label, *options):
        earlier = "--apply", folder / "out/group-first", "--where", "site=new", "--analysis-label", label
        assert run(folder, "group", *steps, *earlier, *options) == 0
        return load_outputs(folder / "out", label).group

    later, raw = applied("later"), applied("raw", "--harmonise", "none")
    found = later("regression").set_index("features").loc["tangent"]
    assert (found["n_participants"], found["r"] > 0.7, found["q"] < 0.01) == (16, True, True)
    scores = [
        each("scorepredictions").query("features == 'tangent'")["prediction_adjusted"].mean() for each in (later, raw)
    ]
    assert abs(scores[0]) < 1e-3 < abs(scores[1])
    assert later("classification").set_index("features").loc["tangent", "window_balanced_accuracy"] > 0.8
    save({"participant_id": [f"sub-{person:02}" for person in PEOPLE], "site": SITES}, folder / "in/participants.tsv")
    blind = applied("blind")
    for name, column in (
        ("scorepredictions", "prediction_adjusted"),
        ("predictions", "score"),
        ("subtypemembers", "subtype"),
    ):
        pd.testing.assert_series_equal(blind(name)[column], later(name)[column])


def test_each_limit_has_its_sentence_on_the_first_screen(analysed, tmp_path):
    folder = shutil.copytree(analysed, tmp_path / "study")
    columns = {
        "town": [f"town {person}" for person in PEOPLE],
        "rare": np.where(PEOPLE < 3, "yes", "no"),
        "few": np.where(PEOPLE < 8, SCORE, np.nan),
        "medicated": np.where(IS_PATIENT, "yes", "no"),
        "symptoms": np.where(IS_PATIENT, SCORE, np.nan),
        "smoker": np.where((PEOPLE % 2 == 0) & (SITES != "east"), "yes", "no"),
        "stage": np.where(PEOPLE * 7 % 23 > 11, "old", "young"),
        "cohort": np.where(SITES == "west", "second", "first"),
    }
    describe(folder, **columns)
    targets = "town", "rare", "few", "diagnosis", "smoker", "stage", "cohort"
    options = "--target", *targets, "--covariates", "medicated", "symptoms", "--analyses", "contrasts", "regression"
    assert run(folder, "group", *options, "--analysis-label", "limits") == 0
    text = first_screen(folder, "group-limits")
    for sentence in (
        "town was not tested, because it has more than 20 levels",
        "rare was not tested, because it lacks two levels with 4 unrelated participants",
        "The score few was not tested, because it needs 15 unrelated participants",
        "(diagnosis) was not tested, because it cannot be told from medicated",
        "not tested beyond symptoms",
        "(smoker) was not tested at east, where there is only one of the groups: no",
        "(stage) was not tested beyond age",
        "(cohort) was not tested, because it cannot be told from site",
    ):
        assert sentence in text
    assert set(load_outputs(folder / "out", "limits").group("contrasts")["target"]) == {"smoker", "stage"}


def test_a_longitudinal_study_finds_who_changed_and_no_change_is_made_of_run_lengths(finished, tmp_path):
    """The second runs are twice as long, and the patients' gain a network."""
    for person in range(16):
        for session, frames in ("pre", 150), ("post", 300):
            series = resting(100 * frames + person, frames, person)
            if session == "post" and person % 2:
                series[:, :20] += 1.5 * resting(person, frames)[:, :1]
            write_run(tmp_path, f"{person:02}", series, session=session)
    people = {"participant_id": [f"sub-{person:02}" for person in range(16)], "group": ["control", "patient"] * 8}
    save(people, tmp_path / "in/participants.tsv")
    assert (
        run(
            tmp_path,
            "all",
            "--model",
            finished / "out/model",
            "--stages",
            "context",
            "--analyses",
            "contrasts",
            "patterns",
        )
        == 0
    )
    table = load_outputs(tmp_path / "out").group
    kinds = table("contrasts").groupby("kind")[["contrast", "n"]].max().to_dict("split")["data"]
    assert kinds == [["patient − control", 16], ["(patient − control) × (post − pre)", 16], ["post − pre", 16]]
    pairs = table("networkpairs").merge(table("patterns")).query("cluster.isna()")
    assert pairs[pairs["description"].str.contains("×")]["q"].min() < 0.01
    assert "dwell time is that in the first 30 windows" in (tmp_path / "out/group.html").read_text()
