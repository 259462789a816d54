"""This module lays participants who saw the same clips in different orders on one timeline."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np


def nearest_frame(seconds: float, tr: float) -> int:
    """Return the frame nearest to a time, rounding halves up.

    When frames are timed at mid-TR, every onset falls on a half, and all of them must round the same way.
    """
    return math.floor(seconds / tr + 0.5 + 1e-6)


class Viewing(NamedTuple):
    """A viewing is one showing of a clip to a participant. Its onset and duration are in seconds."""

    clip: str
    number: int  # This is 1 the first time that the participant sees the clip.
    onset: float
    duration: float

    def frames(self, tr: float) -> slice:
        return slice(max(nearest_frame(self.onset, tr), 0), max(nearest_frame(self.onset + self.duration, tr), 0))


class Schedule(NamedTuple):
    """A schedule holds a run's viewings in order of onset, and its number of frames."""

    viewings: tuple[Viewing, ...]
    frames: int

    def spans(self, tr: float) -> dict[tuple[str, int], tuple[int, int]]:
        """Map (clip, n) to the first frame of the clip's n-th showing and the first frame of what is shown next."""
        starts = [nearest_frame(viewing.onset, tr) for viewing in self.viewings]
        shown, spans = Counter[str](), {}
        for viewing, start, stop in zip(self.viewings, starts, [*starts[1:], self.frames], strict=False):
            shown[viewing.clip] += 1
            spans[viewing.clip, shown[viewing.clip]] = start, max(stop, start)
        return spans

    def extended(self, other: Self, tr: float) -> Schedule:
        """Return this schedule with the showings that only `other` has added at its end."""
        viewings, frames, scheduled = list(self.viewings), self.frames, self.spans(tr)
        for viewing, (key, (start, stop)) in zip(other.viewings, other.spans(tr).items(), strict=True):
            if key not in scheduled:
                viewings.append(viewing._replace(onset=frames * tr))
                frames += stop - start
        return Schedule(tuple(viewings), frames)

    def shifted(self, delay: int, run_frames: int) -> np.ndarray:
        """Return, for every frame of this timeline, the frame of a run that lags by `delay`, or -1 if it has none."""
        frames = np.arange(self.frames) + delay
        return np.where((frames >= 0) & (frames < run_frames), frames, -1)

    def sources(self, run: Self, tr: float) -> np.ndarray:
        """Return, for every frame of this timeline, the matching frame of `run`, or -1 if it has none.

        A clip moves together with the break that follows it. The frames before the first clip stay before the first
        clip.
        """
        frames, spans, run_spans = np.full(self.frames, -1), self.spans(tr), run.spans(tr)
        first, run_first = next(iter(spans.values()))[0], next(iter(run_spans.values()))[0]
        lead = min(first, run_first)
        copies = [(first - lead, run_first - lead, lead)]
        for key, (start, stop) in run_spans.items():
            copies.append((spans[key][0], start, min(stop - start, spans[key][1] - spans[key][0])))
        for target, source, length in copies:
            offsets = np.arange(max(0, -target, -source), min(length, self.frames - target, run.frames - source))
            frames[target + offsets] = source + offsets
        return frames


def timeline(common: Schedule, others: Sequence[Schedule], tr: float) -> Schedule:
    """Return `common`, extended by every showing that only the other schedules have."""
    for other in others:
        common = common.extended(other, tr)
    return common
