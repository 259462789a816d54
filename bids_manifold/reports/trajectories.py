"""The group report's sections on mean trajectories and their dimensionality."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.derivatives.group import MeanSeries
from bids_manifold.inputs.events import Event
from bids_manifold.reports.figures import COLOURS, GREY, panels, pictured, plot_components
from bids_manifold.reports.page import ALPHA, Section

_MOST_EVENTS_DRAWN = 60


class Spectrum(NamedTuple):
    individual: np.ndarray  # the share of variance in the leading 0, 1, 2… components
    average: np.ndarray | None = None
    null: np.ndarray | None = None  # numbers of components


@pictured(
    "The mean trajectory's leading principal components, and its speed. Vertical lines are events. The speed also "
    "rises where fewer participants (grey) stand behind the mean, and is disturbed by filtering at the run's ends."
)
def _mean_picture(stimulus: str, series: MeanSeries, events: Sequence[Event]) -> Figure:
    figure, (top, bottom) = panels(2, 1, 1.6, sharex=True, height_ratios=(3, 2))
    onsets = np.arange(len(series.mean)) * series.tr
    plot_components(top, onsets, series.mean)
    top.set_title(stimulus)
    bottom.plot(onsets, series.speed, color="black")
    bottom.set(xlabel="time (s)", ylabel="speed (1/s)", xlim=(0, len(onsets) * series.tr))
    attendance = bottom.twinx()
    attendance.plot(onsets, series.participants, color=GREY, drawstyle="steps-mid")
    attendance.set(
        ylabel="participants", ylim=(0, series.participants.max() * 1.05), yticks=[0, series.participants.max()]
    )
    for event in events if len(events) <= _MOST_EVENTS_DRAWN else ():
        for axes in (top, bottom):
            axes.axvline(event.onset, color=GREY, linewidth=0.6, zorder=0)
    return figure


def mean_section(
    means: Mapping[str, MeanSeries], events: Mapping[str, Sequence[Event]], notes: Sequence[str]
) -> Section:
    text = "Participants' latents, averaged frame by frame. What they share stays, and the rest averages out."
    pictures = [_mean_picture(stimulus, series, events[stimulus]) for stimulus, series in means.items()]
    return Section("Mean trajectories", [text, *notes], pictures=pictures)


@pictured(
    "Variance in the leading components, for individuals and for their average. The grey bar spans the middle 95% of "
    "the null; a shared response makes the average reach 90% to the left of it."
)
def _spectra_picture(spectra: Mapping[str, Spectrum]) -> Figure:
    figure, all_axes = panels(len(spectra), 2 if len(spectra) in (2, 4) else 3, 2.7)
    for axes, (stimulus, spectrum) in zip(all_axes, spectra.items(), strict=True):
        axes.plot(spectrum.individual, color=COLOURS[0], label="individual")
        if spectrum.average is not None and spectrum.null is not None:
            axes.plot(spectrum.average, color=COLOURS[1], label="average")
            axes.axvspan(*np.percentile(spectrum.null, [2.5, 97.5]), color=GREY, alpha=0.5, label="null of the average")
        axes.axhline(0.9, color="black", linewidth=0.6, linestyle=":")
        axes.set(title=stimulus, xlabel="components", ylabel="share of variance", ylim=(0, 1.02))
        axes.set_xlim(0, len(spectrum.individual) - 1)
    fullest = max(all_axes, key=lambda axes: len(axes.lines))
    figure.legend(*fullest.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def dimensionality_section(table: pd.DataFrame, spectra: Mapping[str, Spectrum], notes: Sequence[str]) -> Section:
    if table.empty:
        return Section("Dimensionality", notes)
    findings = [
        f"{row.stimulus}: the mean needs {row.n_components:.1f} components for 90% of its variance, "
        f"{'fewer' if row.q <= ALPHA else 'not reliably fewer'} than the null's {row.null_mean:.1f} "
        f"(p = {row.p:.3f}, q = {row.q:.3f})."
        for row in table[table["kind"] == "average"].itertuples()
    ]
    text = (
        "Averaging lowers the number of components by itself, so each mean is compared with means of the same "
        "participants, each shifted circularly in time (the null). The p comes from flipping participants' signs, "
        "which stays valid when runs have gaps."
    )
    return Section("Dimensionality", [text, *findings, *notes], pictures=[_spectra_picture(spectra)], table=table)
