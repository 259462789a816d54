"""What else could tell groups apart: scanners, TRs, tasks, motion, relatives, lost regions and training."""

import shutil
from functools import partial

import calibration
import null_labels
import numpy as np
import pandas as pd
import pytest
from support import first_screen, group, resting, run, save, write_run

from bids_manifold import WindowEmbeddings
from bids_manifold.analyses.design import Design
from bids_manifold.inputs import headings

PEOPLE = np.arange(32)
ON_B, IS_PATIENT = PEOPLE >= 16, PEOPLE % 2 == 1
MOSTLY_ON_B = (PEOPLE // 2 % 8 > 0) == ON_B


def describe(folder, patients, **columns):
    table = {"participant_id": [f"sub-{number:02}" for number in range(len(patients))]}
    save(table | {"diagnosis": np.where(patients, "patient", "control")} | columns, folder / "in/participants.tsv")


def classified(folder):
    return group(folder, "classification").set_index("features")


def with_network(series, seed, size=1.2):
    return series + size * np.outer(resting(1000 + seed, len(series))[:, 0], np.arange(series.shape[1]) < 20)


@pytest.fixture
def analyse(finished):
    return lambda folder, *options: run(
        folder, "all", "--model", finished / "out/model", "--stages", "context", *options
    )


@pytest.fixture(scope="module")
def encoded(finished, tmp_path_factory):
    """Twins share their own pattern, and scanner B adds a network."""
    folder = tmp_path_factory.mktemp("scanners")
    for number in PEOPLE:
        series = resting(number, person=number // 2)
        write_run(folder, f"{number:02}", with_network(series, number) if ON_B[number] else series)
    assert run(folder, "participant", "--model", finished / "out/model", "--stages", "context") == 0
    return folder


@pytest.fixture
def scanners(encoded, tmp_path):
    return shutil.copytree(encoded, tmp_path / "study")


def test_a_scanner_and_twins_are_allowed_for_unasked_and_beside_other_nuisance(scanners, analyse):
    describe(scanners, MOSTLY_ON_B, **{"MRI Scanner": 1 + ON_B, "Family_ID": PEOPLE // 2, "iq": PEOPLE * 7 % 11})
    assert analyse(scanners, "--nuisance", "iq") == 0
    rows = classified(scanners).drop("nuisance")
    assert rows["participant_auc"].min() > 0.7
    assert not (rows["q"] <= 0.05).any()
    assert "MRI Scanner" in first_screen(scanners)
    assert "embedding predicts" not in first_screen(scanners)


def test_twins_with_arbitrary_labels_are_not_told_apart(scanners, analyse):
    describe(scanners, PEOPLE // 2 % 2, family_id=PEOPLE // 2)
    assert analyse(scanners) == 0
    assert classified(scanners)["q"].min() > 0.05
    assert "No, the context embedding does not reliably predict diagnosis" in first_screen(scanners)


def test_a_scanner_that_is_the_groups_allows_no_claim_but_can_be_the_target(scanners, analyse):
    describe(scanners, ON_B, scanner=np.where(ON_B, "B", "A"))
    assert analyse(scanners, "--target", "diagnosis", "scanner") == 0
    rows = group(scanners, "classification").set_index(["target", "features"])
    assert rows.loc["diagnosis", ["auc_adjusted", "ci_low", "ci_high", "p", "q"]].isna().all(axis=None)
    assert "cannot be told from scanner" in first_screen(scanners)
    found = rows.loc[("scanner", "dsvae")]
    assert found["auc_adjusted"] == found["participant_auc"] > 0.8
    assert "Yes, the context embedding predicts scanner (A, B) in 32 participants" in first_screen(scanners)


@pytest.mark.parametrize(("name", "patients"), [("TR", {"tr": 1}), ("task", {"task": "movie"})])
def test_groups_that_were_scanned_differently_allow_no_claim(tmp_path, analyse, name, patients):
    for number in range(12):
        write_run(tmp_path, f"{number:02}", resting(number), **(patients if number % 2 else {}))
    describe(tmp_path, IS_PATIENT[:12])
    assert analyse(tmp_path, "--target", "diagnosis") == 0
    assert classified(tmp_path)["p"].isna().all()
    assert f"cannot be told from {name}," in first_screen(tmp_path)


def test_measured_motion_is_adjusted_for_whatever_the_table_says(tmp_path, analyse):
    motion = 0.1 + 0.1 * IS_PATIENT + 0.2 * np.random.default_rng(0).random(len(PEOPLE))
    for number in PEOPLE:
        path = write_run(tmp_path, f"{number:02}", with_network(resting(number), number, 6 * motion[number] - 0.6))
        save(
            {"framewise_displacement": [motion[number]] * 200}, path.with_name(f"sub-{number:02}_task-rest_motion.tsv")
        )
    describe(tmp_path, IS_PATIENT, mean_fd=PEOPLE // 2 / 100)
    assert analyse(tmp_path, "--where", "mean_fd<0.5") == 0
    table = classified(tmp_path)
    assert table.loc["wfnc_pca", "participant_auc"] > 0.65 > 0.5 > table.loc["wfnc_pca", "auc_adjusted"]
    assert table["q"].min() > 0.05
    assert f"adjusted for head motion: AUC {table.loc['dsvae', 'auc_adjusted']:.2f}" in first_screen(tmp_path)
    assert group(tmp_path, "runs")["mean_fd"].to_numpy() == pytest.approx(motion, rel=1e-4)


def test_regions_that_patients_lack_change_nothing_from_everyones_lacking_them(tmp_path, finished):
    for name, lacking in (("some", IS_PATIENT), ("all", PEOPLE >= 0)):
        for number in range(12):
            series = resting(number)
            series[:, [3, 17]] *= np.nan if lacking[number] else 1
            write_run(tmp_path / name, f"{number:02}", series)
        describe(tmp_path / name, IS_PATIENT[:12])
        assert run(tmp_path / name, "all", "--model", finished / "out/model") == 0
    for kind in ("classification", "occupancy", "consistency"):
        some, everyone = (group(tmp_path / name, kind) for name in ("some", "all"))
        pd.testing.assert_frame_equal(some, everyone, atol=2e-3)
    assert classified(tmp_path / "some")["q"].min() > 0.05
    assert "left out of every run in each analysis: ROI4, ROI18" in (tmp_path / "some/out/group.html").read_text()


def test_a_model_of_the_controls_alone_allows_no_claim_for_the_embedding(tmp_path, brief_training):
    for number in range(16):
        write_run(tmp_path, f"{number:02}", resting(number))
    describe(tmp_path, IS_PATIENT[:16])
    options = "--stages", "context", "--preset", "quick", "--context-seeds", 1
    assert run(tmp_path, "train", *options, "--participant-label", *(f"{n:02}" for n in range(0, 16, 2))) == 0
    assert run(tmp_path, "all") == 0
    assert classified(tmp_path)["p"].isna().to_dict() == {"dsvae": True, "wfnc_pca": False, "tangent": False}
    assert "trained on some levels more than on others" in first_screen(tmp_path)


def test_no_value_of_a_column_that_was_not_named_reaches_the_page_or_the_logs(scanners, analyse):
    private = {
        "col1": [f"Secret Name {number}" for number in PEOPLE],
        "nhs": 712_340_000 + 110_000 * PEOPLE,
        "tel": ["ring Secret" if number == 3 else 5_550_100 + number for number in PEOPLE],
        "status": np.where(PEOPLE % 3, "Secretneg", "Secretpos"),
    }
    describe(scanners, IS_PATIENT, age=20.125 + PEOPLE, **private)
    save({"participant_id": ["sub-00"], "col1": ["Secret Other"]}, scanners / "in/phenotype/intake.tsv")
    assert analyse(scanners) == 0
    written = [scanners / "out/group.html", *scanners.glob("out/logs/*"), *scanners.glob("out/group/**/*.*")]
    text = "".join(path.read_text(errors="replace") for path in written)
    assert [value for value in ("Secret", "712340000", "7.1234", "5550100") if value in text] == []
    assert "20.125" in text
    assert "row 5, column tel" in text


@pytest.mark.parametrize(
    ("pattern", "usual", "others"),
    [
        (headings.SITE, "SITE_ID, imaging_site, Centre, site_id_l, InstitutionName", "lesion_site, website"),
        (headings.SCANNER, "scanner_model, ManufacturersModelName, mri_info_deviceserialnumber", "device, system"),
        (headings.MOTION, "func_mean_fd, fd_mean, meanFD, framewise_displacement", "emotion, fd_perc"),
        (headings.FAMILY, "Family_ID, rel_family_id, famid", "family_history, family_income"),
    ],
)
def test_usual_headings_are_known_and_look_alikes_are_not(pattern, usual, others):
    known = {headings.column_key(name): name for name in f"{usual}, {others}".split(", ")}
    assert headings.matching(pattern, known) == usual.split(", ")


def test_permuted_patients_move_as_much_as_the_real_ones_and_stay_at_their_site():
    rng, sites = np.random.default_rng(0), np.arange(200) % 2
    labels = rng.random(200) < np.where(sites, 0.7, 0.3)
    motion = rng.standard_normal(200) + 1.5 * labels
    runs = pd.DataFrame({"participant": range(200), "label": labels, "family": range(200), "site": sites})
    permuted = Design.of(runs, pd.DataFrame({"site": sites, "motion": motion})).labellings(200, 0)[1:]
    assert set(permuted @ sites) == {labels @ sites}
    assert (permuted @ motion).mean() == pytest.approx(labels @ motion, rel=0.03)
    assert (permuted != labels).mean() > 0.2


def test_an_effect_is_still_found_beside_the_nuisance():
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    sites, motion = labels ^ (rng.random(100) < 0.3), rng.standard_normal(100) + labels
    values = rng.standard_normal((100, 2)) + np.column_stack([1.5 * labels + motion, 2 * sites])
    row = WindowEmbeddings(values[:, None], range(100)).classify(labels, sites=sites, nuisance=motion)
    assert (row["p"], row["ci_low"] > 0.5) == (0.001, True)


@pytest.mark.parametrize("case", ["motion", "sites", "twins"])
def test_labels_and_scores_that_follow_the_nuisance_reject_at_the_nominal_rate(case):
    rates = calibration.rejected(partial(null_labels.classification, case), 40)
    assert np.mean([rate for name, rate in rates.items() if "not tested" not in name]) < 0.09
    assert calibration.rejected(partial(null_labels.association, case), 200)["fraction"] < 0.075


def test_the_interval_holds_the_populations_auc():
    assert max(calibration.rejected(partial(null_labels.interval, "40 people"), 50).values()) <= 0.08
