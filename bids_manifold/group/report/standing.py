"""This module works out where each run stands in the cohort, for the participants' reports to show."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from bids_manifold.derivatives.ownership import STANDING_FILE
from bids_manifold.files import write_file
from bids_manifold.group.cohort import Cohort
from bids_manifold.group.report.flags import FLAG_RULE, MEASURES, measure_headings
from bids_manifold.reports.page import cell_text
from bids_manifold.reports.standing import RunStanding, Standing, run_digest, standing_script

_GUIDE = (
    "Under each value are the median of the task's runs, and how many of its other runs are better. "
    f"{FLAG_RULE} A flag leaves no run out of the analyses."
)
_MOTION_FROM_TABLE = " Mean FD is from the participants table for a run that has no motion file."


def _compared(quality: pd.DataFrame, column: str) -> Iterator[tuple[str, str]]:
    """Yield each run's value of a measure, with how it compares with the other runs of its task."""
    values, tasks = quality[column].astype(float), quality["task"]
    better = (MEASURES[column].sign * values).groupby(tasks).rank(method="min") - 1
    medians, others = values.groupby(tasks).transform("median"), values.groupby(tasks).transform("count") - 1
    for value, median, n_better, n_others in zip(values, medians, better, others, strict=True):
        comparison = f"median {cell_text(median)}\n{n_better:,.0f} of {n_others:,} better"
        yield cell_text(value), comparison if pd.notna(value) and n_others else ""


def _exclusion(run: str | None, analysis: str, reason: str) -> str:
    """Word an exclusion in the past tense, since a run that was missing then may have been encoded since."""
    analyses = "every analysis" if analysis == "all" else f"the analysis “{analysis}”"
    return f"When it ran, the group level left {run if pd.notna(run) else 'them'} out of {analyses} ({reason})."


def write_standing(folder: Path, cohort: Cohort, quality: pd.DataFrame, excluded: pd.DataFrame) -> None:
    """Write the script that the participants' reports load. `quality` has a row for each of the cohort's members."""
    headings = measure_headings(quality, cohort.description.space.kind == "surface")
    participants: dict[str, Standing] = defaultdict(lambda: Standing(runs={}, left_out=[]))
    columns = (_compared(quality, column) for column in headings)
    for member, flags, *measures in zip(cohort.members, quality["flags"], *columns, strict=True):
        standing = RunStanding(digest=run_digest(member.record), flags=flags, measures=measures)
        participants[f"sub-{member.participant}"]["runs"][member.outputs.name] = standing
    for participant, *exclusion in excluded.itertuples(index=False):
        participants[participant]["left_out"].append(_exclusion(*exclusion))
    measured = sum(member.record.quality.mean_fd is not None for member in cohort.members)
    guide = _GUIDE + (_MOTION_FROM_TABLE if quality["mean_fd"].count() > measured else "")
    write_file(folder / STANDING_FILE, standing_script(guide, list(headings.values()), participants))
