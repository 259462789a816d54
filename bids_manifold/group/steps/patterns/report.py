"""The report's section on patterns shows which connections differ, and what dimensions and classifiers stand for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from bids_manifold.console import counted
from bids_manifold.cortex.locations import Locations
from bids_manifold.group.cohort import Planned
from bids_manifold.group.step import Finding, Section
from bids_manifold.preparation.known_locations import NO_LOCATIONS
from bids_manifold.reports import figures
from bids_manifold.reports.brain import brain_picture
from bids_manifold.reports.figures import pictured, shortened
from bids_manifold.reports.findings import about, clearest, share_of
from bids_manifold.reports.page import ALPHA, p_text

_MOST_OF_A_KIND = 3
_MOST_DESCRIBED = 3
_MOST_ROWS_SHOWN = 300
_STRADDLING = (
    "A window that spans a change mixes two states, so a difference in occupancy or dwell time can also show as one "
    "in connectivity within a cluster."
)


class Pattern(NamedTuple):
    name: str
    kind: str
    description: str
    matrix: np.ndarray  # regions × regions, with 0 on the diagonal and for a region without signal

    @property
    def strengths(self) -> np.ndarray:
        """Return each region's mean over the other regions."""
        has_signal = self.matrix.any(axis=0)
        return np.where(has_signal, self.matrix.sum(axis=0) / max(has_signal.sum() - 1, 1), np.nan)


def _plot_pairs(axes: Axes, rows: pd.DataFrame, has_names: bool = True) -> AxesImage:
    """Draw one pattern's pairs of networks as a matrix, and mark those that are reliable."""
    names = pd.Index(rows["network_b"].unique())
    first, second = (names.get_indexer(rows[key]) for key in ("network_a", "network_b"))
    matrix, is_reliable = np.zeros((len(names),) * 2), (rows["q"] <= ALPHA).to_numpy()
    matrix[first, second] = matrix[second, first] = rows["estimate"].fillna(0)
    limit = np.abs(matrix).max() or 1
    image = axes.imshow(matrix, "RdBu_r", vmin=-limit, vmax=limit)
    marked = np.array([[*first[is_reliable], *second[is_reliable]], [*second[is_reliable], *first[is_reliable]]])
    axes.scatter(marked[0], marked[1], s=min(18, 300 / len(names)), color="black", edgecolors="white", linewidths=0.6)
    labels = [shortened(name, 18) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=90, fontsize=7)
    axes.set_yticks(range(len(names)) if has_names else [], labels if has_names else [], fontsize=7)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


@pictured(
    "The difference in connectivity beyond the nuisance, between regions and averaged by pairs of networks. For a "
    f"score it is the change for one unit. A dot marks a pair with q ≤ {ALPHA}."
)
def _tested_picture(pattern: Pattern, rows: pd.DataFrame, networks: Mapping[str, str | None]) -> Figure:
    figure, (regions, pairs) = figures.panels(2, 2, 4.3, square=True)
    limit = figures.robust_limit([pattern.matrix])
    for image in (
        figures.plot_connectivity(regions, pattern.matrix, networks, limit, True, True),
        _plot_pairs(pairs, rows),
    ):
        figure.colorbar(image, shrink=0.7, label="difference in r")
    figure.suptitle(shortened(pattern.description, 110), fontsize=10)
    return figure


@pictured(
    "How connectivity between networks changes for one SD of a classifier's score, or of a dimension. For a classifier "
    "this is its activation pattern, not its weights. Any classifier has one, so read it only if the classifier works."
)
def _gallery(patterns: Sequence[Pattern], table: pd.DataFrame) -> Figure:
    figure, all_axes = figures.panels(len(patterns), 3, 2.9, square=True)
    for number, (axes, pattern) in enumerate(zip(all_axes, patterns, strict=True)):
        figure.colorbar(_plot_pairs(axes, table[table["pattern"] == pattern.name], number % 3 == 0), shrink=0.7)
        lines = pattern.description.replace(", from", "\nfrom").splitlines()
        axes.set_title("\n".join(shortened(line, 44) for line in lines), fontsize=8)
    return figure


def _pair_text(row: pd.Series, planned: Mapping[str, Planned], is_brief: bool) -> str:
    first, second = row["network_a"], row["network_b"]
    pair = f"within {first}" if first == second else f"between {first} and {second}"
    pair += f" in cluster {row['cluster']}" if pd.notna(row["cluster"]) else ""
    each = planned[row["pattern"]]
    effect = f"{row['estimate']:+.2g} in r"
    effect += "" if is_brief else f", 95% interval {row['ci_low']:.2g} to {row['ci_high']:.2g}"
    return f"{pair} ({'for one unit' if each.kind == 'score' else each.title}: {effect}, {p_text(row['q'], 'q')})"


def _summaries(tested: pd.DataFrame, planned: Mapping[str, Planned], most: int) -> Iterator[tuple[str, str]]:
    """Yield each target with a sentence on how many of its tests are reliable, which gives up to `most` of them."""
    targets = tested["pattern"].map(lambda name: planned[name].target)
    for (target, is_whole), rows in tested.groupby([targets, tested["cluster"].isna()], sort=False):
        reliable = rows[rows["q"] <= ALPHA].sort_values("t", key=np.abs, ascending=False)
        subject = "Connectivity" if is_whole else "Connectivity within the clusters"
        if reliable.empty:
            yield (
                target,
                f"{subject} does not reliably vary with {target} in {counted(len(rows), 'test')} of pairs of networks.",
            )
        else:
            named = "; ".join(_pair_text(row, planned, most == 1) for _, row in reliable[:most].iterrows())
            tests = f"{share_of(len(reliable), len(rows), 'test')} of pairs of networks"
            yield target, f"{subject} varies with {target} in {tests}{clearest(len(reliable), most)} {named}."


def patterns_section(
    patterns: Sequence[Pattern],
    table: pd.DataFrame,
    planned: Mapping[str, Planned],
    networks: Mapping[str, str | None],
    has_modules: bool,
    locations: Locations | None,
    notes: Sequence[str],
) -> tuple[Section, list[str]]:
    """Return the section, and its sentences for the paragraph of results."""
    whole, tested = table[table["cluster"].isna()], table.dropna(subset="q")
    results = [text for _, text in _summaries(tested, planned, _MOST_DESCRIBED)]
    paragraphs = [
        *results,
        "Clusters, subtypes, dimensions and classifiers are made from the connectivity, so they would have a pattern "
        "in any data. Theirs are not tested. Every pattern is saved, and the table patterns names them.",
        *["The atlas names no networks, so modules stand in. The table networks lists their regions."] * has_modules,
        *[_STRADDLING] * bool(tested["cluster"].notna().any()),
        *notes,
    ]
    firsts = {each.target: name for name, each in list(planned.items())[::-1]}
    compared = [each for each in patterns if each.name in firsts.values()][: 2 * _MOST_OF_A_KIND]
    by_kind = (
        [each for each in patterns if each.kind == kind] for kind in ("classifier", "predictor", "state", "trait")
    )
    described = [chosen[:_MOST_OF_A_KIND] for chosen in by_kind if chosen]
    pictures = [_tested_picture(each, whole[whole["pattern"] == each.name], networks) for each in compared]
    picture_of = {planned[each.name].target: number for number, each in enumerate(compared, 1)}
    summaries = _summaries(tested[tested["cluster"].isna()], planned, 1)
    findings = [Finding(about(target), text, picture_of.get(target, 0)) for target, text in summaries]
    pictures.append(_gallery([each for chosen in described for each in chosen], whole))
    if locations:
        drawn = [*compared, *(chosen[0] for chosen in described)]
        key = "; ".join(f"{each.name} is {each.description}" for each in drawn)
        caption = f"Each region's mean over its connections in a pattern: {key}."
        pictures.append(
            brain_picture({each.name: each.strengths for each in drawn}, locations, "difference in r", caption)
        )
    else:
        paragraphs.append(NO_LOCATIONS)
    shown = tested.nsmallest(_MOST_ROWS_SHOWN, "p").sort_index()
    shown = shown.assign(pattern=shown["pattern"].map(lambda name: planned[name].title))
    title = "The tests" if len(shown) == len(tested) else f"The {len(shown)} tests with the smallest p"
    return Section(
        paragraphs, (), pictures, folded_tables={title: shown} if len(shown) else {}, findings=findings
    ), results
