"""Versions 0.1 and 0.2 set the context of their `dsvae` in closed form. Such a model is applied, and never trained."""

from typing import Any

import torch
from torch import Tensor, nn

from bids_manifold.models.context.base import WindowBatch
from bids_manifold.models.context.dsvae import DSVAE
from bids_manifold.models.context.moments import count_of_moments, log_moments
from bids_manifold.models.metadata import COMPONENTS


class _MomentEncoder(nn.Module):
    projection: Tensor
    weight: Tensor
    bias: Tensor
    spread: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        count = min(channels, COMPONENTS)
        shapes = {"projection": (channels, count), "weight": (count_of_moments(count), size)}
        for name, shape in (shapes | {"bias": (size,), "spread": (size,)}).items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, batch: WindowBatch, frames: Tensor) -> Tensor:
        weights = (batch.kept / batch.kept.sum(dim=1, keepdim=True)).sqrt().unsqueeze(2)
        mean = torch.addmm(self.bias, log_moments(batch.standardised()[0] @ self.projection * weights), self.weight)
        return torch.cat([mean, self.spread.expand_as(mean)], dim=1)


class ClosedFormDSVAE(DSVAE):
    """The context is a linear map of the window's moments, and the decoder adds the term W ([1, context] ⊗ local)."""

    def __init__(self, channels: int, context_size: int, local_size: int, **options: Any) -> None:
        options["encoder"] = "gru"  # It is replaced below.
        super().__init__(channels, context_size, local_size, **options)
        self.encoder = _MomentEncoder(channels, context_size)
        self.loadings = nn.Linear((context_size + 1) * local_size, channels, bias=False)

    def generate(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        local = self.local_prior(context, samples).sample() if local is None else local
        gains = nn.functional.pad(context, (1, 0), value=1)
        products = (gains[:, None, :, None] * local[:, :, None]).flatten(2)
        return super().generate(context, local, samples) + self.loadings(products)
