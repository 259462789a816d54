"""The report's first section says who was included, and how good each run is."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import compress

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold import __version__
from bids_manifold.console import abbreviated, counted
from bids_manifold.derivatives.columns import QUALITY_COLUMNS, Table
from bids_manifold.derivatives.group import Output
from bids_manifold.group.cohort.cohort import Cohort
from bids_manifold.group.cohort.inclusion import mean_displacements
from bids_manifold.group.report.flags import FLAG_RULE, OUTLYING_SDS, with_flags
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.participants import Participants
from bids_manifold.preparation.notes import input_notes
from bids_manifold.reports.figures import COLOURS, GREY, label_rows, panels, pictured, shortened
from bids_manifold.reports.page import Section

_FEW_PARTICIPANTS = 20
_POOR_R2 = 0.5
RUNS = Table(
    "runs",
    "The quality of every run that entered the analyses.",
    QUALITY_COLUMNS
    | {
        "tr": "Repetition time. | s",
        "censored_share": "Share of the frames that are censored or missing.",
        "minutes": "Time left after censoring. | min",
        "flags": f"Where the run is {OUTLYING_SDS} robust SDs worse than the others of its task; n/a if nowhere.",
        "run": "The run.",
    },
)
EXCLUDED = Table(
    "excluded",
    "Runs and participants left out of an analysis.",
    {
        "participant_id": "The participant.",
        "run": "The run; n/a for a whole participant.",
        "analysis": "What it was left out of.",
        "reason": "Why.",
    },
)


def quality_table(cohort: Cohort, participants: Participants) -> pd.DataFrame:
    """Return a row for every run in the cohort, with its quality and its flags."""
    table = pd.DataFrame(
        {"participant_id": f"sub-{member.participant}", "run": member.run.name, "task": member.task, "tr": member.tr}
        | asdict(member.record.quality)
        for member in cohort.members
    )
    table["censored_share"] = 1 - table["frames_kept"] / table["frames"]
    table["minutes"] = table["frames_kept"] * table["tr"] / 60
    return with_flags(table.assign(mean_fd=mean_displacements(cohort.members, participants)))


def data_notes(cohort: Cohort, dataset: Dataset) -> Iterator[str]:
    """Yield what the reader should know about the input, the version that encoded it and any regions left out."""
    yield from input_notes(dataset, dataset.selection.settings)
    if (version := cohort.members[0].record.version) != __version__:
        yield f"The runs were encoded by version {version}. Run participant again for this version's results."
    if names := abbreviated(compress(cohort.description.space.regions, cohort.left_out)):
        where = "analysis" if cohort.recoder.encodes_regions else "analysis of windows"
        yield f"Since some runs lack them, these regions are left out of every run in each {where}: {names}."


@pictured(
    "How well the frame encoder reconstructs each run. Only participants it was not trained on show how it generalises."
)
def _reconstruction_picture(quality: pd.DataFrame) -> Figure:
    positions, tasks = pd.factorize(quality["task"], sort=True)
    figure, (axes,) = panels(1, 1, 0.9 + 0.4 * len(tasks))
    heights = positions + np.random.default_rng(0).uniform(-0.25, 0.25, len(quality))
    for trained, label, colour in ((True, "trained on", GREY), (False, "not trained on", COLOURS[0])):
        if (rows := (quality["in_training"] == trained).to_numpy()).any():
            axes.scatter(quality["reconstruction_r2"][rows], heights[rows], s=14, color=colour, label=label)
    axes.set(xlim=(0, 1.01), xlabel="reconstruction r²")
    label_rows(axes, tasks.map(shortened))
    figure.legend(loc="outside right upper")
    return figure


def _warnings(quality: pd.DataFrame, excluded: pd.DataFrame) -> Iterator[str]:
    if (participants := quality["participant_id"].nunique()) < _FEW_PARTICIPANTS:
        yield (
            f"With {counted(participants, 'participant')}, only large effects can be found, and the size of those that "
            "are is likely to be overstated."
        )
    encoded = quality.dropna(subset="reconstruction_r2")
    judged = encoded if encoded["in_training"].all() else encoded[~encoded["in_training"]]
    if len(judged) and (r2 := judged["reconstruction_r2"].mean()) < _POOR_R2:
        yield f"The frame encoder reconstructs poorly (r² = {r2:.2f}), so the trajectories miss most of the signal."
    if flagged := int((quality["flags"] != "").sum()):
        yield f"Flagged as outlying, but still in the analyses: {counted(flagged, 'run')} of {len(quality):,}."
    if empty := int((quality["empty_features"] > 0).sum()):
        yield f"Some vertices or regions have no signal in {counted(empty, 'run')}."
    if len(excluded):
        counts = excluded["analysis"].replace({"all": "every analysis", "engagement": "speed in clips"}).value_counts()
        yield f"Runs or participants left out: {abbreviated(f'{count} from {name}' for name, count in counts.items())}."


def cohort_sentence(quality: pd.DataFrame) -> str:
    participants, tasks = counted(quality["participant_id"].nunique(), "participant"), sorted(set(quality["task"]))
    return f"We analysed {counted(len(quality), 'run')} of {participants} ({abbreviated(tasks, 8)})."


def data_section(quality: pd.DataFrame, runs: pd.DataFrame, excluded: pd.DataFrame, notes: list[str]) -> Section:
    """Describe the runs, from `quality_table` and `runs_table`, and list those that were left out."""
    guide = f"{FLAG_RULE} The worst runs come first. Click a heading to sort, or a run for its participant's report."
    by_task = quality.groupby(["task", "tr"], as_index=False).agg(
        participants=("participant_id", "nunique"),
        runs=("frames", "size"),
        fewest_frames=("frames_kept", "min"),
        most_frames=("frames_kept", "max"),
    )
    encoded = quality.dropna(subset="reconstruction_r2")
    return Section(
        [cohort_sentence(quality), guide],
        [*notes, *_warnings(quality, excluded)],
        [_reconstruction_picture(encoded)] if len(encoded) else [],
        runs,
        {"By task": by_task.rename(columns={"tr": "TR (s)"})} | ({"Left out": excluded} if len(excluded) else {}),
        files=[Output(table, quality).file_name for table in (RUNS, EXCLUDED)],
        title="Data",
    )
