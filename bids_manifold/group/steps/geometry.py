"""This step compares the geometry of the context embedding with that of windowed connectivity."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import embeddings
from bids_manifold.group.cohort import Exclusions, WindowFeatures
from bids_manifold.group.step import Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.reports.figures import WIDTH, pictured, plane, plot_connectivity, robust_limit

_GRID = 4
_FEWEST_IN_A_CELL = 5
_MOST_WINDOWS = 20_000  # More would not change the picture.

GEOMETRY = Table(
    "geometry",
    "How far distances between windows in the embedding follow those in windowed connectivity.",
    {
        "model": "The variant.",
        "part": "states or traits; context for a model that has no parts.",
        "size": "Number of dimensions in that part.",
        "distance_r2": "Squared correlation between the two distances, over sampled pairs of windows from different "
        "runs.",
    },
)


def _cell_connectivity(windows: WindowFeatures, points: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    """Cut the plane of `points` into a grid at its quantiles, and return each cell's mean wFNC less that of all."""
    edges = np.quantile(points, np.linspace(0, 1, _GRID + 1)[1:-1], axis=0)
    cells = np.digitize(points[:, 1], edges[:, 1]) * _GRID + np.digitize(points[:, 0], edges[:, 0])
    cells[np.arange(len(cells)) % math.ceil(len(cells) / _MOST_WINDOWS) > 0] = -1
    means = windows.mean_connectivity(cells, np.ones(len(cells)), "place in the embedding")
    counts = np.bincount(cells[cells >= 0])
    overall = sum(mean * counts[cell] for cell, mean in means.items()) / counts.sum()
    return {divmod(cell, _GRID): mean - overall for cell, mean in means.items() if counts[cell] >= _FEWEST_IN_A_CELL}


@step("Geometry", "context", GEOMETRY)
def geometry(windows: WindowFeatures, exclusions: Exclusions) -> Result:
    """Find how well distances in the embedding follow those in wFNC, and how wFNC changes across the embedding."""
    if len(windows.members_for("geometry", exclusions)) < 2:
        raise UnsupportedAnalysisError("It needs two runs with windows.")
    rows, (sampled, distances, _) = [], windows.sampled
    runs = pd.factorize(pd.Series([member.run.name for member, _ in sampled]))[0]
    first_row = dict(zip(windows.members, np.cumsum([0, *(run.windows for run in windows.members)]), strict=False))
    chosen = [first_row[member] + row for member, row in sampled]
    for (name, _), (fit, *_) in windows.configurations.items():
        for part, values in windows.parts(fit).items():
            rows.append((name, part, values.shape[1], embeddings.distance_r2(values[chosen], distances, runs)))
    table = pd.DataFrame(rows, columns=list(GEOMETRY.columns))

    text = (
        f"Distances between windows in windowed connectivity explain {table['distance_r2'].iloc[0]:.0%} of the variance"
        f" of their distances in the {table['part'].iloc[0]}. A few dimensions need not follow thousands, most of which"
        " are noise."
    )
    methods = (
        f"Distances in the embedding were correlated with those in windowed connectivity, among {len(sampled)} windows."
    )
    points, names = plane(windows.states, windows.stage.primary.is_ordered)
    pictures = [_picture(cells, names, windows.networks)] if (cells := _cell_connectivity(windows, points)) else []
    return Result(
        Section([text], pictures=pictures, folded_tables={"The table": table}), [Output(GEOMETRY, table)], [methods]
    )


@pictured(
    "The mean windowed connectivity of the windows in each part of the embedding, less that of all windows. Each axis"
    f" is cut into {_GRID} equally full parts. A pattern that changes smoothly across the grid is what that axis stands"
    " for."
)
def _picture(
    cells: Mapping[tuple[int, int], np.ndarray], names: tuple[str, str], networks: Mapping[str, str | None]
) -> Figure:
    figure = Figure((WIDTH, 8.6), layout="constrained")
    grid, limit = figure.subplots(_GRID, _GRID)[::-1], robust_limit(list(cells.values()))
    for (row, column), axes in np.ndenumerate(grid):
        if (row, column) in cells:
            image = plot_connectivity(axes, cells[row, column], networks, limit, column == 0, row == 0)
        else:
            axes.set_axis_off()
    figure.supxlabel(f"{names[0]}, low to high", fontsize=9)
    figure.supylabel(f"{names[1]}, low to high" if names[1] else "", fontsize=9)
    figure.colorbar(image, ax=figure.axes, shrink=0.4, label="difference in r")
    return figure
