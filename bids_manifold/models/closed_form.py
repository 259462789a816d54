"""Probabilistic PCA is the frame encoder's closed form. It initialises the networks, or serves as a linear encoder."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bids_manifold.models.frames import FrameCoder

# Weights that the closed form does not use get this share of Kaiming's scale, so that gradients reach them.
UNUSED_WEIGHT_SCALE = 0.003


def second_moment(batches: Iterable[Tensor]) -> Tensor:
    """Return the mean outer product of the rows of `batches`."""
    batches = iter(batches)
    first = next(batches)
    total, rows = first.T @ first, len(first)
    for batch in batches:
        total.addmm_(batch.T, batch)
        rows += len(batch)
    return total / rows


def principal_axes(covariance: Tensor, count: int) -> Tensor:
    """Return the `count` leading eigenvectors as rows, each with its largest loading positive."""
    device, covariance = covariance.device, covariance.cpu()  # Metal has neither float64 nor these factorisations.
    if len(covariance) > 8 * count:
        axes = torch.svd_lowrank(covariance, q=2 * count, niter=4)[0][:, :count].T
    else:
        axes = torch.linalg.eigh(covariance.double())[1].flip(1)[:, :count].T.float()
    return (axes * axes.gather(1, axes.abs().argmax(dim=1, keepdim=True)).sign()).to(device)


class ProbabilisticPCA(NamedTuple):
    """This linear VAE minimises the loss. Its encoder is latent size × features, and its decoder the reverse."""

    encoder: Tensor
    decoder: Tensor
    log_variance: Tensor


def probabilistic_pca(axes: Tensor, moments: list[Tensor], noise_variance: float) -> ProbabilisticPCA:
    """Scale each axis by the largest variance that any of `moments` gives it.

    A direction that the training frames barely span is not small in other people, whose latents would explode along it.
    For an axis u with variance v, and noise variance s², the decoder is √(v − s²) u, the encoder is √(v − s²) u / v,
    and the posterior variance is s² / v.
    """
    variances = torch.stack([(axes @ moment * axes).sum(dim=1) for moment in moments])
    variance = variances.amax(dim=0).clamp(min=4 * noise_variance)
    scale = (variance - noise_variance).sqrt()
    return ProbabilisticPCA(axes * (scale / variance)[:, None], axes.T * scale, (noise_variance / variance).log())


def signed_pairs(weight: Tensor, dim: int) -> Tensor:
    """Stack (+w, −w) along `dim`. Such a pair carries a signal through ReLU, since relu(x) − relu(−x) = x."""
    return torch.cat([weight, -weight], dim=dim)


@torch.no_grad()
def initialise_kaiming(network: nn.Module, scale: float = 1.0) -> None:
    """Set the biases to 0, and draw the weights from Kaiming's normal distribution times `scale`."""
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.zero_()
        else:
            parameter.copy_(nn.init.kaiming_normal_(torch.empty(parameter.shape)) * scale)


class LinearCoder(FrameCoder):
    """`--frame-model linear` keeps the closed form alone, as one matrix each way."""

    cpu_batch = 1024
    encoder: Tensor
    decoder: Tensor

    def __init__(self, features: int, latent_size: int) -> None:
        super().__init__()
        self.latent_size = latent_size
        for name in ("encoder", "decoder"):
            self.register_buffer(name, torch.empty(latent_size, features))

    @classmethod
    def of(cls, solution: ProbabilisticPCA) -> LinearCoder:
        coder = cls(*solution.decoder.shape)
        coder.encoder, coder.decoder = solution.encoder.contiguous(), solution.decoder.T.contiguous()
        return coder

    def mean(self, frames: Tensor) -> Tensor:
        return frames @ self.encoder.T

    def decode(self, latents: Tensor) -> Tensor:
        return latents @ self.decoder
