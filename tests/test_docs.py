"""The commands and code in the docs, on a smaller cohort."""

import re
import runpy
import shlex
import subprocess
from functools import partial
from pathlib import Path

import pytest
from support import SMALL_STUDY, read, result, source

from bids_manifold import __version__, cli
from bids_manifold.demo import command as demo
from bids_manifold.demo import simulation
from bids_manifold.options import flag
from bids_manifold.settings import OPTIONS

ROOT = Path(__file__).parents[1]
PROGRAMS = {"bids_manifold": cli.main, "bids_manifold_demo": demo.main}


def follow(page, names=None, paths=()):
    """Run the page's blocks in order, and return the names that its Python defined."""
    names, blocks = names or {}, re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    for language, text in blocks:
        if language == "python":
            exec(text, names)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
            if program == "make":  # its recipes are this suite, and the demo that test_demo runs
                subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
            elif program != "source":
                assert PROGRAMS[program]([dict(paths).get(word, word) for word in arguments]) == 0
    return names


@pytest.fixture
def smaller_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_REGIONAL_PARTICIPANTS", 16)
    monkeypatch.setattr(
        simulation, "write_regional_cohort", partial(simulation.write_regional_cohort, study=SMALL_STUDY)
    )


def test_the_movie_tutorial_finds_what_it_says(smaller_demo):
    names = follow("docs/movie-study.md")
    means = names["outputs"].group("dimensionality").query("kind == 'average'").set_index("stimulus")
    assert means.loc["task-movie", "n_components"] == pytest.approx(3, abs=0.5)
    assert means.loc["task-rest", "n_components"] == pytest.approx(means.loc["task-rest", "null_mean"], abs=1)
    assert set(names["outputs"].group("map")["trial_type"]) == {"forest"}
    assert names["pattern"].shape == (1, simulation.REGIONS)
    for table in names["outputs"].group("annotations"), names["driven"].tests:
        tests = table.query("outcome == 'trajectory'").set_index("annotation")
        assert (tests.loc["loudness", "lag"], tests.loc["loudness", "q"] < 0.01 < tests.loc["colour", "q"]) == (4, True)
    assert names["compared"].partings.empty and names["outputs"].group("partings").empty
    consistency = names["first_half"].consistency()["r"].to_numpy()
    assert consistency[:3].min() > 0.8 > 0.3 > abs(consistency[3:]).max()


def test_the_case_control_tutorial_finds_what_it_says(smaller_demo):
    south = follow("docs/case-control-study.md")["south"]
    people = read("study/simulated/regions/participants.tsv")
    second = read("patients/group/desc-occupancy_stats.tsv").query("cluster == 2").merge(people)
    shares = second.groupby("group")["fraction"].mean()
    assert shares["patient"] > shares["control"] + 0.2
    # These runs are shorter than the tutorial's, so more of their windows span a change of state.
    printed = re.search(
        r"cluster 2 \(patient − control: \+([\d.]+)",
        (ROOT / "docs/case-control-study.md").read_text().replace("\n> ", " "),
    )
    occupancy = read("patients/group/desc-contrasts_stats.tsv").query("measure == 'occupancy' and cluster == 2")
    assert occupancy["estimate"].item() == pytest.approx(float(printed[1]), abs=0.2) and occupancy["q"].item() < 0.01
    tested = south.group("predictions").query("not seen_before").merge(people, on="participant_id")
    assert set(tested["participant_id"]) == set(people.query("site == 'south'")["participant_id"])
    assert south.group("classification").set_index("features").loc["dsvae", "auc_adjusted"] > 0.8


def test_the_readme_and_the_api_page_run(study, monkeypatch):
    monkeypatch.chdir(study)
    people = read(study / "in/participants.tsv")
    given = {"run": source(study), "runs": [read(source(study, label[4:])) for label in people["participant_id"]]}
    given |= {"participants": people["participant_id"], "sites": people["site"], "diagnoses": people["group"]}
    names = follow("docs/api.md", given)
    assert names["encoded"][0].shape == (len(given["runs"][0]), 8)
    assert names["latents"] == pytest.approx(read(result(study, "latent")).iloc[:, 1:].to_numpy(), abs=1e-4)
    assert (names["maps"].shape, len(names["draws"])) == ((10, simulation.REGIONS), 100)
    assert names["clustering"].fractions.shape == (10, 3)

    written = result(study, "latent"), study / "out/group.html"
    for path in written:
        path.unlink()
    follow("README.md", paths={"/data/hcp": "in", "/data/manifold": "out"})
    assert [path.name for path in written if not path.exists()] == []


def test_the_generated_pages_and_the_version_are_current():
    pages = runpy.run_path(ROOT / "docs/generate.py")["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text] == []
    assert f"version: {__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_docs_name_only_options_that_exist():
    text = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    commands = "".join(re.findall(r"^bids_manifold (?:.*\\\n)*.*\n", text, re.MULTILINE))
    assert set(re.findall(r"--[a-z][\w-]+", commands)) - set(map(flag, OPTIONS)) == {"--config"}
