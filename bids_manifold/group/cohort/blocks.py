"""For the target `trial_type`, this module finds the events that hold whole windows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bids_manifold.group.cohort.features import WindowFeatures
from bids_manifold.group.cohort.members import Member
from bids_manifold.inputs.events import Event
from bids_manifold.inputs.participants import level_key

_TOLERANCE = 1e-3


def _blocks(events: Sequence[Event], window: float) -> list[Event]:
    """Return the named events that last a window. One that holds another only spans a part of the task."""
    long = [event for event in events if event.trial_type and event.duration >= window - _TOLERANCE]
    return [
        outer
        for outer in dict.fromkeys(long)
        if not any(
            outer.onset <= each.onset and each.end <= outer.end and each.duration < outer.duration for each in long
        )
    ]


def timelines_of(orders: Sequence[tuple[str, ...]]) -> list[int]:
    """Number the runs' orders of blocks. A run that was cut short has the number of a longer one that begins alike."""
    longest_first = sorted(set(orders), key=lambda order: (-len(order), order))
    numbers = {
        order: next(number for number, longer in enumerate(longest_first) if longer[: len(order)] == order)
        for order in longest_first
    }
    return [numbers[order] for order in orders]


def block_table(windows: WindowFeatures, events: Mapping[Member, Sequence[Event]]) -> pd.DataFrame:
    """Return a row for each block that has windows: its member, their rows, and its label, timeline, position and time.

    A window that lies within two blocks belongs to neither. Runs share a timeline if their blocks come in one order,
    whatever their exact times.
    """
    window, spelling, rows = windows.stage.settings["window"], dict[str, str](), []
    by_run = [_blocks(events[member], window) for member in windows.members]
    orders = [tuple(spelling.setdefault(level_key(each.trial_type), each.trial_type) for each in run) for run in by_run]
    runs = zip(windows.members, windows.onsets, by_run, orders, timelines_of(orders), strict=True)
    for member, onsets, blocks, order, timeline in runs:
        starts = onsets - member.record.start_time  # The events are timed from the first frame.
        within = [(starts >= each.onset - _TOLERANCE) & (starts + window <= each.end + _TOLERANCE) for each in blocks]
        is_in_one = np.sum(within, axis=0) == 1
        for position, block in enumerate(blocks):
            if len(own := np.flatnonzero(within[position] & is_in_one)):
                rows.append((member, own, order[position], timeline, position, block.onset + block.duration / 2))
    return pd.DataFrame(rows, columns=["member", "rows", "label", "timeline", "position", "time"])


def types_recur(blocks: pd.DataFrame) -> bool:
    """Tell whether two or more types each have several blocks in most of the participants who have them."""
    counts = blocks.groupby(["label", blocks["member"].map(lambda member: member.participant)]).size()
    return bool(((counts > 1).groupby(level=0).mean() > 0.5).sum() > 1)
