"""This step saves each run's own part in its stimulus, for the user's analyses of individuals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.dimensionality import VARIANCE_SHARE
from bids_manifold.analyses.individuals import Individual
from bids_manifold.analyses.trajectories import MARGIN_SECONDS, Panel
from bids_manifold.console import tracked
from bids_manifold.group.cohort import Member, Stimuli, Stimulus
from bids_manifold.group.step import Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.reports.figures import COLOURS, MOST_PANELS, label_rows, panels, pictured
from bids_manifold.workers import in_threads

_METHODS = "Consistency, mean speed and dimensionality were also measured in each run by itself."

INDIVIDUALS = Table(
    "individuals",
    f"Each run's part in its stimulus, as a whole and in each clip, without {MARGIN_SECONDS} s at each end of the run.",
    {
        "run": "The run.",
        "trial_type": "The clip; n/a for the whole run.",
        "frames": "Number of frames that the row rests on.",
        "consistency": "Correlation with the other participants' mean, over all latents and frames at once.",
        "consistency_{}": "The same along component {} of the stimulus. The run helped to choose that, which lifts "
        "it a little, so compare it between people and not with 0.",
        "speed": "Mean speed, once the run is cleaned and z-scored. | latent units/s",
        "dimensionality": f"Components that hold {VARIANCE_SHARE:.0%} of the variance. It rises with frames.",
    },
)


def _rows(stimulus: Stimulus) -> Iterator[dict[str, Any]]:
    panel, axes = Panel.of(stimulus.tracks()), stimulus.axes
    _ = panel.values.total  # Otherwise every thread would sum it.
    position = {stimulus.participants[number]: row for row, number in enumerate(panel.members)}

    def measured(member: Member) -> list[dict[str, Any]]:
        individual = Individual(panel, position[member.participant], stimulus.track_of(member), axes)
        keys = {"participant_id": f"sub-{member.participant}", "run": member.run.name, "stimulus": stimulus.name}
        parts = {(None, None): slice(0, None)} | {
            (each.clip, each.number): each.frames(stimulus.tr) for each in stimulus.viewings
        }
        return [
            keys | {"trial_type": clip, "viewing": number} | measures
            for (clip, number), frames in parts.items()
            if (measures := individual.measures(frames))
        ]

    runs = sorted((run for run in stimulus.sources if run.participant in position), key=lambda run: run.run.name)
    return (row for rows in in_threads(measured, runs) for row in rows)


@step("Individuals", "frames", INDIVIDUALS)
def individuals(stimuli: Stimuli) -> Result:
    """Find how closely each run follows the others, how fast it moves, and how many dimensions it uses."""
    stimuli.require_means()
    rows, notes = list[dict[str, Any]](), list[str]()
    for stimulus in tracked(stimuli.averaged, "Individuals, stimuli"):
        with noting(notes, stimulus.name):
            rows += _rows(stimulus)
    if not rows:
        raise UnsupportedAnalysisError(" ".join(notes) or "Its runs share too few frames.")
    table = pd.DataFrame(rows).astype({"viewing": "Int64"})
    text = (
        "The table has these for every run, and for every clip in it. Two people's consistencies are not independent."
    )
    return Result(
        Section([text, *notes], pictures=[individuals_picture(table[table["viewing"].isna()])]),
        [Output(INDIVIDUALS, table)],
        [_METHODS],
    )


@pictured("A dot is a run. Its consistency is its correlation with the other participants' mean, over all the latents.")
def individuals_picture(table: pd.DataFrame) -> Figure:
    heights, names = pd.factorize(table["stimulus"])
    table, heights, names = table[heights < MOST_PANELS], heights[heights < MOST_PANELS], names[:MOST_PANELS]
    figure, all_axes = panels(3, 3, 1 + 0.4 * len(names), sharey=True)
    heights = heights + np.random.default_rng(0).uniform(-0.25, 0.25, len(heights))
    for axes, measure in zip(all_axes, ("consistency", "speed", "dimensionality"), strict=True):
        axes.scatter(table[measure], heights, s=8, color=COLOURS[0], alpha=0.6, linewidths=0)
        axes.set_xlabel(measure)
    label_rows(all_axes[0], names)
    return figure
