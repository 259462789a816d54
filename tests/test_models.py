import numpy as np
import pytest
import torch
from bids_manifold.models.convolutional_initialisation import initialise_convolutional
from sklearn.decomposition import PCA, FastICA, TruncatedSVD
from sklearn.linear_model import LinearRegression

from bids_manifold.cortex.grid import build_grid
from bids_manifold.models import training
from bids_manifold.models.closed_form import LinearCoder, initialise_kaiming
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.dense import DenseVAE, initialise_dense
from bids_manifold.models.spool import FrameSpool
from bids_manifold.models.training import Recipe, fit, seeded
from bids_manifold.training.reconstruction import fit_baselines


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def assert_every_parameter_learns(network, batch):
    network(batch).mean().backward()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []


def test_the_dense_closed_form_is_pca():
    frames = torch.randn(2000, 30) * torch.linspace(2, 0.2, 30)
    frames -= frames.mean(dim=0)
    network = DenseVAE(30, 8)
    initialise_dense(network, frames, frames[:0])
    pca, latents = PCA(8).fit(frames), network.means(frames)
    assert network.reconstructions(latents).numpy() == pytest.approx(
        pca.inverse_transform(pca.transform(frames)), abs=0.02
    )
    assert np.cov(latents.T) == pytest.approx(np.eye(8), abs=0.01)
    assert_every_parameter_learns(network, frames)


def test_directions_that_training_barely_spans_do_not_explode():
    network, others = DenseVAE(30, 20), torch.randn(500, 30)
    initialise_dense(network, torch.randn(500, 5) @ torch.randn(5, 30) + 1e-3 * torch.randn(500, 30), others[:200])
    assert network.means(others[200:]).std(dim=0).max() < 1.5


def test_the_convolutional_closed_form_is_linear_and_reconstructs_unseen_frames():
    grid, network = build_grid(), ConvolutionalVAE(59412, 32)
    network.with_grid(grid._asdict())
    smooth_images = torch.nn.functional.interpolate(torch.randn(5, 2, 6, 6), size=192, mode="bicubic")
    frames = torch.randn(48, 5) @ smooth_images.flatten(1)[:, grid.vertex_pixel]
    linear = LinearCoder.of(initialise_convolutional(network, frames[:40], frames[40:44]))

    unseen = frames[44:]
    latents = network.means(unseen)
    assert (network.reconstructions(latents) - unseen).var() < 0.02 * unseen.var()
    assert torch.allclose(network.means(unseen[:2] - unseen[2:]), latents[:2] - latents[2:], atol=0.02)
    assert torch.allclose(linear.means(unseen), latents, atol=0.02)
    assert (linear.reconstructions(latents) - network.reconstructions(latents)).var() < 1e-4 * unseen.var()
    assert torch.allclose(network.encode(unseen)[0], latents, atol=1e-4)
    assert_every_parameter_learns(network, unseen)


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


def test_a_fit_that_is_killed_and_resumed_ends_where_an_undisturbed_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_SAVES", 0)
    frames, epochs = torch.randn(50, 6), []

    def trained(saved, on_epoch):
        with seeded(1):
            network = DenseVAE(6, 2)
            return fit(network, frames, frames[:9], Recipe(0.01, 8, 6, final_rate=0.1), on_epoch, saved), network

    def killed():
        epochs.append(None)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "state", killed)
    (curve, network), (expected, undisturbed) = trained(tmp_path / "state", killed), trained(None, lambda: None)
    assert (curve, len(epochs)) == (expected, 6)
    assert all(map(torch.equal, network.parameters(), undisturbed.parameters(), strict=True))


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


def test_the_fast_encoder_is_as_exact_as_the_layers():
    with seeded(0):
        network, frames = ConvolutionalVAE(500, 8), torch.randn(27, 500)
        initialise_kaiming(network)
        network.pixel_source.random_(500)
        for name, parameter in network.named_parameters():
            parameter.data += 0.1 * torch.randn_like(parameter) * name.endswith("bias")
    fast, layers = network.means(frames), network.encode(frames)[0]
    assert (fast - layers).abs().max() < 1e-5 * layers.abs().max()
