import json
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest
import torch
from support import changed, load, model_ids, read, result, run, snapshot, source

from bids_manifold.demo.simulation import write_surface_cohort
from bids_manifold.errors import DataError, VanishedFileError
from bids_manifold.files import writing
from bids_manifold.inputs.discovery import find_runs
from bids_manifold.models.description import Space
from bids_manifold.models.metadata import Architecture, Cleaning, Epoch, FitMetadata, StageMetadata
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.store import Model
from bids_manifold.settings import CleaningSettings, Settings
from bids_manifold.training.checkpoints import Checkpoint, clear_checkpoints
from bids_manifold.training.defaults import with_preset
from bids_manifold.training.sampling import assign_roles, draw_sample
from bids_manifold.workflow import model_folder


def training(folder, stage="frames"):
    return json.loads((folder / "out/model/model.json").read_text())["stages"][stage]["training"]


def test_first_use_trains_the_same_model_as_train_does(fresh, finished, capsys):
    assert run(fresh, "participant", "--participant-label", "03", "--task-id", "movie", "--preset", "quick") == 0
    assert "trained first, on the whole dataset" in capsys.readouterr().err
    assert model_ids(fresh) == model_ids(finished)
    assert [path.name for path in sorted((fresh / "out").glob("sub-*"))] == ["sub-03", "sub-03.html"]
    assert (training(fresh)["tasks"], training(fresh, "context")["tasks"]) == (["rest"], ["movie", "rest"])
    assert [len(members) for members in training(fresh)["split"].values()] == [8, 1, 1]


def test_jobs_started_together_share_one_model(fresh):
    command = [sys.executable, "-m", "bids_manifold", fresh / "in", fresh / "out", "participant", "--preset", "quick"]
    jobs = [subprocess.Popen([*command, "--stages", "frames", "--nprocs", "1", "--shard", f"{n}/3"]) for n in range(3)]
    assert [job.wait(timeout=300) for job in jobs] == [0, 0, 0]
    ids = [json.loads(path.read_text())["ModelID"] for path in (fresh / "out").rglob("*latent_timeseries.json")]
    assert ids == [model_ids(fresh)["frames"]] * 20
    assert [path.name for path in (fresh / "out").glob(".*")] == [".bidsignore"]


def test_the_loser_of_a_race_leaves_the_winners_model(study):
    before, model = snapshot(study), Model.load(study / "out/model")
    Model(model.description, {"frames": b"other"}, {}).publish(study / "out/model", replace=False)
    assert not changed(before, snapshot(study))


@pytest.mark.parametrize(("error", "status"), [(VanishedFileError, 0), (DataError, 65)])
def test_the_winners_model_excuses_only_a_lost_checkpoint(fresh, finished, monkeypatch, error, status):
    def lose_the_race(*_):
        shutil.copytree(finished / "out/model", fresh / "out/model")
        raise error("The training failed.")

    monkeypatch.setattr(model_folder, "train", lose_the_race)
    assert run(fresh, "train", "--preset", "quick") == status


def test_a_checkpoint_that_another_job_cleared_is_reported_as_vanished(tmp_path):
    checkpoint = Checkpoint.named_by(tmp_path, "fit")
    checkpoint.finish({"weight": torch.ones(2)}, {"curve": []})
    assert (checkpoint.metadata(), checkpoint.tensors()["weight"].tolist()) == ({"curve": []}, [1, 1])
    clear_checkpoints(tmp_path)
    for read_back in (checkpoint.metadata, checkpoint.tensors):
        with pytest.raises(VanishedFileError):
            read_back()
    with pytest.raises(VanishedFileError), writing(checkpoint.state):
        checkpoint.state.touch()


def test_a_finished_fit_is_reused_unless_a_setting_that_shapes_it_changes(fresh, brief_training, capsys):
    def is_reused(*options):
        share = "--preset", "quick", "--fit-shard", "0/9", "--participant-label", "01"
        assert run(fresh, "train", *share, *options) == 0
        return "finished earlier" in capsys.readouterr().err

    assert not is_reused()
    assert is_reused("--context-size", 8, 3)
    assert not is_reused("--step", 16)
    assert not is_reused("--band", 0.02, 0.1)


def test_the_typed_records_have_the_keys_that_a_model_stores(finished):
    description = Model.load(finished / "out/model").description
    assert tuple(description.cleaning) == tuple(Cleaning.__annotations__) == CleaningSettings.names()
    for stage in description.stages.values():
        fit = stage.primary
        records = stage.training, fit.training, fit.architecture, fit.training["curve"][0]
        for record, declared in zip(records, (StageMetadata, FitMetadata, Architecture, Epoch), strict=True):
            assert record.keys() <= declared.__annotations__.keys()


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("Schaefer", ("Schaefer", "")),
        ("Schaefer in MNI152NLin6Asym", ("Schaefer", "MNI152NLin6Asym")),
        ("made in the lab (0a1b2c3d) in MNI152NLin6Asym", ("made in the lab (0a1b2c3d)", "MNI152NLin6Asym")),
    ],
)
def test_a_space_knows_its_atlas_and_template(name, parts):
    space = Space("regions", name, [])
    assert (space.atlas_name, space.template) == parts


@pytest.mark.parametrize("level", ["train", "participant", "group"])
def test_a_setting_that_contradicts_the_model_is_named(study, level, capsys):
    before = snapshot(study)
    assert run(study, level, "--latent-size", 8, *([] if level == "train" else ["--overwrite"])) == 64
    assert "--latent-size 40, not 8" in capsys.readouterr().err
    assert not changed(before, snapshot(study))


@pytest.mark.parametrize("stages", [[], ["--stages", "context"]])
def test_changing_one_stage_recomputes_only_that_stage(study, stages, brief_training, capsys):
    before, ids = snapshot(study / "out"), model_ids(study)
    assert run(study, "train", "--overwrite", "--preset", "quick", "--context-size", 3, *stages) == 0
    assert "frame encoder" not in capsys.readouterr().err
    assert [model_ids(study)[stage] == ids[stage] for stage in ("frames", "context")] == [True, False]

    assert run(study, "group") == 65
    assert "Run train once" in capsys.readouterr().err
    assert run(study, "participant", "--participant-label", "01") == 0
    kinds = {name.partition("desc-")[2].partition("_")[0] for name in changed(before, snapshot(study / "out"))}
    assert kinds == {"", "context", "contextDsvaeC8T2L4Seed1337", "contextDsvaeC3T2L4Seed1337", "overview", "quality"}
    assert list(read(result(study, "context"))) == ["onset", "duration", "c1", "c2", "c3", "t1", "t2"]
    assert read(result(study, "quality"))["reconstruction_r2"].item() > 0.9


def test_a_model_from_elsewhere_is_copied_and_another_refused(fresh, finished, study, brief_training):
    assert run(fresh, "participant", "--model", finished / "out/model", "--participant-label", "01") == 0
    assert model_ids(fresh) == model_ids(finished)
    assert result(fresh, "latent").read_text() == result(finished, "latent").read_text()
    assert run(study, "train", "--overwrite", "--preset", "quick", "--stages", "context", "--seed", 1) == 0
    assert run(fresh, "participant", "--model", study / "out/model") == 64


def test_a_namesake_in_another_dataset_was_not_trained_on(fresh, finished):
    first, second = training(finished)["split"]["train"][:2]
    shutil.copy(source(fresh, second), source(fresh, first))
    assert run(fresh, "participant", "--model", finished / "out/model", "--participant-label", first, second) == 0
    assert [read(result(fresh, "quality", label))["in_training"].item() for label in (first, second)] == [False, True]


def test_a_damaged_or_newer_model_is_refused(study, capsys):
    weights, description = study / "out/model/frames.safetensors", study / "out/model/model.json"
    weights.write_bytes(weights.read_bytes()[:-4])
    assert run(study, "participant") == 65
    assert "frames.safetensors" in capsys.readouterr().err
    description.write_text(description.read_text().replace('"format_version": 3', '"format_version": 4'))
    assert run(study, "participant") == 65
    assert "newer format" in capsys.readouterr().err


def test_a_model_refuses_another_atlas(study, capsys):
    for path in (study / "in").rglob("*seg-Simulated*"):
        path.rename(path.with_name(path.name.replace("Simulated", "Other")))
    assert run(study, "participant") == 65
    assert "(Simulated), but the runs are regions (Other)" in capsys.readouterr().err


def test_a_bad_run_does_not_stop_training(fresh, brief_training, capsys):
    for task in ("rest", "movie"):
        read(source(fresh, "01", task)).iloc[:, :30].to_csv(source(fresh, "01", task), sep="\t", index=False)
    assert run(fresh, "all", "--preset", "quick", "--stages", "frames") == 65
    assert "lacks ROI31" in capsys.readouterr().err
    assert len(list((fresh / "out").glob("sub-*.html"))) == 9
    assert (fresh / "out/group.html").exists()


def test_one_participant_is_enough(fresh, brief_training):
    assert run(fresh, "all", "--preset", "quick", "--participant-label", "01") == 0
    assert (training(fresh)["holdout"], training(fresh)["examples"]) == ("run ends", 120)
    left_out = " ".join(re.findall(r"<p>([^<]*): left out", (fresh / "out/group.html").read_text()))
    assert all(title in left_out for title in ("Mean trajectories", "Consistency", "Classification"))


def test_the_papers_recipe_starts_from_noise(tmp_path, monkeypatch):
    budget = PRESETS["paper"].frames["surface"]
    brief = replace(budget, recipe=replace(budget.recipe, batch=4, epochs=1, steps_per_epoch=3, validation_rows=4))
    monkeypatch.setitem(PRESETS["paper"].frames, "surface", brief)
    write_surface_cohort(tmp_path / "in", 1)
    assert run(tmp_path, "train", "--preset", "paper", "--stages", "frames") == 0
    start, after = (
        epoch["validation"]
        for epoch in Model.load(tmp_path / "out/model").description.stages["frames"].primary.training["curve"]
    )
    assert start > after > 1.5  # a network that decodes nothing scores about 1.8


def test_relatives_share_a_role_and_the_sample_is_bounded(finished):
    dataset = find_runs(finished / "in", Settings())
    family_of = {label: str(number // 2) for number, label in enumerate(dataset.participants)}
    roles = assign_roles(dataset, family_of, seed=0)
    assert len({(family_of[label], role) for label, role in roles.items()}) == 5
    sample = draw_sample(dataset.runs, roles, limit=7, seed=0)
    assert [len({run.participant for run in runs}) for runs in sample.runs.values()] == [6, 1, 1]
    assert {run.participant for run in sample.roles}.isdisjoint(sample.test)
    assert list(sample.parts(sample.runs["train"][0], load(finished / "in"))) == [("train", slice(None))]


def test_saved_settings_leave_the_presets_defaults_to_the_preset():
    saved = Settings.from_values(tomllib.loads(Settings.from_values({"preset": "paper"}).as_toml()))
    paper, default = with_preset(saved, 40), with_preset(Settings(), 40)
    assert (paper.frame_model, paper.context_size, paper.trait_size) == ("vae", (2,), (0,))
    assert (default.frame_model, default.context_size, default.trait_size) == ("auto", (8,), (10,))
