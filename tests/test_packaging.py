import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import bids
import pytest
from packaging.requirements import Requirement
from support import read, run

from bids_manifold import __version__
from bids_manifold.boutiques import descriptor
from bids_manifold.inputs.entities import bids_entities

ROOT = Path(__file__).parents[1]


def test_the_boutiques_descriptor_is_current():
    assert json.loads((ROOT / "containers/boutiques.json").read_text()) == descriptor()


def test_the_entities_are_those_of_pybids_in_its_order():
    names = [name for config in ("bids", "derivatives") for name in bids.layout.Config.load(config).entities]
    assert list(bids_entities()) == [name for name in dict.fromkeys(names) if name in bids_entities()]
    assert set(names) - set(bids_entities()) <= {"datatype", "extension", "fmap", "scans", "suffix"}


def test_the_lock_satisfies_every_dependency():
    lines = (ROOT / "containers/requirements.txt").read_text().splitlines()
    locked = dict(line.split("==") for line in lines if not line.startswith("#"))
    wanted = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert [each.name for each in wanted if locked[each.name] not in each.specifier] == []


@pytest.mark.parametrize(("choice", "build"), [("cpu", "cpu"), ("cuda12", "cu126")])
def test_an_image_installs_the_build_of_torch_that_was_chosen(tmp_path, choice, build):
    (tmp_path / "pip").write_text("#!/bin/sh\necho $@\nexit 1\n")  # Failing stops the script at its first command.
    (tmp_path / "pip").chmod(0o755)
    variables = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}", "TORCH": choice, "WHEELS": ""}
    done = subprocess.run(["sh", ROOT / "containers/install.sh"], env=variables, capture_output=True, text=True)
    *_, index, wanted = done.stdout.split()
    assert index.endswith(f"/whl/{build}")
    assert wanted.endswith(f"+{build}")
    is_locked = wanted.removesuffix(f"+{build}") in (ROOT / "containers/requirements.txt").read_text().splitlines()
    assert is_locked if choice == "cpu" else wanted.startswith("torch==2.14.")


def test_the_validator_finds_no_error(finished, monkeypatch):
    monkeypatch.setenv("DENO_NO_UPDATE_CHECK", "1")
    validator = Path(sys.executable).with_name("bids-validator-deno")
    done = subprocess.run([validator, finished / "out", "--format", "json"], capture_output=True, timeout=120)
    assert [each for each in json.loads(done.stdout)["issues"]["issues"] if each["severity"] == "error"] == []
    assert done.returncode == 0


def test_every_column_that_the_validator_skips_is_described(finished):
    paths = list((finished / "out").rglob("*.tsv"))
    assert len(paths) > 100
    for path in paths:
        sidecar = json.loads(path.with_suffix(".json").read_text())
        descriptions = {name: sidecar[name]["Description"] for name in read(path)}
        assert [name for name, text in descriptions.items() if not text.endswith(".")] == [], path.name
        # Numbered columns, such as the regions, may share a description. Other columns must be told apart by theirs.
        named = [text for name, text in descriptions.items() if not name[-1].isdigit()]
        assert len(set(named)) == len(named), path.name
        assert {sidecar[name]["Units"] for name in descriptions.keys() & {"onset", "tr", "mean_dwell"}} <= {"s"}
        assert "SamplingFrequency" in sidecar or not path.name.endswith("latent_timeseries.tsv")


def test_pybids_queries_the_outputs(finished):
    layout = bids.BIDSLayout(finished / "out", validate=False, is_derivative=True)
    (latent,) = layout.get(subject="03", task="movie", desc="latent", extension=".tsv")
    assert latent.get_metadata()["SamplingFrequency"] == 0.5
    assert len(layout.get(desc="context", extension=".tsv")) == 20


def test_the_description_records_the_version_container_and_source(study, monkeypatch):
    monkeypatch.setenv("BIDS_MANIFOLD_IMAGE", "bids_manifold:test")
    monkeypatch.setenv("APPTAINER_NAME", "manifold.sif")
    assert run(study, "participant") == 0
    description = json.loads((study / "out/dataset_description.json").read_text())
    local, contained = description["GeneratedBy"]
    assert local == {"Name": "bids_manifold", "Version": __version__}
    assert contained["Container"] == {"Type": "apptainer", "Tag": "bids_manifold:test", "URI": "manifold.sif"}
    assert description["SourceDatasets"][0]["URL"].endswith("/in")
