"""Check a GPU against the CPU: python -m bids_manifold.models.device_check [cuda|cuda:N|mps]

It needs only torch, numpy, safetensors and threadpoolctl, and no data. It exits with 1 if a check fails.
"""

import copy
import sys
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from bids_manifold.errors import UsageError
from bids_manifold.models.closed_form import regional_closed_form
from bids_manifold.models.context.base import WindowRows
from bids_manifold.models.context.covariance import CovarianceDSVAE
from bids_manifold.models.context.covariance_examples import Examples, Excerpt
from bids_manifold.models.context.covariance_training import Objective
from bids_manifold.models.context.dsvae import DSVAE
from bids_manifold.models.context.paper import Widths
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.dense import DenseVAE
from bids_manifold.models.devices import initialise_cuda
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.training import Recipe, Rows, fit, seeded

# A result may differ from the CPU's by this share of the largest value.
TOLERANCE = 1e-3
_VERTICES = 59_412
_SCARCE_BYTES = 2**30

Check = tuple[str, float, bool]


def _frame_encoder() -> ConvolutionalVAE:
    network = ConvolutionalVAE(_VERTICES, 256).with_kaiming_weights()
    network.pixel_source.random_(_VERTICES)
    network.vertex_pixel.random_(network.mask.numel())
    network.mask.fill_(True)
    return network.eval()


def _agreement(what: str, network: nn.Module, device: torch.device, compute: Callable[..., Tensor]) -> Check:
    """Compare what a copy of the network computes on the device with what the network computes on the CPU."""
    expected = compute(network, torch.device("cpu"))
    found = compute(copy.deepcopy(network).to(device), device).cpu()
    difference = ((found - expected).abs().max() / expected.abs().max()).item()
    return f"{what}, difference from the CPU", difference, difference <= TOLERANCE


def _repeatability(what: str, network: nn.Module, examples: Rows, recipe: Recipe) -> Check:
    """Two fits from one seed must end alike to the last digit, or a model's ID would change from run to run."""
    curves, weights = [], []
    for _ in range(2):
        # Moving the copy to the device that it is on packs a GRU's weights again, as cuDNN wants them.
        trained = copy.deepcopy(network).to(next(network.parameters()).device)
        with seeded(0):
            curves.append(fit(trained, examples, examples, recipe, lambda: None))
        weights.append(torch.cat([weight.detach().flatten() for weight in trained.parameters()]))
    difference = (weights[0] - weights[1]).abs().max().item()
    return f"{what}, difference between two fits", difference, difference == 0 and curves[0] == curves[1]


def _learning(what: str, network: nn.Module, examples: Rows, recipe: Recipe) -> Check:
    curve = fit(network, examples, examples, recipe, lambda: None)
    change = curve[-1]["validation"] / curve[0]["validation"]
    return f"{what}, loss after training over before", change, change < 1


def _dense_checks(device: torch.device) -> Iterator[Check]:
    """The frames lie on a curve, which two linear latents cannot follow."""
    frames = (torch.rand(2048, 1) * 6 - torch.linspace(0, 6, 80)).square().mul(-4).exp().to(device)
    network, recipe = (
        DenseVAE.of(regional_closed_form(frames, frames, 80), 2),
        PRESETS["quick"].frames["regions"].recipe,
    )
    yield _repeatability("dense VAE", network.core, network.scores(frames), recipe)
    yield _learning("dense VAE", network.core, network.scores(frames), recipe)
    yield _agreement("dense VAE", network.cpu(), device, lambda net, where: net.means(frames.to(where)))


def _context_checks(device: torch.device) -> Iterator[Check]:
    samples = torch.randn(64 * 32, 8) @ torch.randn(8, 100) + torch.randn(64 * 32, 100)
    rows = torch.arange(64 * 32).view(64, 32)

    def windows(where: torch.device) -> WindowRows:
        return WindowRows(samples.to(where), torch.ones(len(samples), dtype=torch.bool, device=where), rows.to(where))

    run, recipe = windows(torch.device("cpu")), PRESETS["quick"].covariance_recipe
    excerpts = [Excerpt(str(who), who % 2, WindowRows(samples, run.kept, own)) for who, own in enumerate(rows.split(4))]
    default, examples = CovarianceDSVAE(100, 2, 2, 4, 0), Examples(excerpts, 64, 64, 0, device)
    objective = Objective(default, examples.hours).to(device)
    yield _repeatability("dsvae", objective, examples, recipe)
    yield _learning("dsvae", objective, examples, recipe)
    objective.write_into(default, examples)
    yield _agreement("states and traits", default, device, lambda net, where: net.embed(windows(where)))

    for encoder in ("gru", "conv"):
        network = DSVAE(100, 2, 4, 0.0, encoder, False, **Widths(1, 128, 48, 0.05)._asdict()).to(device)
        yield _repeatability(f"context model ({encoder})", network, windows(device), Recipe(2e-3, 32, 1))
        yield _learning(f"context model ({encoder})", network, windows(device), Recipe(2e-3, 32, 2))
        yield _agreement(f"context ({encoder})", network.cpu(), device, lambda net, where: net.embed(windows(where)))


def checks(device: torch.device, frames: int) -> Iterator[Check]:
    """Yield the name of every check, its figure, and whether it passed."""
    network, values = _frame_encoder(), torch.randn(frames, _VERTICES)
    latents = network.means(values[:8])
    yield _agreement("latents", network, device, lambda net, where: net.means(values[:8].to(where)))
    yield _agreement("decoded frames", network, device, lambda net, where: net.reconstructions(latents.to(where)))
    network, values = network.to(device), values.to(device)
    start = time.perf_counter()
    network.means(values).cpu()
    yield "frames encoded a second", frames / (time.perf_counter() - start), True
    one_epoch = Recipe(1e-5, min(frames, 128), 1, validation_rows=1, mixed_precision=True)
    yield _repeatability("convolutional VAE", network, values, one_epoch)

    for scarce in (False, True) if device.type == "cuda" else (False,):
        if scarce:
            torch.cuda.empty_cache()
            share = _SCARCE_BYTES / torch.cuda.get_device_properties(device).total_memory
            torch.cuda.set_per_process_memory_fraction(min(share, 1.0), device.index)
        start, recipe = time.perf_counter(), Recipe(1e-5, min(frames, 128), 2, validation_rows=8, mixed_precision=True)
        where = " within 1 GB" if scarce else ""
        yield _learning(f"convolutional VAE{where}", network, values, recipe)
        yield f"frames trained on a second{where}", 2 * frames / (time.perf_counter() - start), True
    yield from _dense_checks(device)
    yield from _context_checks(device)


def main(name: str = "cuda") -> int:
    device = torch.device(name)
    if device.type == "cuda":
        try:
            initialise_cuda(device)
        except UsageError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 1
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name(device) if device.type == 'cuda' else name}")
    passed = True
    with seeded(0):
        for what, figure, good in checks(device, 8 if device.type == "cpu" else 512):
            print(f"{'ok    ' if good else 'FAILED'}  {what}: {figure:.3g}", flush=True)
            passed &= good
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
