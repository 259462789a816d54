"""The context models share their input and their interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

BATCH = 256


class WindowBatch(NamedTuple):
    """`values` is windows × samples × channels. `kept` is windows × samples, and is false for a censored sample."""

    values: Tensor
    kept: Tensor

    def standardised(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the windows z-scored over their kept samples, with the means and the SDs."""
        weights = (self.kept / self.kept.sum(dim=1, keepdim=True)).unsqueeze(1)
        mean = weights @ self.values
        centred = self.values - mean
        deviation = (weights @ centred.square() + 1e-5).sqrt()
        return centred / deviation, mean, deviation

    def with_noise(self, sd: float) -> WindowBatch:
        return self._replace(values=self.values + sd * torch.randn_like(self.values)) if sd else self


class WindowRows:
    """Overlapping windows are held as row numbers into the samples that they share."""

    def __init__(self, samples: Tensor, kept: Tensor, rows: Tensor) -> None:
        self.samples, self.kept, self.rows = samples, kept, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, windows: Tensor) -> WindowBatch:
        rows = self.rows[windows]
        return WindowBatch(self.samples[rows], self.kept[rows])


class ContextModel(nn.Module, ABC):
    """A context has `context_size` states and then `trait_size` traits. Only the default variant has traits."""

    def __init__(self, context_size: int, trait_size: int, local_size: int) -> None:
        super().__init__()
        self.context_size, self.trait_size, self.local_size = context_size, trait_size, local_size

    @abstractmethod
    def context(self, batch: WindowBatch) -> Tensor:
        """Return the posterior means, windows × (context size + trait size)."""

    @abstractmethod
    def local(self, batch: WindowBatch) -> Tensor:
        """Return the posterior means, windows × samples × local size. That size is 0 for a model without locals."""

    @abstractmethod
    def decode(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        """Return windows × samples × channels, in SDs of the window. Locals that are not given are drawn."""

    def batches(self, run: WindowRows) -> Iterator[WindowBatch]:
        """Yield one run's windows, as `context` and `local` take them."""
        return (run[rows] for rows in torch.arange(len(run)).split(BATCH))

    @torch.inference_mode()
    def embed(self, run: WindowRows) -> Tensor:
        """Return the context of each of one run's windows."""
        if not len(run):
            return run.samples.new_empty((0, self.context_size + self.trait_size))
        return torch.cat([self.context(batch) for batch in self.batches(run)])
