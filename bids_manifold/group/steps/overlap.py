"""This step measures the overlap between the subspaces of two stimuli's mean trajectories."""

from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import subspaces
from bids_manifold.analyses.trajectories import COMPONENTS, Panel
from bids_manifold.console import tracked
from bids_manifold.group.cohort import Stimuli
from bids_manifold.group.step import Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.reports.figures import pictured, plot_pairs

_METHODS = (
    "The overlap of two means' subspaces was the mean squared cosine of their principal angles. It was described "
    "against that of means without the shared response."
)

OVERLAP = Table(
    "overlap",
    "Overlap between the subspaces of two mean trajectories.",
    {
        "size_a": f"Components of stimulus_a's mean that are larger than any of its null's; from 1 to {COMPONENTS}.",
        "size_b": "The same for stimulus_b.",
        "overlap": "Mean squared cosine of the principal angles: the share of the smaller subspace in the larger.",
        "null_mean": "The same for means of what is left once the shared response is taken out.",
    },
)


@step("Overlap", "frames", OVERLAP)
def overlap(stimuli: Stimuli, *, seed: int) -> Result:
    """Find how far the mean trajectories of every two stimuli use the same directions of the latent space."""
    stimuli.require_means()
    found = {}
    for stimulus in tracked(stimuli.averaged, "Subspaces, stimuli"):
        with suppress(UnsupportedAnalysisError):
            found[stimulus.name] = subspaces.Subspace.of(Panel.of(stimulus.tracks()), np.random.default_rng(seed))
    if len(found) < 2:
        raise UnsupportedAnalysisError("It needs the mean trajectories of two stimuli.")
    rows = [
        (first, second, *subspaces.overlap(found[first], found[second])) for first, second in combinations(found, 2)
    ]
    table = pd.DataFrame(rows, columns=["stimulus_a", "stimulus_b", *OVERLAP.columns])
    return Result(_section(table), [Output(OVERLAP, table)], [_METHODS])


@pictured(
    "How much of the smaller of two mean trajectories' subspaces lies in the other: 1 if all, 0 if they are at right "
    "angles. The null is the overlap of means with the shared response taken out, so two stimuli use the same "
    "directions where the observed overlap is the greater."
)
def _picture(table: pd.DataFrame) -> Figure:
    return plot_pairs({"Observed": (table, "overlap"), "Null": (table, "null_mean")}, "overlap")


def _section(table: pd.DataFrame) -> Section:
    most = table.loc[(table["overlap"] - table["null_mean"]).idxmax()]
    if len(table) == 1:
        lead = "The overlap is that of"
    elif most["overlap"] > most["null_mean"]:
        lead = "The overlap furthest above its null is that of"
    else:
        lead = "No overlap is above its null. The nearest is that of"
    text = (
        f"{lead} {most['stimulus_a']} and {most['stimulus_b']}: {most['overlap']:.2f} against a null of "
        f"{most['null_mean']:.2f}. It is not tested. Each subspace has the components that stand above the null's, and "
        f"at least one: {most['size_a']} and {most['size_b']} here."
    )
    return Section([text], pictures=[_picture(table)], folded_tables={"The table": table})
