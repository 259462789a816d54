"""The group level's steps: choosing them, reusing them, and one failing."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from support import changed, first_screen, group, read, result, run, save, snapshot

from bids_manifold.derivatives.columns import Table
from bids_manifold.derivatives.fitted import FittedAnalysis
from bids_manifold.derivatives.group import Output
from bids_manifold.group import store
from bids_manifold.group.runner import Runner
from bids_manifold.group.step import Result, step
from bids_manifold.group.step_list import CHAPTERS, STEPS
from bids_manifold.reports.page import Section


@pytest.fixture
def computed(monkeypatch):
    """The names of the steps that were computed, and not taken from the store."""
    names, compute = [], Runner._compute
    monkeypatch.setattr(Runner, "_compute", lambda runner, step: names.append(step.name) or compute(runner, step))
    return names


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder / "out/group").glob("*.tsv")}


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in STEPS
        if name
        not in (
            "explorer",
            "regression",
            "annotations",
            "similarity",
            "trajectory_differences",
            "patterns",
            "associations",
            "subtypes",
            "subtype_associations",
        )
    ],
)
def test_a_step_alone_gives_the_tables_of_a_full_run(study, finished, computed, name):
    for path in ("group", ".steps"):
        shutil.rmtree(study / "out" / path)
    (study / "out/group.html").unlink()
    assert run(study, "group", "--analyses", STEPS[name].tables[0].name) == 0
    needed = {
        "components": ["dimensionality"],
        "maps": ["trajectories"],
        "contrasts": ["clusters"],
        "boundary_match": ["trajectories"],
    }
    assert computed == [*needed.get(name, []), name]
    alone, full = contents(study), contents(finished)
    assert any(f"desc-{STEPS[name].tables[0].name}_" in file for file in alone)
    for file in alone:
        if file in ("desc-tests_stats.tsv", "desc-excluded_stats.tsv"):
            assert set(alone[file].splitlines()) <= set(full[file].splitlines())
        else:
            assert alone[file] == full[file]


def test_a_rerun_redoes_only_the_steps_whose_settings_or_inputs_changed(study, finished, computed, rendering):
    before = snapshot(study / "out/group")
    with rendering():
        assert run(study, "group") == 0
    assert (computed, changed(before, snapshot(study / "out/group"))) == ([], set())
    assert (study / "out/group.html").read_text() == (finished / "out/group.html").read_text()

    assert run(study, "group", "--clusters", 2) == 0
    assert set(computed) == {"clusters", "contrasts", "associations", "patterns", "explorer"}
    assert len(group(study, "clusters")) == 2
    assert not list((study / "out/group").glob("cluster-3*"))
    fitted = FittedAnalysis.read(study / "out")
    assert (len(fitted.arrays["centres"]), len(fitted.classifiers)) == (2, 6)
    assert len(list((study / "out/.steps/group").glob("*-*"))) == len(STEPS)

    computed.clear()
    table = read(study / "in/participants.tsv")
    save(table.assign(age=range(20, 30)), study / "in/participants.tsv")
    assert run(study, "group", "--clusters", 2) == 0
    assert set(computed) == {
        "classification",
        "clusters",
        "associations",
        "explorer",
        "traits",
        "regression",
        "contrasts",
        "patterns",
        "similarity",
        "trajectory_differences",
        "subtypes",
        "subtype_associations",
    }
    assert run(study, "group", "--clusters", 2, "--analyses", "associations", "--analysis-label", "alone") == 0
    assert read(study / "out/group-alone/desc-associations_stats.tsv").equals(group(study, "associations"))


@pytest.mark.parametrize("change", ["events", "latents", "overwrite"])
def test_a_step_is_redone_when_what_it_reads_changes(study, computed, change):
    if change == "events":
        save({"onset": [50, 120], "duration": 2}, study / "in/sub-01/func/sub-01_task-movie_events.tsv")
    if change == "latents":
        result(study, "latent").touch()
    assert run(study, "group", "--analyses", "transitions", *["--overwrite"] * (change == "overwrite")) == 0
    assert computed == ["transitions"]


def test_other_results_stay_and_those_of_another_cohort_claim_nothing(study, finished, rendering):
    before = snapshot(study / "out/group")
    with rendering():
        assert run(study, "group", "--analyses", "geometry", "--overwrite") == 0
    assert not changed(before, snapshot(study / "out/group"))
    assert first_screen(study) == first_screen(finished)

    assert run(study, "group", "--analyses", "overlap", "--seed", 1) == 0
    assert first_screen(study) == first_screen(finished)

    assert run(study, "group", "--analyses", "dimensionality", "--exclude-participant", "01") == 0
    assert set(group(study, "dimensionality")["n_participants"]) == {9}
    assert contents(study)["desc-classification_stats.tsv"] == contents(finished)["desc-classification_stats.tsv"]
    assert group(study, "tests").equals(group(finished, "tests"))
    assert "AUC" in first_screen(finished)
    assert "AUC" not in first_screen(study)
    assert "from an earlier command" in (study / "out/group.html").read_text()


def test_analyses_refuses_a_mistyped_name_and_a_folder_whose_steps_are_gone(study, capsys):
    before = snapshot(study / "out/group")
    assert run(study, "group", "--analyses", "dimensions") == 64
    assert "dimensionality" in capsys.readouterr().err
    shutil.rmtree(study / "out/.steps")
    assert run(study, "group", "--analyses", "geometry") == 64
    assert not changed(before, snapshot(study / "out/group"))


def test_a_step_that_fails_is_reported_and_the_others_finish(study, computed, monkeypatch):
    def fail(*_, **__):
        raise ZeroDivisionError("secret")

    with monkeypatch.context() as broken:
        broken.setattr("bids_manifold.analyses.clusters.find_clusters", fail)
        assert run(study, "group", "--target", "group") == 1
    page = (study / "out/group.html").read_text()
    assert "Clusters failed. The cause was a ZeroDivisionError in test_steps.py" in page
    assert "It needs Clusters, which failed." in page
    assert "secret" not in page + "".join(path.read_text() for path in study.glob("out/logs/*.log"))
    assert set(group(study, "classification")["target"]) == {"group"}
    computed.clear()
    assert run(study, "group", "--target", "group") == 0
    assert set(computed) == {"clusters", "contrasts", "associations", "patterns", "explorer"}


def test_a_damaged_table_costs_only_the_steps_that_read_it(study):
    result(study, "latent").write_text("onset\tz001\n0\tword\n")
    assert run(study, "group", "--analyses", "overlap", "reliability", "--analysis-label", "a") == 65
    assert sorted(path.name for path in (study / "out/group-a").glob("*.tsv")) == [
        f"desc-{name}_stats.tsv" for name in ("excluded", "reliability", "runs")
    ]


def test_a_killed_command_keeps_the_earlier_analysis_and_its_finished_steps(study, computed, monkeypatch):
    before, options, keep = (
        snapshot(study / "out/group"),
        ("--seed", 1, "--analyses", "overlap", "geometry"),
        store.save,
    )

    def interrupted(outcome, *arguments):
        if len(computed) > 1:
            raise KeyboardInterrupt
        return keep(outcome, *arguments)

    with monkeypatch.context() as killing:
        killing.setattr(store, "save", interrupted)
        assert run(study, "group", *options) == 130
    assert not changed(before, snapshot(study / "out/group"))
    assert run(study, "group", *options) == 0
    assert computed == ["geometry", "overlap", "overlap"]


def test_a_sidecar_lists_the_settings_that_its_step_takes(finished):
    def settings(name):
        return set(json.loads((finished / f"out/group/desc-{name}_stats.json").read_text())["Settings"])

    assert settings("map") - settings("overlap") == {"map_clip"}
    assert (
        {"target", "nuisance", "seed"} <= settings("classification") - {"clusters", "join"} == settings("predictions")
    )


def test_the_architecture_pages_example_is_a_working_step(study, monkeypatch, request):
    page = (request.config.rootpath / "docs/architecture.md").read_text()
    pure, declared = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {"np": np, "pd": pd, "Table": Table, "Output": Output, "Result": Result, "Section": Section, "step": step}
    exec(f"from __future__ import annotations\n{pure}\n{declared}", names)
    monkeypatch.setitem(STEPS, "path_lengths", names["path_lengths"])
    monkeypatch.setitem(CHAPTERS, "Paths", (names["path_lengths"],))
    assert run(study, "group", "--analyses", "pathlength") == 0
    steps = np.diff(read(study / "out/group/task-movie_desc-mean_timeseries.tsv").filter(regex=r"^z"), axis=0)
    length = group(study, "pathlength").set_index("stimulus").loc["task-movie", "length"]
    assert length == pytest.approx(np.linalg.norm(steps, axis=1).sum(), rel=1e-3)
    assert "A path&#39;s length was" in (study / "out/group.html").read_text()
