"""k-means is run on the cases' windows, and every window is then assigned to a cluster."""

import numpy as np
import pandas as pd

from bids_manifold.analyses import clusters as clustering
from bids_manifold.analyses import dynamics
from bids_manifold.console import log
from bids_manifold.cortex.locations import Locations
from bids_manifold.derivatives.columns import context_columns
from bids_manifold.derivatives.fitted import FittedAnalysis
from bids_manifold.group.cohort import Earlier, Exclusions, Phenotypes, Sites, WindowFeatures
from bids_manifold.group.cohort.cases import find_cases
from bids_manifold.group.cohort.newcomers import for_apply
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.group.steps.clusters import common, report
from bids_manifold.reports.figures import plane
from bids_manifold.reports.findings import STATES

_EVERYONE = "everyone's windows"
_KEYS = {
    "cluster": "Numbered from the nearest to the controls' mean embedding; without controls, from the largest.",
    "session": "The session.",
}

CLUSTERS = Table(
    "clusters",
    "k-means clusters of the cases' states, each participant weighing the same.",
    {
        **_KEYS,
        "n_windows": "Number of the clustered participants' windows.",
        "stability": "Mean Jaccard index with the best-matching cluster when participants are resampled.",
    },
)
OCCUPANCY = Table(
    "occupancy",
    "How each participant's windows fall into the clusters.",
    {
        **_KEYS,
        "fraction": "Share of the participant's windows in this session and task.",
        "visits": "Unbroken stretches of windows in the cluster.",
        "mean_dwell": "Windows a visit, times the step; n/a without a visit. | s",
    },
)
SWITCHES = Table(
    "switches",
    "How often each cluster follows each, from one window to the next. A pair that never occurs has no row.",
    {
        **_KEYS,
        "from_cluster": "A window's cluster.",
        "to_cluster": "The next window's.",
        "count": "Number of such pairs of windows.",
        "probability": "Their share of the pairs that start in from_cluster.",
    },
)
CLUSTER_COUNTS = Table(
    "clustercounts",
    "The numbers of clusters that --clusters auto tried.",
    {"clusters": "Number of clusters.", "silhouette": "Mean silhouette of a sample of the cases' windows."},
)


@step("Clusters", "context", CLUSTERS, OCCUPANCY, SWITCHES, CLUSTER_COUNTS, common.CONNECTIVITY)
def clusters(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    earlier: Earlier | None,
    sites: Sites,
    locations: Locations | None,
    exclusions: Exclusions,
    *,
    clusters: int | str,
    seed: int,
) -> Result:
    """Find clusters of the cases' windows, or take those of --apply, and how everyone's time falls into them.

    Other steps are given the clusters' `centres`, and the cluster that each window is `assigned` to, counted from 1.
    `blind` is the same for clusters that were found without knowing who is a case.
    """
    windows.members_for("clusters", exclusions)
    if (cases := find_cases(phenotypes, earlier)).doubt:
        log.warning("%s", cases.doubt)
    table, fitted = common.window_table(windows, phenotypes, cases), None
    learnt = FittedAnalysis(cases=cases.levels, case_target=cases.target)
    embeddings = sites.harmonised(
        "states", windows.states, windows.members, windows.run_of_window, learnt, by_task=True
    )
    if not earlier:
        found, silhouettes, order = common.k_means(table, embeddings, cases, clusters, seed)
        whose = f"the cases' windows ({common.case_levels(table)})" if cases.levels else _EVERYONE
        part = "states" if windows.stage.primary.is_ordered else "context"
        split = f"k-means split {whose} into {len(found.centres)} clusters of their {part}"
        headline, paragraph = f"{split}.", f"{split}, {order} Every window was then assigned."
        paragraph += " --case chooses one group's windows." * (not cases.levels)
        learnt.arrays["centres"] = found.centres
        fitted = for_apply(learnt, windows, phenotypes.family_of)
        methods = common.k_means_methods(f"the {part} of {whose}", "cluster", len(found.centres), bool(silhouettes))
    elif "centres" in earlier.fitted.arrays:
        found, silhouettes = clustering.nearest(embeddings, earlier.fitted.arrays["centres"]), {}
        headline = paragraph = "The clusters are those of the earlier analysis."
        methods = f"Windows were assigned to the nearest of an earlier analysis's {len(found.centres)} clusters."
    else:
        raise UnsupportedAnalysisError("The analysis in --apply has none.")
    table["cluster"], count = found.assigned + 1, len(found.centres)

    sizes = table[table["is_case"]].groupby("cluster")["participant_id"].agg(n_windows="size", n_participants="nunique")
    summary = sizes.reindex(range(1, count + 1), fill_value=0).rename_axis("cluster").reset_index()
    summary["stability"], summary[context_columns(embeddings.shape[1])] = found.stability, found.centres
    seconds, connectivity = windows.stage.settings["step"], common.mean_connectivity(windows, table, "cluster")
    occupancy, switches = dynamics.occupancy(table, count, seconds), dynamics.switches(table, seconds)
    outputs = [Output(CLUSTERS, summary), Output(OCCUPANCY, occupancy), Output(SWITCHES, switches)]
    if silhouettes:
        outputs.append(Output(CLUSTER_COUNTS, pd.DataFrame(silhouettes.items(), columns=list(CLUSTER_COUNTS.columns))))
    outputs += common.connectivity_outputs(windows, connectivity, "cluster")

    table = table.fillna({"level": "n/a"})
    if summary["stability"].notna().any():
        headline += f" The lowest stability among them is {summary['stability'].min():.2f}."
    paragraphs = list(filter(None, [paragraph, cases.explanation, *sites.sentences("states")]))
    warnings = list(filter(None, [cases.doubt, *report.cluster_warnings(summary, table, embeddings)]))
    drawn = plane(np.vstack([embeddings, found.centres]), windows.stage.primary.is_ordered)
    pictures = [report.embedding_picture(table, drawn)]
    pictures += (
        report.connectivity_pictures(connectivity, windows.networks, "cluster", locations) if connectivity else []
    )
    folded = report.tables_by_group(occupancy, switches, table)
    section = Section(paragraphs, warnings, pictures, summary, folded, findings=[Finding(STATES, headline)])
    blind = found.assigned
    if not earlier and not table["is_case"].all():
        blind = clustering.counterparts(embeddings, table["participant_id"].to_numpy(str), found, seed)
    shared = {"centres": found.centres, "assigned": found.assigned + 1, "blind": blind + 1}
    shared |= common.shared_connectivity(connectivity)
    return Result(
        section, outputs, [methods, *sites.sentences("states")], shared=shared, fitted=fitted, results=[headline]
    )
