"""The methods say what was run, and nothing else."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import SMALL_STUDY, read, run, save, source

from bids_manifold.demo.simulation import write_regional_cohort
from bids_manifold.group.report.data_methods import _filters
from bids_manifold.group.report.manuscript import Manuscript
from bids_manifold.models.presets import PRESETS
from bids_manifold.options import flag
from bids_manifold.reports.references import REFERENCES, atlas_citation
from bids_manifold.settings import OPTIONS, SUBMITTING

# Each setting has a value other than that in `finished`, and the words which must then be in the methods.
CHANGED = {
    "participant_label": (" ".join(f"{number:02}" for number in range(1, 20)), "only 19 named participants"),
    "exclude_participant": ("19", "all but 1 named participant"),
    "task_id": ("movie rest", "only the tasks movie and rest"),
    "shard": ("0/1", "share 0/1"),
    "participants_file": ("{in}/people.tsv", "described by people.tsv"),
    "band": ("0.02 0.3", "high-pass filtered at 0.02 Hz"),
    "dummy_scans": ("2", "first 2 frames"),
    "preset": ("default", "preset default"),
    "seed": ("7", "drawn with seed 7"),
    "frame_model": ("vae", "latents by a β-variational autoencoder"),
    "latent_size": ("6", "into 6 latents"),
    "context_model": ("dsvae dsvae_gru", "also trained: variant dsvae_gru"),
    "context_size": ("3", "3 states"),
    "trait_size": ("4", "4 traits"),
    "local_size": ("2", "2 local dimensions"),
    "training_noise": ("0.1", "noise of SD 0.1"),
    "context_seeds": ("5 6", "seeds 5 and 6"),
    "search": ("", "in a search of"),
    "window": ("48", "windows of 48 s"),
    "step": ("12", "12 s apart"),
    "hold_out": ("wave=2", "No one with wave=2"),
    "family": ("household", "by family (household)"),
    "where": ("iq>90", "did not meet iq>90 (2 runs)"),
    "max_mean_fd": ("0.5", "above 0.5 mm or unknown (2 runs)"),
    "min_minutes": ("2", "less than 2 minutes (0 runs)"),
    "join": ("movie rest", "task-movie and task-rest also joined"),
    "map_clip": ("forest", "latents in forest"),
    "target": ("arm", "We classified arm"),
    "case": ("b", "the cases' windows (b)"),
    "nuisance": ("height", "height"),
    "covariates": ("iq", "we related iq"),
    "clusters": ("auto", "clusters by k-means, their number chosen"),
    "subtypes": ("2", "into 2 subtypes"),
}
ELSEWHERE_IN_THIS_FILE = {"model", "apply", "stages", "analyses", "harmonise", "clean"}
ELSEWHERE_IN_THIS_FILE |= {"session_label", "acq_label", "bids_filter_file", "stimulus_by", "tr", "atlas"}
# test_golden.py and test_fmriprep.py check the methods of these, which need images.
OF_IMAGES = {"input", "frame_weights", "confounds", "fd_threshold"}
# These say where files lie, or how a command is run.
SHAPE_NO_RESULT = {"source_dir", "gift_mapping", "region_locations", "analysis_label", "fit_shard", "overwrite"}
SHAPE_NO_RESULT |= {"device", "nprocs", "dry_run", "print_figures", "verbose", *SUBMITTING}


def methods(folder, name="group"):
    return (folder / f"out/{name}/methods.md").read_text().replace("\\", "")


def test_every_setting_is_accounted_for():
    assert set(OPTIONS) == {*CHANGED, *ELSEWHERE_IN_THIS_FILE, *OF_IMAGES, *SHAPE_NO_RESULT}


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changed")
    write_regional_cohort(folder / "in", 20, SMALL_STUDY)
    people, number = read(folder / "in/participants.tsv"), np.arange(20)
    people = people.assign(arm=np.where(number % 2, "b", "a"), household=number.clip(1), wave=1 + (number == 5))
    people = people.assign(iq=np.where(number == 2, 80, 100 + number), mean_fd=np.where(number == 3, 0.9, 0.1))
    save(people.assign(height=150 + number * 7 % 31), folder / "in/people.tsv")
    typed = " ".join(f"{flag(name)} {value}" for name, (value, _) in CHANGED.items()).split()
    with pytest.MonkeyPatch.context() as patch:
        quick = PRESETS["quick"]
        recipe = replace(quick.context_recipe, epochs=1, steps_per_epoch=2)
        patch.setitem(PRESETS, "default", replace(quick, context_recipe=recipe, search=quick.search[:2]))
        assert run(folder, "all", *(word.replace("{in}", str(folder / "in")) for word in typed)) == 0
    return folder


@pytest.mark.parametrize("name", CHANGED)
def test_a_setting_that_shapes_a_result_changes_the_methods(changed, finished, name):
    words = CHANGED[name][1]
    assert words in methods(changed)
    assert words not in methods(finished)


def test_what_was_not_run_is_not_described_and_a_model_from_elsewhere_is(finished, tmp_path):
    write_regional_cohort(tmp_path / "in", 10, SMALL_STUDY, seed=5)
    options = "--model", finished / "out/model", "--stages", "context", "--analyses", "clusters"
    assert run(tmp_path, "all", *options, "--harmonise", "none", "--clean", "none") == 0
    text, usual = methods(tmp_path), methods(finished)
    for words in "trained elsewhere, on none of the participants", "not cleaned further":
        assert (words in text, words in usual) == (True, False)
    for words in "Each frame was encoded", "We classified", "The mean of each site", "detrended", "β = 10":
        assert (words in text, words in usual) == (False, True)
    assert "the regions' 40 leading principal components" in text


def test_the_methods_follow_the_input_and_an_earlier_analysis(finished, tmp_path):
    for label in "01", "02", "03":
        for number in 1, 2:
            name = f"sub-{label}_ses-a_task-rest_acq-b_run-{number}"
            path = tmp_path / f"in/sub-{label}/ses-a/func/{name}_seg-Schaefer40_timeseries.tsv"
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source(finished, label, ("rest", "movie")[number - 1]), path)
    (tmp_path / "filter.json").write_text('{"bold": {"task": "rest"}}')
    selection = "--session-label", "a", "--acq-label", "b", "--bids-filter-file", tmp_path / "filter.json"
    options = "--atlas", "Schaefer40", "--tr", 1.5, "--stimulus-by", "task", "--stages", "frames"
    assert run(tmp_path, "all", *selection, *options, "--frame-model", "linear", "--analyses", "mean") == 0
    text = methods(tmp_path)
    assert "only the sessions a, only the acquisitions b and only the runs that filter.json matches" in text
    assert "TR 1.5 s" in text and "each stimulus (task-rest)" in text and "Schaefer40 [@schaefer2018]" in text
    assert "@article{schaefer2018," in (tmp_path / "out/group/methods.bib").read_text()


def test_an_earlier_analysis_is_named(study):
    options = "--apply", study / "out/group", "--analysis-label", "again", "--analyses", "clusters"
    assert run(study, "group", *options) == 0
    assert "nearest of an earlier analysis's 3 clusters" in methods(study, "group-again")
    assert "k-means" not in methods(study, "group-again")


@pytest.mark.parametrize(
    ("band", "trs", "words"),
    [
        (
            (0.01, 0.2),
            [1, 3],
            "filtered to 0.01–0.2 Hz at a TR of 1 s or high-pass filtered at 0.01 Hz at a TR of 3 s (",
        ),
        ((0, 0.1), [2], "low-pass filtered at 0.1 Hz ("),
        ((0, 1), [2], "not filtered"),
    ],
)
def test_only_a_filter_that_was_applied_is_named(band, trs, words):
    assert _filters(band, trs).startswith(words)


def test_every_citation_is_in_the_bibtex_file_and_no_author_is_invented(finished):
    cited = set(re.findall(r"@(\w+)", methods(finished)))
    entries = dict(re.findall(r"(?s)@\w+\{(\w+),(.*?)\n\}", (finished / "out/group/methods.bib").read_text()))
    assert cited == set(entries) >= {"intrinsicmanifold", "geenjaar2025", "li2018"}
    assert "author" not in entries["intrinsicmanifold"] and "libilab/rsfMRI-VAE" in entries["intrinsicmanifold"]
    assert "author = {Geenjaar, E. and Kim, D. and Calhoun, V.}" in entries["geenjaar2025"]
    assert len({reference.key for reference in REFERENCES.values()}) == len(REFERENCES)
    assert (atlas_citation("Shen268"), atlas_citation("Shenzhen")) == (" (Shen et al., 2013)", "")


def test_a_label_stays_text_in_the_markdown():
    text = Manuscript(["We classified <b>[@x]_ *y*\n# mean_fd (Kim et al., 2021)."]).files()["methods.md"]
    assert text.endswith("We classified \\<b\\>\\[\\@x\\]\\_ \\*y\\* # mean_fd [@kim2021].\n")
