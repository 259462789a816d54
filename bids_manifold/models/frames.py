"""The frame encoders share this interface, and the β-VAEs this loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bids_manifold.models.devices import largest_batch
from bids_manifold.models.metadata import BETA

# The paper's β is divided by the pixels of one hemisphere.
KL_WEIGHT = BETA / 192**2


class FrameCoder(nn.Module, ABC):
    """A coder maps frames, which are vectors of vertices or regions, to latents and back.

    `cpu_batch` is the number of frames whose activations stay in a CPU's cache.
    """

    latent_size: int
    cpu_batch: int

    @abstractmethod
    def mean(self, frames: Tensor) -> Tensor:
        """Return one batch's posterior means, frames × latent size."""

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor:
        """Return one batch's reconstructions, frames × features."""

    def means(self, frames: Tensor) -> Tensor:
        return self._in_batches(self.mean, frames)

    def reconstructions(self, latents: Tensor) -> Tensor:
        return self._in_batches(self.decode, latents)

    @torch.inference_mode()
    def _in_batches(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Apply `function` to batches that fit the device.

        The results go into one block. Small results between large activations would fragment the heap badly.
        """
        size = self.cpu_batch
        if rows.device.type != "cpu":
            size = largest_batch(max(size, 128), lambda count: function(rows[:count]))
        first = function(rows[:size])
        results = first.new_empty((len(rows), first.shape[1]))
        results[:size] = first
        for start in range(size, len(rows), size):
            results[start : start + size] = function(rows[start : start + size])
        return results


class FrameVAE(FrameCoder):
    """This β-VAE encodes single frames."""

    @abstractmethod
    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior means and log variances, both frames × latent size."""

    @abstractmethod
    def squared_error(self, latents: Tensor, frames: Tensor) -> Tensor:
        """Return the reconstruction term of the loss for every frame."""

    def mean(self, frames: Tensor) -> Tensor:
        return self.encode(frames)[0]

    def forward(self, frames: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return every frame's loss, squared error + KL_WEIGHT × KL(posterior ‖ N(0, I)).

        `noise` gives the posterior's standard normal draws, so that splitting a batch does not change them.
        """
        mean, log_variance = (part.float() for part in self.encode(frames))
        noise = torch.randn(mean.shape) if noise is None else noise
        latents = mean + noise.to(mean.device) * (log_variance / 2).exp()
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(dim=1) / 2
        return self.squared_error(latents, frames) + KL_WEIGHT * divergence
