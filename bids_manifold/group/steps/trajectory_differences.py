"""This step compares the trajectories of a target's groups, or of two conditions within people."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import trajectory_differences as comparing
from bids_manifold.analyses.inference import FLIPS
from bids_manifold.analyses.tables import with_q
from bids_manifold.analyses.trajectories import MeanTrajectory, mean_trajectory
from bids_manifold.analyses.trajectory_differences import SMOOTHING_SECONDS, Differences
from bids_manifold.console import abbreviated, tracked
from bids_manifold.derivatives.group import mean_as_table
from bids_manifold.group.cohort import Planned, Stimulus, Viewers
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.reports.figures import pictured
from bids_manifold.reports.findings import about, in_words, nuisance_in_words
from bids_manifold.reports.page import ALPHA, p_text
from bids_manifold.reports.result_figures import COMPONENTS_COMPARED, plot_partings

_MOST_DRAWN = 6
_METHODS = (
    "Groups and conditions were compared in the mean correlation between unrelated participants' trajectories, in "
    "their mean speed and in the overlap of their subspaces, by permuting people. The distance between their means was "
    f"smoothed over {SMOOTHING_SECONDS} s, and corrected over time by its maximum in each of {FLIPS} permutations."
)
_NUMBER = {"comparison": "The comparison's number, as in its files' names."}

TRAJECTORY_DIFFERENCES = Table(
    "trajectorydifferences",
    "How two groups' or conditions' trajectories differ, beyond the nuisance. Participants are permuted.",
    _NUMBER
    | {
        "target": "The column whose levels are compared, or session or task.",
        "contrast": "The levels. The estimate of a − b is positive if a is greater.",
        "measure": "consistency: the mean correlation of two unrelated people's trajectories. speed: a person's mean. "
        "subspace: the overlap of the two subspaces. trajectory: whether the two means ever part.",
        "n": "Number of participants.",
        "mean_a": "The measure's plain mean in the first level.",
        "mean_b": "The same in the second.",
        "estimate": "The adjusted difference. For subspace it is the overlap, and for trajectory the seconds apart.",
        "ci_low": "Lower end of the difference's 95% interval.",
        "ci_high": "Upper end of that interval.",
        "null_mean": "The mean overlap of the subspaces with people permuted.",
        "p": "Two-sided for a difference, one-sided for a lower overlap, and for trajectory corrected over time.",
        "adjusted_for": "The nuisance and covariates.",
    },
)
PARTINGS = Table(
    "partings",
    "The stretches in which two mean trajectories lie further apart than permuted ones ever do.",
    _NUMBER
    | {
        "duration": f"Length of the stretch. Smoothing blurs each end by up to {SMOOTHING_SECONDS / 2:g} s. | s",
        "p": "The stretch's smallest p, corrected over time but not over comparisons.",
    },
)
LEVEL_MEANS = Table(
    "levelmeans",
    "The mean trajectory of each level of a comparison, not adjusted for any nuisance.",
    {
        "level": "The group or condition.",
        "speed": "Length of the mean change since the previous frame. | latent units/s",
    },
)


class _Compared(NamedTuple):
    seen: str
    planned: Planned
    stimulus: Stimulus
    differences: Differences
    means: Sequence[MeanTrajectory]  # These are in the order of the planned levels.


def _compare(viewers: Viewers, seen: str, planned: Planned) -> _Compared:
    runs, comparison = planned.runs, planned.comparison
    units, stimuli = (
        comparison.design.unit_of_run,
        list(dict.fromkeys(map(viewers.stimulus_of.__getitem__, runs["member"]))),
    )
    tr = stimuli[0].tr
    if comparison.sides is None:
        tracks, is_second = viewers.tracks(runs, units), runs["label"].to_numpy(bool)
        levels = [viewers.tracks(runs[level], units[level]) for level in (is_second, ~is_second)]
        differences = comparing.between_groups(tracks, comparison, tr)
    else:
        levels = [viewers.tracks(runs[side], units[side]) for side in (comparison.sides, ~comparison.sides)]
        is_one_timeline = all(each.has_timeline_of(stimuli[0]) for each in stimuli)
        if not is_one_timeline and any(runs["member"].map(viewers.stimulus_of).groupby(comparison.sides).nunique() > 1):
            raise UnsupportedAnalysisError(
                "Its sessions have different events, and each condition was in several of them."
            )
        differences = comparing.between_conditions(levels[0], levels[1], comparison, tr, is_one_timeline)
    return _Compared(seen, planned, stimuli[0], differences, [mean_trajectory(tracks, tr) for tracks in levels])


def _means_table(compared: _Compared) -> pd.DataFrame:
    stimulus, tables = compared.stimulus, {}
    for level, mean in zip(compared.planned.levels, compared.means, strict=True):
        onsets = stimulus.start_time + np.arange(len(mean.mean)) * stimulus.tr
        tables[level] = mean_as_table(onsets, mean.participants, mean.speed, mean.mean)
    return pd.concat(tables, names=["level"]).reset_index(0)


@step("Groups and conditions", "frames", TRAJECTORY_DIFFERENCES, PARTINGS, LEVEL_MEANS)
def trajectory_differences(viewers: Viewers) -> Result:
    """Find whether two groups or conditions differ in consistency, speed or subspace, and when their means part."""
    found, notes, plans = list[_Compared](), list[str](), list[tuple[str, Planned]]()
    for seen, of_stimulus, limits in viewers.of_levels():
        plans += [(seen, each) for each in of_stimulus]
        notes += [f"For the trajectories of {seen}: {limit}" for limit in limits]
    for seen, each in tracked(plans, "Comparing trajectories"):
        with noting(notes, f"The contrast {each.contrast} in {seen}"):
            found.append(_compare(viewers, seen, each))
    if not found:
        if not notes:
            raise UnsupportedAnalysisError("It needs a task that people share, and groups or two sessions of it.")
        return Result(Section(notes[_MOST_DRAWN:], limits=notes[:_MOST_DRAWN]))

    tests, partings, outputs = [], [], []
    for number, compared in enumerate(found, 1):
        keys, planned = {"comparison": number, "stimulus": compared.seen}, compared.planned
        own, stretches, _ = compared.differences
        named = pd.DataFrame(keys | {"target": planned.target, "contrast": planned.contrast}, own.index)
        tests.append(named.join(own).assign(adjusted_for=planned.adjustment or None))
        partings += [
            keys | row | {"onset": row["onset"] + compared.stimulus.start_time} for row in stretches.to_dict("records")
        ]
        outputs.append(Output(LEVEL_MEANS, _means_table(compared), f"comparison-{number}"))
    table = with_q(pd.concat(tests, ignore_index=True))
    parted = pd.DataFrame(partings, columns=["comparison", "stimulus", "onset", "duration", "p"])
    results = [_sentence(rows, parted[parted["comparison"] == number]) for number, rows in table.groupby("comparison")]
    clearest = sorted(table.groupby("comparison")["p"].min().nsmallest(_MOST_DRAWN).index - 1)
    pictures = [_picture(found[number]) for number in clearest if len(found[number].differences.distance)]
    findings = [Finding(about(found[number].planned.target), results[number], 0) for number in clearest]
    folded = {"All the tests": table} | ({"When they part": parted} if len(parted) else {})
    section = Section([*results, *notes[_MOST_DRAWN:]], (), pictures, None, folded, findings, notes[:_MOST_DRAWN])
    return Result(
        section,
        [Output(TRAJECTORY_DIFFERENCES, table), Output(PARTINGS, parted), *outputs],
        [_METHODS, *_adjustments(table)],
        results=results,
    )


def _adjustments(table: pd.DataFrame) -> Iterator[str]:
    for (target, columns), _ in table.groupby(["target", "adjusted_for"], sort=False):
        yield f"For {target}, that was adjusted for {nuisance_in_words(columns)}."


def _clause(row: Any, partings: pd.DataFrame) -> str:
    if row.measure == "trajectory":
        times = abbreviated(
            (f"{each.onset:.0f} to {each.onset + each.duration:.0f} s" for each in partings.itertuples()), 3
        )
        return f"mean trajectory (apart from {times}, {p_text(row.q, 'q')})"
    if row.measure == "subspace":
        return f"subspace (an overlap of {row.estimate:.2f} against {row.null_mean:.2f}, {p_text(row.q, 'q')})"
    return (
        f"{row.measure} ({row.estimate:+.2g}, 95% interval {row.ci_low:.2g} to {row.ci_high:.2g}, {p_text(row.q, 'q')})"
    )


def _sentence(rows: pd.DataFrame, partings: pd.DataFrame) -> str:
    first, tested = rows.iloc[0], rows.dropna(subset="q")
    adjusted = f"; adjusted for {nuisance_in_words(first['adjusted_for'])}" if pd.notna(first["adjusted_for"]) else ""
    text = f"In {first['stimulus']}, {first['contrast']} ({first['target']}; {rows['n'].max()} participants{adjusted})"
    reliable = "; ".join(_clause(row, partings) for row in tested[tested["q"] <= ALPHA].itertuples())
    others = in_words(tested.loc[tested["q"] > ALPHA, "measure"].replace("trajectory", "mean trajectory"), "or")
    if not reliable:
        return f"{text} shows no reliable difference in {others}." if others else f"{text} could not be tested."
    return f"{text} differs in {reliable}." + (f" No reliable difference was found in {others}." if others else "")


@pictured(
    "Each level's mean trajectory along the stimulus's leading components, and the distance between the two over all "
    "the latents, which chance puts near 1 in unrelated people. They part where it passes the dotted line, which is "
    "corrected over time."
)
def _picture(compared: _Compared) -> Figure:
    stimulus, (_, partings, distance) = compared.stimulus, compared.differences
    axes = stimulus.axes[:, :COMPONENTS_COMPARED]
    courses = [(level, mean.mean @ axes) for level, mean in zip(compared.planned.levels, compared.means, strict=True)]
    return plot_partings(compared.seen, stimulus.tr, courses, distance, partings, stimulus.start_time)
