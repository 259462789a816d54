"""The convolutional β-VAE of Kim et al. (2021), on two 192 × 192 images a frame."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_manifold.models.frames import FrameVAE

SIZE = 192
CHANNELS = (64, 128, 128, 256, 256)
BOTTLENECK = (256, 6, 6)


def _wrap(images: Tensor, rows: int) -> Tensor:
    """Pad circularly along azimuth. Joining as channels-last rows is a plain copy, which `pad` is not."""
    pixels = images.permute(0, 2, 3, 1)
    return torch.cat([pixels[:, -rows:], pixels, pixels[:, :rows]], dim=1).permute(0, 3, 1, 2)


class ConvolutionalVAE(FrameVAE):
    """The layers bear the names of the published checkpoint. The grid's indices travel with the weights."""

    cpu_batch = 8
    pixel_source: Tensor
    vertex_pixel: Tensor
    mask: Tensor

    def __init__(self, features: int, latent_size: int) -> None:
        super().__init__()
        self.latent_size = latent_size
        self.register_buffer("pixel_source", torch.zeros((2, SIZE, SIZE), dtype=torch.int64))
        self.register_buffer("vertex_pixel", torch.zeros(features, dtype=torch.int64))
        self.register_buffer("mask", torch.zeros((2, SIZE, SIZE), dtype=torch.bool))

        half, flat = CHANNELS[0] // 2, torch.Size(BOTTLENECK).numel()
        self.ConvL, self.ConvR = (nn.Conv2d(1, half, 8, 2) for _ in "LR")
        self.EncConvs = nn.ModuleList(nn.Conv2d(a, b, 4, 2, (0, 1)) for a, b in pairwise(CHANNELS))
        self.fc1 = nn.Linear(flat, 2 * latent_size)
        self.fc2 = nn.Linear(latent_size, flat)
        self.DecConvs = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, (3, 1)) for a, b in pairwise(CHANNELS[::-1]))
        self.tConvL, self.tConvR = (nn.ConvTranspose2d(half, 1, 8, 2) for _ in "LR")
        for weight in (*self.EncConvs.parameters(), *self.DecConvs.parameters()):
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)

    def images(self, frames: Tensor) -> Tensor:
        return frames.index_select(1, self.pixel_source.flatten()).view(-1, 2, SIZE, SIZE)

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        # Wrapping 3 + 2 rows here makes the first layer produce the next one's padding, which saves the largest copy.
        images = _wrap(self.images(frames), 5)
        weight = torch.cat([self.ConvL.weight, self.ConvR.weight])
        bias = torch.cat([self.ConvL.get_parameter("bias"), self.ConvR.get_parameter("bias")])
        hidden = functional.conv2d(images, weight, bias, stride=2, padding=(0, 3), groups=2).relu_()
        for depth, layer in enumerate(self.EncConvs):
            hidden = layer(_wrap(hidden, 1) if depth else hidden).relu_()
        mean, log_variance = self.fc1(hidden.flatten(1)).chunk(2, dim=1)
        return mean, log_variance

    def decoded_images(self, latents: Tensor) -> Tensor:
        hidden = self.fc2(latents).relu().view(-1, *BOTTLENECK)
        for layer in self.DecConvs:
            hidden = layer(_wrap(hidden, 1)).relu_()
        weight = torch.cat([self.tConvL.weight, self.tConvR.weight])
        bias = torch.cat([self.tConvL.get_parameter("bias"), self.tConvR.get_parameter("bias")])
        return functional.conv_transpose2d(_wrap(hidden, 2), weight, bias, stride=2, padding=(7, 3), groups=2)

    def decode(self, latents: Tensor) -> Tensor:
        return self.decoded_images(latents).flatten(1).index_select(1, self.vertex_pixel)

    def squared_error(self, latents: Tensor, frames: Tensor) -> Tensor:
        error = (self.decoded_images(latents) - self.images(frames)) * self.mask
        return error.square().mean(dim=(2, 3)).sum(dim=1)
