"""These parts of the report show where the clusters lie, who visits them and what else they might reflect."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bids_manifold.analyses.shares import share_between
from bids_manifold.cortex.locations import Locations
from bids_manifold.reports import figures
from bids_manifold.reports.brain import brain_picture
from bids_manifold.reports.cluster_colours import CLUSTER_COLOURS
from bids_manifold.reports.figures import COLOURS, GREY, MOST_POINTS, pictured
from bids_manifold.reports.page import Picture
from bids_manifold.reports.thinning import thinned

_MOST_SITE_VARIANCE = 0.25
_MOST_MOTION_R = 0.3
_FEWEST_FOR_MOTION = 10
_MOST_ON_BRAIN = 8
_STABLE = 0.75  # This is Hennig's threshold for the mean Jaccard index.


@pictured(
    "Windows in the context embedding, by group and by cluster, and the share of time in each cluster: a dot is a "
    "participant, a bar their mean. k-means divides any cloud, so clusters need not be distinct states."
)
def embedding_picture(windows: pd.DataFrame, plane: figures.Plane) -> Figure:
    """`plane` has the windows, and then the clusters' centres."""
    figure, (by_level, by_cluster, occupancy) = figures.panels(3, 3, 3.7)
    rng, (points, names), count = np.random.default_rng(0), plane, len(plane.points) - len(windows)
    level_numbers, levels = pd.factorize(windows["level"], sort=True)
    # Windows without a level take no colour from the others, so that a group's colour is the same as in the explorer.
    is_known = levels != "n/a"
    palette = np.where(is_known, np.take(COLOURS, is_known.cumsum() - 1, mode="wrap"), GREY)
    drawn, cluster_palette = rng.permutation(thinned(points[:-count], MOST_POINTS)), np.resize(CLUSTER_COLOURS, count)
    shades = cluster_palette[windows["cluster"].to_numpy() - 1]
    for axes, colours, title in (by_level, palette[level_numbers], "By group"), (by_cluster, shades, "By cluster"):
        axes.scatter(points[drawn, 0], points[drawn, 1], c=colours[drawn], s=5, alpha=0.5, linewidths=0)
        axes.set(title=title, xlabel=names[0], ylabel=names[1])
    for number, (centre, colour) in enumerate(zip(points[-count:], cluster_palette, strict=True), 1):
        ring = {"boxstyle": "circle", "fc": "white", "ec": colour, "lw": 2}
        by_cluster.annotate(str(number), centre, ha="center", va="center", bbox=ring)

    all_shares = pd.crosstab([level_numbers, windows["participant_id"]], windows["cluster"], normalize="index")
    width = 0.8 / len(levels)
    for number, colour in enumerate(palette):
        shares = all_shares.loc[number]
        x = shares.columns.to_numpy() - 0.4 + (number + 0.5) * width
        occupancy.bar(x, shares.mean(), width, color=colour, alpha=0.35)
        occupancy.scatter(x + rng.uniform(-0.3, 0.3, shares.shape) * width, shares, s=5, color=colour, linewidths=0)
    occupancy.set(title="Occupancy", xlabel="cluster", ylabel="share of windows", xticks=range(1, count + 1))
    keys = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in palette]
    figure.legend(keys, list(map(figures.shortened, levels)), loc="outside lower center", ncols=6)
    return figure


@pictured(
    "The clustered group's mean windowed connectivity in each, less its mean in all. Red is stronger connectivity than"
    " usual. Regions are ordered by network, or else by modules of their mean connectivity."
)
def _connectivity_picture(connectivity: Mapping[str, np.ndarray], networks: Mapping[str, str | None]) -> Figure:
    figure, all_axes = figures.gallery(len(connectivity), 3, 3.6, square=True)
    limit = figures.robust_limit(list(connectivity.values()))
    for axes, (name, matrix) in zip(all_axes, connectivity.items(), strict=True):
        is_leftmost = axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        image = figures.plot_connectivity(axes, matrix, networks, limit, left=is_leftmost, bottom=True)
        axes.set_title(name.capitalize())
    figure.colorbar(image, ax=all_axes, shrink=0.6, label="difference in r")
    return figure


def connectivity_pictures(
    connectivity: Mapping[int, np.ndarray], networks: Mapping[str, str | None], kind: str, locations: Locations | None
) -> list[Picture]:
    """Draw each cluster's or subtype's wFNC as a matrix, and on the brain if it is known where the regions lie."""
    named = {f"{kind} {number}": matrix for number, matrix in connectivity.items()}
    pictures = [_connectivity_picture(named, networks)]
    if locations:
        strengths = {name: matrix.mean(axis=0) for name, matrix in list(named.items())[:_MOST_ON_BRAIN]}
        caption = (
            "Each region's mean windowed connectivity with all the others in each, less its mean in all. Red regions"
            " are more tightly connected than usual."
        )
        pictures.append(brain_picture(strengths, locations, "difference in r", caption, one_scale=True))
    return pictures


def _motion_warnings(windows: pd.DataFrame, embeddings: np.ndarray) -> Iterator[str]:
    """Warn of axes that go with the participants' head motion. By chance, |r| exceeds 2.6 / √n once in 100."""
    means = pd.DataFrame(embeddings).assign(fd=windows["mean_fd"]).groupby(windows["participant_id"]).mean().dropna()
    if len(means) >= _FEWEST_FOR_MOTION and means["fd"].nunique() > 1:
        r = means.corr("spearman")["fd"].drop("fd")
        strong = r[r.abs() > max(_MOST_MOTION_R, 2.6 / np.sqrt(len(means)))]
        if axes := ", ".join(f"c{axis + 1} (Spearman's r = {value:.2f})" for axis, value in strong.items()):
            yield f"Participants' head motion goes with their mean {axes}, so clusters may reflect it."


def _site_warnings(windows: pd.DataFrame, embeddings: np.ndarray) -> Iterator[str]:
    means = pd.DataFrame(embeddings).groupby([windows["site"], windows["participant_id"]]).mean()
    shares = enumerate(share_between(means.to_numpy(), means.index.get_level_values(0).to_numpy()), 1)
    if axes := ", ".join(f"c{axis} ({share:.0%})" for axis, share in shares if share > _MOST_SITE_VARIANCE):
        yield f"The site explains much of the variance between participants along {axes}, so clusters may be sites."


def tables_by_group(occupancy: pd.DataFrame, switches: pd.DataFrame, windows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Summarise the participants' occupancy and switches for each level of the cases' column."""
    levels = windows[["participant_id", "session", "task", "level"]].drop_duplicates()
    time = occupancy.merge(levels).groupby(["level", "cluster"])[["fraction", "mean_dwell"]].mean()
    counts = switches.merge(levels).pivot_table("count", ["level", "from_cluster"], "to_cluster", "sum", fill_value=0)
    return {
        "Share of time, and seconds a visit, by group": time.reset_index(),
        "The next window's cluster, by group": counts.div(counts.sum(axis=1), axis=0).add_prefix("to ").reset_index(),
    }


def stability_warnings(summary: pd.DataFrame, kind: str) -> Iterator[str]:
    if unstable := ", ".join(f"{kind} {number}" for number in summary.loc[summary["stability"] < _STABLE, kind]):
        yield f"Likely to shift in another sample, with a stability below {_STABLE}: {unstable}."


def cluster_warnings(summary: pd.DataFrame, windows: pd.DataFrame, embeddings: np.ndarray) -> Iterator[str]:
    """Warn of clusters that are unstable, or that may reflect the site or head motion."""
    yield from stability_warnings(summary, "cluster")
    yield from _site_warnings(windows, embeddings)
    yield from _motion_warnings(windows, embeddings)
