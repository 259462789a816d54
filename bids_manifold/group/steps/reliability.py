"""This step measures how well the context embedding comes out the same with another seed."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import embeddings
from bids_manifold.group.cohort import Exclusions, WindowFeatures
from bids_manifold.group.step import Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.options import as_typed
from bids_manifold.reports.figures import COLOURS, label_rows, panels, pictured

_RELIABLE_R2 = 0.8

RELIABILITY = Table(
    "reliability",
    "How well one seed's context embedding predicts another's.",
    {
        "model": "The variant.",
        "part": "states or traits; context for a model that has no parts.",
        "size": "Number of dimensions in that part.",
        "seed_a": "One seed.",
        "seed_b": "The other.",
        "r2": "R² of a linear map between the two embeddings, in participants who were held out of it, averaged "
        "over the dimensions.",
        "r2_weighted": "The same with each dimension weighted by its variance, as it is in clusters.",
    },
)


@step("Reliability", "context", RELIABILITY)
def reliability(windows: WindowFeatures, exclusions: Exclusions) -> Result:
    """Find how well a linear map predicts one seed's embedding from another's, in participants held out of the map."""
    members, rows = windows.members_for("reliability", exclusions), []
    participants = np.array([member.participant for member in members])[windows.run_of_window]
    held_out = ~np.isin(participants, windows.stage.training["split"]["train"])
    for (name, _), fits in windows.configurations.items():
        parts = {fit.seed: windows.parts(fit) for fit in fits}
        for part, (first, second) in product(parts[fits[0].seed], combinations(parts, 2)):
            r2 = embeddings.reliability(parts[first][part], parts[second][part], participants, held_out)
            rows.append((name, part, parts[first][part].shape[1], first, second, *r2))
    table = pd.DataFrame(rows, columns=list(RELIABILITY.columns))
    if table["r2"].isna().all():
        raise UnsupportedAnalysisError(
            "Whether the embedding would come out the same again is unknown. It needs two participants, and a model "
            "trained with two --context-seeds."
        )
    seeds = as_typed(windows.stage.settings["context_seeds"])
    methods = f"Reliability was the R² of a linear map between the fits of seeds {seeds}."
    return Result(
        _section(table, 2 if windows.stage.primary.trait_size else 1), [Output(RELIABILITY, table)], [methods]
    )


@pictured(
    "How well one seed's embedding predicts another's, by a linear map. Each dot is a pair of seeds, and 1 is perfect."
)
def _picture(table: pd.DataFrame) -> Figure:
    heights, names = pd.factorize(table["model"] + ", " + table["part"] + " of size " + table["size"].astype(str))
    figure, (axes,) = panels(1, 1, 0.9 + 0.25 * len(names))
    for column, colour, label in ("r2", COLOURS[0], "dimensions alike"), ("r2_weighted", COLOURS[1], "by variance"):
        axes.scatter(table[column].clip(lower=0), heights, color=colour, alpha=0.7, clip_on=False, label=label)
    figure.legend(loc="outside right upper")
    axes.axvline(_RELIABLE_R2, color="black", linewidth=0.6, linestyle=":")
    axes.set(xlabel="R² between seeds", xlim=(0, 1))
    label_rows(axes, names)
    return figure


def _section(table: pd.DataFrame, primary_parts: int) -> Section:
    means, warnings = table.groupby(["model", "part", "size"], sort=False)["r2_weighted"].mean(), []
    named = {f"the {part} of {model} at size {size}": r2 for (model, part, size), r2 in means.items()}
    primary = list(named)[:primary_parts]
    figures = ", and ".join(f"{named[name]:.2f} for {name}" for name in primary)
    text = f"From one seed to another, R² is {figures}, with each dimension weighted by its variance."
    if unreliable := ", ".join(f"{name} ({r2:.2f})" for name, r2 in named.items() if r2 < _RELIABLE_R2):
        warnings.append(
            f"These embeddings are unreliable, with an R² below {_RELIABLE_R2} between seeds: {unreliable}. Their axes "
            "and clusters may not come out the same again."
        )
    return Section([text], warnings, [_picture(table)], folded_tables={"Pairs of seeds": table}, findings=[text])
