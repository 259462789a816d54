"""An encoder maps a window to its context's posterior: the means, and then the SDs before their softplus."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_manifold.models.context.base import WindowBatch
from bids_manifold.models.context.paper import Widths

BLOCKS = 5


class RecurrentEncoder(nn.Module):
    def __init__(self, channels: int, size: int, widths: Widths) -> None:
        super().__init__()
        self.mlp = widths.mlp(channels, widths.mlp_width)
        self.gru = nn.GRU(widths.mlp_width, widths.gru_width, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * widths.gru_width, 2 * size)

    def forward(self, batch: WindowBatch, frames: Tensor) -> Tensor:
        return self.output(torch.cat(tuple(self.gru(self.mlp(frames))[1]), dim=1))


class ResidualBlock(nn.Module):
    """This block halves the number of samples, or doubles it."""

    def __init__(self, width: int, dropout: float, halving: bool) -> None:
        super().__init__()
        self.halving = halving
        resize = nn.Conv1d(width, width, 3, 2, 1) if halving else nn.ConvTranspose1d(width, width, 4, 2, 1)
        self.change = nn.Sequential(resize, nn.GELU(), nn.Dropout(dropout), nn.Conv1d(width, width, 3, 1, 1))

    def forward(self, hidden: Tensor) -> Tensor:
        same = functional.avg_pool1d(hidden, 2, ceil_mode=True) if self.halving else hidden.repeat_interleave(2, dim=2)
        return same + self.change(hidden)


class ConvolutionalEncoder(nn.Module):
    def __init__(self, channels: int, size: int, widths: Widths) -> None:
        super().__init__()
        self.mlp = widths.mlp(channels, widths.mlp_width)
        self.blocks = nn.Sequential(*(ResidualBlock(widths.mlp_width, widths.dropout, True) for _ in range(BLOCKS)))
        self.output = nn.Linear(widths.mlp_width, 2 * size)

    def forward(self, batch: WindowBatch, frames: Tensor) -> Tensor:
        return self.output(self.blocks(self.mlp(frames).mT).mean(dim=2))


ENCODERS = {"gru": RecurrentEncoder, "conv": ConvolutionalEncoder}
