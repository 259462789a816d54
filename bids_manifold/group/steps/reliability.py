"""This step measures how well the context embedding comes out the same with another seed."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import embeddings
from bids_manifold.group.cohort import Exclusions, WindowFeatures
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.reports.figures import COLOURS, label_rows, panels, pictured
from bids_manifold.reports.findings import MODELS, in_words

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
    held_out = np.array([not member.was_fitted_to("context") for member in members])[windows.run_of_window]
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
    methods = "Reliability was the R² of a linear map between two seeds' embeddings, in participants held out of it."
    return Result(
        _section(table, 2 if windows.stage.primary.trait_size else 1), [Output(RELIABILITY, table)], [methods]
    )


def _names(table: pd.DataFrame) -> pd.Series:
    """Name each row's part of the embedding. The variant and the size are added only where they tell two apart."""
    names = "the " + table["part"].replace("context", "context embedding")
    if table["model"].nunique() > 1:
        names += " of " + table["model"]
    return names.mask(
        table.groupby(names)["size"].transform("nunique") > 1, names + " (" + table["size"].astype(str) + " dimensions)"
    )


@pictured(
    "How well one seed's embedding predicts another's, by a linear map. Each dot is a pair of seeds, and 1 is perfect."
)
def _picture(table: pd.DataFrame) -> Figure:
    heights, names = pd.factorize(_names(table).str.removeprefix("the "))
    figure, (axes,) = panels(1, 1, 0.9 + 0.25 * len(names))
    for column, colour, label in ("r2", COLOURS[0], "dimensions alike"), ("r2_weighted", COLOURS[1], "by variance"):
        axes.scatter(table[column].clip(lower=0), heights, color=colour, alpha=0.7, clip_on=False, label=label)
    figure.legend(loc="outside right upper")
    axes.axvline(_RELIABLE_R2, color="black", linewidth=0.6, linestyle=":")
    axes.set(xlabel="R² between seeds", xlim=(0, 1))
    label_rows(axes, names)
    return figure


def _section(table: pd.DataFrame, primary_parts: int) -> Section:
    means, warnings = table.groupby(_names(table), sort=False)["r2_weighted"].mean().dropna(), []
    # An R² below 0 is that of a map which does worse than the mean, and so says no more than 0 does.
    worded = {name: f"{r2:.2f}" if r2 > 0 else "0 or less" for name, r2 in means.items()}
    figures = in_words(f"{worded[name]} for {name}" for name in means.index[:primary_parts])
    text = f"When the context model is trained again from another seed, R² between the two is {figures}."
    if unreliable := in_words(f"{name} ({worded[name]})" for name in means.index[means < _RELIABLE_R2]):
        warnings.append(
            f"R² between seeds is below {_RELIABLE_R2} for {unreliable}. The axes and clusters there may not come out "
            "the same again."
        )
    paragraphs, folded = [f"{text} Each dimension is weighted by its variance."], {"Pairs of seeds": table}
    return Section(paragraphs, warnings, [_picture(table)], folded_tables=folded, findings=[Finding(MODELS, text)])
