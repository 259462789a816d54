"""This step measures how closely each participant follows the others."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.consistency import consistency as between_participants
from bids_manifold.analyses.retest import FEWEST_FRAMES
from bids_manifold.analyses.tables import by_component, with_q
from bids_manifold.analyses.trajectories import Panel
from bids_manifold.console import abbreviated, tracked
from bids_manifold.group.cohort import Exclusions, Stimuli
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.reports import figures
from bids_manifold.reports.figures import COLOURS, GREY, MOST_PANELS, pictured
from bids_manifold.reports.findings import SHARED_RESPONSE, share_of
from bids_manifold.reports.page import ALPHA, artefact_at_rest, p_text

_METHODS = (
    "Consistency was each participant's correlation with the others' mean along its components. It was tested by a "
    "one-sided t-test, in which each participant was scored only against those before them."
)

CONSISTENCY = Table(
    "consistency",
    "How closely each participant follows the others along the components of their mean trajectory.",
    {
        "r": "Correlation with the others' mean along its component, averaged as Fisher's z.",
        "r_q1": "Lower quartile of r over participants.",
        "r_q3": "Upper quartile.",
        "r_inclusive": "r with the participant left in the mean and its components, which is above 0 by chance.",
        "p": "One-sided p that r is above 0: a t-test of later participants, each scored against those before them.",
    },
)
CLIP_CONSISTENCY = Table(
    "clipconsistency",
    "How closely each participant follows the others within a clip, along its own components.",
    CONSISTENCY.columns,
)


def _rows(panel: Panel, **labels: object) -> pd.DataFrame:
    """Return a row for every component of the panel's mean."""
    return by_component(between_participants(panel)._asdict(), **labels).assign(n_participants=len(panel.members))


@step("Consistency", "frames", CONSISTENCY, CLIP_CONSISTENCY)
def consistency(stimuli: Stimuli, exclusions: Exclusions) -> Result:
    """Find how well a participant's trajectory correlates with the others' mean, over whole runs and within clips."""
    stimuli.require_means()
    run_rows, clip_rows, notes, short_clips = [], [], list[str](), []
    for stimulus in tracked(stimuli.with_joined, "Consistency, stimuli"):
        tracks = stimulus.tracks()
        with noting(notes, stimulus.name):
            panel = Panel.of(tracks)
            run_rows.append(_rows(panel, stimulus=stimulus.name))
            scored = {stimulus.participants[number] for number in panel.members}
            reason = "too few of the frames that half of the participants have, without the run's ends"
            exclusions.add((run for run in stimulus.sources if run.participant not in scored), "consistency", reason)
        for viewing in stimulus.viewings if stimulus is not stimuli.joined else ():
            try:
                panel = Panel.of(tracks, viewing.frames(stimulus.tr), FEWEST_FRAMES)
                clip_rows.append(_rows(panel, stimulus=stimulus.name, trial_type=viewing.clip, viewing=viewing.number))
            except UnsupportedAnalysisError:
                short_clips.append(viewing.clip)
    if names := abbreviated(dict.fromkeys(short_clips), 10):
        notes.append(f"These clips have too few frames, without the run's ends: {names}.")
    if not run_rows:
        raise UnsupportedAnalysisError(" ".join(notes))
    table = with_q(pd.concat(run_rows, ignore_index=True))
    clips = with_q(pd.concat(clip_rows, ignore_index=True)) if clip_rows else None
    outputs = [Output(CONSISTENCY, table), *([] if clips is None else [Output(CLIP_CONSISTENCY, clips)])]
    bundling = stimuli.bundling("the others' components were found once for each of up to")
    return Result(_section(table, clips, notes, stimuli), outputs, [*stimuli.methods, _METHODS, *bundling])


@pictured(
    "How closely a participant follows the others along each component of their mean; the band spans the middle half "
    "of the participants, and filled dots are reliably above 0. The dashed line leaves the participant in the mean, as "
    "the paper does, and so is above 0 even at rest."
)
def consistency_picture(table: pd.DataFrame) -> Figure:
    stimuli = table.groupby("stimulus", sort=False)
    figure, all_axes = figures.gallery(len(stimuli), 3, 2.4)
    for axes, (stimulus, rows) in zip(all_axes, stimuli, strict=True):
        axes.fill_between(rows["component"], rows["r_q1"], rows["r_q3"], color=COLOURS[0], alpha=0.2, linewidth=0)
        axes.plot(rows["component"], rows["r"], color=COLOURS[0], label="left out")
        faces = np.where(rows["q"] <= ALPHA, COLOURS[0], "white")
        axes.scatter(rows["component"], rows["r"], s=14, c=faces, edgecolors=COLOURS[0], linewidths=0.7, zorder=3)
        axes.plot(rows["component"], rows["r_inclusive"], color=GREY, linestyle="--", label="left in")
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(title=stimulus, xlabel="component", ylabel="r", ylim=(min(-0.2, rows["r"].min() - 0.05), 1))
    figures.shared_legend(figure)
    return figure


@pictured("The same within each clip, along the clip's own components. Darker is more consistent; grey, too short.")
def _clips_picture(table: pd.DataFrame) -> Figure:
    r = table.assign(name=figures.viewing_names(table)).pivot_table("r", "name", "component", sort=False, dropna=False)
    figure, (axes,) = figures.panels(1, 1, 1 + 0.19 * min(len(r), 60))
    image = axes.imshow(r, "Blues", vmin=0, vmax=1, aspect="auto", extent=(0.5, r.shape[1] + 0.5, len(r), 0))
    axes.set_facecolor("#d5dae1")
    stride = len(r) // 61 + 1
    axes.set_yticks(np.arange(len(r))[::stride] + 0.5, r.index[::stride], fontsize=8)
    axes.set_xlabel("component")
    axes.locator_params("x", integer=True)
    figure.colorbar(image, label="r")
    return figure


def _finding(first_components: pd.DataFrame) -> str:
    if (reliable := first_components[first_components["q"] <= ALPHA]).empty:
        names = abbreviated(first_components["stimulus"])
        return f"Participants' trajectories are not reliably alike in {names}, along the first component."
    best = reliable.loc[reliable["r"].idxmax()]
    return (
        f"Participants follow each other {'most closely ' * (len(reliable) > 1)}in {best['stimulus']}, with "
        f"r = {best['r']:.2f} along the first component ({p_text(best['q'], 'q')})."
    )


def _section(table: pd.DataFrame, clips: pd.DataFrame | None, notes: Sequence[str], stimuli: Stimuli) -> Section:
    paragraphs = [
        f"{stimulus}: r = {rows['r'].iloc[0]:.2f} on the first component. It is reliably above 0 on "
        f"{share_of((rows['q'] <= ALPHA).sum(), len(rows), 'component')}."
        for stimulus, rows in table.groupby("stimulus", sort=False)
    ]
    names, (tasks, rest) = table["stimulus"].unique(), stimuli.tasks_and_rest
    paragraphs += [*notes, *figures.undrawn_note(len(names))]
    pictures, folded = [consistency_picture(table[table["stimulus"].isin(names[:MOST_PANELS])])], {"Whole runs": table}
    if clips is not None:
        pictures.append(_clips_picture(clips))
        folded["Clips, leading components"] = clips[clips["component"] <= 3]
    reliable = table[(table["component"] == 1) & (table["q"] <= ALPHA)]
    in_tasks = table[(table["component"] == 1) & table["stimulus"].isin(tasks)].dropna(subset="q")
    findings = [Finding(SHARED_RESPONSE, _finding(in_tasks))] if len(in_tasks) else []
    in_step = [name for name in reliable["stimulus"] if name in rest]
    warnings = artefact_at_rest(in_step, "the participants' trajectories correlate")
    return Section(paragraphs, warnings, pictures, folded_tables=folded, findings=findings)
