"""The grid and the network against values from the authors' code."""

import numpy as np
import pytest
import torch
from support import GOLDEN, read, result, run

from bids_manifold.cortex.grid import SIZE, build_grid
from bids_manifold.demo.simulation import cortex_axis, write_dtseries
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.store import Model

FRAMES = np.random.RandomState(1).standard_normal((4, 59412))


def test_grid_is_identical():
    grid, golden, first = build_grid(), np.load(GOLDEN / "grid.npz"), 0
    for number, side in enumerate("LR"):
        cortex = golden[f"cortex_{side}"]
        assert np.array_equal(cortex[grid.pixel_source[number] - first], golden[f"pixel_vertex_{side}"])
        assert np.array_equal(grid.mask[number], golden[f"mask_{side}"])
        own = grid.vertex_pixel[first : first + len(cortex)]
        assert np.array_equal(own - number * SIZE**2, golden[f"vertex_pixel_{side}"])
        first += len(cortex)


@pytest.fixture
def checkpoint(tmp_path):
    random, weights = np.random.RandomState(0), {}
    for key, parameter in sorted(ConvolutionalVAE(59412, 256).named_parameters()):
        scale = 0.05 if key.endswith("bias") else np.sqrt(2 / np.prod(parameter.shape[1:]))
        weights[f"module.{key}"] = torch.tensor(random.standard_normal(parameter.shape) * scale, dtype=torch.float32)
    assert sum(weight.numel() for weight in weights.values()) == 11_029_378
    torch.save({"state_dict": weights, "epoch": 99, "optimizer": {"state": {}}}, tmp_path / "checkpoint.pth.tar")
    folder = tmp_path / "in/100001/MNINonLinear/Results/rfMRI_REST1_LR"
    write_dtseries(folder / "rfMRI_REST1_LR_Atlas_MSMAll_hp2000_clean.dtseries.nii", FRAMES, 0.72, cortex_axis())
    return tmp_path / "checkpoint.pth.tar"


def test_a_published_checkpoint_gives_the_authors_values_through_the_command_line(tmp_path, checkpoint):
    assert run(tmp_path, "all", "--frame-weights", checkpoint, "--clean", "none") == 0
    methods = (tmp_path / "out/group/methods.md").read_text()
    assert "on the fsLR-32k cortex" in methods and "trained elsewhere, and came from a checkpoint" in methods
    golden = np.load(GOLDEN / "network.npz")
    assert read(result(tmp_path, "latent", "100001")).filter(like="z").to_numpy() == pytest.approx(
        golden["mean"], abs=1e-4
    )

    network = Model.load(tmp_path / "out/model").network("frames", torch.device("cpu"))
    with torch.no_grad():
        mean, log_variance = network.encode(torch.tensor(FRAMES, dtype=torch.float32))
    assert log_variance.numpy() == pytest.approx(golden["log_variance"], abs=1e-4)
    decoded = network.reconstructions(mean).numpy()
    assert decoded[:, ::50] == pytest.approx(golden["reconstruction_every_50th"], abs=1e-4)
    assert run(tmp_path, "participant", "--frame-weights", checkpoint) == 0


class _WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_cannot_run_code(tmp_path, checkpoint, capsys):
    torch.save({"state_dict": _WritesAFile(tmp_path / "ran")}, checkpoint)
    assert run(tmp_path, "train", "--frame-weights", checkpoint) == 65
    assert "not a checkpoint" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "out/model").exists()
