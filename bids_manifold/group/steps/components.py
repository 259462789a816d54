"""This step decodes the leading components of the mean trajectories to maps."""

import numpy as np

from bids_manifold.cortex.locations import Locations
from bids_manifold.group.cohort import Cohort, Stimuli
from bids_manifold.group.step import Arrays, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.group.steps.brain_maps import REGION_COLUMNS, BrainMaps
from bids_manifold.reports.page import Picture

_COMPONENTS_DRAWN = 4
_STIMULI_DRAWN = 4
_METHODS = "The means' leading components were decoded to maps of the signal."

COMPONENTS = Table(
    "components",
    "The mean trajectory's principal components, decoded: the signal's change for one SD of each.",
    REGION_COLUMNS,
)


@step("Components", "frames", COMPONENTS)
def components(cohort: Cohort, stimuli: Stimuli, locations: Locations | None, dimensionality: Arrays) -> Result:
    """Find how the signal changes along each leading component of a mean trajectory."""
    stimuli.require_means()
    if not dimensionality:
        raise UnsupportedAnalysisError("It needs a mean trajectory that is long enough for its dimensionality.")
    brain, maps = BrainMaps(cohort, locations), {}
    outputs, pictures = list[Output](), list[Picture]()
    for stimulus in (stimulus for stimulus in stimuli.with_joined if stimulus.name in dimensionality):
        covariance, axes = dimensionality[stimulus.name], stimulus.axes
        maps[stimulus] = brain.decoded((axes * np.sqrt((covariance @ axes * axes).sum(axis=0).clip(min=0))).T)
        named = {f"pc{number:02}": values for number, values in enumerate(maps[stimulus], 1)}
        outputs += brain.outputs(COMPONENTS, stimulus.name, named)

    text = "Each component, decoded back to the input. The files *_desc-components_* hold more, for every stimulus."
    if not (tasks := [stimulus for stimulus in maps if not stimulus.is_rest]):
        text += " At rest the participants share no time course, so these show what averaging leaves by chance."
    for stimulus in sorted(tasks or maps, key=lambda stimulus: stimulus is not stimuli.joined)[:_STIMULI_DRAWN]:
        caption = (
            f"What each leading component of the mean trajectory of {stimulus.name} does to the signal, in its SDs for "
            "one SD of the component. Red rises and blue falls as the line of the same name rises in Mean trajectories "
            "and the Explorer."
        )
        drawn = enumerate(maps[stimulus][:_COMPONENTS_DRAWN], 1)
        pictures += brain.pictures({f"PC{number}": values for number, values in drawn}, caption)
    return Result(Section([text, *brain.notes], pictures=pictures), outputs, [_METHODS])
