"""This module makes participants' arrays when they are needed, so that a large cohort is never held in memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bids_manifold.workers import in_threads

HELD_BYTES = 2**29
# What a statistic costs for each participant is spent on a bundle of them, once there are more than this many.
MOST_BUNDLES = 100
_DRAWS_IN_CACHE = 96
_COLUMNS_IN_CACHE = 4096


def _multiply_into(totals: np.ndarray, weights: np.ndarray, values: np.ndarray, is_added: bool) -> None:
    """Multiply a few columns at a time, so that their product is still in the cache when it is added.

    The threads are this package's. The linear algebra library's own would spin afterwards, and hold up the next step.
    """

    def multiply(start: int) -> None:
        columns = slice(start, start + _COLUMNS_IN_CACHE)
        if is_added:
            totals[:, columns] += weights @ values[:, columns]
        else:
            np.matmul(weights, values[:, columns], out=totals[:, columns])

    in_threads(multiply, range(0, values.shape[1], _COLUMNS_IN_CACHE))


def bundles(members: np.ndarray) -> list[np.ndarray]:
    """Cut the members into at most MOST_BUNDLES runs of nearly equal length. Up to that many, each is alone."""
    return np.array_split(members, min(len(members), MOST_BUNDLES))


class Lazy[Item](Sequence[Item]):
    """This sequence calls `make` with an item's position every time that the item is read."""

    def __init__(self, make: Callable[[int], Item], count: int) -> None:
        self._make, self._count = make, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: Any) -> Any:
        return self._make(range(self._count)[number])

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(self._count))


class Stack(Lazy[np.ndarray]):
    """A stack is participants × frames × latents. It is held if it fits in HELD_BYTES, and else made on every pass."""

    def __init__(self, make: Callable[[int], np.ndarray], count: int, frames: int, latents: int) -> None:
        super().__init__(make, count)
        self.frames, self.latents = frames, latents
        self._capacity = max(HELD_BYTES // max(4 * frames * latents, 1), 1)
        self._held = self._block(range(count)) if count <= self._capacity else None

    def _block(self, numbers: range) -> np.ndarray:
        block = np.empty((len(numbers), self.frames, self.latents), np.float32)
        for row, number in zip(block, numbers, strict=True):
            row[:] = self._make(number)
        return block

    def _blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the participants a block at a time, each block with the position of its first."""
        if self._held is not None:
            yield 0, self._held
            return
        for start in range(0, len(self), size := max(self._capacity // 4, 1)):
            yield start, self._block(range(len(self))[start : start + size])

    def __getitem__(self, number: Any) -> Any:
        return super().__getitem__(number) if self._held is None else self._held[number]

    def sum_of(self, members: np.ndarray) -> np.ndarray:
        total = np.zeros((self.frames, self.latents), np.float32)
        for member in members:
            total += self[member]
        return total

    def bundled(self, rng: np.random.Generator) -> Stack:
        """Return the sums of random `bundles` of the participants, or this stack if it has no more than that.

        Flipping the signs of whole bundles is as exact a test as flipping each participant's, and far less work.
        """
        if len(self) <= MOST_BUNDLES:
            return self
        dealt = bundles(rng.permutation(len(self)))
        return Stack(lambda number: self.sum_of(dealt[number]), len(dealt), self.frames, self.latents)

    def batches(self, draws: np.ndarray) -> Iterator[np.ndarray]:
        """Split the draws into batches whose `totals` fit in memory."""
        size = self._capacity if self._held is None else min(self._capacity, _DRAWS_IN_CACHE)
        return (draws[start : start + size] for start in range(0, len(draws), size))

    def totals(self, weights: np.ndarray, frames: slice = slice(None)) -> np.ndarray:
        """Return weighted sums over participants, as draws × frames × latents. `weights` is draws × participants."""
        weights = weights.astype(np.float32)
        shape = len(weights), len(range(self.frames)[frames]), self.latents
        totals = np.empty((len(weights), shape[1] * self.latents), np.float32)
        for start, block in self._blocks():
            factors = weights[:, start : start + len(block)], block[:, frames].reshape(len(block), -1)
            _multiply_into(totals, *factors, is_added=start > 0)
        return totals.reshape(shape)

    @cached_property
    def total(self) -> np.ndarray:
        """Return the sum over participants, as frames × latents."""
        return self.totals(np.ones((1, len(self))))[0]
