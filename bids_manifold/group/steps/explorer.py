"""This step gathers the data of the report's interactive figure, which reports/templates/explorer.js draws.

A view is a cloud of points. Every point has a `time` and an `owner`, which is the index of its run or event in the
view's `labels`. A column colours the points, and has a value for each point or, if `by_owner` is set, for each owner.
The time slider shows the points that lie within `reach` seconds of it.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bids_manifold.errors import DataError, UsageError
from bids_manifold.group.cohort import Member, Phenotypes, Stimulus, WindowFeatures
from bids_manifold.group.step import Arrays, Result, Section, UnsupportedAnalysisError, step
from bids_manifold.inputs import headings
from bids_manifold.inputs.tables import column_key
from bids_manifold.reports.figures import COLOURS, MOST_POINTS, shortened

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


def _context_view(windows: WindowFeatures, colours: pd.DataFrame, clusters: Arrays | None) -> dict[str, Any]:
    """Return the view of a sample of the windows. `colours` has a row for every run."""
    onsets = np.concatenate(windows.onsets)
    drawn = np.sort(np.random.default_rng(0).permutation(len(onsets))[:MOST_POINTS])
    owner, runs = pd.factorize(windows.run_of_window[drawn])
    table = pd.DataFrame(
        {"cluster": clusters["assigned"][drawn].astype(str) if clusters else None, _TIME: onsets[drawn]}
    )
    traits = _axes(windows.traits[drawn, :_AXES], "t") if windows.stage.primary.trait_size else []
    return {
        "name": "Context embedding",
        "axes": _axes(windows.states[drawn, : 2 * _AXES], "c") + traits,
        "columns": [*_columns(colours.iloc[runs], by_owner=True), *_columns(table, by_owner=False)],
        "time": _numbers(onsets[drawn]),
        "owner": owner.tolist(),
        "labels": [windows.members[run].run.name for run in runs],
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
        text += f" The embedding shows {len(views[0]['time']):,} of {sum(map(len, windows.onsets)):,} windows."
        text += " This page holds each participant's values of the columns under Colour, so share it as you would them."
    views = [view for view in views if view["columns"]]
    return Result(Section([text], explorer={"colours": COLOURS, "views": views}) if views else None)
