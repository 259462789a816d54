"""This is the convolutional β-VAE of Kim et al. (2021), which sees a frame as two 192 × 192 images."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_manifold.models.devices import on_each_core
from bids_manifold.models.frames import FrameVAE
from bids_manifold.models.winograd import WinogradLayer

SIZE = 192
CHANNELS = (64, 128, 128, 256, 256)
BOTTLENECK = (256, 6, 6)
_MIDDLE_SIZES = (48, 24, 12, 6)


def _wrap(images: Tensor, rows: int) -> Tensor:
    """Pad circularly along azimuth. Joining as channels-last rows is a plain copy, which `pad` is not."""
    pixels = images.permute(0, 2, 3, 1)
    return torch.cat([pixels[:, -rows:], pixels, pixels[:, :rows]], dim=1).permute(0, 3, 1, 2)


def _both(left: nn.Module, right: nn.Module) -> tuple[Tensor, ...]:
    """Return the weight and bias of one grouped convolution that does the work of both hemispheres' layers."""
    return tuple(torch.cat([left.get_parameter(name), right.get_parameter(name)]) for name in ("weight", "bias"))


def _in_parts(function: Callable[[Tensor], Tensor], rows: Tensor, size: int) -> Tensor:
    return torch.cat([function(part) for part in rows.split(size)])


def _on_each_core(function: Callable[[Tensor], Tensor], rows: Tensor, width: int) -> Tensor:
    """Apply `function`, which gives rows of this `width`, to 16 rows at a time."""
    results = rows.new_empty((len(rows), width))

    @torch.inference_mode()
    def work(starts: Iterator[int]) -> None:
        for start in starts:
            results[start : start + 16] = function(rows[start : start + 16])

    on_each_core(work, range(0, len(rows), 16))
    return results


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

    @torch.no_grad()
    def with_kaiming_weights(self) -> Self:
        """Set the biases to 0, draw the weights from Kaiming's normal distribution, and return the network."""
        for name, parameter in self.named_parameters():
            values = torch.zeros(parameter.shape)
            parameter.copy_(values if name.endswith("bias") else nn.init.kaiming_normal_(values))
        return self

    def with_grid(self, grid: Mapping[str, Any]) -> Self:
        """Set the indices from the arrays of a `cortex.grid.Grid`, and return the network."""
        self.load_state_dict({name: torch.tensor(array) for name, array in grid.items()}, strict=False)
        return self

    def images(self, frames: Tensor) -> Tensor:
        return frames.index_select(1, self.pixel_source.flatten()).view(-1, 2, SIZE, SIZE)

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Wrapping 3 + 2 rows makes the first layer produce the next one's padding, which saves the largest copy."""
        images = _wrap(self.images(frames), 5)
        weight, bias = _both(self.ConvL, self.ConvR)
        hidden = functional.conv2d(images, weight, bias, stride=2, padding=(0, 3), groups=2).relu_()
        for depth, layer in enumerate(self.EncConvs):
            hidden = layer(_wrap(hidden, 1) if depth else hidden).relu_()
        mean, log_variance = self.fc1(hidden.flatten(1)).chunk(2, dim=1)
        return mean, log_variance

    @torch.inference_mode()
    def means(self, frames: Tensor) -> Tensor:
        """Return the means that `encode` gives. On a CPU, every core takes whole batches, in fewer multiplications.

        The first layer runs twice as fast on four channels of half the size, and the others use Winograd's algorithm.
        The smaller a layer's images, the more frames it takes at once, so that its products are large but stay cached.
        """
        if frames.device.type != "cpu":
            return super().means(frames)
        sources = functional.pad(self.pixel_source[:, torch.arange(-3, SIZE + 3) % SIZE], (3, 3), value=-1)
        sources = functional.pixel_unshuffle(sources, 2).permute(1, 2, 0).flatten()
        weight, bias = _both(self.ConvL, self.ConvR)
        weight = functional.pixel_unshuffle(weight, 2).contiguous(memory_format=torch.channels_last)
        second, third, fourth, fifth = map(WinogradLayer, self.EncConvs, _MIDDLE_SIZES, strict=True)
        padding, sources = sources < 0, sources.clamp(min=0)

        def of_one(frame: Tensor) -> Tensor:
            image = frame[0].index_select(0, sources).masked_fill_(padding, 0).view(1, SIZE // 2 + 3, -1, 8)
            return second(functional.conv2d(image.permute(0, 3, 1, 2), weight, bias, groups=2).relu_())

        def of_four(batch: Tensor) -> Tensor:
            return third(_in_parts(of_one, batch, 1))

        def of_sixteen(batch: Tensor) -> Tensor:
            return fifth(fourth(_in_parts(of_four, batch, 4))).flatten(1)

        mean_weight, mean_bias = self.fc1.weight[: self.latent_size], self.fc1.bias[: self.latent_size]
        return functional.linear(_on_each_core(of_sixteen, frames, self.fc1.in_features), mean_weight, mean_bias)

    def _bottleneck_of(self, latents: Tensor) -> Tensor:
        return self.fc2(latents).relu().view(-1, *BOTTLENECK)

    def _last_layer(self, hidden: Tensor) -> Tensor:
        weight, bias = _both(self.tConvL, self.tConvR)
        # With one channel out, a transposed convolution is slow. An ordinary one gives each 2 × 2 block of its pixels.
        taps = functional.pixel_unshuffle(weight, 2).unflatten(0, (2, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        blocks = functional.conv2d(_wrap(hidden, 2), taps, bias.repeat_interleave(4), padding=(0, 2), groups=2)
        return functional.pixel_shuffle(blocks, 2)[:, :, 1:-1, 1:-1]

    def _vertices(self, images: Tensor) -> Tensor:
        return images.flatten(1).index_select(1, self.vertex_pixel)

    def decoded_images(self, latents: Tensor) -> Tensor:
        hidden = self._bottleneck_of(latents)
        for layer in self.DecConvs:
            hidden = layer(_wrap(hidden, 1)).relu_()
        return self._last_layer(hidden)

    def decode(self, latents: Tensor) -> Tensor:
        return self._vertices(self.decoded_images(latents))

    @torch.inference_mode()
    def reconstructions(self, latents: Tensor) -> Tensor:
        """Return what `decode` gives. On a CPU, it goes the way of `means` in reverse."""
        if latents.device.type != "cpu":
            return super().reconstructions(latents)
        first, second, third, fourth = map(WinogradLayer, self.DecConvs, _MIDDLE_SIZES[::-1], strict=True)

        def of_one(hidden: Tensor) -> Tensor:
            return self._vertices(self._last_layer(fourth(hidden)))

        def of_four(hidden: Tensor) -> Tensor:
            return _in_parts(of_one, third(hidden), 1)

        def of_sixteen(hidden: Tensor) -> Tensor:
            return _in_parts(of_four, second(first(hidden)), 4)

        return _on_each_core(of_sixteen, self._bottleneck_of(latents), len(self.vertex_pixel))

    def squared_error(self, latents: Tensor, frames: Tensor) -> Tensor:
        error = (self.decoded_images(latents) - self.images(frames)) * self.mask
        return error.square().mean(dim=(2, 3)).sum(dim=1)
