"""This step averages the trajectories of each stimulus, and finds the abrupt changes in their mean."""

import json

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.boundaries import LOWEST_Z, SURROUNDING_SECONDS, find_boundaries
from bids_manifold.console import abbreviated, tracked
from bids_manifold.derivatives.group import mean_as_table
from bids_manifold.group.cohort import Stimuli, Stimulus
from bids_manifold.group.step import Arrays, Output, Result, Section, Table, step
from bids_manifold.group.steps.explorer import trajectory_views
from bids_manifold.reports.figures import MOST_PANELS, pictured
from bids_manifold.reports.page import artefact_at_rest
from bids_manifold.reports.result_figures import plot_mean

_SURROUNDINGS = f"the surrounding {SURROUNDING_SECONDS} s"
_BOUNDARY_METHODS = (
    f"Boundaries were peaks of the mean's speed that were {LOWEST_Z:g} robust SDs above {_SURROUNDINGS} and shared "
    "beyond chance, corrected over time and stimuli."
)

MEAN = Table(
    "mean",
    "The latent trajectory averaged over the participants who saw one stimulus at one TR.",
    {"speed": "Length of the mean change of those present at this frame and the previous. | latent units/s"},
    suffix="timeseries",
)
BOUNDARIES = Table(
    "boundaries",
    f"Peaks of a mean trajectory's speed that stand out from {_SURROUNDINGS} and are shared beyond chance.",
    {
        "onset": "Time of the peak, on the mean trajectory's timeline. | s",
        "z": f"Relative excess of the speed over its median in {_SURROUNDINGS}, in robust SDs.",
        "p": "p that participants' changes agree, corrected over all frames of all stimuli.",
    },
)


@step("Mean trajectories", "frames", MEAN, BOUNDARIES)
def trajectories(stimuli: Stimuli, *, seed: int) -> Result:
    """Find each stimulus's mean trajectory, and the boundaries at which the participants change state together.

    Other steps are given the boundaries' frames under the stimulus's name, and the explorer's `views` as JSON.
    """
    stimuli.require_means()
    outputs, rows, frames = [], [], {}
    for stimulus in tracked(stimuli.with_joined, "Averaging stimuli"):
        mean, tr, start_time = stimulus.mean, stimulus.tr, stimulus.start_time
        table = mean_as_table(start_time + np.arange(len(mean.mean)) * tr, mean.participants, mean.speed, mean.mean)
        outputs.append(Output(MEAN, table, stimulus.name, {"RepetitionTime": tr, "SamplingFrequency": 1 / tr}))
        if stimulus is not stimuli.joined:
            rng = np.random.default_rng(seed)
            found = find_boundaries(stimulus.tracks(), mean.even_speed, tr, rng, len(stimuli.averaged))
            rows += [(stimulus.name, start_time + onset, z, p) for onset, z, p in found]
            frames[stimulus.name] = np.array([round(boundary.onset / tr) for boundary in found], int)
    outputs.append(Output(BOUNDARIES, boundaries := pd.DataFrame(rows, columns=["stimulus", *BOUNDARIES.columns])))
    shared = frames | {"views": np.array(json.dumps(trajectory_views(stimuli.with_joined)))}
    methods = [*stimuli.methods, _BOUNDARY_METHODS, *stimuli.bundling("the test of boundaries compared the sums of")]
    return Result(_section(stimuli, frames, boundaries), outputs, methods, shared=shared)


@pictured(
    "The mean trajectory's leading principal components, and its speed, with events shaded. A peak of speed is a "
    "moment at which the participants changed state together; triangles mark the boundaries. The speed is evened for "
    "the number of participants (grey), and left out near the run's ends, where filtering disturbs it."
)
def _picture(stimulus: Stimulus, boundaries: np.ndarray) -> Figure:
    mean, components = stimulus.mean, stimulus.components(3)
    return plot_mean(
        stimulus.name, stimulus.tr, components, mean.even_speed, mean.participants, boundaries, stimulus.events
    )


def _section(stimuli: Stimuli, frames: Arrays, boundaries: pd.DataFrame) -> Section:
    found = "; ".join(f"{len(peaks)} in {name}" for name, peaks in frames.items() if len(peaks))
    paragraphs = [
        "Participants' latents, averaged frame by frame, or clip by clip where their orders differ. What they share "
        f"stays, and the rest averages out. A boundary is a peak of speed that stands out from {_SURROUNDINGS} and is "
        f"shared beyond chance, corrected over time and stimuli: {found or 'none was found'}."
    ]
    if alone := abbreviated((stimulus.name for stimulus in stimuli.separate if stimulus not in stimuli.averaged), 20):
        reason = "A mean needs two participants with the same TR, and the same events or clips."
        paragraphs.append(f"Left out: {alone}. {reason}")
    if joined := stimuli.joined:
        paragraphs.append(f"The stimulus {joined.name} joins {', '.join(part.name for part in joined.parts)}.")
    if len(frames) > MOST_PANELS:
        paragraphs.append(f"The first {MOST_PANELS} stimuli are drawn.")
    pictures = [_picture(stimulus, frames[stimulus.name]) for stimulus in stimuli.averaged[:MOST_PANELS]]
    at_rest = [name for name in stimuli.tasks_and_rest[1] if len(frames[name])]
    warnings = artefact_at_rest(at_rest, "the participants change state together at some moment")
    return Section(paragraphs, warnings, pictures, folded_tables={"Boundaries": boundaries} if len(boundaries) else {})
