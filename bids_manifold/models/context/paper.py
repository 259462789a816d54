"""The variants of Geenjaar et al. (2025) share their reversible instance normalisation (RevIN) and their loss."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from bids_manifold.models.context.base import ContextModel, WindowBatch

LOCAL_KL_WEIGHT = 2.0
_NOISE_SD = 0.1
_CONTEXT_KL_WEIGHT = 0.05


class Widths(NamedTuple):
    hidden_layers: int
    mlp_width: int
    gru_width: int
    dropout: float

    def mlp(self, inputs: int, outputs: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for _ in range(self.hidden_layers):
            layers += [nn.Linear(inputs, self.mlp_width), nn.GELU(), nn.Dropout(self.dropout)]
            inputs = self.mlp_width
        return nn.Sequential(*layers, nn.Linear(inputs, outputs))


def normal(parameters: Tensor) -> Normal:
    """Return the distribution whose means are the first half of `parameters`. The second half gives the SDs."""
    mean, spread = parameters.chunk(2, dim=-1)
    return Normal(mean, functional.softplus(spread).clamp(1e-5, 5), validate_args=False)


def kl_from_standard(posterior: Normal) -> Tensor:
    """Return KL(posterior ‖ N(0, I))."""
    return kl_divergence(posterior, Normal(0.0, 1.0)).sum(dim=-1)


def context_penalty(posterior: Normal, samples: int) -> Tensor:
    """Return the context's weighted KL term, spread over the window's samples."""
    return _CONTEXT_KL_WEIGHT * kl_from_standard(posterior)[:, None] / samples


class PaperModel(ContextModel):
    """`frames` are always windows × samples × channels after RevIN, whose scale and shift are learnt."""

    encoder: nn.Module

    def __init__(self, channels: int, context_size: int, local_size: int, noise: float) -> None:
        super().__init__(context_size, 0, local_size)
        self.noise = noise
        self.scale, self.shift = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

    def context(self, batch: WindowBatch) -> Tensor:
        return normal(self.encoder(batch, self.frames(batch))).mean

    @abstractmethod
    def generate(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        """Return decoded frames. The locals are drawn from their prior unless they are given."""

    @abstractmethod
    def reconstruct(self, batch: WindowBatch, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return frames decoded from a draw of the posterior, and the weighted KL terms for each sample."""

    def frames(self, batch: WindowBatch) -> Tensor:
        return torch.addcmul(self.shift, batch.standardised()[0], self.scale)

    def forward(self, batch: WindowBatch) -> Tensor:
        """Return every window's loss, the mean over its kept samples of ‖error‖² / (2 × 0.1²) + the KL terms."""
        batch = batch.with_noise(self.noise if self.training else 0)
        standard, mean, deviation = batch.standardised()
        decoded, penalty = self.reconstruct(batch, torch.addcmul(self.shift, standard, self.scale))
        error = torch.addcmul(mean - batch.values, decoded - self.shift, deviation / self.scale)
        per_sample = error.square().sum(dim=2) / (2 * _NOISE_SD**2) + penalty
        return (per_sample * batch.kept).sum(1) / batch.kept.sum(1)

    @torch.inference_mode()
    def decode(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        return (self.generate(context, local, samples) - self.shift) / self.scale
