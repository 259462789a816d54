import nibabel as nib
import numpy as np
import pytest
import torch
from nibabel.cifti2 import BrainModelAxis

from bids_manifold.cortex import parcels, templates
from bids_manifold.demo.simulation import cortex_axis, write_dtseries
from bids_manifold.errors import DataError
from bids_manifold.inputs import cifti
from bids_manifold.inputs.discovery import find_runs
from bids_manifold.levels.preparation import load_run
from bids_manifold.models.description import Space
from bids_manifold.settings import Settings

RNG = np.random.default_rng(0)


def load(root, **settings):
    (run,) = find_runs(root, Settings()).runs
    space = Space("surface", "fsLR-32k", list(parcels.region_names()))
    return load_run(run, space, Settings.from_values(settings), torch.device("cpu"))


def hcp_path(root, version="_MSMAll_hp2000_clean"):
    return root / f"1/MNINonLinear/Results/rfMRI_REST1_LR/rfMRI_REST1_LR_Atlas{version}.dtseries.nii"


def test_cortex_is_found_by_its_axis_not_its_position(tmp_path):
    whole = np.arange(templates.MESH_VERTICES)
    thalamus = BrainModelAxis.from_mask(np.ones((2, 2, 2)), "thalamus_left", np.eye(4))
    right = BrainModelAxis.from_surface(whole, len(whole), "cortex_right")
    left = BrainModelAxis.from_surface(whole[5:], len(whole), "cortex_left")
    values = np.concatenate([np.arange(8), -whole, whole[5:]])
    write_dtseries(tmp_path / "a.dtseries.nii", np.stack([values, 2 * values]), 720, thalamus + right + left)

    cortex, subcortex = cifti.read_dtseries(tmp_path / "a.dtseries.nii")
    expected = np.concatenate([templates.cortex_vertices("L"), -templates.cortex_vertices("R")]).astype(float)
    expected[:5] = np.nan
    assert np.array_equal(cortex, [expected, 2 * expected], equal_nan=True)
    assert subcortex[:, parcels.SUBCORTICAL_STRUCTURES.index("thalamus_left")].tolist() == [3.5, 7]
    assert cifti.header_tr(tmp_path / "a.dtseries.nii") == 0.72


def test_a_header_with_zero_pixdim_loads(tmp_path):
    path, values = tmp_path / "a.dtseries.nii", RNG.standard_normal((2, 59412), dtype=np.float32)
    write_dtseries(path, values, 1, cortex_axis())
    with path.open("r+b") as file:
        file.seek(nib.Nifti2Header.template_dtype.fields["pixdim"][1])
        file.write(bytes(64))
    assert np.array_equal(cifti.read_dtseries(path)[0], values)


@pytest.mark.parametrize("size", [0, 300, 5000, -4])
def test_a_truncated_file_is_named(tmp_path, size):
    path = tmp_path / "a.dtseries.nii"
    write_dtseries(path, np.ones((2, 59412)), 1, cortex_axis())
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(DataError, match=r"a\.dtseries\.nii.*truncated"):
        cifti.read_dtseries(path)


def test_content_that_is_not_fetched_names_datalad(tmp_path):
    hcp_path(tmp_path).parent.mkdir(parents=True)
    hcp_path(tmp_path).symlink_to(tmp_path / "annex/missing")
    with pytest.raises(DataError, match="datalad get"):
        load(tmp_path)


def test_empty_vertices_are_counted_and_reach_no_output(tmp_path):
    values = RNG.standard_normal((40, 59412))
    values[:, :30], values[3, 30:50] = 9, np.nan
    write_dtseries(hcp_path(tmp_path), values, 2, cortex_axis())
    run = load(tmp_path)
    assert run.empty_features == 50
    assert run.frames().isfinite().all()
    assert run.regions().std(axis=0, ddof=1) == pytest.approx([1] * 360 + [0] * 19, abs=1e-4)

    values[:, :20_000] = 0
    write_dtseries(hcp_path(tmp_path), values, 2, cortex_axis())
    with pytest.raises(DataError, match="34% of its vertices"):
        load(tmp_path)


@pytest.mark.parametrize(("version", "denoised"), [("_MSMAll", False), ("_MSMAll_hp2000_clean", True)])
def test_motion_is_regressed_and_censored_unless_the_run_is_denoised(tmp_path, version, denoised):
    motion = np.zeros((150, 12))
    motion[:, 0] = 0.2 * np.sin(np.arange(150) / 2)
    motion[60:, 4] = np.degrees(0.02)  # 1 mm at the cortex
    values = RNG.standard_normal((150, 59412)) + 50 * motion[:, :1]
    write_dtseries(hcp_path(tmp_path, version), values, 2, cortex_axis())
    np.savetxt(hcp_path(tmp_path).with_name("Movement_Regressors.txt"), motion, fmt="%11.6f")

    run = load(tmp_path)
    assert run.recording.displacement[60] == pytest.approx(1 + abs(motion[60, 0] - motion[59, 0]), abs=1e-4)
    assert np.flatnonzero(~run.kept).tolist() == ([] if denoised else [60])
    correlation = np.corrcoef(run.frames()[:, 0], motion[run.kept, 0])[0, 1]
    assert correlation > 0.9 if denoised else abs(correlation) < 0.1
