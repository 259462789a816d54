"""Clusters of states and subtypes share their table of windows, their k-means and their connectivity."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_manifold.analyses import clusters as clustering
from bids_manifold.group.cohort import Phenotypes, WindowFeatures
from bids_manifold.group.cohort.cases import Cases
from bids_manifold.group.step import Output, Table

CONNECTIVITY = Table(
    "connectivity",
    "The cases' mean windowed connectivity in this cluster or subtype less that in all. Rows are in the order of the"
    " columns.",
    {"*": "The difference in correlation with this region."},
    suffix="relmat",
)


class Found(NamedTuple):
    """`silhouettes` has each count that was tried. `order` says how the clusters were counted and numbered."""

    clusters: clustering.Clusters
    silhouettes: dict[int, float]
    order: str


def window_table(windows: WindowFeatures, phenotypes: Phenotypes, cases: Cases) -> pd.DataFrame:
    """Return a row for every window, with its onset and what is known of its run. `run` is the run's number."""
    members = windows.members
    runs = pd.DataFrame(
        {
            "participant_id": [f"sub-{member.participant}" for member in members],
            "session": [member.run.entities.get("ses", "n/a") for member in members],
            "task": [member.run.task for member in members],
            "site": phenotypes.sites_if_readable(members),
            "mean_fd": phenotypes.motion(members),
            "run": range(len(members)),
            "level": phenotypes.values(cases.target, members) if cases.target else "everyone",
        }
    )
    runs["is_case"] = cases.among(runs["level"])
    table = runs.loc[windows.run_of_window]
    return table.assign(onset=np.concatenate(windows.onsets)).reset_index(drop=True)


def k_means(table: pd.DataFrame, embeddings: np.ndarray, cases: Cases, count: int | str, seed: int) -> Found:
    """Cluster the cases' rows of `embeddings`, and assign everyone's. `table` describes the rows."""
    is_case, participants = table["is_case"].to_numpy(), table["participant_id"].to_numpy(str)
    other_levels = set(table.loc[~is_case, "level"].dropna())
    is_control = table["level"].isin(other_levels.intersection(cases.controls) or other_levels).to_numpy()
    silhouettes, choice = {}, ""
    if isinstance(count, str):
        silhouettes = clustering.silhouettes(embeddings[is_case], participants[is_case], seed)
        count = max(silhouettes, key=silhouettes.__getitem__)
        choice = f" That number has the best silhouette: {silhouettes[count]:.2f}, where below 0.5 is weak structure."
    found = clustering.find_clusters(embeddings, participants, is_case, is_control, count, seed)
    first = "the nearest to the controls" if is_control.any() else "the largest"
    return Found(found, silhouettes, f"numbered from {first}.{choice}")


def k_means_methods(what: str, kind: str, count: int, was_chosen: bool) -> str:
    return (
        f"We split {what} into {count} {kind}s by k-means{', their number chosen by the silhouette' * was_chosen}, with"
        f" each participant weighing the same, and assigned everyone to the nearest {kind}. A {kind}'s stability was"
        f" its mean Jaccard index over {clustering.RESAMPLES} bootstrap samples of the participants."
    )


def case_levels(table: pd.DataFrame) -> str:
    return ", ".join(sorted(set(table.loc[table["is_case"], "level"].dropna())))


def mean_connectivity(windows: WindowFeatures, table: pd.DataFrame, kind: str) -> dict[int, np.ndarray]:
    """Return the cases' mean wFNC in each cluster or subtype, less that in all. Each participant weighs the same."""
    groups = np.where(table["is_case"], table[kind], -1)
    weights = 1 / table.groupby("participant_id")["run"].transform("size").to_numpy()
    means = windows.mean_connectivity(groups, weights, kind)
    total = sum(mean * weights[groups == number].sum() for number, mean in means.items())
    return {number: mean - total / (weights[groups > 0].sum() or 1) for number, mean in means.items()}


def connectivity_outputs(windows: WindowFeatures, matrices: dict[int, np.ndarray], kind: str) -> list[Output]:
    regions = windows.cohort.description.space.regions
    return [
        Output(CONNECTIVITY, pd.DataFrame(matrix, columns=regions), f"{kind}-{number}")
        for number, matrix in matrices.items()
    ]


def shared_connectivity(matrices: dict[int, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the matrices for other steps, as `connectivity`, with their clusters' `numbers`."""
    return {"numbers": np.array(list(matrices), int), "connectivity": np.array(list(matrices.values()), np.float32)}
