"""Clusters of the cases' windows, and everyone's occupancy."""

import numpy as np
import pandas as pd

from bids_manifold.analyses.clusters import find_clusters, occupancy
from bids_manifold.derivatives.columns import context_columns
from bids_manifold.derivatives.group import GroupResults
from bids_manifold.levels.group import phenotypes
from bids_manifold.levels.group.cohort import Cohort
from bids_manifold.reports.clusters import clusters_section
from bids_manifold.reports.page import Section


def clusters(cohort: Cohort, results: GroupResults) -> list[Section]:
    settings, members = cohort.settings, cohort.with_windows("clusters")
    target, cases = phenotypes.case_levels(cohort)
    runs = pd.DataFrame(
        {
            "participant_id": [f"sub-{member.run.participant}" for member in members],
            "session": [member.run.entities.get("ses", "n/a") for member in members],
            "task": [member.run.task for member in members],
            "run": [member.run.name for member in members],
            "level": phenotypes.values(cohort, target, members) if target else "everyone",
        }
    )
    onsets, per_run = zip(*(member.outputs.read("context") for member in members), strict=True)
    windows = runs.loc[runs.index.repeat(list(map(len, onsets)))].assign(onset=np.concatenate(onsets))
    embeddings = np.concatenate(per_run).astype(float)

    others = set(runs["level"].dropna()) - set(cases) if cases else set()
    is_case = windows["level"].isin(cases).to_numpy() if cases else np.ones(len(windows), bool)
    is_control = windows["level"].isin(set(filter(phenotypes.is_control, others)) or others).to_numpy()
    people = windows["participant_id"].to_numpy(str)
    found = find_clusters(embeddings, people, is_case, is_control, settings.clusters, settings.seed)
    windows = windows.assign(cluster=found.assigned + 1).reset_index(drop=True)

    table = windows[is_case].groupby("cluster")["participant_id"].agg(n_windows="size", n_participants="nunique")
    table = table.reset_index().assign(stability=found.stability)
    table[context_columns(embeddings.shape[1])] = found.centres
    results.tables["clusters"] = table
    results.tables["occupancy"] = occupancy(windows, settings.clusters, settings.step)
    return [
        clusters_section(table, windows.fillna({"level": "n/a"}), embeddings, found.centres, cases, is_control.any())
    ]
