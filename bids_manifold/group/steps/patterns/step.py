"""Each comparison, cluster, dimension and predictor is given its pattern of connectivity.

Only comparisons are tested. The others are made from the connectivity itself, so they would have a pattern in any data.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_manifold.analyses.nuisance import regressors
from bids_manifold.analyses.patterns import NetworkPairs, slope_weights, weighted_correlations
from bids_manifold.analyses.tables import with_q
from bids_manifold.console import tracked
from bids_manifold.cortex.locations import Locations
from bids_manifold.derivatives.columns import context_columns
from bids_manifold.derivatives.group import image_output
from bids_manifold.errors import UnsupportedAnalysisError
from bids_manifold.group.cohort import Comparisons, Exclusions, Phenotypes, Planned, WindowFeatures
from bids_manifold.group.cohort.nuisance import nuisance_table
from bids_manifold.group.step import Arrays, Output, Result, Table, noting, step
from bids_manifold.group.steps.contrasts.step import TEST_COLUMNS
from bids_manifold.group.steps.patterns.report import Pattern, patterns_section
from bids_manifold.inputs.events import TRIAL_TYPE

_MOST_WINDOWS = 20_000
_DECIMALS = 5
_NAME = {"pattern": "The pattern's name, as in its file's."}

PATTERNS = Table(
    "patterns",
    "What each pattern of connectivity belongs to.",
    _NAME
    | {
        "kind": "contrast: the difference between levels. score: the change for one unit of it. cluster, subtype: its "
        "mean less that of all. state, trait, classifier, predictor: the change for one SD of it.",
        "description": "What it belongs to.",
    },
)
PATTERN = Table(
    "pattern",
    "A pattern of connectivity, with the nuisance regressed out. Rows are in the order of the columns.",
    {"*": "The difference in correlation with this region."},
    suffix="relmat",
)
NETWORK_PAIRS = Table(
    "networkpairs",
    "Each pattern's mean over a pair of networks. Contrasts and scores are tested as in the table contrasts.",
    _NAME
    | {
        "cluster": (
            "If given, the contrast is of the participants' mean windowed connectivity while they are in this cluster."
        ),
        "network_a": "One network, or module.",
        "network_b": "The other.",
    }
    | TEST_COLUMNS
    | {
        "estimate": "The difference in mean correlation between their regions.",
        "q": "p corrected for the false discovery rate over this target's rows: those with a cluster, or the others.",
        "p_fwe": "p corrected for the family-wise error over this pattern's rows: those with a cluster, or the others.",
    },
)
NETWORKS = Table(
    "networks",
    "The regions of each network. If the atlas names none, they are modules of the cohort's mean connectivity.",
    {"region": "The region.", "network": "Its network or module."},
)
STRENGTHS = Table(
    "strengths",
    "Each region's mean over its row of each pattern. The image has these columns as its maps.",
    {"region": "The region.", "*": "The difference in the region's mean correlation with the others, in this pattern."},
)


class _Wanted(NamedTuple):
    """A pattern is a weighted sum of the runs' correlations, or of the sampled windows'."""

    name: str
    kind: str
    description: str
    weights: np.ndarray
    is_by_window: bool = False


class _Finder:
    def __init__(self, windows: WindowFeatures, phenotypes: Phenotypes) -> None:
        self.windows, self._phenotypes, self.pairs = windows, phenotypes, NetworkPairs.of(windows.networks)
        self._people = pd.factorize(pd.Series([member.participant for member in windows.members]))[0]
        self._nuisance: dict[str, np.ndarray] = {}
        # Windows that overlap by more than half add little.
        self._stride = max(round(windows.stage.settings["window"] / windows.stage.settings["step"] / 2), 1)
        run = windows.run_of_window
        self._position = np.arange(len(run)) - np.searchsorted(run, run)
        self._sampled = np.flatnonzero(self._position % self._stride == 0)
        self._sampled = self._sampled[:: len(self._sampled) // _MOST_WINDOWS + 1]

    def slope(
        self, name: str, kind: str, description: str, scores: np.ndarray, target: str = "", is_by_window: bool = False
    ) -> _Wanted:
        """Ask for the pattern that goes with the windows' scores, or with each run's mean of them."""
        windows, run = self.windows, self.windows.run_of_window
        if target not in self._nuisance:
            table = nuisance_table(self._phenotypes, windows, windows.members, target)
            self._nuisance[target] = regressors(table, self._people.max() + 1)
        scores, run = (
            (scores[self._sampled], run[self._sampled])
            if is_by_window
            else (np.bincount(run, scores) / np.bincount(run), np.unique(run))
        )
        weights = 1 / np.bincount(self._people[run])[self._people[run]]
        return _Wanted(
            name,
            kind,
            description,
            slope_weights(scores[:, None], self._nuisance[target][run], weights)[:, 0],
            is_by_window,
        )

    def _sampled_windows(self) -> Iterator[np.ndarray]:
        by_run = pd.Series(self._position[self._sampled]).groupby(self.windows.run_of_window[self._sampled])
        for run, rows in tracked(list(by_run), "Finding the states' patterns"):
            yield from self.windows.unit_windows(self.windows.members[run], rows.to_numpy())

    def found(self, wanted: Sequence[_Wanted]) -> list[Pattern]:
        """Return the patterns, from one pass over the runs and one over the sampled windows."""
        runs = map(self.windows.unit_run, tracked(self.windows.members, "Finding patterns"))
        matrices = dict[str, np.ndarray]()
        for is_by_window, units in (False, runs), (True, self._sampled_windows()):
            if chosen := {each.name: each.weights for each in wanted if each.is_by_window == is_by_window}:
                sums = weighted_correlations(units, np.column_stack(list(chosen.values())), len(self.windows.networks))
                matrices |= dict(zip(chosen, sums, strict=True))
        return [Pattern(each.name, each.kind, each.description, matrices[each.name]) for each in wanted]

    @cached_property
    def by_run(self) -> np.ndarray:
        """Return each run's mean correlation in each pair of networks."""

        def of_run(run: int) -> np.ndarray:
            return self.pairs.of_windows(self.windows.unit_run(self.windows.members[run])[None])[0]

        return np.array(list(self.windows.over_runs(of_run, "Averaging pairs of networks")))

    def by_cluster(self, clusters: Arrays) -> np.ndarray:
        """Return the same for each run's windows in each cluster, as runs × (clusters × pairs)."""
        windows, every = self.windows, slice(None, None, self._stride)
        means = np.full((len(windows.members), len(clusters["centres"]), self.by_run.shape[1]), np.nan)
        assigned = np.split(clusters["assigned"] - 1, np.flatnonzero(self._position == 0)[1:])

        def of_run(run: int) -> np.ndarray:
            return self.pairs.of_windows(windows.unit_windows(windows.members[run], every))

        for run, values in enumerate(windows.over_runs(of_run, "Averaging pairs of networks by cluster")):
            numbers = assigned[run][every]
            for number in np.unique(numbers):
                means[run, number] = values[numbers == number].mean(axis=0)
        return means.reshape(len(means), -1)


def _of_dimensions(finder: _Finder) -> Iterator[_Wanted]:
    windows = finder.windows
    states, traits = windows.states.shape[1], windows.stage.primary.trait_size
    noun = "state" if windows.stage.primary.is_ordered else "context dimension"
    for name, values in zip(context_columns(states), windows.states.T, strict=True):
        yield finder.slope(name, "state", f"{noun} {name}", values, is_by_window=True)
    for number, name in enumerate(context_columns(0, traits)):
        yield finder.slope(name, "trait", f"trait {name}", windows.traits[:, number])


def _of_predictors(finder: _Finder, kind: str, shared: Arrays | None) -> Iterator[_Wanted]:
    rows = zip(shared["predictors"].tolist(), shared["scores"], strict=True) if shared else ()
    for number, ((target, description), scores) in enumerate(rows, 1):
        yield finder.slope(
            f"{kind}{number}", kind, f"the {kind} of {description}", scores, target, target == TRIAL_TYPE
        )


def _of_clusters(kind: str, shared: Arrays | None) -> Iterator[Pattern]:
    for number, matrix in zip(shared["numbers"], shared["connectivity"], strict=True) if shared else ():
        yield Pattern(f"{kind}{number}", kind, f"{kind} {number}", matrix - np.diag(matrix.diagonal()))


def _named(planned: Sequence[Planned]) -> dict[str, Planned]:
    kinds = pd.Series(["score" if each.kind == "score" else "contrast" for each in planned], dtype=str)
    return dict(zip(kinds + (kinds.groupby(kinds).cumcount() + 1).astype(str), planned, strict=True))


def _tests(finder: _Finder, planned: dict[str, Planned], clusters: Arrays | None) -> Iterator[pd.DataFrame]:
    """Test each pair of networks in every comparison, and between groups also within each cluster."""
    pairs, between = finder.pairs.table, [name for name, each in planned.items() if each.kind == "between"]
    for name, each in planned.items():
        yield pairs.join(each.test(finder.by_run)).assign(pattern=name, family=each.target)
    if clusters and between:
        values = finder.by_cluster(clusters)
        pairs = pd.DataFrame({"cluster": range(1, len(clusters["centres"]) + 1)}).merge(pairs, "cross")
        for name in between:
            yield pairs.join(planned[name].test(values)).assign(
                pattern=name, family=f"{planned[name].target}\tin clusters"
            )


@step("Patterns", "context", PATTERNS, PATTERN, NETWORK_PAIRS, NETWORKS, STRENGTHS)
def patterns(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    comparisons: Comparisons,
    locations: Locations | None,
    exclusions: Exclusions,
    clusters: Arrays | None = None,
    subtypes: Arrays | None = None,
    classification: Arrays | None = None,
    regression: Arrays | None = None,
) -> Result:
    """Find which connections are behind the other results, and which pairs of networks differ reliably."""
    if len(windows.members_for("patterns", exclusions)) < 2:
        raise UnsupportedAnalysisError("It needs two runs with windows.")
    finder, notes, planned = _Finder(windows, phenotypes), list[str](), dict[str, Planned]()
    with noting(notes, "The pattern of each contrast"):
        scored = filter(None, (comparisons.of_score(target)[0] for target in phenotypes.score_targets))
        planned = _named([*comparisons.of_levels[0], *scored])
    wanted = []
    for name, each in planned.items():
        weights = np.zeros(len(windows.members))
        weights[each.runs.index] = each.comparison.run_weights
        wanted.append(_Wanted(name, "score" if each.kind == "score" else "contrast", each.title, weights))
    wanted += [*_of_predictors(finder, "classifier", classification), *_of_predictors(finder, "predictor", regression)]
    found = finder.found([*wanted, *_of_dimensions(finder)])
    everything = [*found, *_of_clusters("cluster", clusters), *_of_clusters("subtype", subtypes)]

    described = (
        finder.pairs.table.assign(pattern=each.name, estimate=finder.pairs.of_matrix(each.matrix))
        for each in everything
        if each.name not in planned
    )
    table = pd.concat([*_tests(finder, planned, clusters), *described], ignore_index=True)
    table = with_q(
        table.reindex(columns=[*(name for name in NETWORK_PAIRS.columns if name != "q"), "family"]), "family"
    )
    table = table.drop(columns="family").astype({"cluster": "Int64", "n": "Int64"})

    regions = windows.cohort.description.space.regions
    index = pd.DataFrame([each[:3] for each in everything], columns=list(PATTERNS.columns))
    strengths = pd.DataFrame({"region": regions} | {each.name: each.strengths for each in everything})
    networks = pd.DataFrame({"region": regions, "network": [name or "other" for name in windows.networks.values()]})
    outputs = [
        Output(PATTERNS, index),
        Output(NETWORK_PAIRS, table),
        Output(NETWORKS, networks),
        Output(STRENGTHS, strengths),
    ]
    if locations and not locations.is_coarse:
        outputs.append(
            image_output(
                STRENGTHS,
                locations.image(strengths.iloc[:, 1:].to_numpy().T, list(index["pattern"])),
                "",
                list(index["pattern"]),
            )
        )
    for name, _, description, matrix in found:
        rounded = pd.DataFrame(matrix.astype(float).round(_DECIMALS), columns=regions)
        outputs.append(Output(PATTERN, rounded, f"pattern-{name}", {"Pattern": description}))
    has_modules = not any(windows.cohort.description.space.networks)
    section, results = patterns_section(found, table, planned, windows.networks, has_modules, locations, notes)
    return Result(section, outputs, list(_methods(bool(planned), has_modules)), results=results)


def _methods(has_tests: bool, has_modules: bool) -> Iterator[str]:
    yield (
        "The pattern of each dimension or classifier was the regression of the correlations between regions on it, "
        "beyond the nuisance (Haufe et al., 2014)."
    )
    if has_tests:
        networks = "modules (Ward's linkage of the mean connectivity)" if has_modules else "networks"
        yield f"Each run's correlations were averaged by pairs of {networks}, and tested in the same linear models."
