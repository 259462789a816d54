"""The two baselines of Geenjaar et al. (2025) are halves of a DSVAE. One has only locals, the other only a context."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from bids_manifold.models.context import paper
from bids_manifold.models.context.base import WindowBatch
from bids_manifold.models.context.encoders import BLOCKS, ConvolutionalEncoder, ResidualBlock
from bids_manifold.models.context.paper import PaperModel, Widths, normal


class LVAE(PaperModel):
    """This VAE encodes single samples. The mean of their latents stands for the context, so they have its size."""

    def __init__(self, channels: int, context_size: int, noise: float, **sizes: Any) -> None:
        super().__init__(channels, context_size, context_size, noise)
        self.encoder = Widths(**sizes).mlp(channels, 2 * context_size)
        self.decoder = Widths(**sizes).mlp(context_size, channels)

    def local(self, batch: WindowBatch) -> Tensor:
        return normal(self.encoder(self.frames(batch))).mean

    def context(self, batch: WindowBatch) -> Tensor:
        return (self.local(batch) * batch.kept.unsqueeze(2)).sum(dim=1) / batch.kept.sum(dim=1, keepdim=True)

    def generate(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        if local is None:
            draws = torch.randn(len(context), samples, self.context_size, device=context.device)
            local = draws - draws.mean(dim=1, keepdim=True) + context.unsqueeze(1)
        return self.decoder(local)

    def reconstruct(self, batch: WindowBatch, frames: Tensor) -> tuple[Tensor, Tensor]:
        posterior = normal(self.encoder(frames))
        return self.decoder(posterior.rsample()), paper.LOCAL_KL_WEIGHT * paper.kl_from_standard(posterior)


class CVAE(PaperModel):
    """This VAE has the convolutional context encoder, and its mirror image as the decoder."""

    def __init__(self, channels: int, context_size: int, noise: float, **sizes: Any) -> None:
        super().__init__(channels, context_size, 0, noise)
        widths = Widths(**sizes)
        self.encoder = ConvolutionalEncoder(channels, context_size, widths)
        self.widening = nn.Linear(context_size, widths.mlp_width)
        self.blocks = nn.Sequential(*(ResidualBlock(widths.mlp_width, widths.dropout, False) for _ in range(BLOCKS)))
        self.decoder = widths.mlp(widths.mlp_width, channels)

    def local(self, batch: WindowBatch) -> Tensor:
        return batch.values[:, :, :0]

    def generate(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        hidden = self.widening(context).unsqueeze(2).expand(-1, -1, math.ceil(samples / 2**BLOCKS))
        return self.decoder(self.blocks(hidden)[:, :, :samples].mT)

    def reconstruct(self, batch: WindowBatch, frames: Tensor) -> tuple[Tensor, Tensor]:
        posterior, samples = normal(self.encoder(batch, frames)), frames.shape[1]
        return self.generate(posterior.rsample(), None, samples), paper.context_penalty(posterior, samples)
