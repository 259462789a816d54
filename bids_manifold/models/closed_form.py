"""Probabilistic PCA is the frame encoder's closed form. It is the linear model, and the start of the network."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from bids_manifold.models.frames import KL_WEIGHT, FrameCoder
from bids_manifold.models.training import Rows

_BATCH = 4096


def second_moment(batches: Iterable[Tensor]) -> Tensor:
    """Return the mean outer product of the rows of `batches`."""
    batches = iter(batches)
    first = next(batches)
    total, rows = first.T @ first, len(first)
    for batch in batches:
        total.addmm_(batch.T, batch)
        rows += len(batch)
    return total / rows


def with_positive_peaks(axes: Tensor) -> Tensor:
    """Give each row the sign that makes its largest loading positive, since a factorisation leaves that arbitrary."""
    return axes * axes.gather(1, axes.abs().argmax(dim=1, keepdim=True)).sign()


def principal_axes(covariance: Tensor, count: int) -> Tensor:
    """Return the `count` leading eigenvectors as rows, each with its largest loading positive."""
    device, covariance = covariance.device, covariance.cpu()  # Metal has neither float64 nor these factorisations.
    if len(covariance) > 8 * count:
        axes = torch.svd_lowrank(covariance, q=2 * count, niter=4)[0][:, :count].T
    else:
        axes = torch.linalg.eigh(covariance.double())[1].flip(1)[:, :count].T.float()
    return with_positive_peaks(axes).to(device)


class ProbabilisticPCA(NamedTuple):
    """This linear VAE minimises the loss. It may have more components than a model has latents.

    `analysis` gives a frame's scores, and `synthesis` the frame of such scores. Both are components × features.
    """

    analysis: Tensor
    synthesis: Tensor
    variances: Tensor
    noise_variance: float

    def gains(self, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return what turns a leading score into a latent, what turns that back, and the posterior's log variance.

        For a variance v and a noise variance s², they are √(v − s²) / v, √(v − s²) and log(s² / v).
        """
        variances = self.variances[:size].clamp(min=4 * self.noise_variance)
        scale = (variances - self.noise_variance).sqrt()
        return scale / variances, scale, (self.noise_variance / variances).log()


def largest_variances(axes: Tensor, moments: Iterable[Tensor]) -> Tensor:
    """Return the largest variance that any of `moments` gives each axis.

    A direction that the training frames barely span is not small in other people, whose latents would explode along it.
    """
    return torch.stack([(axes @ moment * axes).sum(dim=1) for moment in moments]).amax(dim=0)


def regional_closed_form(training: Rows, validation: Rows, components: int) -> ProbabilisticPCA:
    """Fit the closed form to frames of regions. `validation` only bounds the variances from below."""
    moments = [
        second_moment(frames[rows] for rows in torch.arange(len(frames)).split(_BATCH))
        for frames in (training, validation)
        if len(frames)
    ]
    axes, features = principal_axes(moments[0], components), len(moments[0])
    # The surface's loss adds two hemispheres, so a region's error is doubled, and one β serves both.
    return ProbabilisticPCA(axes, axes, largest_variances(axes, moments), KL_WEIGHT * features / 4)


class LinearCoder(FrameCoder):
    """The linear model is the closed form alone, as one matrix each way."""

    cpu_batch = 1024
    encoder: Tensor
    decoder: Tensor

    def __init__(self, features: int, latent_size: int) -> None:
        super().__init__()
        self.latent_size = latent_size
        for name in ("encoder", "decoder"):
            self.register_buffer(name, torch.empty(latent_size, features))

    @classmethod
    def of(cls, solution: ProbabilisticPCA, size: int) -> Self:
        coder, (to_latent, to_score, _) = cls(solution.analysis.shape[1], size), solution.gains(size)
        coder.encoder = (solution.analysis[:size] * to_latent[:, None]).contiguous()
        coder.decoder = (solution.synthesis[:size] * to_score[:, None]).contiguous()
        return coder

    def mean(self, frames: Tensor) -> Tensor:
        return frames @ self.encoder.T

    def decode(self, latents: Tensor) -> Tensor:
        return latents @ self.decoder
