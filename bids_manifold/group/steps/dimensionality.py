"""This step counts the principal components of the latents, within participants and in their mean trajectory."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import dimensionality as counting
from bids_manifold.analyses.dimensionality import VARIANCE_SHARE, variance_curve
from bids_manifold.analyses.tables import by_component, with_q
from bids_manifold.analyses.trajectories import MARGIN_SECONDS, Panel
from bids_manifold.console import abbreviated, tracked
from bids_manifold.derivatives.columns import latent_columns
from bids_manifold.group.cohort import Exclusions, Member, Stimuli
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.reports.figures import (
    COLOURS,
    GREY,
    MOST_PANELS,
    gallery,
    panels,
    pictured,
    shared_legend,
    undrawn_note,
)
from bids_manifold.reports.findings import SHARED_RESPONSE, clearest, share_of
from bids_manifold.reports.page import ALPHA, Picture, artefact_at_rest, p_text

_WITHOUT_ENDS = f"without {MARGIN_SECONDS} s at each end of a run"
_KIND = "individual: the covariance averaged over participants. average: the covariance of their mean trajectory."
_COLUMNS = ["stimulus", "kind", "n_participants", "n_components", "fraction_of_rest", "null_mean", "p"]
_REST = "rest"  # All the rest runs together have this name, if they belong to several stimuli.
_METHODS = f"Dimensionality was the number of principal components that hold {VARIANCE_SHARE:.0%} of the variance."
_TEST_METHODS = (
    f"That of each mean was described against {counting.SHIFTS} means of circularly shifted participants, and tested "
    "by flipping participants' signs."
)

DIMENSIONALITY = Table(
    "dimensionality",
    f"Principal components needed for {VARIANCE_SHARE:.0%} of the latents' variance, {_WITHOUT_ENDS}.",
    {
        "kind": _KIND,
        "n_components": "Their number, interpolated.",
        "fraction_of_rest": "n_components over that of the individual covariance of all rest runs.",
        "null_mean": "Mean n_components after shifting each participant circularly in time.",
        "p": "One-sided p that the average has fewer components than with participants' signs flipped.",
    },
)
VARIANCE = Table(
    "variance",
    "The share of the latents' variance in each principal component.",
    {
        "variance": "Share of the variance in this component.",
        "cumulative": "Share of the variance in this component and those before it.",
        "kind": _KIND,
    },
)
COVARIANCE = Table(
    "covariance",
    f"The covariance between the latents, {_WITHOUT_ENDS}.",
    {"kind": _KIND, "latent": "The latent of this row."},
)


def _covariance_table(covariances: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Stack one stimulus's covariances, which are keyed by their kind."""
    names = latent_columns(len(next(iter(covariances.values()))))
    tables = {kind: pd.DataFrame(covariance, names, names) for kind, covariance in covariances.items()}
    return pd.concat(tables, names=["kind", "latent"]).reset_index()


@step("Dimensionality", "frames", DIMENSIONALITY, VARIANCE, COVARIANCE)
def dimensionality(stimuli: Stimuli, exclusions: Exclusions, *, seed: int) -> Result:
    """Find how many components hold most of the variance, and whether a mean trajectory needs fewer than by chance.

    Other steps are given the covariance of each mean trajectory, under the stimulus's name.
    """
    rows, curves, notes = list[dict[str, Any]](), [], list[str]()
    nulls, covariances = {}, dict[str, dict[str, np.ndarray]]()

    def add(name: str, kind: str, participants: int, covariance: np.ndarray, **test: float) -> None:
        labels, curve = {"stimulus": name, "kind": kind}, variance_curve(covariance)
        rows.append({**labels, "n_participants": participants, "n_components": counting.components(curve), **test})
        curves.append(by_component({"variance": np.diff(curve), "cumulative": curve[1:]}, **labels))
        covariances.setdefault(name, {})[kind] = covariance

    def add_individual(name: str, members: list[Member]) -> None:
        covariance, is_long_enough = counting.individual_covariance(stimuli.latents[member] for member in members)
        exclusions.add(compress(members, ~is_long_enough), "dimensionality", "too short, without the run's ends")
        add(name, "individual", len({member.participant for member in compress(members, is_long_enough)}), covariance)

    for stimulus in tracked([*stimuli.separate, *filter(None, [stimuli.joined])], "Counting dimensions, stimuli"):
        with noting(notes, f"The individual dimensionality of {stimulus.name}"):
            add_individual(stimulus.name, stimulus.members)
        if len(stimulus.participants) > 1:
            with noting(notes, f"The dimensionality of the mean of {stimulus.name}"):
                panel = Panel.of(stimulus.tracks())
                covariance, null, p = counting.average_dimensionality(panel, stimulus.tr, np.random.default_rng(seed))
                add(stimulus.name, "average", len(panel.members), covariance, null_mean=null.mean(), p=p)
                nulls[stimulus.name] = null
    if not rows:
        raise UnsupportedAnalysisError(" ".join(notes))

    rest = [stimulus for stimulus in stimuli.separate if stimulus.is_rest and stimulus.name in covariances]
    if len(rest) > 1:
        add_individual(_REST, [member for stimulus in rest for member in stimulus.members])
    table, variance = with_q(pd.DataFrame(rows, columns=_COLUMNS)), pd.concat(curves)
    if rest:
        at_rest = covariances[_REST if len(rest) > 1 else rest[0].name]["individual"]
        table["fraction_of_rest"] = table["n_components"] / counting.components(variance_curve(at_rest))
    outputs = [Output(DIMENSIONALITY, table), Output(VARIANCE, variance)]
    outputs += [Output(COVARIANCE, _covariance_table(kinds), name) for name, kinds in covariances.items()]
    pictures = _pictures(variance, nulls, covariances)
    if rest and (tasks := [name for name in stimuli.tasks_and_rest[0] if name in covariances]):
        pictures.append(
            _together_picture(variance, _REST if len(rest) > 1 else rest[0].name, tasks[: len(COLOURS) - 1])
        )
    section = _section(table, pictures, [*notes, *undrawn_note(len(covariances))], stimuli)
    methods = [*stimuli.methods, _METHODS]
    methods += [_TEST_METHODS, *stimuli.bundling("we flipped the signs of")] if nulls else []
    return Result(section, outputs, methods, shared={name: covariances[name]["average"] for name in nulls})


@pictured(
    "Variance in the leading components, for individuals and for their average. The grey bar spans the middle 95% of "
    f"the null; a shared response makes the average reach {VARIANCE_SHARE:.0%} to the left of it."
)
def _spectra_picture(variance: pd.DataFrame, nulls: Mapping[str, np.ndarray]) -> Figure:
    stimuli = variance.groupby("stimulus", sort=False)
    figure, all_axes = gallery(len(stimuli), 3, 2.5)
    for axes, (name, rows) in zip(all_axes, stimuli, strict=True):
        for (kind, curve), colour in zip(rows.groupby("kind", sort=False), COLOURS, strict=False):
            axes.plot([0, *curve["cumulative"]], color=colour, label=kind)
        if name in nulls:
            axes.axvspan(*np.percentile(nulls[name], [2.5, 97.5]), color=GREY, alpha=0.5, label="null of the average")
        axes.axhline(VARIANCE_SHARE, color="black", linewidth=0.6, linestyle=":")
        axes.set(title=name, xlabel="components", ylabel="share of variance", ylim=(0, 1.02))
        axes.set_xlim(0, rows["component"].max())
    shared_legend(figure)
    return figure


@pictured(
    "Covariance between the latents, scaled to a mean variance of 1: within individuals for rest, and of the average "
    "otherwise. A bare diagonal means that every direction is used alike; colour away from it, that few are."
)
def _covariance_picture(covariances: Mapping[str, np.ndarray]) -> Figure:
    figure, all_axes = gallery(len(covariances), 4, 2.6, square=True)
    for axes, (title, covariance) in zip(all_axes, covariances.items(), strict=True):
        image = axes.imshow(covariance / covariance.diagonal().mean(), "RdBu_r", vmin=-1, vmax=1)
        axes.set(xlabel="latent", ylabel="latent")
        axes.set_title(title, fontsize=8)
    figure.colorbar(image, ax=all_axes, shrink=0.7, label="covariance")
    return figure


@pictured(
    "Rest and the tasks on one plot. Dashed lines are of individuals, and solid ones of the average trajectory. A "
    "curve that rises sooner needs fewer dimensions."
)
def _together_picture(variance: pd.DataFrame, rest: str, tasks: Sequence[str]) -> Figure:
    figure, (axes,) = panels(1, 1, 3.8)
    curves = variance.set_index(["stimulus", "kind"])["cumulative"].sort_index(kind="stable")
    for name, colour in zip([rest, *tasks], ("black", *COLOURS), strict=False):
        for kind, style in ("individual", "--"), ("average", "-"):
            if (name, kind) in curves.index and (name != rest or kind == "individual"):
                axes.plot([0, *curves[name, kind]], color=colour, linestyle=style, label=f"{name}, {kind}")
    axes.axhline(VARIANCE_SHARE, color=GREY, linewidth=0.6, linestyle=":")
    axes.set(xlabel="components", ylabel="share of variance", ylim=(0, 1.02), xlim=(0, variance["component"].max()))
    figure.legend(loc="outside right center")
    return figure


def _pictures(
    variance: pd.DataFrame, nulls: Mapping[str, np.ndarray], covariances: Mapping[str, Mapping[str, np.ndarray]]
) -> list[Picture]:
    """Draw the stimuli for which there is room. Those with a mean trajectory, and rest as a whole, go first."""
    names, drawn = sorted(covariances, key=lambda name: name not in nulls and name != _REST)[:MOST_PANELS], {}
    for name, kinds in covariances.items():
        is_rest = "task-rest" in name.lower()
        if name in names and not (is_rest and _REST in covariances):
            kind = "individual" if is_rest or "average" not in kinds else "average"
            drawn[f"{name}\n{kind}"] = kinds[kind]
    return [_spectra_picture(variance[variance["stimulus"].isin(names)], nulls), _covariance_picture(drawn)]


def _findings(averages: pd.DataFrame, tasks: Sequence[str]) -> list[Finding]:
    """Count only the tasks. Rest shares no stimulus, and the stimulus `all` repeats the others."""
    if (averages := averages[averages["stimulus"].isin(tasks)]).empty:
        return []
    reliable = averages[averages["q"] <= ALPHA]
    if reliable.empty:
        names = abbreviated(averages["stimulus"])
        return [
            Finding(
                SHARED_RESPONSE, f"The mean trajectory does not need reliably fewer dimensions than chance in {names}."
            )
        ]
    best = reliable.loc[(reliable["n_components"] / reliable["null_mean"]).idxmin()]
    among = f"{share_of(len(reliable), len(averages), 'stimulus', 'stimuli')}{clearest(len(reliable))} " * (
        len(averages) > 1
    )
    text = (
        f"The mean trajectory needs fewer dimensions than chance in {among}{best['stimulus']}, with "
        f"{best['n_components']:.1f} against {best['null_mean']:.1f} ({p_text(best['q'], 'q')})."
    )
    return [Finding(SHARED_RESPONSE, text)]


def _section(table: pd.DataFrame, pictures: Sequence[Picture], notes: Sequence[str], stimuli: Stimuli) -> Section:
    averages, (tasks, rest) = table[table["kind"] == "average"], stimuli.tasks_and_rest
    text = (
        "Averaging lowers the number of components by itself, so each mean is compared with means of the same "
        "participants, each shifted circularly in time (the null). The p comes from flipping participants' signs, "
        "which stays valid when runs have gaps."
    )
    results = [
        f"{row.stimulus}: the mean needs {row.n_components:.1f} components for {VARIANCE_SHARE:.0%} of its variance, "
        f"and the null {row.null_mean:.1f}. That is {'' if row.q <= ALPHA else 'not '}reliably lower than "
        f"chance ({p_text(row.p)}, {p_text(row.q, 'q')})."
        for row in averages.itertuples()
    ]
    in_step = [name for name in averages.loc[averages["q"] <= ALPHA, "stimulus"] if name in rest]
    warnings, findings = (
        artefact_at_rest(in_step, "the mean has fewer dimensions than its null"),
        _findings(averages, tasks),
    )
    return Section([text, *results, *notes], warnings, pictures, folded_tables={"The table": table}, findings=findings)
