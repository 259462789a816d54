"""These steps test whether the cases' scores go with their time in each cluster, and with their subtype."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.nuisance import regressors
from bids_manifold.analyses.tables import associations_table, with_q
from bids_manifold.console import abbreviated, counted
from bids_manifold.group.cohort import Earlier, Phenotypes, WindowFeatures, families
from bids_manifold.group.cohort.cases import find_cases, pooled_groups
from bids_manifold.group.cohort.covariates import read_covariates
from bids_manifold.group.cohort.nuisance import nuisance_table
from bids_manifold.group.step import Arrays, Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.group.steps.clusters.subtypes import SUBTYPE_COLUMN
from bids_manifold.inputs.tables import column_key
from bids_manifold.reports.figures import MOST_POINTS, Plane, gallery, pictured, plane, shortened
from bids_manifold.reports.findings import STATES, in_words, nuisance_in_words
from bids_manifold.reports.page import ALPHA, p_text

_MOST_DRAWN = 21

ASSOCIATIONS = Table(
    "associations",
    "Tests of each covariate against each cluster, within the cases, with the nuisance regressed out.",
    {
        "covariate": "The column of the participants table.",
        "test": "visitors: those with any window in the cluster against the rest. fraction: share of time in it.",
        "n": "Number of participants, or of families where these are known.",
        "statistic": "For visitors t, positive if they score higher. For fraction, the partial correlation.",
        "p": "Two-sided.",
        "cluster": "The cluster.",
    },
)
SUBTYPE_ASSOCIATIONS = Table(
    "subtypeassociations",
    "Tests of each covariate against each subtype, within the cases, with the nuisance regressed out.",
    {column: ASSOCIATIONS.columns[column] for column in ("covariate", "n", "p")}
    | SUBTYPE_COLUMN
    | {"statistic": "The partial correlation with being of the subtype, positive if its members score higher."},
)


class _Tested(NamedTuple):
    table: pd.DataFrame  # It has a row for each cluster, covariate and test, and no q yet.
    drawn: pd.DataFrame  # These covariates may be shown, and have a row for each window.
    nuisance: str
    notes: list[str]
    who: str


def _test(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    earlier: Earlier | None,
    seen_before: Mapping[str, str],
    clusters: Arrays,
    covariates: Sequence[str],
) -> _Tested:
    """Test each covariate against each cluster, with one value a participant or family.

    With --apply, only the cases who are new to the earlier analysis are tested.
    """
    members, cases = windows.members, find_cases(phenotypes, earlier)
    scores, notes = read_covariates(phenotypes, covariates, members)
    levels = pd.Series(
        phenotypes.values(cases.target, members) if cases.target else [None] * len(members), dtype=object
    )
    is_tested = cases.among(levels).to_numpy() & [member.participant not in seen_before for member in members]
    if earlier and earlier.absent_nuisance:
        raise UnsupportedAnalysisError(f"It needs the earlier nuisance: {abbreviated(earlier.absent_nuisance)}.")
    if not is_tested.any():
        raise UnsupportedAnalysisError("It needs new cases.")
    if scores.columns.empty:
        reason = "It needs a numeric column in the participants table, or --covariates."
        raise UnsupportedAnalysisError(" ".join([*notes, reason]))

    tested = list(compress(members, is_tested))
    units = np.array(families(tested, phenotypes.family_of))
    counts = pd.crosstab(windows.run_of_window, clusters["assigned"])[is_tested].groupby(units).sum()
    counts = counts.reindex(columns=range(1, len(clusters["centres"]) + 1), fill_value=0)
    fractions, tables, regressed = counts.div(counts.sum(axis=1), axis=0), [], dict[str, None]()
    # Without cases everyone is tested, and whatever sets the groups apart would seem to go with their clusters.
    groups = {} if cases.levels else pooled_groups(phenotypes, tested)
    for name, values in scores[is_tested].groupby(units).mean().items():
        other_groups = {group: cells for group, cells in groups.items() if column_key(group) != column_key(name)}
        nuisance = nuisance_table(phenotypes, windows, tested, name).assign(**other_groups)
        columns = pd.DataFrame(regressors(nuisance, values.count())).groupby(units).mean().to_numpy(float)
        regressed |= dict.fromkeys(nuisance)
        tables.append(associations_table(fractions, values.to_numpy(), columns))
        tables[-1].insert(1, "covariate", name)
    shown = set(map(column_key, phenotypes.shown_columns(covariates)))
    drawn = scores.loc[:, [column_key(name) in shown for name in scores]].iloc[windows.run_of_window]
    return _Tested(
        pd.concat(tables, ignore_index=True),
        drawn,
        nuisance_in_words(regressed),
        notes,
        "the cases" if cases.levels else "all participants",
    )


@step("Associations", "context", ASSOCIATIONS)
def associations(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    earlier: Earlier | None,
    seen_before: Mapping[str, str],
    clusters: Arrays,
    *,
    covariates: tuple[str, ...],
) -> Result:
    """Find the covariates that go with the cases' time in each cluster."""
    tested = _test(windows, phenotypes, earlier, seen_before, clusters, covariates)
    table, points = with_q(tested.table), plane(windows.states, windows.stage.primary.is_ordered)

    def finding(row: Any) -> str:
        subject, symbol = ("More time in", "r") if row.test == "fraction" else ("Visiting", "t")
        return f"{subject} cluster {row.cluster} {_goes_with(row, symbol)}"

    what = "visiting each cluster and to the share of time in it"
    section = _section(tested._replace(table=table), what, "Time in the clusters", finding, points)
    methods = _methods(tested, "the share of time in each cluster, and to whether it was visited at all", phenotypes)
    return Result(section, [Output(ASSOCIATIONS, table)], [methods])


@step("Subtype associations", "context", SUBTYPE_ASSOCIATIONS)
def subtype_associations(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    earlier: Earlier | None,
    seen_before: Mapping[str, str],
    subtypes: Arrays,
    *,
    covariates: tuple[str, ...],
) -> Result:
    """Find the covariates in which each subtype's cases differ from the other cases."""
    tested = _test(windows, phenotypes, earlier, seen_before, subtypes, covariates)
    # All of a person's windows are in their subtype. The test of visitors is made only if enough are in and outside it.
    visitors, table = (tested.table.query(f"test == '{test}'").reset_index() for test in ("visitors", "fraction"))
    table.loc[visitors["p"].isna(), ["statistic", "p"]] = np.nan
    table = with_q(table.drop(columns=["index", "test"]).rename(columns={"cluster": "subtype"}))

    def finding(row: Any) -> str:
        return f"Subtype {row.subtype} {_goes_with(row, 'r')}"

    points = plane(windows.traits, True, "t")
    section = _section(tested._replace(table=table), "being of each subtype", "The subtype", finding, points)
    methods = _methods(tested, "being of each subtype", phenotypes)
    return Result(section, [Output(SUBTYPE_ASSOCIATIONS, table)], [methods])


def _methods(tested: _Tested, what: str, phenotypes: Phenotypes) -> str:
    test = "two-sided t-tests of Pearson's correlation"
    if tested.nuisance:
        test = (
            f"two-sided t-tests of the partial correlation given {tested.nuisance}, with the larger of the ordinary "
            "and the robust (HC3) standard error"
        )
    covariates = in_words(tested.table["covariate"].unique())
    return f"In {tested.who}, with one value a {phenotypes.unit}, we related {covariates} to {what}, by {test}."


@pictured(
    "Everyone's windows in the context embedding, coloured by age and by each of --covariates. Those without a value"
    " are left out."
)
def _picture(windows: Plane, covariates: pd.DataFrame) -> Figure:
    figure, all_axes = gallery(min(covariates.shape[1], _MOST_DRAWN), 3, 2.8)
    drawn = np.random.default_rng(0).permutation(len(windows.points))[: MOST_POINTS // 2]
    x, y = windows.points[drawn].T
    for axes, (name, values) in zip(all_axes, covariates.items(), strict=False):
        low, high = values.quantile([0.02, 0.98]).fillna(0)
        dots = axes.scatter(x, y, c=values.iloc[drawn], vmin=low, vmax=high, s=5, linewidths=0)
        axes.set(title=shortened(str(name)), xlabel=windows.names[0], ylabel=windows.names[1])
        figure.colorbar(dots, shrink=0.8)
    return figure


def _goes_with(row: Any, symbol: str) -> str:
    figures = f"{symbol} = {row.statistic:.2f}, n = {row.n}, {p_text(row.q, 'q')}"
    return f"goes with {'higher' if row.statistic > 0 else 'lower'} {row.covariate} ({figures})."


def _section(tested: _Tested, what: str, subject: str, finding: Callable[[Any], str], windows: Plane) -> Section:
    """Report the tests of `what`. `finding` words a reliable row, and `subject` begins the sentence for none."""
    table, count = tested.table, tested.table["p"].count()
    text = (
        f"In {tested.who}, we related {in_words(table['covariate'].unique())} to {what} ({counted(count, 'test')})."
        + f" We adjusted for {tested.nuisance}." * bool(tested.nuisance)
    )
    findings = list(map(finding, table[table["q"] <= ALPHA].nsmallest(12, "q").itertuples()))
    verdict = "None is reliable once they are corrected together." if count else "Too few have values for any test."
    paragraphs = [text, *(findings or [verdict]), *tested.notes]
    if count and not findings:
        findings = [
            f"{subject} does not go reliably with {in_words(table.dropna(subset='p')['covariate'].unique(), 'or')}."
        ]
    pictures = [_picture(windows, tested.drawn)] if tested.drawn.shape[1] else []
    leading = [Finding(STATES, finding) for finding in findings[:3]]
    return Section(paragraphs, pictures=pictures, folded_tables={"All the tests": table}, findings=leading)
