import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import touch_all

from bids_manifold.errors import DataError, NoMatchError, UsageError
from bids_manifold.inputs.discovery import find_runs
from bids_manifold.inputs.events import events_file
from bids_manifold.inputs.sidecars import repetition_time
from bids_manifold.settings import Settings


def found(root, **settings):
    return find_runs(root, Settings.from_values(settings))


def hcp(subject, run, *versions):
    return [f"{subject}/MNINonLinear/Results/{run}/{run}_Atlas{version}.dtseries.nii" for version in versions]


def test_hcp_gives_the_best_version_of_each_single_run(tmp_path):
    versions = "", "_MSMAll", "_hp2000_clean", "_MSMAll_hp2000_clean", "_1.6mm_MSMAll_hp2000_clean"
    touch_all(tmp_path, hcp("100610", "tfMRI_MOVIE1_7T_AP", *versions) + hcp("100610", "tfMRI_WM_RL", "", "_MSMAll"))
    touch_all(tmp_path, hcp("HCA6000030_V1_MR", "rfMRI_REST1_AP", "_MSMAll_hp0_clean"))
    for copy in ("rfMRI_REST", "rfMRI_REST1", "rfMRI_REST_7T", "tfMRI_MOVIE_7T_AP_PA_PA_AP"):
        touch_all(tmp_path, hcp("100610", copy, "_MSMAll_hp2000_clean"))
    dataset = found(tmp_path)
    assert {run.name: (run.version, run.denoised) for run in dataset.runs} == {
        "sub-100610_task-movie1_acq-7T_dir-AP": ("Atlas_MSMAll_hp2000_clean", True),
        "sub-100610_task-wm_acq-3T_dir-RL": ("Atlas_MSMAll", False),
        "sub-HCA6000030_ses-V1_task-rest1_acq-3T_dir-AP": ("Atlas_MSMAll_hp0_clean", True),
    }
    assert len(dataset.passed_over) == 9


@pytest.mark.parametrize(
    ("complete", "version", "lacking"), [(1, "Atlas_hp2000_clean", 0), (19, "Atlas_MSMAll_hp2000_clean", 1)]
)
def test_every_job_takes_the_same_version(tmp_path, complete, version, lacking):
    touch_all(tmp_path, hcp("999", "rfMRI_REST1_LR", "_hp2000_clean"))
    for subject in range(complete):
        touch_all(tmp_path, hcp(subject, "rfMRI_REST1_LR", "_hp2000_clean", "_MSMAll_hp2000_clean"))
    assert (
        {run.version for run in found(tmp_path).runs}
        == {found(tmp_path, participant_label="0").runs[0].version}
        == {version}
    )
    assert len(found(tmp_path).lacking) == lacking


def test_regional_tables_are_found_once(tmp_path):
    names = [
        "task-rest_run-1_space-fsLR_seg-A_stat-mean_timeseries.tsv",
        "task-rest_run-1_space-MNI_seg-A_stat-mean_timeseries.tsv",
        "task-rest_run-1_space-fsLR_seg-B_stat-mean_timeseries.tsv",
        "task-rest_space-fsLR_seg-A_stat-mean_timeseries.tsv",
        "task-rest_run-1_desc-confounds_timeseries.tsv",
    ]
    touch_all(tmp_path, [f"sub-01/ses-a/func/{start}sub-01_ses-a_{name}" for name in names for start in ("", "._")])
    with pytest.raises(UsageError, match="several atlases: A, B"):
        found(tmp_path)
    (run,) = found(tmp_path, atlas="a").runs
    assert (run.name, run.path.name) == ("sub-01_ses-a_task-rest_run-1", f"sub-01_ses-a_{names[0]}")


def test_filters_match_whole_labels_and_shards_share_everyone_out(tmp_path):
    labels = ["01", "1", "10", "2", "3"]
    touch_all(tmp_path, [f"sub-{label}/func/sub-{label}_task-rest_timeseries.1D" for label in labels])
    assert list(found(tmp_path, participant_label=["sub-1", "2"], exclude_participant="2").by_participant()) == ["1"]
    shares = [list(found(tmp_path, shard=f"{index}/3").by_participant()) for index in range(3)]
    assert sorted(label for share in shares for label in share) == labels
    for filters in ({"participant_label": ["1", "001"]}, {"task_id": "movie"}, {"shard": "7/8"}):
        with pytest.raises(NoMatchError):
            found(tmp_path, **filters)


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["ses", "acq", "rec", "echo", "odd"]), st.sampled_from(["1", "01", "a"])),
        min_size=1,
    )
)
def test_different_runs_never_share_a_name(runs):
    with tempfile.TemporaryDirectory() as folder:
        stems = ("".join(f"{key}-{value}_" for key, value in entities.items()) for entities in runs)
        touch_all(Path(folder), [f"sub-01/func/sub-01_task-a_{stem}timeseries.tsv" for stem in stems])
        names = [run.name for run in found(Path(folder)).runs]
    assert len(names) == len(set(names)) == len({frozenset(entities.items()) for entities in runs})


def test_sidecars_and_events_are_inherited(tmp_path):
    touch_all(tmp_path, [f"sub-{label}/func/sub-{label}_task-a_seg-X_timeseries.tsv" for label in "123"])
    touch_all(tmp_path, ["task-a_events.tsv", "task-b_events.tsv", "sub-2/func/sub-2_task-a_events.tsv"])
    sidecars = {
        "task-a_bold.json": {"RepetitionTime": 2},
        "sub-2/func/sub-2_task-a_seg-X_timeseries.json": {"SamplingFrequency": "TR"},
        "sub-2/func/sub-2_task-a_space-fsLR_desc-denoised_bold.json": {"RepetitionTime": 1},
        "sub-3/func/sub-3_task-a_seg-X_timeseries.json": {"RepetitionTime": 2000},
    }
    for name, content in sidecars.items():
        (tmp_path / name).write_text(json.dumps(content))
    dataset = found(tmp_path)
    first, second, third = dataset.runs
    assert (repetition_time(first, None), repetition_time(second, 1)) == (2, 1)
    assert [events_file(dataset.tree, run).name for run in (first, second)] == [
        "task-a_events.tsv",
        "sub-2_task-a_events.tsv",
    ]
    with pytest.raises(DataError, match="contradicts"):
        repetition_time(first, 0.8)
    with pytest.raises(DataError, match="in seconds"):
        repetition_time(third, None)
