"""This step follows the speed around the start of breaks and events."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import transitions as locking
from bids_manifold.analyses.alignment import Viewing
from bids_manifold.analyses.trajectories import MARGIN_SECONDS
from bids_manifold.analyses.transitions import SECONDS_BEFORE
from bids_manifold.group.cohort import Stimuli, families
from bids_manifold.group.cohort.stimuli import NEEDS_EVENTS
from bids_manifold.group.step import Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.inputs.events import Event
from bids_manifold.reports.figures import COLOURS, GREY, panels, pictured
from bids_manifold.reports.findings import share_of
from bids_manifold.reports.page import ALPHA

_TITLES = {"break": "a break begins", "onset": "an event begins"}
_METHODS = (
    f"Changes of speed after events, from the {SECONDS_BEFORE} s before, were tested at each second across "
    "participants and against shifted onsets; the larger p is given."
)
_NO_EVENTS = f"It needs events more than {MARGIN_SECONDS} s from the run's ends, {NEEDS_EVENTS}."

TRANSITIONS = Table(
    "transitions",
    "Speed around the start of each break between clips, and of each event.",
    {
        "transition": "break: a rest between two clips begins. onset: an event begins.",
        "speed_change": f"The participants' mean speed, less that of the {SECONDS_BEFORE} s before. | latent units/s",
        "speed_change_sem": "Its standard error. | latent units/s",
        "t": "One-sample t of speed_change over participants, or families.",
        "p": "The larger of two two-sided p: that of t, and that against onsets shifted alike for everyone.",
        "n_participants": "Number of participants, or of families where these are known.",
        "q": "p corrected for the false discovery rate over the lags of this transition.",
        "group_speed_z": "The mean trajectory's speed, z-scored over its run and averaged over the transitions.",
    },
)


def _onsets(kind: str, events: Sequence[Event], viewings: Sequence[Viewing]) -> list[float]:
    """Return the times of the transitions of one kind, which is "break" or "onset"."""
    if kind == "break":
        return [onset for onset, _ in locking.breaks(viewings)]
    return sorted({event.onset for event in events})


def _responses(stimuli: Stimuli, family_of: Mapping[str, str], kind: str, seconds: float, seed: int) -> pd.DataFrame:
    """Return a row for every lag until `seconds` after one kind of transition, or no rows if no run has any."""
    runs = [
        locking.EventRun(family, stimuli.latents.speed(member), member.tr, onsets, stimuli.task_seconds[member.task])
        for member, family in zip(stimuli.events, families(stimuli.events, family_of), strict=True)
        if (onsets := _onsets(kind, stimuli.events[member], stimuli.viewings[member]))
    ]
    if not runs:
        return pd.DataFrame()
    lags = locking.lags_until(seconds)
    means = [(each.mean.even_speed, each.tr, _onsets(kind, each.events, each.viewings)) for each in stimuli.averaged]
    table = locking.responses(runs, lags, np.random.default_rng(seed))
    table.insert(table.shape[1] - 1, "group_speed_z", locking.group_speed_z(means, lags))
    return table


@step("Transitions", "frames", TRANSITIONS)
def transitions(stimuli: Stimuli, family_of: Mapping[str, str], *, seed: int) -> Result:
    """Find how speed changes after a break or an event begins, second by second. A run's events give its onsets."""
    lengths = [length for viewings in stimuli.viewings.values() for _, length in locking.breaks(viewings)]
    break_seconds = float(np.median(lengths)) if lengths else 0
    followed = {"break": break_seconds + SECONDS_BEFORE, "onset": locking.SECONDS_AFTER_ONSET}
    tables = {kind: _responses(stimuli, family_of, kind, seconds, seed) for kind, seconds in followed.items()}
    if not (tables := {kind: table for kind, table in tables.items() if len(table) and table["n_participants"].any()}):
        raise UnsupportedAnalysisError(_NO_EVENTS)
    table = pd.concat(tables, names=["transition"]).reset_index(0).reset_index(drop=True)
    return Result(_section(table, break_seconds), [Output(TRANSITIONS, table)], [_METHODS])


@pictured(
    f"Left: the participants' own speed, less that of the {SECONDS_BEFORE} s before, with its standard error; dots "
    "mark changes that hold across participants and beat shifted onsets. Right: the mean trajectory's speed, in SDs "
    "over its run. A neural response peaks about 5 s after its cause. The filter runs both ways, so it can begin "
    "before 0."
)
def transitions_picture(table: pd.DataFrame, break_seconds: float) -> Figure:
    kinds = table.groupby("transition", sort=False)
    figure, all_axes = panels(2 * len(kinds), 2, 2.4)
    for left, right, (kind, rows) in zip(all_axes[::2], all_axes[1::2], kinds, strict=True):
        change, error, reliable = rows["speed_change"], rows["speed_change_sem"], rows["q"] <= ALPHA
        left.fill_between(rows["lag"], change - error, change + error, color=COLOURS[0], alpha=0.2, linewidth=0)
        left.plot(rows["lag"], change, color=COLOURS[0])
        left.scatter(rows["lag"][reliable], change[reliable], s=12, color=COLOURS[0])
        right.plot(rows["lag"], rows["group_speed_z"], color=COLOURS[1])
        for axes, label in ((left, "change of speed (1/s)"), (right, "the mean's speed (SD)")):
            axes.axhline(0, color="black", linewidth=0.6)
            axes.axvspan(0, break_seconds if kind == "break" else 0, facecolor="#eef0f3", edgecolor=GREY, zorder=0)
            axes.set(xlabel=f"time since {_TITLES[kind]} (s)", ylabel=label)
    return figure


def _section(table: pd.DataFrame, break_seconds: float) -> Section:
    paragraphs = []
    for kind, rows in table[table["lag"] >= 0].groupby("transition", sort=False):
        lags = share_of((rows["q"] <= ALPHA).sum(), len(rows), "lag")
        text = f"After {_TITLES[kind]}, the participants' own speed changes more than after shifted onsets at {lags}."
        if rows["group_speed_z"].notna().any():
            peak = rows.loc[rows["group_speed_z"].idxmax()]
            height = f"{abs(peak['group_speed_z']):.1f} SD {'above' if peak['group_speed_z'] > 0 else 'below'} its mean"
            text += f" The mean trajectory's is highest at {peak['lag']:g} s, {height}."
        paragraphs.append(text)
    return Section(paragraphs, pictures=[transitions_picture(table, break_seconds)], folded_tables={"The table": table})
