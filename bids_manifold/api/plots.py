"""This module draws the API's results with the report's own code, as figures that a notebook shows."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.errors import DataError, UsageError
from bids_manifold.reports import figures
from bids_manifold.reports.result_figures import plot_effects
lazy from bids_manifold.group.steps.annotations import annotations_picture
lazy from bids_manifold.group.steps.clusters.report import embedding_picture
lazy from bids_manifold.group.steps.consistency import consistency_picture
lazy from bids_manifold.group.steps.decoding import decoding_picture
lazy from bids_manifold.group.steps.individuals import individuals_picture
lazy from bids_manifold.group.steps.transitions import transitions_picture

_MOST_STATES_DRAWN = 4
_MOST_EFFECTS_DRAWN = 100


def _png(figure: Figure) -> bytes:
    with figures.styled():
        return figures.saved(figure, "png")


def drawn(draw: Callable[..., Any], *arguments: Any) -> Figure:
    """Call a drawing function in the reports' style. One that is decorated with `pictured` gives its bare figure."""
    with figures.styled():
        figure = inspect.unwrap(draw)(*arguments)
        figure.draw_without_rendering()  # Ticks are made at the first drawing, which must be in this style too.
    # Jupyter shows a figure by itself only once pyplot has been used, but it shows any object with this method.
    figure._repr_png_ = partial(_png, figure)
    return figure


def _states(onsets: np.ndarray, states: np.ndarray) -> Figure:
    figure, (by_time, path) = figures.panels(2, 2, 3, width_ratios=(2, 1))
    figures.plot_components(by_time, onsets, states[:, :_MOST_STATES_DRAWN], "c")
    by_time.set_xlabel("onset of the window (s)")
    points, names = figures.plane(states, is_ordered=True)
    path.plot(*points.T, color=figures.GREY, linewidth=0.6, zorder=1)
    figure.colorbar(path.scatter(points[:, 0], points[:, 1], 16, onsets), label="onset (s)")
    path.set(xlabel=names[0], ylabel=names[1])
    return figure


def embedding_figure(onsets: np.ndarray, states: np.ndarray) -> Figure:
    return drawn(_states, onsets, states)


def clusters_figure(windows: pd.DataFrame, points: np.ndarray) -> Figure:
    """Draw the first two dimensions of `points`, which has the windows and then the clusters' centres."""
    return drawn(embedding_picture, windows, figures.plane(points, is_ordered=True))


def _effects(tests: pd.DataFrame) -> Figure:
    if len(tests) > _MOST_EFFECTS_DRAWN:
        raise DataError(f'{len(tests)} tests are too many to draw. Choose some, as with .nsmallest(40, "p").')
    # An output folder's table tells its rows apart by more than the measure.
    keys = [key for key in ("cluster", "trait", "contrast", "task") if key in tests and tests[key].nunique(False) > 1]
    names = [", ".join(map(str, row.dropna())) for _, row in tests[["measure", *keys]].convert_dtypes().iterrows()]
    figure, (axes,) = figures.panels(1, 1, 1.1 + 0.22 * len(tests))
    plot_effects(axes, tests, names)
    axes.set_title("" if "contrast" in keys else tests["contrast"].iloc[0])
    return figure


def _of_one_stimulus(table: pd.DataFrame) -> str:
    if table["stimulus"].nunique() > 1:
        raise DataError("The table has several stimuli. Choose one, as with .query(\"stimulus == 'task-movie'\").")
    return table["stimulus"].iloc[0]


def _figure_of(table: pd.DataFrame) -> Figure | None:
    """Tell the table's kind by its columns, and draw it. An output folder's rows for single clips are left out."""
    if table.index.name and table.index.name not in table:
        table = table.reset_index()
    columns, table = set(table.columns), table.assign(stimulus=table.get("stimulus", ""))
    whole_runs = table[table["viewing"].isna()] if "viewing" in table and table["viewing"].isna().any() else table
    if columns >= {"component", "r", "r_q1", "r_q3", "r_inclusive", "q"}:
        return drawn(consistency_picture, whole_runs)
    if columns >= {"consistency", "speed", "dimensionality"}:
        return drawn(individuals_picture, whole_runs)
    if columns >= {"annotation", "outcome", "r", "p", "q"}:
        return drawn(annotations_picture, _of_one_stimulus(table) or "mean", table)
    if columns >= {"lag", "speed_change", "speed_change_sem", "group_speed_z", "q"}:
        return drawn(transitions_picture, table.assign(transition=table.get("transition", "onset")), 0)
    if columns >= {"task", "accuracy", "chance"}:
        return drawn(decoding_picture, table)
    if columns >= {"contrast", "measure", "d", "d_low", "d_high", "q"}:
        return drawn(_effects, table)
    return None


def plot(result: Any) -> Figure:
    """Draw a result as the report does, and return the matplotlib figure.

    A notebook shows the figure without pyplot, and its `savefig` writes it to a file.

    Parameters
    ----------
    result : DataFrame or result
        A table from `contrast`, or from `consistency`, `individuals`, `transitions`, `decoding` or `annotations` of
        `Trajectories`; the table of that analysis from `Outputs.group`; or any result that has a `plot` method.

    Examples
    --------
    >>> figure = bids_manifold.plot(movie.consistency())
    >>> figure.savefig("consistency.svg")
    """
    if type(result) is tuple and result:  # `decoding` gives its table with a p.
        result = result[0]
    if isinstance(result, pd.DataFrame):
        if result.empty:
            raise DataError("The table has no rows to draw. Check how they were chosen, and any notes of the result.")
        if figure := _figure_of(result):
            return figure
    elif hasattr(result, "plot") and not isinstance(result, pd.Series):
        return result.plot()
    raise UsageError(
        f"There is no figure for this {type(result).__name__}. Give a table of contrasts, consistency, individuals, "
        "transitions, decoding or annotations with all its columns, or draw it with pandas' own .plot()."
    )
