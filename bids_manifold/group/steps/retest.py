"""This step measures the agreement between two viewings of a clip."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import retest as between_viewings
from bids_manifold.analyses.alignment import Viewing, nearest_frame
from bids_manifold.analyses.inference import mean_of_present
from bids_manifold.analyses.stacks import Lazy
from bids_manifold.analyses.tables import by_component
from bids_manifold.analyses.trajectories import leading_axes
from bids_manifold.console import tracked
from bids_manifold.group.cohort import Exclusions, Member, Stimuli
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.reports.figures import COLOURS, GREY, panels, pictured
from bids_manifold.reports.findings import SHARED_RESPONSE

_MOST_VIEWINGS = 6
_COURSES_DRAWN = 5
_CLIPS_DRAWN = 3
_METHODS = "Components of repeated viewings were matched in half of the participants and compared in the others."

RETEST = Table(
    "retest",
    "Agreement between the components of two viewings of a clip.",
    {
        "viewing_a": "The earlier viewing.",
        "viewing_b": "The later viewing.",
        "r_pattern": "Cosine between the viewings' components, matched in one half of the participants and scored in "
        "the other.",
        "r_dynamics": "Correlation between their time courses, likewise.",
        "r_pattern_inclusive": "r_pattern between components of one rank, from everyone, with the better sign.",
        "r_dynamics_inclusive": "r_dynamics, likewise.",
    },
)

_Courses = tuple[float, Mapping[int, np.ndarray]]  # A clip has its TR, and the time courses of its viewings.


def _latents(stimuli: Stimuli, seen: list[tuple[Member, Viewing]], participants: list[str]) -> Sequence[np.ndarray]:
    """Return one viewing's latents as participants × frames × latents, with NaN for whoever or whatever is absent."""
    length = min(round(viewing.duration / member.tr) for member, viewing in seen)
    by_participant = {member.participant: (member, viewing) for member, viewing in seen}

    def read(number: int) -> np.ndarray:
        member, viewing = by_participant.get(participants[number], seen[0])
        frames = nearest_frame(viewing.onset, member.tr) + np.arange(length)
        usable = (frames >= 0) & (frames < member.frames) & (member.participant == participants[number])
        return stimuli.latents[member].rearranged(np.where(usable, frames, -1)).inner_values

    return Lazy(read, len(participants))


def _centred_mean(viewing: Sequence[np.ndarray]) -> np.ndarray:
    """Average the participants who have each frame, and subtract the mean over time."""
    counts = sum(~np.isnan(latents) for latents in viewing)
    mean = sum(map(np.nan_to_num, viewing)) / np.where(counts, counts, np.nan)
    return mean - mean_of_present(mean)


def _courses(viewings: dict[int, Sequence[np.ndarray]]) -> dict[int, np.ndarray]:
    """Return the time courses of each viewing's mean along the first viewing's components, for drawing."""
    means = {number: _centred_mean(latents) for number, latents in viewings.items()}
    first = next(mean for mean in means.values() if not np.isnan(mean).all())
    axes = leading_axes(first[~np.isnan(first[:, 0])], min(_COURSES_DRAWN, first.shape[1]))
    return {number: mean @ axes for number, mean in means.items()}


@step("Test-retest", "frames", RETEST)
def retest(stimuli: Stimuli, exclusions: Exclusions, *, seed: int) -> Result:
    """Find how well the components of a clip's mean trajectory agree between viewings, in pattern and in time."""
    seen: dict[str, list[tuple[Member, Viewing]]] = defaultdict(list)
    for member, shown in stimuli.viewings.items():
        for viewing in (viewing for viewing in shown if viewing.number <= _MOST_VIEWINGS):
            seen[viewing.clip].append((member, viewing))
    if not (repeated := [clip for clip in seen if len({viewing.number for _, viewing in seen[clip]}) > 1]):
        raise UnsupportedAnalysisError(
            "It needs a clip that is shown twice: two events of one length with one stim_file, or one name and task."
        )

    tables, notes, courses = [], list[str](), dict[str, _Courses]()
    for clip in tracked(repeated, "Test-retest, clips"):
        tr = pd.Series([member.tr for member, _ in seen[clip]]).mode()[0]
        exclusions.add((member for member, _ in seen[clip] if member.tr != tr), "retest", "its TR is not the commonest")
        at_tr = [(member, viewing) for member, viewing in seen[clip] if member.tr == tr]
        participants = sorted({member.participant for member, _ in at_tr})
        viewings = {
            number: _latents(stimuli, [pair for pair in at_tr if pair[1].number == number], participants)
            for number in sorted({viewing.number for _, viewing in at_tr})
        }
        for first, second in combinations(viewings, 2):
            with noting(notes, f"{clip}, viewings {first} and {second},"):
                scores = between_viewings.retest(viewings[first], viewings[second], np.random.default_rng(seed))
                tables.append(by_component(scores._asdict(), trial_type=clip, viewing_a=first, viewing_b=second))
                courses[clip] = courses.get(clip) or (tr, _courses(viewings))
    if not tables:
        raise UnsupportedAnalysisError(notes[0] if notes else "It needs two viewings of a clip at one TR.")
    table = pd.concat(tables, ignore_index=True)
    return Result(_section(table, courses, notes), [Output(RETEST, table)], [_METHODS])


@pictured(
    "Left: the mean trajectory of each viewing, along the first one's leading components; lines that lie together are "
    "a reproducible response. Right: how well two viewings' components agree in pattern and in time course, averaged "
    "over the pairs of viewings, in participants who took no part in matching them."
)
def _picture(clip: str, rows: pd.DataFrame, tr: float, courses: Mapping[int, np.ndarray]) -> Figure:
    figure, (left, right) = panels(2, 2, 3.6, width_ratios=(3, 2))
    drawn = [course[:, 0] for course in courses.values() if not np.isnan(course).all()]
    offsets = -np.arange(next(iter(courses.values())).shape[1]) * (3.5 * np.nanstd(drawn[0]) or 1)
    for (number, course), colour in zip(courses.items(), COLOURS, strict=False):
        left.plot(np.arange(len(course)) * tr, course + offsets, color=colour)[0].set_label(f"viewing {number}")
    left.set(title=clip, xlabel="time in the clip (s)")
    left.set_yticks(offsets, [f"clip PC{number + 1}" for number in range(len(offsets))])
    means = rows.groupby("component")[["r_pattern", "r_dynamics"]].mean()
    right.plot(means["r_pattern"], "o-", color="black", markersize=3, label="pattern")
    right.plot(means["r_dynamics"], "s--", color=GREY, markersize=3, label="time course")
    right.axhline(0, color="black", linewidth=0.6)
    right.set(xlabel="component", ylabel="r between viewings", ylim=(min(-0.2, means.min(axis=None) - 0.05), 1.02))
    right.locator_params("x", integer=True)
    figure.legend(loc="outside lower center", ncols=8)
    return figure


def _section(table: pd.DataFrame, courses: Mapping[str, _Courses], notes: Sequence[str]) -> Section:
    first = table[table["component"] == 1].groupby("trial_type", sort=False)[["r_pattern", "r_dynamics"]].mean()
    findings = [
        f"In the clip {row.Index}, the first component's pattern correlates at {row.r_pattern:.2f} between viewings,"
        f" and its time course at {row.r_dynamics:.2f}."
        for row in first.itertuples()
    ]
    drawn = first.index[:_CLIPS_DRAWN]
    pictures = [_picture(clip, table[table["trial_type"] == clip], *courses[clip]) for clip in drawn]
    folded = {"Leading components": table[table["component"] <= 5]}
    leading = [Finding(SHARED_RESPONSE, finding) for finding in findings[:1]]
    return Section([*findings, *notes[:5]], pictures=pictures, folded_tables=folded, findings=leading)
