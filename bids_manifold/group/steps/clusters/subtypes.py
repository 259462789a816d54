"""k-means is run on the cases' mean traits, and every participant is then assigned to a subtype."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score, silhouette_score

from bids_manifold.analyses import clusters as clustering
from bids_manifold.cortex.locations import Locations
from bids_manifold.derivatives.columns import context_columns
from bids_manifold.derivatives.fitted import FittedAnalysis
from bids_manifold.group.cohort import Earlier, Exclusions, Phenotypes, Sites, WindowFeatures
from bids_manifold.group.cohort.cases import find_cases
from bids_manifold.group.cohort.newcomers import for_apply
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.group.steps.clusters import common, report
from bids_manifold.reports.figures import COLOURS, Plane, panels, pictured, plane, shortened
from bids_manifold.reports.findings import STATES
from bids_manifold.reports.page import p_text

_CASES_A_SUBTYPE = 3
_WEAK_SILHOUETTE = 0.5
_NUISANCE_P = 0.01
SUBTYPE_COLUMN = {
    "subtype": "Numbered from the nearest to the controls' mean traits; without controls, from the largest."
}

SUBTYPES = Table(
    "subtypes",
    "k-means clusters of the cases' mean traits, with their centres.",
    SUBTYPE_COLUMN
    | {"stability": "Mean Jaccard index with the best-matching subtype when participants are resampled."},
)
SUBTYPE_MEMBERS = Table(
    "subtypemembers",
    "Each participant's mean traits, less their site's offset, and the subtype whose centre is nearest.",
    SUBTYPE_COLUMN | {"is_case": "Whether the participant is among the cases, who alone shape the subtypes."},
)


@step("Subtypes", "context", SUBTYPES, SUBTYPE_MEMBERS, common.CONNECTIVITY)
def subtypes(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    earlier: Earlier | None,
    sites: Sites,
    locations: Locations | None,
    exclusions: Exclusions,
    *,
    subtypes: int | str,
    seed: int,
) -> Result:
    """Find groups of cases whose traits are alike, or take those of --apply.

    Other steps are given the `centres`, and the subtype that each window's participant is `assigned` to, from 1.
    """
    windows.members_for("subtypes", exclusions)
    cases, fitted = find_cases(phenotypes, earlier), None
    learnt = FittedAnalysis(cases=cases.levels, case_target=cases.target)
    traits = sites.harmonised("traits", windows.traits, windows.members, windows.run_of_window, learnt, by_task=True)
    table = common.window_table(windows, phenotypes, cases)
    by_person = table.sort_values("is_case", ascending=False, kind="stable").groupby("participant_id")
    people = by_person.agg({"is_case": "first", "level": "first", "site": "first", "mean_fd": "mean"}).reset_index()
    means = pd.DataFrame(traits).groupby(table["participant_id"]).mean().to_numpy()
    if not earlier:
        if people["is_case"].sum() < (fewest := _CASES_A_SUBTYPE * (2 if isinstance(subtypes, str) else subtypes)):
            raise UnsupportedAnalysisError(f"It needs {fewest} cases, or fewer --subtypes.")
        found, silhouettes, order = common.k_means(people, means, cases, subtypes, seed)
        learnt.arrays["subtype_centres"] = found.centres
        fitted = for_apply(learnt, windows, phenotypes.family_of)
        who = f"the cases ({common.case_levels(people)})" if cases.levels else "everyone"
        headline = f"k-means split {who} into {len(found.centres)} subtypes by their mean traits"
        methods = common.k_means_methods(f"the mean traits of {who}", "subtype", len(found.centres), bool(silhouettes))
    elif "subtype_centres" in earlier.fitted.arrays:
        found, order = clustering.nearest(means, earlier.fitted.arrays["subtype_centres"]), "with their numbers."
        headline = "The subtypes are those of the earlier analysis"
        methods = f"Participants were assigned to the nearest of an earlier analysis's {len(found.centres)} subtypes."
    else:
        raise UnsupportedAnalysisError("The analysis in --apply has none.")

    people["subtype"], numbers = found.assigned + 1, pd.RangeIndex(1, len(found.centres) + 1, name="subtype")
    table["subtype"] = table["participant_id"].map(people.set_index("participant_id")["subtype"])
    clustered, columns = people[people["is_case"]], context_columns(0, means.shape[1])
    sizes = clustered["subtype"].value_counts().reindex(numbers, fill_value=0)
    summary = sizes.rename("n_participants").reset_index().assign(stability=found.stability)
    connectivity = common.mean_connectivity(windows, table, "subtype")
    outputs = [
        Output(SUBTYPES, summary.join(pd.DataFrame(found.centres, columns=columns))),
        Output(
            SUBTYPE_MEMBERS, people[["participant_id", "subtype", "is_case"]].join(pd.DataFrame(means, columns=columns))
        ),
        *common.connectivity_outputs(windows, connectivity, "subtype"),
    ]

    finding = f"{headline}.{_separation(means[people['is_case']], clustered['subtype'])}"
    warnings = [*report.stability_warnings(summary, "subtype"), *_nuisance_warnings(clustered)]
    pictures = [_picture(people.fillna({"level": "n/a"}), plane(means, True, "t"))]
    pictures += (
        report.connectivity_pictures(connectivity, windows.networks, "subtype", locations) if connectivity else []
    )
    paragraphs = [f"{headline}, {order} Everyone was then assigned.", *sites.sentences("traits")]
    if clustered["site"].nunique() > 1:
        shared_information = adjusted_mutual_info_score(clustered["site"], clustered["subtype"])
        paragraphs.append(
            f"The cases' subtypes and sites share an adjusted mutual information of {shared_information:.3f}."
        )
    section = Section(paragraphs, warnings, pictures, summary, findings=[Finding(STATES, finding)])
    shared = {"centres": found.centres, "assigned": table["subtype"].to_numpy()}
    shared |= common.shared_connectivity(connectivity)
    return Result(
        section, outputs, [methods, *sites.sentences("traits")], shared=shared, fitted=fitted, results=[finding]
    )


def _separation(means: np.ndarray, assigned: pd.Series) -> str:
    """Say how well the subtypes are separated, since k-means divides any cloud."""
    if not 1 < assigned.nunique() < len(assigned):
        return ""
    silhouette = silhouette_score(means, assigned)
    verdict = ", so they may only be parts of one continuum" if silhouette < _WEAK_SILHOUETTE else ""
    return f" Their silhouette is {silhouette:.2f}{verdict}."


def _nuisance_warnings(cases: pd.DataFrame) -> Iterator[str]:
    counts = pd.crosstab(cases["site"], cases["subtype"])
    if min(counts.shape) > 1 and (p := stats.chi2_contingency(counts).pvalue) < _NUISANCE_P:
        yield f"The subtypes differ in their sites ({p_text(p)}), so they may reflect them."
    moved = cases.dropna(subset="mean_fd")
    if moved["mean_fd"].nunique() > 1 and moved["subtype"].nunique() > 1:
        p = stats.kruskal(*(own for _, own in moved.groupby("subtype")["mean_fd"])).pvalue
        if p < _NUISANCE_P:
            yield f"The subtypes differ in head motion ({p_text(p)}), so they may reflect it."


@pictured("Each participant's mean traits, by group and, for the cases, by subtype. Later traits count too.")
def _picture(people: pd.DataFrame, drawn: Plane) -> Figure:
    figure, all_axes = panels(2, 2, 3.7, sharex=True, sharey=True)
    for axes, column, rows in zip(all_axes, ("level", "subtype"), (people, people[people["is_case"]]), strict=True):
        for number, (name, own) in enumerate(rows.groupby(column)):
            colour, (x, y) = COLOURS[number % len(COLOURS)], drawn.points[own.index].T
            axes.scatter(x, y, color=colour, s=14, linewidths=0, label=shortened(str(name)))
        axes.set(title="By group" if column == "level" else "By subtype", xlabel=drawn.names[0], ylabel=drawn.names[1])
        if 0 < rows[column].nunique() <= len(COLOURS):
            axes.legend()
    return figure
