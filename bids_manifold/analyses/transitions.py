"""This module tests whether the speed changes around the onsets of breaks and of events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from bids_manifold.analyses.alignment import Viewing
from bids_manifold.analyses.inference import mean_of_present, q_values, t_test

SECONDS_BEFORE = 5
SECONDS_AFTER_ONSET = 25
SHIFTS = 4999  # This many let one lag stay significant after the correction for all lags.
_SHORTEST_BREAK = 10
_LONGEST_FOLLOWED = 60
# Onsets this close have related speeds, so they are shifted together, in bouts of at most a minute.
_SECONDS_APART = 10
_LONGEST_BOUT = 60


class EventRun(NamedTuple):
    """This is a run's speed at every frame, with the onsets of its events in seconds.

    A participant without relatives is a `family` of one. `task_seconds` is the length of the task's longest run, so
    that a run that was cut short is shifted like the others.
    """

    family: str
    speed: np.ndarray
    tr: float
    onsets: Sequence[float]
    task_seconds: float


def breaks(viewings: Sequence[Viewing]) -> list[tuple[float, float]]:
    """Return the onset and the length of every pause between two clips that lasts _SHORTEST_BREAK seconds or more."""
    ends = np.maximum.accumulate([viewing.onset + viewing.duration for viewing in viewings])
    gaps = ((float(end), following.onset - end) for end, following in zip(ends, viewings[1:], strict=False))
    return [(onset, length) for onset, length in gaps if length >= _SHORTEST_BREAK]


def lags_until(seconds: float) -> np.ndarray:
    """Return the whole seconds from SECONDS_BEFORE an onset until `seconds` after it, or a minute at most."""
    return np.arange(-SECONDS_BEFORE, round(min(seconds, _LONGEST_FOLLOWED)) + 1)


def locked(series: np.ndarray, tr: float, onsets: ArrayLike, lags: np.ndarray) -> np.ndarray:
    """Return the series at every onset + lag, as events × lags. It is interpolated linearly, and never across a gap."""
    positions = (np.add.outer(np.asarray(onsets, float), lags) / tr).round(6)
    padded = np.concatenate([series, [np.nan]], dtype=float)
    before, after = (padded[edge(positions).clip(-1, len(series)).astype(int)] for edge in (np.floor, np.ceil))
    return before + (after - before) * (positions % 1)


def group_speed_z(means: Iterable[tuple[np.ndarray, float, Sequence[float]]], lags: np.ndarray) -> np.ndarray | float:
    """Return the mean trajectories' z-scored speed at every lag, averaged over their onsets, or NaN if there are none.

    Each mean is given as its speed, its TR and its onsets.
    """
    epochs = [
        locked((speed - np.nanmean(speed)) / (np.nanstd(speed) or np.nan), tr, onsets, lags)
        for speed, tr, onsets in means
        if onsets and (~np.isnan(speed)).sum() > 1
    ]
    return mean_of_present(np.concatenate(epochs)) if epochs else np.nan


def changes(epochs: np.ndarray) -> np.ndarray:
    """Subtract from every event's speed its mean over the lags before the onset."""
    return epochs - mean_of_present(epochs[:, :SECONDS_BEFORE], axis=1)[:, None]


def _bout_starts(onsets: np.ndarray) -> np.ndarray:
    """Return the first onset of every bout of close onsets, after a leading −∞."""
    starts, previous = [-np.inf], -np.inf
    for onset in np.unique(onsets):
        if onset - previous >= _SECONDS_APART or onset - starts[-1] >= _LONGEST_BOUT:
            starts.append(onset)
        previous = onset
    return np.array(starts)


def _shifted_p(runs: Sequence[EventRun], lags: np.ndarray, rng: np.random.Generator, draws: int) -> np.ndarray:
    """Return every lag's p for the null that the speed changes no more after these onsets than after arbitrary ones.

    The statistic is |Σ change| / √n over the n events of all runs. p is the share of draws, the real one included, that
    reach it. A draw shifts the onsets circularly, alike for everyone, so the null keeps the film that they share. Every
    bout of onsets gets a separate shift. With one shift for all, a regular design would fall on itself, and p could be
    no smaller than one over the number of frames.
    """
    starts = _bout_starts(np.concatenate([run.onsets for run in runs]))
    shares = rng.random((draws + 1, len(starts)))
    shares[0] = 0
    totals, counts = np.zeros((2, draws + 1, len(lags)))
    # Runs of one timing are shifted to the same frames, so their changes can be summed first.
    by_timing = defaultdict(list)
    for run in runs:
        by_timing[tuple(run.onsets), run.tr, run.task_seconds, len(run.speed)].append(run.speed)
    for (times, tr, task_seconds, frames), speeds in by_timing.items():
        onsets = np.array([time for time in times if 0 <= time < task_seconds])
        shifted = onsets + shares[:, np.searchsorted(starts, onsets, "right") - 1] * task_seconds
        places = (shifted % task_seconds / tr).round().astype(int)
        draw, event = np.nonzero(places < frames)
        chosen = sparse.csr_array((np.ones(len(draw)), (draw, places[draw, event])), (draws + 1, frames))
        summed, known = np.zeros((2, frames, len(lags)))
        for speed in speeds:
            change_after_frame = changes(locked(speed, tr, np.arange(frames) * tr, lags))
            summed += np.nan_to_num(change_after_frame)
            known += ~np.isnan(change_after_frame)
        totals += chosen @ summed
        counts += chosen @ known
    # Dividing by √n keeps a draw's noise the same however many of its onsets fall where there is no speed.
    sizes = np.abs(totals) / np.sqrt(np.where(counts, counts, np.nan))
    p = (sizes >= sizes[0] * (1 - 1e-9)).sum(axis=0) / (counts > 0).sum(axis=0).clip(min=1)
    return np.where(counts[0], p, np.nan)


def responses(
    runs: Sequence[EventRun], lags: np.ndarray, rng: np.random.Generator, draws: int = SHIFTS
) -> pd.DataFrame:
    """Return the mean change of speed at every lag after the onsets, and its test.

    A change must differ from 0 in a two-sided t-test of the families' means, and also exceed the change after shifted
    onsets, so p is the larger of the two tests'. q corrects it over the lags.
    """
    epochs = defaultdict(list)
    for run in runs:
        epochs[run.family].append(changes(locked(run.speed, run.tr, run.onsets, lags)))
    by_family = np.array([mean_of_present(np.concatenate(family_epochs)) for family_epochs in epochs.values()])
    t, _, across_participants = np.transpose([t_test(column) for column in by_family.T])
    p = np.maximum(across_participants, _shifted_p(runs, lags, rng, draws))
    table = pd.DataFrame(
        {"lag": lags, "speed_change": mean_of_present(by_family), "speed_change_sem": pd.DataFrame(by_family).sem()}
    )
    return table.assign(t=t, p=p, q=q_values(p), n_participants=(~np.isnan(by_family)).sum(axis=0))
