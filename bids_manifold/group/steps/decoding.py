"""This step tells the task from a short segment of a new participant's trajectory."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.decoding import SEGMENT_SECONDS, TaskStimulus, task_decoding
from bids_manifold.analyses.stacks import Lazy
from bids_manifold.analyses.tables import tests_table
from bids_manifold.group.cohort import Cohort, Exclusions, Member, Stimuli, families
from bids_manifold.group.cohort.members import task_level
from bids_manifold.group.step import TESTS, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.reports.figures import COLOURS, label_rows, panels, pictured, shortened
from bids_manifold.reports.page import ALPHA, p_text

_METHODS = (
    f"The task of each {SEGMENT_SECONDS} s of a trajectory was decoded from subspaces found in the other half of the "
    "participants."
)

DECODING = Table(
    "decoding",
    f"Telling the task of {SEGMENT_SECONDS} s of a trajectory from subspaces found in the other participants.",
    {
        "n_participants": "Number of participants, or of families where these are known.",
        "accuracy": "Share that is right, each participant weighing the same.",
        "chance": "The accuracy of guessing.",
    },
)


def _at_one_tr(members: list[Member], exclusions: Exclusions) -> tuple[float, list[Member]]:
    """Return the TR that has the most tasks, and its runs. A task with a TR to itself could be told by that alone."""
    tr_of = {member: round(member.tr, 3) for member in members}
    tasks = Counter(tr for tr, _ in {(tr_of[member], task_level(member.run.task)) for member in members})
    runs = Counter(tr_of.values())
    chosen = max(tasks, key=lambda tr: (tasks[tr], runs[tr], tr), default=0)
    if len(tasks) > 1 and tasks[chosen] < 2:
        raise UnsupportedAnalysisError("It needs two tasks at one TR.")
    exclusions.add((run for run in members if tr_of[run] != chosen), "decoding", "has another TR than most tasks")
    return chosen, [member for member in members if tr_of[member] == chosen]


@step("Decoding", "frames", DECODING, TESTS)
def decoding(
    cohort: Cohort, stimuli: Stimuli, family_of: Mapping[str, str], exclusions: Exclusions, *, seed: int
) -> Result:
    """Find how often a segment of a trajectory is given its true task, by subspaces found in other participants."""
    tr, members = _at_one_tr(cohort.alike_in_regions(list(stimuli.events), "decoding", exclusions), exclusions)
    rows = [(member.participant, task_level(member.run.task), member.tr) for member in members]
    runs = pd.DataFrame(rows, columns=["participant", "task", "tr"]).assign(family=families(members, family_of))
    averaged = [stimulus for stimulus in stimuli.averaged if round(stimulus.tr, 3) == tr]
    shown = (TaskStimulus(task_level(stimulus.task), stimulus.participants, stimulus.tracks()) for stimulus in averaged)
    tracks = Lazy(lambda number: stimuli.latents[members[number]], len(members))
    table, test = task_decoding(shown, runs, tracks, np.random.default_rng(seed))
    return Result(_section(table, test.p), [Output(DECODING, table)], [_METHODS], {"decoding": tests_table([test])})


@pictured(
    f"The share of each task's {SEGMENT_SECONDS} s segments that are put down to it, by subspaces found in the other "
    "half of the participants. The mark is what the same guesses would score if they ignored the task."
)
def decoding_picture(table: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 1, 0.9 + 0.3 * len(table))
    heights = np.arange(len(table))
    axes.barh(heights, table["accuracy"], 0.6, color=COLOURS[0])
    axes.scatter(table["chance"], heights, color="black", marker="|", s=200, zorder=3)
    axes.set(xlabel="accuracy", xlim=(0, 1))
    label_rows(axes, table["task"].map(shortened))
    return figure


def _section(table: pd.DataFrame, p: float) -> Section:
    verdict = "" if np.isnan(p) else f": {'reliably' if p <= ALPHA else 'not reliably'} more ({p_text(p)})"
    text = (
        f"A {SEGMENT_SECONDS} s segment of a new participant's trajectory gives its task "
        f"{table['accuracy'].mean():.0%} of the time, where guessing gives {table['chance'].mean():.0%}{verdict}."
    )
    return Section([text], pictures=[decoding_picture(table)], folded_tables={"The table": table})
