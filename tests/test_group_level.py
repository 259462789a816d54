import re
import shutil

import numpy as np
import pytest
from support import group, read, result, run, save, snapshot, source

from bids_manifold.demo.simulation import Study

FRAMES_ONLY = ("--stages", "frames")


def test_the_mean_is_the_mean_of_the_participants_tables(finished):
    mean = read(finished / "out/group/task-movie_desc-mean_timeseries.tsv")
    expected = sum(read(result(finished, "latent", f"{number:02}", "movie")) for number in range(1, 11)) / 10
    assert list(mean)[:4] == ["onset", "n_participants", "speed", "z001"]
    assert mean[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-5)


def test_every_analysis_has_its_rows(finished):
    rows = group(finished, "classification")
    assert set(zip(rows["target"], rows["features"], strict=True)) == {
        (target, features) for target in ("group", "task") for features in ("dsvae", "wfnc_pca", "tangent", "nuisance")
    }
    assert len(group(finished, "predictions")) == 4 * (10 + 20)
    assert group(finished, "dimensionality").query("stimulus == 'task-movie'")["p"].min() <= 0.01
    assert group(finished, "clusters")["n_windows"].sum() == 5 * 2 * 30
    assert group(finished, "occupancy").groupby(["participant_id", "task"])["fraction"].sum().tolist() == pytest.approx(
        [1] * 20, abs=1e-5
    )
    assert re.findall(r"<p>([^<]*): left out", (finished / "out/group.html").read_text()) == [
        "Regression",
        "Individual differences",
        "Annotations",
        "Associations",
        "Subtypes, Subtype associations",
    ]


def test_missing_stale_and_withdrawn_runs_are_listed_and_the_folder_replaced(study):
    shutil.rmtree(study / "out/sub-01")
    shutil.copy(source(study, "04"), source(study, "02"))
    shutil.rmtree(study / "in/sub-03")
    assert run(study, "group", "--task-id", "rest", *FRAMES_ONLY) == 0
    reasons = group(study, "excluded").set_index("run")["reason"].str.partition(":")[0].to_dict()
    assert reasons == {
        "sub-01_task-rest": "missing",
        "sub-02_task-rest": "stale",
        "sub-03_task-rest": "no longer in the input",
    }
    assert set(group(study, "dimensionality")["n_participants"]) == {7}
    assert not list((study / "out/group").glob("*movie*"))


def test_other_trs_and_other_events_are_not_averaged_in(study):
    for label in ("01", "02"):
        source(study, label).with_suffix(".json").write_text('{"RepetitionTime": 1.5}')
    (study / "in/sub-03/func/sub-03_task-movie_events.tsv").write_text("onset\tduration\ttrial_type\n20\t5\tflash\n")
    assert run(study, "all", *FRAMES_ONLY) == 0
    averages = group(study, "dimensionality").query("kind == 'average'").set_index("stimulus")["n_participants"]
    assert averages.to_dict() == {"task-movie": 9, "task-rest_tr-1500ms": 2, "task-rest_tr-2000ms": 8}
    assert group(study, "excluded").groupby("analysis")["run"].agg(list).to_dict() == {
        "average trajectory": ["sub-03_task-movie"],
        "decoding": ["sub-01_task-rest", "sub-02_task-rest"],
    }


def test_runs_that_were_cleaned_differently_are_refused(study, capsys):
    assert run(study, "participant", "--participant-label", "01", "--band", 0.008, 0.2) == 0
    assert run(study, "group") == 65
    assert "not cleaned alike" in capsys.readouterr().err


def test_sessions_and_runs_shorter_than_a_window_take_part_where_they_can(study):
    folder = study / "in/sub-01/ses-2/func"
    folder.mkdir(parents=True)
    shutil.copy(source(study), folder / "sub-01_ses-2_task-rest_seg-Simulated_timeseries.tsv")
    read(source(study, "02"))[:25].to_csv(source(study, "02"), sep="\t", index=False)
    assert run(study, "all", "--task-id", "rest") == 0
    assert (study / "out/sub-01/ses-2/func/sub-01_ses-2_task-rest_desc-latent_timeseries.tsv").exists()
    assert len(group(study, "occupancy").query("participant_id == 'sub-01'")) == 2 * 3
    assert set(group(study, "classification")["n_participants"]) == {9}
    assert set(group(study, "excluded")["analysis"]) == {
        "dimensionality",
        "consistency",
        "classification",
        "reliability",
        "geometry",
        "clusters",
        "states",
        "traits",
        "contrasts",
        "patterns",
        "tangent",
        "subtypes",
    }
    assert set(read(study / "out/group/task-rest_desc-mean_timeseries.tsv")["n_participants"]) == {9, 10}


@pytest.mark.parametrize("option", ["--target", "--case", "--nuisance", "--family", "--covariates"])
def test_a_mistyped_name_is_refused_and_the_results_stay(study, option, capsys):
    before = snapshot(study / "out/group")
    assert run(study, "group", option, "typo") == 64
    assert "typo" in capsys.readouterr().err
    assert snapshot(study / "out/group") == before


def test_tasks_that_differ_only_in_length_are_not_told_apart(fresh, finished):
    rng, long_study = np.random.default_rng(0), Study(clip_frames=100, response_size=0)
    for label in (f"{number:02}" for number in range(1, 11)):
        for task, frames in (("rest", 450), ("movie", 100)):
            np.savetxt(source(fresh, label, task), long_study.run("rest", "control", rng)[:frames], delimiter="\t")
    assert run(fresh, "all", "--model", finished / "out/model", "--target", "task") == 0
    assert group(fresh, "classification").set_index("features").loc["tangent", "p"] > 0.01


def test_the_motion_limits_leave_runs_out_with_the_reason(study):
    save({"framewise_displacement": [0.4] * 150}, source(study).with_name("sub-01_task-rest_motion.tsv"))
    save(read(source(study, "02"))[:100], source(study, "02"))
    table = read(study / "in/participants.tsv")
    save(table.assign(mean_fd=[0.1, 0.1, 0.35, None, *[0.3] * 6]), study / "in/participants.tsv")
    assert run(study, "all", "--task-id", "rest", *FRAMES_ONLY, "--max-mean-fd", 0.3, "--min-minutes", 5) == 0
    reasons = group(study, "excluded").set_index("participant_id")["reason"]
    causes = {"sub-01": "0.4 mm", "sub-02": "3.33 minutes", "sub-03": "0.35 mm", "sub-04": "no motion file"}
    assert list(reasons.index) == list(causes)
    assert all(cause in reasons[label] for label, cause in causes.items())
    assert set(group(study, "dimensionality")["n_participants"]) == {6}
    assert run(study, "group", "--min-minutes", 60) == 18
