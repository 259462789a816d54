"""The mean trajectory of participants who saw one stimulus.

A trajectory is frames × latents, with a row of NaN for a censored frame. Lengths may differ.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class MeanTrajectory(NamedTuple):
    participants: np.ndarray  # how many stand behind each frame
    mean: np.ndarray
    speed: np.ndarray  # latent units a second, since the previous frame


def steps(trajectory: np.ndarray) -> np.ndarray:
    """The change since the previous frame: NaN at the start and across a gap."""
    return np.diff(trajectory, axis=0, prepend=np.nan)


def speed(changes: np.ndarray, tr: float) -> np.ndarray:
    return np.linalg.norm(changes, axis=1) / tr


def _mean_of_present(trajectories: Iterable[np.ndarray], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    total, count = np.zeros(shape), np.zeros(shape[0], int)
    for trajectory in trajectories:
        total[: len(trajectory)] += np.nan_to_num(trajectory)
        count[: len(trajectory)] += ~np.isnan(trajectory[:, 0])
    return count, total / np.where(count, count, np.nan)[:, None]


def mean_trajectory(trajectories: Sequence[np.ndarray], tr: float) -> MeanTrajectory:
    shape = max(map(len, trajectories)), trajectories[0].shape[1]
    count, mean = _mean_of_present(trajectories, shape)
    # The mean itself jumps whenever someone is censored; the mean of the changes does not.
    return MeanTrajectory(count, mean, speed(_mean_of_present(map(steps, trajectories), shape)[1], tr))
