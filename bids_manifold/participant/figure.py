"""This module draws one run's figure, while its data are at hand."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_manifold.derivatives.ownership import PRINT_FIGURE_MAKER
from bids_manifold.inputs.events import Event
from bids_manifold.reports.figures import (
    COLOURS,
    GREY,
    WIDTH,
    Plane,
    leading_components,
    mark_events,
    plot_components,
    saved,
    styled,
)
lazy from bids_manifold.reports.cortex import plot_cortex

CAPTION = (
    "Left, from the top: head motion where it is known; the cleaned regions, in which stripes across all of them"
    " suggest motion or breathing, and orange frames are censored; the run's own leading components in the latents,"
    " with events shaded; and its speed. Right: the path of the windows through the context embedding, from dark to"
    " light. Below: the run's middle frame and its reconstruction, on one scale."
)
_CARPET_COLUMNS = 1500
_PRINT_DPI = 300


class Trajectory(NamedTuple):
    """This holds a run's latents and their speed. `example` has the middle frame, and then its reconstruction."""

    latents: np.ndarray
    speed: np.ndarray
    example: np.ndarray
    on_cortex: bool


class RunView(NamedTuple):
    """The figure shows these parts of a run."""

    tr: float
    regions: np.ndarray
    displacement: np.ndarray | None
    events: Sequence[Event]
    trajectory: Trajectory | None
    window_onsets: np.ndarray
    window_path: Plane | None


class _Page:
    """A page places panels in inches from the top left, since a layout engine would draw the figure twice."""

    def __init__(self, height: float) -> None:
        self.figure, self.height = Figure((WIDTH, height)), height

    def panel(self, left: float, top: float, width: float, height: float) -> Axes:
        box = left / WIDTH, 1 - (top + height) / self.height, width / WIDTH, height / self.height
        axes = self.figure.add_axes(box)
        axes.locator_params(nbins=3)
        return axes


def _carpet(axes: Axes, regions: np.ndarray, seconds: float) -> None:
    """Draw the regions over time. A long run is averaged here, so that a lone censored frame still shows."""
    regions = regions - np.nanmean(regions, axis=0)
    limit, shades = 2.5 * float(np.nanstd(regions)), matplotlib.colormaps["gray"].with_extremes(bad="#e69f00")
    starts = np.arange(0, len(regions), len(regions) // _CARPET_COLUMNS + 1)
    columns = np.add.reduceat(regions, starts) / np.diff(starts, append=len(regions))[:, None]
    axes.imshow(
        columns.T, shades, aspect="auto", vmin=-limit, vmax=limit, extent=(0, seconds, 0, 1), interpolation="nearest"
    )
    axes.set(ylabel="regions", yticks=[])


def _example(page: _Page, top: float, trajectory: Trajectory) -> None:
    pairs = list(zip(("input", "reconstruction"), trajectory.example, strict=True))
    if trajectory.on_cortex:
        for left, (name, values) in zip((0.15, 5.15), pairs, strict=True):
            axes = page.panel(left, top + 0.15, 4.7, 0.95)
            plot_cortex(axes, values, 2.5 * float(trajectory.example[0].std()) or 1)
            axes.set_title(name)
        return
    axes = page.panel(0.7, top, 9.2, 0.9)
    for (name, values), colour, place in zip(pairs, (GREY, COLOURS[1]), (0.005, 0.05), strict=True):
        axes.plot(values, color=colour, linewidth=0.8)
        axes.text(place, 1, name, color=colour, transform=axes.transAxes)
    axes.set(xlim=(0, len(values)), xticks=[], xlabel="regions", ylabel="signal (SD)")


@styled()
def run_figure(view: RunView, for_print: bool) -> bytes:
    """Draw a run, and return the figure as a PNG. One for print has eight times the pixels, so it is not the rule."""
    trajectory, has_motion = view.trajectory, view.displacement is not None
    onsets, seconds = np.arange(len(view.regions)) * view.tr, len(view.regions) * view.tr
    heights = ([0.5] if has_motion else []) + [1.3] + ([1.3, 0.6] if trajectory else [])
    tops = 0.1 + np.cumsum([0, *(height + 0.1 for height in heights)])
    page = _Page(tops[-1] + 0.4 + (1.3 if trajectory else 0))
    rows = [page.panel(0.7, top, 6.2, height) for top, height in zip(tops, heights, strict=False)]
    if view.displacement is not None:
        rows[0].plot(onsets, view.displacement, color="black", linewidth=0.7)
        rows[0].set(ylabel="FD (mm)", ylim=(0, None))
    _carpet(rows[1 if has_motion else 0], view.regions, seconds)
    if trajectory:
        plot_components(rows[-2], onsets, leading_components(trajectory.latents, 3), "run PC")
        rows[-2].margins(y=0.12)
        rows[-1].plot(onsets, trajectory.speed, color="black", linewidth=0.7)
        rows[-1].set_ylabel("speed (1/s)")
        mark_events(rows[-2], view.events, seconds, letters=110)
        mark_events(rows[-1], view.events, seconds)
        _example(page, tops[-1] + 0.5, trajectory)
    for axes in rows[:-1]:
        axes.set(xlim=(0, seconds), xticks=[])
    rows[-1].set(xlim=(0, seconds), xlabel="time (s)")
    rows[-1].locator_params("x", nbins=6)
    if view.window_path:
        points, names = view.window_path
        path = page.panel(7.6, 0.1, 2.3, min(tops[-1] - 0.2, 2.6))
        path.plot(*points.T, color=GREY, linewidth=0.6, zorder=1)
        path.scatter(points[:, 0], points[:, 1], c=view.window_onsets, s=16, zorder=2)
        path.set(xlabel=names[0], ylabel=names[1])
    if not for_print:
        return saved(page.figure, "png")
    page.figure.savefig(png := io.BytesIO(), format="png", dpi=_PRINT_DPI, metadata={"Software": PRINT_FIGURE_MAKER})
    return png.getvalue()
