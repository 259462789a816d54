"""This step gathers the data of the report's interactive figure, which reports/templates/explorer.js draws.

A view is a cloud of points. Every point has a `time` and an `owner`, which is the index of its run or event in the
view's `labels`. A column colours the points, and has a value for each point or, if `by_owner` is set, for each owner.
It may bring its own `colours`. A view of runs has `reports`, with the file that each owner's points lead to.
The time slider shows the points that lie within `reach` seconds of it.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_manifold.derivatives.dataset import participant_report
from bids_manifold.errors import DataError, UsageError
from bids_manifold.group.cohort import Member, Phenotypes, Stimulus, WindowFeatures
from bids_manifold.group.step import Arrays, Result, Section, UnsupportedAnalysisError, step
from bids_manifold.inputs import headings
from bids_manifold.inputs.regions import distinct_names
from bids_manifold.inputs.tables import column_key
from bids_manifold.reports.cluster_colours import CLUSTER_COLOURS
from bids_manifold.reports.figures import COLOURS, MOST_POINTS, shortened
from bids_manifold.reports.thinning import thinned

_MOST_LEVELS = 35
_AXES = 5
_MOST_STIMULI = 24
_MOST_FRAMES = 2500
_TRAIL_SECONDS = 15
_TIME = "time (s)"
_MOST_NUMBERS_AS_LEVELS = 4  # A column with more distinct numbers gets a colour scale.


def _numbers(values: Any) -> list[float | None]:
    """Round the values to five digits for JSON, which has null in place of NaN."""
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in np.asarray(values, float).tolist()]


def _columns(table: pd.DataFrame, by_owner: bool) -> Iterator[dict[str, Any]]:
    """Yield the columns that can colour the points: numbers that vary, and text with few enough levels."""
    for name, values in table.items():
        if pd.api.types.is_numeric_dtype(values) and values.nunique() > 1:
            low, high = _numbers(values.quantile([0.01, 0.99]))
            yield {"name": name, "by_owner": by_owner, "values": _numbers(values), "low": low, "high": high}
        elif 1 < values.nunique() <= _MOST_LEVELS:
            codes, levels = pd.factorize(values, sort=True)
            known = [None if code < 0 else code for code in codes.tolist()]
            yield {"name": name, "by_owner": by_owner, "values": known, "levels": list(map(shortened, levels))}


def _axes(points: np.ndarray, prefix: str) -> list[dict[str, Any]]:
    return [{"name": f"{prefix}{number}", "values": _numbers(axis)} for number, axis in enumerate(points.T, 1)]


def _trajectory_view(stimulus: Stimulus) -> dict[str, Any]:
    name, trajectory = stimulus.name, stimulus.mean
    stride = len(trajectory.mean) // _MOST_FRAMES + 1
    time = np.arange(0, len(trajectory.mean), stride) * stimulus.tr
    table = pd.DataFrame({_TIME: time, "event": None})
    for event in stimulus.events:
        table.loc[(time >= event.onset) & (time <= event.onset + event.duration), "event"] = event.trial_type or "event"
    owner, labels = pd.factorize(table["event"].map(lambda event: f"{name}, {event}", "ignore").fillna(name))
    table["speed (1/s)"], table["participants"] = trajectory.speed[::stride], trajectory.participants[::stride]
    return {
        "name": f"Mean of {name}",
        "axes": _axes(stimulus.components(_AXES)[::stride], "PC"),
        "columns": list(_columns(table, by_owner=False)),
        "time": _numbers(time),
        "owner": owner.tolist(),
        "labels": list(labels),
        "reach": max(_TRAIL_SECONDS, stride * stimulus.tr),
        "path": True,
    }


def _cluster_column(clusters: Arrays, drawn: np.ndarray) -> dict[str, Any]:
    """Every cluster is a level, even one without a drawn window, so that each keeps the colour of its number."""
    return {
        "name": "cluster",
        "by_owner": False,
        "values": (clusters["assigned"][drawn] - 1).tolist(),
        "levels": [str(number + 1) for number in range(len(clusters["centres"]))],
        "colours": CLUSTER_COLOURS,
    }


def _context_view(windows: WindowFeatures, colours: pd.DataFrame, clusters: Arrays | None) -> dict[str, Any]:
    """Return the view of a sample of the windows. `colours` has a row for every run."""
    onsets, states = np.concatenate(windows.onsets), windows.states[:, : 2 * _AXES]
    traits = windows.traits[:, :_AXES] if windows.stage.primary.trait_size else states[:, :0]
    drawn = thinned(np.hstack([states, traits]), MOST_POINTS, windows.run_of_window)
    owner, runs = pd.factorize(windows.run_of_window[drawn])
    columns = [
        *_columns(colours.iloc[runs], by_owner=True),
        *([_cluster_column(clusters, drawn)] if clusters else []),
        *_columns(pd.DataFrame({_TIME: onsets[drawn]}), by_owner=False),
    ]
    # The page remembers a colouring by its name, which a column of the user's may share with one of these.
    names = distinct_names([column["name"] for column in columns])
    return {
        "name": "Context embedding",
        "axes": _axes(states[drawn], "c") + _axes(traits[drawn], "t"),
        "columns": [column | {"name": name} for column, name in zip(columns, names, strict=True)],
        "time": _numbers(onsets[drawn]),
        "owner": owner.tolist(),
        "labels": [windows.members[run].run.name for run in runs],
        "reports": [participant_report(Path(), windows.members[run].participant).name for run in runs],
        "reach": max(windows.stage.settings["step"], _TRAIL_SECONDS),
        "path": False,
    }


def _colours(phenotypes: Phenotypes, covariates: Sequence[str], members: list[Member]) -> pd.DataFrame:
    """Return a table of runs × the columns that the windows can be coloured by."""
    columns: dict[str, Any] = {}
    for key, name in {column_key(name): name for name in (*phenotypes.shown_columns(covariates), "task")}.items():
        # The analyses that use the column have said what is wrong with it.
        with suppress(DataError, UnsupportedAnalysisError, UsageError):
            heading = phenotypes.table.headings.get(key, key)
            columns[heading] = cells = phenotypes.values(name, members)
            is_category = key == "task" or headings.is_scanning_place(key) or phenotypes.table.is_coded(name)
            if len(set(cells) - {None}) > _MOST_NUMBERS_AS_LEVELS and not is_category:
                columns[heading] = phenotypes.scores(name, members)
    columns = {name: cells for name, cells in columns.items() if column_key(name) != "meanfd"}
    measured = {"mean_fd": phenotypes.motion(members), "participant": [f"sub-{run.participant}" for run in members]}
    return pd.DataFrame(columns | measured)


def trajectory_views(stimuli: Sequence[Stimulus]) -> list[dict[str, Any]]:
    """Return the views of the mean trajectories. The trajectories step calls this, while it has the latents."""
    return list(map(_trajectory_view, sorted(stimuli, key=lambda stimulus: stimulus.is_rest)[:_MOST_STIMULI]))


@step("Explorer", "context")
def explorer(
    phenotypes: Phenotypes,
    windows: WindowFeatures | None = None,
    trajectories: Arrays | None = None,
    clusters: Arrays | None = None,
    *,
    covariates: tuple[str, ...],
) -> Result:
    """Show the context embedding and the mean trajectories in a figure that the reader can colour and step through."""
    views = json.loads(trajectories["views"].item()) if trajectories else []
    text = "Hover over a point to see whose it is and when. Move the slider to follow one moment, and drag to zoom."
    if windows and windows.members:
        views.insert(0, _context_view(windows, _colours(phenotypes, covariates, windows.members), clusters))
        text += " A click on a window opens its participant's report, while this page lies in its output folder."
        if (drawn := len(views[0]["time"])) < (total := sum(map(len, windows.onsets))):
            text += f" The embedding shows {drawn:,} of {total:,} windows: the most outlying, and a random sample."
        text += " This page holds each participant's values of the columns under Colour, so share it as you would them."
    views = [view for view in views if view["columns"]]
    return Result(Section([text], explorer={"colours": COLOURS, "views": views}) if views else None)
