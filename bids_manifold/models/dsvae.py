"""The disentangled sequential VAE of Li and Mandt (2018), as Geenjaar et al. (2025) apply it to windows of fMRI."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

_NOISE_SD = 0.1
_LOCAL_KL_WEIGHT = 2.0
_CONTEXT_KL_WEIGHT = 0.05
_BATCH = 256


class WindowBatch(NamedTuple):
    values: Tensor  # windows × samples × channels
    kept: Tensor  # windows × samples, false where censored


class WindowRows:
    """Overlapping windows, held as row numbers into the samples that they share."""

    def __init__(self, samples: Tensor, kept: Tensor, rows: Tensor) -> None:
        self.samples, self.kept, self.rows = samples, kept, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, windows: Tensor) -> WindowBatch:
        rows = self.rows[windows]
        return WindowBatch(self.samples[rows], self.kept[rows])


def _mlp(inputs: int, width: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, outputs))


def _normal(parameters: Tensor) -> Normal:
    mean, spread = parameters.chunk(2, dim=-1)
    return Normal(mean, functional.softplus(spread).clamp(1e-5, 5), validate_args=False)


class DSVAE(nn.Module):
    def __init__(
        self, channels: int, context_size: int, local_size: int, mlp_width: int, gru_width: int, dropout: float
    ) -> None:
        super().__init__()
        self.context_size = context_size
        self.scale, self.shift = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

        self.context_frames = _mlp(channels, mlp_width, mlp_width, dropout)
        self.context_gru = nn.GRU(mlp_width, gru_width, batch_first=True, bidirectional=True)
        self.context_output = nn.Linear(2 * gru_width, 2 * context_size)

        self.local_gru = nn.GRU(channels + context_size, gru_width, batch_first=True, bidirectional=True)
        self.local_forward = nn.GRU(2 * gru_width, 2 * gru_width, batch_first=True)
        self.local_output = nn.Linear(2 * gru_width, 2 * local_size)

        self.prior_start = _mlp(context_size, mlp_width, gru_width, dropout)
        self.prior_gru = nn.GRU(1, gru_width, batch_first=True)
        self.prior_output = nn.Linear(gru_width, 2 * local_size)

        self.decoder = _mlp(local_size + context_size, mlp_width, channels, dropout)

    def _standardised(self, batch: WindowBatch) -> tuple[Tensor, Tensor, Tensor]:
        """RevIN: the standardised windows, and the mean and SD of their kept samples, with which to undo it."""
        weights = (batch.kept / batch.kept.sum(dim=1, keepdim=True)).unsqueeze(1)
        mean = weights @ batch.values
        centred = batch.values - mean
        deviation = (weights @ centred.square() + 1e-5).sqrt()
        return torch.addcmul(self.shift, centred, self.scale / deviation), mean, deviation

    def _context(self, frames: Tensor) -> Normal:
        final_states = self.context_gru(self.context_frames(frames))[1]
        return _normal(self.context_output(torch.cat(tuple(final_states), dim=1)))

    def forward(self, batch: WindowBatch) -> Tensor:
        """The loss, less a constant, one value a window. Censored samples are left out of it."""
        frames, mean, deviation = self._standardised(batch)
        windows, samples, _ = frames.shape
        context_posterior = self._context(frames)
        context = context_posterior.rsample()
        repeated = context.unsqueeze(1).expand(-1, samples, -1)

        both_ways = self.local_gru(torch.cat([frames, repeated], dim=2))[0]
        local_posterior = _normal(self.local_output(self.local_forward(both_ways)[0]))
        prior_states = self.prior_gru(frames.new_zeros(windows, samples, 1), self.prior_start(context).unsqueeze(0))[0]
        local_prior = _normal(self.prior_output(prior_states))

        decoded = self.decoder(torch.cat([local_posterior.rsample(), repeated], dim=2))
        error = torch.addcmul(mean - batch.values, decoded - self.shift, deviation / self.scale)
        per_sample = error.square().sum(dim=2) / (2 * _NOISE_SD**2)
        per_sample = per_sample + _LOCAL_KL_WEIGHT * kl_divergence(local_posterior, local_prior).sum(dim=2)
        context_divergence = kl_divergence(context_posterior, Normal(0.0, 1.0)).sum(dim=1)
        return (per_sample * batch.kept).sum(1) / batch.kept.sum(1) + _CONTEXT_KL_WEIGHT * context_divergence / samples

    @torch.inference_mode()
    def embed(self, windows: WindowRows) -> Tensor:
        """The context's posterior mean, windows × context size."""
        if not len(windows):
            return windows.samples.new_empty((0, self.context_size))
        batches = torch.arange(len(windows)).split(_BATCH)
        return torch.cat([self._context(self._standardised(windows[batch])[0]).mean for batch in batches])
