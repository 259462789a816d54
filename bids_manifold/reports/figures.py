"""All figures share this style and these drawing helpers."""

import io
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.rcsetup import cycler
from PIL import Image

from bids_manifold.inputs.events import Event
from bids_manifold.reports.page import Picture

# Colour-blind readers can tell Okabe and Ito's colours apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#8a929c"
WIDTH = 10.0
MOST_POINTS = 6000
MOST_PANELS = 24
_MOST_VECTOR_DOTS = 1000  # A larger scatter is rasterised, to keep the SVG small.
_MOST_EVENTS_DRAWN = 60
_MOST_PAIRS_AS_BARS = 6
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler("color", COLOURS),
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "text.parse_math": False,  # A $ in a user's label is a dollar sign.
    "text.usetex": False,
    "svg.fonttype": "none",  # Text stays text, so that an editor can change it.
    "svg.hashsalt": "bids_manifold",
}
Arguments = ParamSpec("Arguments")


@contextmanager
def styled() -> Iterator[None]:
    """Apply the reports' style to the figures that are drawn and saved in this block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def saved(figure: Figure, file_format: str) -> bytes:
    """Return the figure as the content of a "png" or "svg" file."""
    content = io.BytesIO()
    if file_format == "png":
        figure.savefig(content, format=file_format, dpi=105, pil_kwargs={"compress_level": 1})
    else:
        figure.savefig(content, format=file_format, dpi=300, metadata={"Date": None})
    return content.getvalue()


def _picture_of(draw: Callable[[], Figure], caption: str) -> Picture:
    """The PNG is reduced to a palette. That takes a third of the bytes, and keeps the page small enough to email."""
    with styled():
        figure, png = draw(), io.BytesIO()
        for dots in (collection for axes in figure.axes for collection in axes.collections):
            dots.set_rasterized(np.size(dots.get_offsets()) > 2 * _MOST_VECTOR_DOTS)
        image = Image.open(io.BytesIO(saved(figure, "png"))).convert("RGB")
        image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(png, "png")
        figure.set_layout_engine("none")
        # A matrix keeps one pixel a cell in the SVG. Resampled to 300 dpi, it would be larger and no sharper.
        for matrix in (image for axes in figure.axes for image in axes.images if image.get_interpolation() == "auto"):
            matrix.set_interpolation("none")
        return Picture(png.getvalue(), caption, saved(figure, "svg"))


def pictured(caption: str) -> Callable[[Callable[Arguments, Figure]], Callable[Arguments, Picture]]:
    """Decorate a function that draws a figure, so that it returns a captioned Picture in the reports' style."""

    def decorate(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Picture]:
        @wraps(draw)
        def picture(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Picture:
            return _picture_of(lambda: draw(*arguments, **keywords), caption)

        return picture

    return decorate


def panels(count: int, columns: int, height: float, square: bool = False, **options: Any) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels, in rows that are `height` inches tall."""
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, height * rows), layout="compressed" if square else "constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).ravel())
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def gallery(count: int, columns: int, height: float, square: bool = False) -> tuple[Figure, list[Axes]]:
    """Lay out panels of one kind. Two or four take two columns instead of three, so that their rows are full."""
    return panels(count, 2 if columns == 3 and count in (2, 4) else columns, height, square)


def undrawn_note(stimuli: int) -> list[str]:
    """Return a sentence for the report if there are more stimuli than a gallery has panels."""
    return [f"{MOST_PANELS} of {stimuli} stimuli are drawn."] if stimuli > MOST_PANELS else []


def label_rows(axes: Axes, names: Collection[str], **font: Any) -> None:
    """Name the rows that are drawn at heights 0, 1, 2…, and put the first at the top."""
    axes.set_yticks(range(len(names)), names, **font)
    axes.set_ylim(len(names) - 0.4, -0.6)


def leading_components(rows: np.ndarray, count: int) -> np.ndarray:
    """Project the rows on their leading principal axes, for display. A row of NaN stays NaN.

    An axis's largest loading is made positive, so that two figures of the same points are not mirror images.
    """
    present = rows[~np.isnan(rows[:, 0])]
    centred = present - present.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count]
    return (rows - present.mean(axis=0)) @ (axes * np.sign(axes[np.abs(axes).argmax(axis=0)].diagonal()))


def plot_components(axes: Axes, onsets: np.ndarray, components: np.ndarray, name: str = "PC") -> None:
    """Plot the columns of a frames × components array against time, one under another."""
    offsets = -np.arange(components.shape[1]) * (4 * np.nanstd(components[:, 0]) or 1)
    axes.plot(onsets, components + offsets)
    axes.set_yticks(offsets, [f"{name}{number + 1}" for number in range(len(offsets))])


def mark_events(axes: Axes, events: Sequence[Event], seconds: float, letters: int = 0) -> None:
    """Shade the events, and name those that have room. The axes span `seconds`, and are `letters` characters wide."""
    for number, event in enumerate(events if len(events) <= _MOST_EVENTS_DRAWN else ()):
        axes.axvspan(event.onset, event.onset + event.duration, color=("#e8eef5", "#f3f0e6")[number % 2], zorder=0)
        axes.axvline(event.onset, color=GREY, linewidth=0.5, zorder=0)
        if event.onset < seconds and (room := int(letters * event.duration / seconds)) > 3:
            middle = (event.onset + min(event.onset + event.duration, seconds)) / 2
            text = shortened(event.trial_type, room)
            axes.text(middle, 0.99, text, transform=axes.get_xaxis_transform(), ha="center", va="top", fontsize=7)


class Plane(NamedTuple):
    points: np.ndarray
    names: tuple[str, str]


def plane(embeddings: np.ndarray, is_ordered: bool, letter: str = "c") -> Plane:
    """Return embeddings in two dimensions: the first two if they are in order of importance, and else by PCA."""
    if embeddings.shape[1] > 2 and not is_ordered:
        return Plane(leading_components(embeddings, 2), ("context PC1", "context PC2"))
    if embeddings.shape[1] == 1:
        return Plane(np.column_stack([embeddings, np.zeros(len(embeddings))]), (f"{letter}1", ""))
    return Plane(embeddings[:, :2], (f"{letter}1", f"{letter}2"))


def shared_legend(figure: Figure) -> None:
    """Give the figure one legend, which is taken from the panel that has the most entries."""
    fullest = max(figure.axes, key=lambda axes: len(axes.get_legend_handles_labels()[1]))
    figure.legend(*fullest.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def shortened(text: str, letters: int = 32) -> str:
    """Return the text on one line, cut to at most `letters` characters."""
    text = " ".join(text.split())
    return text if len(text) <= letters else text[: letters - 1] + "…"


def viewing_names(table: pd.DataFrame) -> pd.Series:
    """Name each row after its clip. The viewing and the stimulus are added where they are needed to tell rows apart."""
    repeated = table.groupby("trial_type")["viewing"].transform("max") > 1
    names = table["trial_type"].map(shortened) + (" (" + table["viewing"].astype(str) + ")").where(repeated, "")
    return names + (", " + table["stimulus"]).where(table.groupby(names)["stimulus"].transform("nunique") > 1, "")


def _pair_bars(tables: Mapping[str, tuple[pd.DataFrame, str]], label: str) -> Figure:
    first = next(iter(tables.values()))[0]
    figure, (axes,) = panels(1, 1, 1.2 + 0.45 * len(first))
    for number, (title, (table, measure)) in enumerate(tables.items()):
        heights = np.arange(len(table)) + 0.7 * ((number + 0.5) / len(tables) - 0.5)
        axes.bar_label(axes.barh(heights, table[measure], 0.65 / len(tables), label=title), fmt="%.2f", padding=3)
    axes.set(xlabel=label, xlim=(0, 1.06))
    label_rows(axes, (first["stimulus_a"] + " and\n" + first["stimulus_b"]).str.replace("task-", ""))
    shared_legend(figure)
    return figure


def plot_pairs(tables: Mapping[str, tuple[pd.DataFrame, str]], label: str) -> Figure:
    """Draw measures of pairs of stimuli on a scale from 0 to 1: as bars if the pairs are few, and else as matrices.

    `tables` maps a measure's title to a table with a row for each stimulus_a and stimulus_b, and to the column to draw.
    """
    first = next(iter(tables.values()))[0]
    if len(first) <= _MOST_PAIRS_AS_BARS:
        return _pair_bars(tables, label)
    rows, columns = (first[key].unique()[:MOST_PANELS] for key in ("stimulus_b", "stimulus_a"))
    row_labels, column_labels = ([name.replace("task-", "") for name in names] for names in (rows, columns))
    figure, all_axes = panels(len(tables), len(tables), min(2.4 + 0.3 * len(rows), 7), sharey=True)
    for axes, (title, (table, measure)) in zip(all_axes, tables.items(), strict=True):
        values = table.pivot(index="stimulus_b", columns="stimulus_a", values=measure).loc[rows, columns].to_numpy()
        image = axes.imshow(values, "Blues", vmin=0, vmax=1, aspect="auto")
        for row, column in np.argwhere(~np.isnan(values)).tolist() if len(rows) <= 9 else ():
            colour = "white" if values[row, column] > 0.6 else "black"
            axes.text(column, row, f"{values[row, column]:.2f}", ha="center", va="center", color=colour, fontsize=8)
        axes.set_title(title)
        axes.set_xticks(range(len(columns)), column_labels, rotation=30, ha="right", fontsize=8)
        axes.set_yticks(range(len(rows)), row_labels, fontsize=8)
    figure.colorbar(image, ax=all_axes, label=label)
    return figure


def by_network(networks: Mapping[str, str | None]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the order that sorts the regions by network, the networks' edges in that order, and their names.

    `networks` maps a region to its network. No names are returned if all the regions are in one.
    """
    codes, names = pd.factorize(pd.Series([network or "other" for network in networks.values()]))
    edges = np.cumsum([0, *np.bincount(codes)])
    return np.argsort(codes, kind="stable"), edges, [shortened(name, 18) for name in names] if len(names) > 1 else []


def robust_limit(matrices: list[np.ndarray]) -> float:
    """Return a limit for the matrices' colour scale that a few extreme values do not stretch."""
    return float(np.percentile(np.abs(matrices), 99)) or 1.0


def plot_connectivity(
    axes: Axes, matrix: np.ndarray, networks: Mapping[str, str | None], limit: float, left: bool, bottom: bool
) -> AxesImage:
    """Draw a regions × regions matrix, sorted by network. `left` and `bottom` say where the networks are named."""
    order, edges, names = by_network(networks)
    extent = (0, len(order), len(order), 0)
    image = axes.imshow(matrix[np.ix_(order, order)], "RdBu_r", vmin=-limit, vmax=limit, extent=extent)
    for edge in edges[1:-1]:
        axes.axhline(edge, color="black", linewidth=0.3)
        axes.axvline(edge, color="black", linewidth=0.3)
    middles = (edges[1:] + edges[:-1])[: len(names)] / 2
    axes.set_xticks(middles if bottom else [], names if bottom else [], rotation=90, fontsize=7)
    axes.set_yticks(middles if left else [], names if left else [], fontsize=7)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image
