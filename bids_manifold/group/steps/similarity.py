"""This step tests whether people's trajectories are more alike if their scores are, or if they are related."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import similarity as relating
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.similarity import PERMUTATIONS
from bids_manifold.analyses.tables import with_q
from bids_manifold.console import tracked
from bids_manifold.group.cohort import Stimulus, Viewers, families
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.reports.figures import COLOURS, GREY, gallery, pictured, robust_limit, shortened
from bids_manifold.reports.findings import RELATIVES, about, in_words, nuisance_columns, nuisance_in_words
from bids_manifold.reports.page import ALPHA, p_text

_MOST_DRAWN = 6

SIMILARITY = Table(
    "similarity",
    "Whether the correlation between two people's trajectories goes with their scores, or with being related.",
    {
        "target": "The score, or the column of families.",
        "model": "nearest: people with close scores are alike. high: those with high scores are alike, or if it is "
        "negative, those with low ones. family: relatives are alike.",
        "n_pairs": "Number of pairs of unrelated people, or for family, of relatives.",
        "estimate": "The correlation of the model with the pairs' ranked similarities, beyond the nuisance. For "
        "family, how much more relatives' trajectories correlate than those of strangers who are like them.",
        "p": "From permuting people. It is two-sided for high, and otherwise one-sided.",
        "adjusted_for": "The nuisance.",
    },
)


def _tests(viewers: Viewers, stimulus: Stimulus, notes: list[str], drawn: dict[str, Any]) -> Iterator[pd.DataFrame]:
    """Yield the tests of one stimulus, and add what the picture shows of each to `drawn`."""
    phenotypes, members = viewers.phenotypes, viewers.members(stimulus)
    if not members:
        raise UnsupportedAnalysisError("Its runs share too few frames.")
    runs, everyone = viewers.unrelated_design(members)
    correlations = relating.similarities(viewers.tracks(runs, everyone.unit_of_run))

    def labelled(table: pd.DataFrame, target: str, design: Design) -> pd.DataFrame:
        keys = pd.DataFrame({"stimulus": stimulus.name, "target": target}, table.index)
        return keys.join(table).assign(adjusted_for=", ".join(design.nuisance) or None)

    for target in phenotypes.score_targets:
        planned, limits = viewers.comparisons([stimulus]).of_score(target)
        notes += [f"For {stimulus.name}: {limit}" for limit in limits]
        if planned:
            comparison = planned.comparison
            rows = pd.Index(everyone.participants).get_indexer(comparison.design.participants)
            yield labelled(
                relating.score_similarity(correlations[np.ix_(rows, rows)], comparison), target, comparison.design
            )
            order = rows[comparison.effects[0].argsort()]
            drawn[f"{stimulus.name}\nby {shortened(target)}"] = correlations[np.ix_(order, order)]
    family = pd.Series(families(members, phenotypes.family_of)).groupby(everyone.unit_of_run).first().to_numpy(str)
    if len(set(family)) < len(family):
        with noting(notes, f"The likeness of relatives in {stimulus.name}"):
            yield labelled(
                relating.family_similarity(correlations, everyone, family, viewers.seed),
                str(phenotypes.family),
                everyone,
            )
            is_pair = np.triu(~np.isnan(correlations))
            drawn[stimulus.name] = [
                correlations[is_pair & ((family[:, None] == family) == side)] for side in (False, True)
            ]


@step("Individual differences", "frames", SIMILARITY)
def similarity(viewers: Viewers) -> Result:
    """Find whether the similarity of two people's trajectories goes with a score in --target, or with their family."""
    phenotypes, tables, notes, drawn = viewers.phenotypes, list[pd.DataFrame](), list[str](), dict[str, Any]()
    for stimulus in (
        tracked(viewers.shown, "Similarity, stimuli") if phenotypes.score_targets or phenotypes.family else ()
    ):
        with noting(notes, stimulus.name):
            tables += _tests(viewers, stimulus, notes, drawn)
    if not tables:
        raise UnsupportedAnalysisError(
            " ".join(notes) or "It needs a task that people share, and a score in --target or relatives."
        )
    table = with_q(pd.concat(tables, ignore_index=True))
    results = [_sentence(row) for row in table.itertuples()]
    clearest = table.groupby(["target", "model"], sort=False)["p"].idxmin()
    pictures = [_picture(dict(list(drawn.items())[:_MOST_DRAWN]))]
    section = Section(
        [*results, *notes],
        (),
        pictures,
        folded_tables={"The table": table},
        findings=[
            Finding(RELATIVES if model == "family" else about(target), results[row])
            for (target, model), row in clearest.items()
        ],
    )
    return Result(section, [Output(SIMILARITY, table)], list(_methods(table)), results=results)


def _sentence(row: Any) -> str:
    if row.model == "family":
        who, than, effect = "relatives", "strangers", f"by {row.estimate:.3f} in r, in {row.n_pairs} pairs"
    else:
        is_low = row.model == "high" and row.estimate < 0
        who = f"people with {'similar' if row.model == 'nearest' else 'low' if is_low else 'high'} {row.target}"
        than, effect = "others", f"r = {row.estimate:.2f} with the model, {row.n_participants} participants"
    verdict = "have" if row.q <= ALPHA and (row.estimate > 0 or row.model == "high") else "do not have reliably"
    adjusted = f"; adjusted for {nuisance_in_words(row.adjusted_for)}" if pd.notna(row.adjusted_for) else ""
    figures = f"{effect}, {p_text(row.q, 'q')}{adjusted}"
    return f"In {row.stimulus}, {who} {verdict} more similar trajectories than {than} ({figures})."


def _methods(table: pd.DataFrame) -> Iterator[str]:
    models, scores = set(table["model"]), in_words(table.loc[table["model"] != "family", "target"].unique())
    yield "The similarity of two participants was the correlation of their trajectories over all latents."
    if "nearest" in models:
        yield (
            f"Among unrelated pairs, it was correlated with the closeness and with the mean of their ranks in {scores},"
            f" beyond the nuisance, and tested by {PERMUTATIONS:,} permutations of people within sites and families."
        )
    if "family" in models:
        yield f"Relatives were compared with strangers, beyond the nuisance, in {PERMUTATIONS:,} permutations."
    if columns := nuisance_columns(table["adjusted_for"].dropna()):
        yield f"That nuisance was {nuisance_in_words(sorted(columns))}."


@pictured(
    "The correlation of two people's trajectories. A matrix is sorted by the score beyond the nuisance, from low to "
    "high. A histogram sets relatives against strangers, without any adjustment."
)
def _picture(drawn: Mapping[str, Any]) -> Figure:
    figure, all_axes = gallery(max(len(drawn), 2), 3, 3.2)
    for axes, (title, values) in zip(all_axes, drawn.items(), strict=False):
        if isinstance(values, list):
            axes.hist(
                values, 25, density=True, histtype="step", color=[GREY, COLOURS[1]], label=["strangers", "relatives"]
            )
            axes.set(xlabel="r", yticks=[])
            axes.legend()
        else:
            middle = np.nanmedian(values)
            reach = robust_limit([values[~np.isnan(values)] - middle])
            figure.colorbar(
                axes.imshow(values, "viridis", vmin=middle - reach, vmax=middle + reach), shrink=0.8, label="r"
            )
            axes.set(xlabel="participants", xticks=[], yticks=[])
        axes.set_title(title)
    for spare in all_axes[len(drawn) :]:
        spare.set_axis_off()
    return figure
