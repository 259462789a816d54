"""This module applies the encoder's middle layers on a CPU, with 25/64 of the multiplications.

A 4 × 4 convolution of stride 2 is a 2 × 2 one over blocks of 2 × 2 pixels, so Winograd's F(4×4, 2×2) gives a tile of 16
outputs from 25 matrix products. Larger tiles would lose a digit. It pays only if nothing is allocated for each batch.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# Infinity is the last point. The first is 1, whose product reaches every output alike and so can carry the bias.
_POINTS = (1, -1, 0, 2)


def _evaluation(terms: int, tile: int) -> Tensor:
    """Return the matrix that takes a polynomial's coefficients to its values at the points."""
    finite = torch.tensor(_POINTS[:tile], dtype=torch.double)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.double)[-1:]])


class WinogradLayer:
    """This layer applies a convolution that wraps its rows and pads its columns, and then a ReLU.

    Its input and output are pixels × channels. `layout` is frames × rows × columns, and gives every pixel's row in the
    input. `output_layout` does the same for the output.
    """

    def __init__(self, layer: nn.Conv2d, layout: Tensor) -> None:
        frames, size = len(layout), layout.shape[1] // 2
        self.tile = tile = 3 if size % 4 else 4
        self.inward = _evaluation(tile + 1, tile).inverse().T.float().contiguous()
        self.outward = _evaluation(tile, tile).T.float().contiguous()
        taps = layer.weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).permute(2, 4, 3, 5, 1, 0).reshape(4, -1)
        two_taps = _evaluation(2, tile).float()
        self.weights = (torch.kron(two_taps, two_taps) @ taps).view((tile + 1) ** 2, -1, layer.out_channels)
        self.bias = layer.get_parameter("bias")

        padded = functional.pad(layout[:, torch.arange(-1, 2 * size + 1) % (2 * size)], (1, 1), value=-1)
        tiles = padded.view(frames, size + 1, 2, size + 1, 2).unfold(1, tile + 1, tile).unfold(3, tile + 1, tile)
        sources = tiles.permute(5, 6, 0, 1, 3, 2, 4).flatten()
        self.sources, self.padding = sources.clamp(min=0), (sources < 0).nonzero()[:, 0]
        outputs = torch.arange(frames * size**2).view(tile, tile, frames, size // tile, size // tile)
        self.output_layout = outputs.permute(2, 3, 0, 4, 1).reshape(frames, size, size)
        self.buffer_size = len(sources) * layer.in_channels

    def __call__(self, pixels: Tensor, one: Tensor, other: Tensor) -> Tensor:
        """`one` and `other` are flat buffers of `buffer_size` or more. The result lies in `other`, as `pixels` may."""
        tile, points, (_, inputs, outputs) = self.tile, self.tile + 1, self.weights.shape
        tiles = self.buffer_size // inputs // points**2

        def part(buffer: Tensor, *shape: int) -> Tensor:
            return buffer[: torch.Size(shape).numel()].view(shape)

        gathered = torch.index_select(pixels, 0, self.sources, out=part(one, len(self.sources), inputs // 4))
        gathered.index_fill_(0, self.padding, 0)
        torch.mm(self.inward, gathered.view(points, -1), out=part(other, points, points * tiles * inputs))
        shape = points, points, tiles * inputs
        torch.bmm(self.inward.expand(points, -1, -1), part(other, *shape), out=part(one, *shape))
        products = part(other, points**2, tiles, outputs)
        # numpy does the large products, since PyTorch's library runs at half the speed on some of AMD's processors.
        np.matmul(part(one, points**2, tiles, inputs).numpy(), self.weights.numpy(), out=products.numpy())
        products[0] += self.bias
        rows = torch.mm(self.outward, products.view(points, -1), out=part(one, tile, points * tiles * outputs))
        result = part(other, tile, tile, tiles * outputs)
        torch.bmm(self.outward.expand(tile, -1, -1), rows.view(tile, points, -1), out=result)
        return result.relu_().view(-1, outputs)
