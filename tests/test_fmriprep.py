"""Confounds and censoring."""

import numpy as np
import pytest
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds, load_confounds_strategy
from support import load, read, result, run, save, write_confounds, write_nifti

from bids_manifold.errors import DataError

FRAMES = 300
VALUES = 1000 + 10 * np.random.default_rng(0).standard_normal((4, 1, 1, FRAMES))


class Study:
    """One volume run whose four voxels are its four regions."""

    def __init__(self, root):
        self.root, self.atlas = root, write_nifti(root / "atlas.nii", np.arange(1, 5).reshape(4, 1, 1))
        self.confounds = root / "sub-1/func/sub-1_task-rest_desc-confounds_timeseries.tsv"
        self.image = self.write(VALUES)

    def write(self, values, name="sub-1/func/sub-1_task-rest_space-MNI152NLin6Asym_desc-preproc"):
        return write_nifti(self.root / f"{name}_bold.nii.gz", values)

    def load(self, **settings):
        return load(self.root, atlas=self.atlas, tr=2, **settings)


@pytest.fixture
def fmriprep(tmp_path):
    return Study(tmp_path)


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        ("simple", {}),
        ("simple_gsr", {"global_signal": "basic"}),
        ("scrubbing", {}),
        ("scrubbing_gsr", {"global_signal": "basic"}),
        ("compcor", {}),
        ("compcor_5", {"n_compcor": 5}),
        ("ica_aroma", {"ica_aroma": "basic"}),
    ],
)
def test_each_strategy_chooses_what_nilearn_chooses(fmriprep, strategy, options):
    write_confounds(fmriprep.confounds, FRAMES, moved=[20, 24, 297] if "scrub" in strategy else [], unsteady=2)
    if strategy == "ica_aroma":
        expected, kept = load_confounds(str(fmriprep.image), ("wm_csf", "ica_aroma"), **options)
    else:
        expected, kept = load_confounds_strategy(str(fmriprep.image), strategy.partition("_")[0], **options)
    recording = fmriprep.load(confounds=strategy).recording
    assert np.array_equal(np.flatnonzero(recording.kept), kept)
    expected = expected.drop(columns="cosine00", errors="ignore").to_numpy()
    assert recording.confounds.shape == expected.shape
    likeness = np.corrcoef(recording.confounds.T, expected.T)[: expected.shape[1], expected.shape[1] :]
    assert likeness.max(axis=0) == pytest.approx(1)


def test_without_censoring_cleaning_agrees_with_nilearn(fmriprep):
    def without_cubic(values):
        powers = np.vander(np.linspace(-1, 1, FRAMES), 4)
        return values - powers @ np.linalg.lstsq(powers, values)[0]

    write_confounds(fmriprep.confounds, FRAMES)
    confounds = load_confounds_strategy(str(fmriprep.image))[0].drop(columns="cosine00").to_numpy()
    filtering = {"t_r": 2, "high_pass": 0.01, "low_pass": 0.1, "butterworth__padtype": "even"}
    expected = signal.clean(
        without_cubic(VALUES.reshape(4, -1).T), confounds=without_cubic(confounds), detrend=False, **filtering
    )
    assert fmriprep.load().regions() == pytest.approx(expected, abs=1e-3)


def test_the_methods_name_the_confounds_and_the_censoring(tmp_path):
    study = Study(tmp_path / "in")
    write_confounds(study.confounds, FRAMES, moved=[20])
    options = "--atlas", study.atlas, "--tr", 2, "--stages", "frames", "--frame-model", "linear"
    assert run(tmp_path, "all", *options, "--confounds", "minimal", "--fd-threshold", 0.3) == 0
    methods = (tmp_path / "out/group/methods.md").read_text()
    assert "up to 8 confounds (strategy minimal)" in methods and "above 0.3 mm were censored" in methods


def test_a_spike_in_a_censored_frame_changes_no_kept_frame(fmriprep):
    write_confounds(fmriprep.confounds, FRAMES, moved=[100], unsteady=1)
    before, spiked = fmriprep.load().regions(), VALUES.copy()
    spiked[..., [0, 100]] += 1e5
    fmriprep.write(spiked)
    assert np.flatnonzero(np.isnan(before[:, 0])).tolist() == [0, 100]
    assert np.array_equal(fmriprep.load().regions(), before, equal_nan=True)
    assert fmriprep.load(clean="none").kept.all()
    fmriprep.write(VALUES)
    assert np.flatnonzero(~fmriprep.load(fd_threshold=0, dummy_scans=3).kept).tolist() == [0, 1, 2]


def test_old_versions_tables_serve_as_well(fmriprep):
    table = write_confounds(fmriprep.confounds, FRAMES)
    before = fmriprep.load().regions()
    fmriprep.confounds.unlink()
    old = fmriprep.confounds.with_name("sub-1_task-rest_desc-confounds_regressors.tsv")
    save(table.filter(regex="^(?!.*(derivative|power))"), old)
    assert fmriprep.load().regions() == pytest.approx(before, abs=1e-5)


def test_motion_is_not_regressed_from_the_aroma_image(fmriprep):
    write_confounds(fmriprep.confounds, FRAMES)
    fmriprep.write(-VALUES, "sub-1/func/sub-1_task-rest_space-MNI152NLin6Asym_desc-smoothAROMAnonaggr")
    recording = fmriprep.load(confounds="ica_aroma").recording
    assert (recording.confounds.shape[1], recording.regions.max() < 0) == (2, True)
    assert fmriprep.load().recording.regions.min() > 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda table: table[:-1], "299 rows for the run's 300"),
        (lambda table: table.drop(columns="csf"), "no column csf"),
        (lambda table: table.assign(csf=np.nan), "csf has missing values"),
    ],
)
def test_damaged_confounds_are_refused(fmriprep, damage, cause):
    save(damage(write_confounds(fmriprep.confounds, FRAMES)), fmriprep.confounds)
    with pytest.raises(DataError, match=cause):
        fmriprep.load()


def test_a_run_without_confounds_is_refused_among_runs_with_them(fmriprep):
    assert fmriprep.load().recording.confounds is None
    fmriprep.write(VALUES, "sub-2/func/sub-2_task-rest_space-MNI152NLin6Asym_desc-preproc")
    write_confounds(fmriprep.root / "sub-2/func/sub-2_task-rest_desc-confounds_timeseries.tsv", FRAMES)
    with pytest.raises(DataError, match="no confounds beside it"):
        fmriprep.load(participant_label="1")
    assert fmriprep.load(confounds="none").kept.all()


def test_one_run_is_enough_to_train_on_though_its_end_is_too_short_for_the_confounds(tmp_path):
    study = Study(tmp_path / "in")
    write_confounds(study.confounds, FRAMES)
    assert (
        run(tmp_path, "participant", "--atlas", study.atlas, "--tr", 1, "--preset", "quick", "--stages", "frames") == 0
    )
    assert read(result(tmp_path, "quality", "1"))["confounds"].item() == 26
