import json

import manifolds
import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA, FastICA, TruncatedSVD
from sklearn.linear_model import LinearRegression
from support import first_screen, group, run

from bids_manifold.analyses.reconstruction import spatial_r2
from bids_manifold.cortex.grid import build_grid
from bids_manifold.models.closed_form import LinearCoder, regional_closed_form
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.dense import DenseVAE
from bids_manifold.models.metadata import kept_epoch
from bids_manifold.models.spool import FrameSpool
from bids_manifold.models.surface_closed_form import surface_closed_form
from bids_manifold.models.training import Recipe, fit, seeded
from bids_manifold.training.reconstruction import fit_baselines


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def assert_every_parameter_learns(network, batch):
    network(batch).mean().backward()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []


def r2(coder, frames):
    return spatial_r2(coder.reconstructions(coder.means(frames)).numpy(), frames.numpy())


def test_the_network_starts_as_pca_and_then_every_parameter_learns():
    frames = torch.randn(2000, 30) * torch.linspace(2, 0.2, 30)
    frames -= frames.mean(dim=0)
    solution, pca = regional_closed_form(frames, frames[:0], 30), PCA(8).fit(frames)
    for coder in (LinearCoder.of(solution, 8), network := DenseVAE.of(solution, 8)):
        latents = coder.means(frames)
        expected = pca.inverse_transform(pca.transform(frames))
        assert coder.reconstructions(latents).numpy() == pytest.approx(expected, abs=0.02)
        assert np.cov(latents.T) == pytest.approx(np.eye(8), abs=0.01)
    # The last layers start at 0, so the others get a gradient from the second step on.
    fit(network.core, scores := network.scores(frames), scores, Recipe(1e-3, 64, 1, 1, keeps_last=True), lambda: None)
    assert_every_parameter_learns(network.core, scores)


def test_directions_that_training_barely_spans_do_not_explode():
    seen, others = torch.randn(500, 5) @ torch.randn(5, 30) + 1e-3 * torch.randn(500, 30), torch.randn(500, 30)
    linear = LinearCoder.of(regional_closed_form(seen, others[:200], 30), 20)
    assert linear.means(others[200:]).std(dim=0).max() < 1.5


def test_on_the_surface_the_closed_form_reconstructs_unseen_frames_and_steps_find_a_moving_pattern():
    grid = build_grid()
    places = (grid.vertex_pixel // 192 % 192 * np.pi / 96).astype(np.float32)
    seen, unseen = torch.tensor(manifolds.travelling_bump(places, 180, np.random.default_rng(0))).split(160)
    solution = surface_closed_form(seen[::4], seen[1:5], 32, grid._asdict())
    assert r2(LinearCoder.of(solution, 32), unseen) > 0.85

    linear, network = LinearCoder.of(solution, 2), DenseVAE.of(solution, 2)
    assert torch.allclose(linear.means(unseen), network.means(unseen), atol=1e-3)
    fit(network.core, scores := network.scores(seen), scores, Recipe(3e-3, 64, 2, 200, one_cycle=True), lambda: None)
    assert r2(network, unseen) > r2(linear, unseen) + 0.3


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (("--latent-size", 2), "vae"),
        (("--latent-size", 30), "linear"),
        (("--latent-size", 30, "--frame-model", "vae"), "vae"),
    ],
)
def test_auto_keeps_the_network_only_where_it_finds_a_curve(tmp_path, options, kept):
    manifolds.ring(tmp_path / "in", participants=5, frames=400)
    options += ("--preset", "quick", "--stages", "frames", "--clean", "none", "--analyses", "reconstruction")
    assert run(tmp_path, "all", *options) == 0
    assert list(json.loads((tmp_path / "out/model/model.json").read_text())["stages"]["frames"]["fits"]) == [kept]
    scores = group(tmp_path, "reconstruction").query("task == 'rest'").set_index("model")["r2"]
    assert list(scores.index) == [kept, "pca", "ica", "null"]
    assert (scores[kept] - scores["pca"] > 0.2) == (options[1] == 2)
    assert ("is a VAE" in first_screen(tmp_path)) == (kept == "vae")


def test_every_parameter_of_the_published_network_learns():
    network = ConvolutionalVAE(59412, 4).with_grid(build_grid()._asdict()).with_kaiming_weights()
    assert_every_parameter_learns(network, torch.randn(2, 59412))


class Constant(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return (batch - self.value).square()


def test_training_keeps_the_weights_that_validate_best_and_runs_out_of_patience():
    network = Constant()
    curve = fit(network, torch.full((8,), 5.0), torch.ones(8), Recipe(0.1, 8, 100, patience=3), lambda: None)
    assert network.value.item() == pytest.approx(1, abs=0.06)
    assert len(curve) == 14


def test_a_fit_that_keeps_its_last_weights_ignores_the_validation():
    network = Constant()
    curve = fit(network, torch.full((8,), 5.0), torch.ones(8), Recipe(0.1, 8, 30, keeps_last=True), lambda: None)
    assert network.value.item() > 2.5
    assert kept_epoch(curve)["epoch"] == 30


def test_the_spool_gives_back_its_frames(tmp_path):
    frames, rows = torch.randn(9, 5), torch.tensor([8, 0, 3, 3])
    with (tmp_path / "spool").open("w+b") as file:
        spool = FrameSpool(file, 5, torch.device("cpu"))
        spool.append(frames[:4])
        assert torch.equal(spool[rows[1:]], frames[rows[1:]])
        spool.append(frames[4:])
        assert torch.equal(spool[rows], frames[rows])


@pytest.mark.parametrize(("frames", "features"), [(300, 50), (900, 1200), (5, 50)])
def test_the_baselines_reconstruct_as_scikit_learns_do(frames, features):
    rng = np.random.default_rng(0)
    mixing = rng.laplace(size=(40, features)) * 0.8 ** np.arange(40)[:, None]
    seen, unseen = ((rng.standard_normal((count, 40)) @ mixing).astype(np.float32) for count in (frames, 20))
    size = min(8, frames)
    decoded = fit_baselines(torch.tensor(seen), 8, seed=0).reconstructions(torch.tensor(unseen))
    svd = TruncatedSVD(size, algorithm="randomized", n_iter=20).fit(seen)
    assert decoded["pca"].numpy() == pytest.approx(svd.inverse_transform(svd.transform(unseen)), abs=0.02)
    maps = FastICA(size, random_state=0, tol=1).fit_transform(svd.components_.T * svd.singular_values_)
    expected = LinearRegression().fit(maps, unseen.T).predict(maps).T
    assert decoded["ica"].numpy() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("count", [1, 27])
def test_the_fast_encoder_and_decoder_are_as_exact_as_the_layers(count):
    with seeded(0):
        network, frames = ConvolutionalVAE(500, 8).with_kaiming_weights(), torch.randn(count, 500)
        network.pixel_source.random_(500)
        network.vertex_pixel.random_(network.mask.numel())
        for name, parameter in network.named_parameters():
            parameter.data += 0.1 * torch.randn_like(parameter) * name.endswith("bias")
    latents = network.encode(frames)[0].detach()
    for fast, layers in (network.means(frames), latents), (network.reconstructions(latents), network.decode(latents)):
        assert (fast - layers).abs().max() < 1e-5 * layers.abs().max()
