"""Both the group's report and the Python API draw these figures, so they take plain arrays and tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_manifold.inputs.events import Event
from bids_manifold.reports.figures import COLOURS, GREY, label_rows, mark_events, panels, plot_components, shortened
from bids_manifold.reports.page import ALPHA

COMPONENTS_COMPARED = 2


def plot_mean(
    title: str,
    tr: float,
    components: np.ndarray,
    speed: np.ndarray,
    participants: np.ndarray,
    boundaries: np.ndarray,
    events: Sequence[Event],
) -> Figure:
    """Draw a mean trajectory's components, speed and count of participants by frame. `boundaries` are frames."""
    figure, (top, bottom) = panels(2, 1, 1.7, sharex=True, height_ratios=(3, 2.4))
    onsets, seconds = np.arange(len(components)) * tr, len(components) * tr
    plot_components(top, onsets, components)
    top.set_title(title)
    top.margins(y=0.14)
    bottom.plot(onsets, speed, color="black", linewidth=0.8)
    bottom.scatter(onsets[boundaries], speed[boundaries] * 1.06, marker="v", s=18, color=COLOURS[1], zorder=3)
    bottom.set(xlabel="time (s)", ylabel="speed (1/s)", xlim=(0, seconds))
    attendance, everyone = bottom.twinx(), participants.max()
    attendance.plot(onsets, participants, color=GREY, drawstyle="steps-mid", linewidth=0.8)
    attendance.set(ylabel="participants", ylim=(0, everyone * 1.02), yticks=[0, everyone])
    mark_events(top, events, seconds, letters=170)
    mark_events(bottom, events, seconds)
    return figure


def plot_partings(
    title: str,
    tr: float,
    courses: Sequence[tuple[str, np.ndarray]],
    distance: pd.DataFrame,
    partings: pd.DataFrame,
    start_time: float = 0,
) -> Figure:
    """Draw two named means, as frames × components, above the distance between them. The partings are shaded."""
    figure, (*tops, bottom) = panels(courses[0][1].shape[1] + 1, 1, 1.35, sharex=True)
    for number, axes in enumerate(tops):
        for (level, course), colour in zip(courses, (COLOURS[1], COLOURS[0]), strict=True):
            onsets = start_time + np.arange(len(course)) * tr
            axes.plot(onsets, course[:, number], color=colour, linewidth=0.8, label=shortened(level))
        axes.set_ylabel(f"PC{number + 1}")
    tops[0].set_title(shortened(title, 100))
    onsets = start_time + distance["onset"]
    bottom.plot(onsets, distance["distance"], color="black", linewidth=0.8)
    bottom.plot(onsets, distance["threshold"], color=GREY, linestyle=":")
    bottom.set(xlabel="time (s)", ylabel="distance")
    for axes in (*tops, bottom):
        for onset, duration in zip(partings["onset"] + start_time, partings["duration"], strict=True):
            axes.axvspan(onset, onset + duration, color="#f3e3c3", zorder=0)
    figure.legend(*tops[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def plot_effects(axes: Axes, tests: pd.DataFrame, names: Sequence[str]) -> None:
    """Draw each test's d with its interval, on a row of that name. A reliable one is filled."""
    heights, is_reliable = np.arange(len(tests)), (tests["q"] <= ALPHA).to_numpy()
    axes.hlines(heights, tests["d_low"], tests["d_high"], color=np.where(is_reliable, COLOURS[0], GREY))
    axes.scatter(tests["d"], heights, 22, np.where(is_reliable, COLOURS[0], "white"), edgecolors=COLOURS[0], zorder=3)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_xlabel("d")
    label_rows(axes, names, fontsize=7 if len(tests) > 16 else 9)
