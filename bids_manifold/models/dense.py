"""The default network is a β-VAE that adds a multilayer perceptron (MLP) to each way of the closed form.

It works on a frame's leading components, so a step costs the same for a surface as for regions.
"""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_manifold.models.closed_form import ProbabilisticPCA
from bids_manifold.models.frames import KL_WEIGHT, FrameCoder, FrameVAE
from bids_manifold.models.training import Rows

HIDDEN = [128, 128, 128]
_FEWEST_COMPONENTS = 256


def components_for(features: int, latent_size: int) -> int:
    """Return how many components the network sees. Those beyond the latents are where a manifold can curve."""
    return min(features, max(_FEWEST_COMPONENTS, 3 * latent_size // 2))


def _mlp(*widths: int) -> nn.Sequential:
    """Return an MLP whose last layer is 0, so that it adds nothing before the first step."""
    *hidden, last = (nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*(module for layer in hidden for module in (layer, nn.ReLU())), last)


class ScoreVAE(FrameVAE):
    """This β-VAE encodes a frame's scores. `gains` are the closed form's, and no step changes them."""

    cpu_batch = 4096
    gains: Tensor

    def __init__(self, components: int, latent_size: int, hidden: list[int]) -> None:
        super().__init__()
        self.components, self.latent_size, self.noise_variance = components, latent_size, 1.0
        self.register_buffer("gains", torch.zeros(3, latent_size))
        self.encoder, self.decoder = _mlp(components, *hidden, 2 * latent_size), _mlp(latent_size, *hidden, components)

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(frames).chunk(2, dim=1)
        return mean + frames[:, : self.latent_size] * self.gains[0], log_variance + self.gains[2]

    def decode(self, latents: Tensor) -> Tensor:
        return self.decoder(latents) + functional.pad(latents * self.gains[1], (0, self.components - self.latent_size))

    def squared_error(self, latents: Tensor, frames: Tensor) -> Tensor:
        return (self.decode(latents) - frames).square().sum(dim=1) * (KL_WEIGHT / 2 / self.noise_variance)


class DenseVAE(FrameCoder):
    """`analysis` gives the scores that `core` encodes, and `synthesis` the frames of those that it decodes."""

    cpu_batch = 1024
    analysis: Tensor
    synthesis: Tensor

    def __init__(self, features: int, latent_size: int, components: int, hidden: list[int]) -> None:
        super().__init__()
        self.latent_size, self.core = latent_size, ScoreVAE(components, latent_size, hidden)
        for name in ("analysis", "synthesis"):
            self.register_buffer(name, torch.empty(components, features))

    @classmethod
    def of(cls, solution: ProbabilisticPCA, size: int) -> Self:
        """Return a network that computes the closed form. Its scores have a mean variance of 1."""
        components, features = solution.analysis.shape
        network, unit = cls(features, size, components, HIDDEN), solution.variances.mean().sqrt().item() or 1
        network.analysis, network.synthesis = solution.analysis / unit, solution.synthesis * unit
        to_latent, to_score, log_variance = solution.gains(size)
        network.core.gains = torch.stack([to_latent * unit, to_score / unit, log_variance])
        network.core.noise_variance = solution.noise_variance / unit**2
        return network.to(solution.analysis.device)

    def scores(self, frames: Rows) -> Tensor:
        return torch.cat([frames[rows] @ self.analysis.T for rows in torch.arange(len(frames)).split(self.cpu_batch)])

    def mean(self, frames: Tensor) -> Tensor:
        return self.core.mean(frames @ self.analysis.T)

    def decode(self, latents: Tensor) -> Tensor:
        return self.core.decode(latents) @ self.synthesis
