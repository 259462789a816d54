"""This is the disentangled sequential VAE of Li and Mandt (2018), as Geenjaar et al. (2025) apply it to fMRI."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from bids_manifold.models.context import paper
from bids_manifold.models.context.base import WindowBatch
from bids_manifold.models.context.encoders import ENCODERS
from bids_manifold.models.context.paper import PaperModel, Widths, normal


def _beside(rows: Tensor, context: Tensor) -> Tensor:
    return torch.cat([rows, context.unsqueeze(1).expand(-1, rows.shape[1], -1)], dim=2)


class DSVAE(PaperModel):
    """With `independent` this is the IDSVAE, whose local encoder and local prior do not see the context."""

    def __init__(
        self,
        channels: int,
        context_size: int,
        local_size: int,
        noise: float,
        encoder: str,
        independent: bool,
        **sizes: Any,
    ) -> None:
        super().__init__(channels, context_size, local_size, noise)
        widths, self.independent = Widths(**sizes), independent
        gru_width = widths.gru_width
        self.encoder = ENCODERS[encoder](channels, context_size, widths)

        local_inputs = channels if independent else channels + context_size
        self.local_gru = nn.GRU(local_inputs, gru_width, batch_first=True, bidirectional=True)
        self.local_forward = nn.GRU(2 * gru_width, 2 * gru_width, batch_first=True)
        self.local_output = nn.Linear(2 * gru_width, 2 * local_size)

        if independent:
            self.prior_vector = nn.Parameter(torch.zeros(gru_width))
        else:
            self.prior_start = widths.mlp(context_size, gru_width)
        self.prior_gru = nn.GRU(1, gru_width, batch_first=True)
        self.prior_output = nn.Linear(gru_width, 2 * local_size)

        self.decoder = widths.mlp(local_size + context_size, channels)

    def _local_posterior(self, frames: Tensor, context: Tensor) -> Normal:
        both_ways = self.local_gru(frames if self.independent else _beside(frames, context))[0]
        return normal(self.local_output(self.local_forward(both_ways)[0]))

    def local_prior(self, context: Tensor, samples: int) -> Normal:
        initial = self.prior_vector.repeat(len(context), 1) if self.independent else self.prior_start(context)
        hidden = self.prior_gru(context.new_zeros(len(context), samples, 1), initial.unsqueeze(0))[0]
        return normal(self.prior_output(hidden))

    def local(self, batch: WindowBatch) -> Tensor:
        return self._local_posterior(self.frames(batch), self.context(batch)).mean

    def generate(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        local = self.local_prior(context, samples).sample() if local is None else local
        return self.decoder(_beside(local, context))

    def reconstruct(self, batch: WindowBatch, frames: Tensor) -> tuple[Tensor, Tensor]:
        samples, context_posterior = frames.shape[1], normal(self.encoder(batch, frames))
        context = context_posterior.rsample()
        posterior = self._local_posterior(frames, context)
        local_penalty = paper.LOCAL_KL_WEIGHT * kl_divergence(posterior, self.local_prior(context, samples)).sum(dim=2)
        decoded = self.generate(context, posterior.rsample(), samples)
        return decoded, local_penalty + paper.context_penalty(context_posterior, samples)
