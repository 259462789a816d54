"""This module applies the convolutional VAE's middle layers on a CPU, with 25/64 of the multiplications.

A 4 × 4 convolution of stride 2 is a 2 × 2 one over blocks of 2 × 2 pixels, so Winograd's F(4×4, 2×2) gives a tile of 16
outputs from 25 matrix products. Larger tiles would lose a digit. One sparse matrix takes the pixels to those products'
factors, and another takes the products to the outputs. A transposed convolution is the same in reverse.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0, 1, -1, 2)  # Infinity is the last point.


class _Sparse(NamedTuple):
    """This matrix has its rows compressed. `embedding_bag` multiplies by it, gathering and adding in one pass."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor) -> Self:
        """The three are broadcast to list the entries. One whose row or column is -1 is left out."""
        entries = torch.broadcast_tensors(rows.int(), columns.int(), values.float())
        rows, columns, values = (each.flatten() for each in entries)
        present = ((rows >= 0) & (columns >= 0)).nonzero()[:, 0]
        rows, order = rows[present].sort(stable=True)
        row_starts = functional.pad(rows.bincount().cumsum(0), (1, -1)).int()
        return cls(columns[present[order]], row_starts, values[present[order]])

    def __matmul__(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns, dense, self.row_starts, mode="sum", per_sample_weights=self.values
        )


def _evaluation(terms: int, tile: int) -> Tensor:
    """Return the matrix that takes the coefficients of a polynomial in two variables to its values at the points."""
    finite = torch.tensor(_POINTS[:tile], dtype=torch.double)[:, None] ** torch.arange(terms)
    one_variable = torch.cat([finite, torch.eye(terms, dtype=torch.double)[-1:]])
    return torch.kron(one_variable, one_variable)


@cache
def _transforms(frames: int, size: int, tile: int, is_transposed: bool) -> tuple[_Sparse, _Sparse]:
    """Return the matrices before and after the products, for a layer whose smaller image is `size` pixels wide."""
    points = tile + 1
    large = torch.arange(frames * 4 * size**2).view(frames, 2 * size, -1)
    large = functional.pad(large[:, torch.arange(-1, 2 * size + 1) % (2 * size)], (1, 1), value=-1)
    large = large.view(frames, size + 1, 2, size + 1, 2).unfold(1, points, tile).unfold(3, points, tile)
    large = large.permute(0, 1, 3, 2, 4, 5, 6).reshape(-1, 4, points**2)
    small = torch.arange(frames * size**2).view(frames, size, -1).unfold(1, tile, tile).unfold(2, tile, tile)
    small = small.reshape(-1, 1, tile**2)

    def entries(pixels: Tensor, transform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`pixels` is tiles × a block's pixels × a tile's blocks, and `transform` is points × a tile's blocks."""
        factors = torch.arange(pixels[..., 0].numel() * points**2).view(len(pixels), points**2, -1).mT
        point, block = (transform.abs() > 1e-9).nonzero().T
        return factors[..., point], pixels[..., block], transform[point, block]

    sides = [entries(large, _evaluation(points, tile).inverse().T), entries(small, _evaluation(tile, tile))]
    before, (products, pixels, values) = sides[::-1] if is_transposed else sides
    return _Sparse.of(*before), _Sparse.of(pixels, products, values)


class WinogradLayer:
    """This layer applies a convolution, or a transposed one, that wraps its rows and pads its columns, and a ReLU.

    `size` is the width of the smaller of its input and output. Both are fastest with their channels last in memory.
    """

    def __init__(self, layer: nn.Module, size: int) -> None:
        self.size, self.tile, self.is_transposed = size, 3 if size % 4 else 4, isinstance(layer, nn.ConvTranspose2d)
        weight, self.bias = layer.get_parameter("weight"), layer.get_parameter("bias")
        taps = weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).permute(2, 4, 3, 5, 1, 0).reshape(4, -1)
        weights = (_evaluation(2, self.tile).float() @ taps).view((self.tile + 1) ** 2, -1, len(weight))
        self.weights = (weights.mT if self.is_transposed else weights).numpy()

    def __call__(self, images: Tensor) -> Tensor:
        before, after = _transforms(len(images), self.size, self.tile, self.is_transposed)
        (points, inputs, outputs), width = self.weights.shape, self.size * (2 if self.is_transposed else 1)
        factors = (before @ images.permute(0, 2, 3, 1).flatten(0, 2).contiguous()).view(-1, points, inputs)
        products = factors.new_empty(len(factors), points, outputs)
        # numpy does the large products, since PyTorch's library runs at half the speed on some of AMD's processors.
        np.matmul(factors.transpose(0, 1).numpy(), self.weights, out=products.transpose(0, 1).numpy())
        pixels = (after @ products.view(-1, len(self.bias))).add_(self.bias).relu_()
        return pixels.view(len(images), width, width, -1).permute(0, 3, 1, 2)
