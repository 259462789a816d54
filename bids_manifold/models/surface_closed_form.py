"""The closed form of a surface is probabilistic PCA of its two images, which a few thousand frames must determine.

The images are first reduced in stages, each of which keeps the principal components of blocks of 2 × 2.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bids_manifold.models.closed_form import ProbabilisticPCA, largest_variances, principal_axes, second_moment
from bids_manifold.models.convolutional import SIZE
from bids_manifold.models.frames import KL_WEIGHT
from bids_manifold.models.training import Rows

# Each stage after the first keeps this many signals of a block. The last leaves 6 × 6 blocks.
_SIGNALS = (64, 64, 128, 128)
_BLOCKS = (6, 6)
# This is the width of a block of the last stage, so that a pattern can land anywhere within it.
_MAX_SHIFT = 32
_BLOCK_FRAMES = 256
_COPIES = 8192
_COPIES_PER_FRAME = 16
_BATCH = 128
# The copies stand for a prior worth this many frames, so their weight fades as the sample grows.
_PRIOR_FRAMES = 150


def _displaced(images: Tensor) -> Tensor:
    """Return shifted copies, half of them with the hemispheres swapped. They add plausible patterns to the sample."""
    shifts = torch.randint(-_MAX_SHIFT, _MAX_SHIFT + 1, (len(images), 2)).tolist()
    swaps = torch.randint(2, (len(images),)).tolist()
    columns = torch.arange(SIZE, device=images.device)
    copies = [
        image.roll((swap, rows), (0, 1)).index_select(2, (columns + sideways).clamp(0, SIZE - 1))
        for image, swap, (rows, sideways) in zip(images, swaps, shifts, strict=True)
    ]
    return torch.stack(copies)


def _blocks(signals: Tensor) -> Tensor:
    """Regroup frames × rows × columns × signals into half the rows and columns with four times the signals."""
    return signals.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 5, 2, 4).flatten(3)


def _block_axes(images: Tensor) -> list[Tensor]:
    """Return the signals that every stage keeps, as rows over its input's blocks. The first keeps every pixel."""
    axes = [torch.eye(8, device=images.device)]
    signals = _blocks(images.permute(0, 2, 3, 1))
    for count in _SIGNALS:
        blocks = _blocks(signals)
        axes.append(principal_axes(second_moment([blocks.flatten(0, 2)]), min(count, blocks.shape[-1])))
        signals = blocks @ axes[-1].T
    return axes


def _bottleneck(images: Tensor, axes: list[Tensor]) -> Tensor:
    for layer in axes:
        images = functional.conv2d(images, layer.view(len(layer), -1, 2, 2), stride=2)
    return images.flatten(1)


def _over_pixels(weights: Tensor, axes: list[Tensor]) -> Tensor:
    """Turn rows over the bottleneck into rows over both images. This is the transpose of `_bottleneck`."""
    images = weights.reshape(len(weights), -1, *_BLOCKS)
    for layer in reversed(axes):
        images = functional.conv_transpose2d(images, layer.view(len(layer), -1, 2, 2), stride=2)
    return images.flatten(1)


def surface_closed_form(training: Rows, validation: Rows, components: int, grid: Mapping[str, Any]) -> ProbabilisticPCA:
    """Fit the closed form to `training`, on the arrays of a `cortex.grid.Grid`. `validation` only bounds the variances.

    A vertex's pixels are summed on the CPU, which adds them in a fixed order, as a GPU need not.
    """
    count, sample = len(training), training[torch.randperm(len(training))[:_BLOCK_FRAMES]]
    pixel_source = torch.tensor(grid["pixel_source"], dtype=torch.int64).flatten()
    on_device = pixel_source.to(sample.device)

    def images(frames: Tensor) -> Tensor:
        return frames.index_select(1, on_device).view(-1, 2, SIZE, SIZE)

    sampled = images(sample)
    axes = _block_axes(torch.cat([sampled, _displaced(sampled)]))

    def moment(frames: Rows, rows: Tensor, change: Callable[[Tensor], Tensor] = lambda images: images) -> Tensor:
        return second_moment(_bottleneck(change(images(frames[batch])), axes) for batch in rows.split(_BATCH))

    seen = moment(training, torch.arange(count))
    copies = moment(training, torch.randint(count, (min(_COPIES, _COPIES_PER_FRAME * count),)), _displaced)
    unseen = [moment(validation, torch.arange(len(validation)))] if len(validation) else []
    directions = principal_axes(seen + copies * (_PRIOR_FRAMES / count), components)
    maps, variances = _over_pixels(directions, axes).cpu(), largest_variances(directions, [seen, copies, *unseen])
    analysis = torch.zeros(components, sample.shape[1]).index_add_(1, pixel_source, maps)
    synthesis = maps.index_select(1, torch.tensor(grid["vertex_pixel"], dtype=torch.int64))
    return ProbabilisticPCA(analysis.to(sample.device), synthesis.to(sample.device), variances, KL_WEIGHT * SIZE**2 / 2)
