"""This module makes a run of an array, so that it is checked and cleaned as a file's values are."""

from pathlib import Path

import numpy as np

from bids_manifold.cortex.resampling import STANDARD
from bids_manifold.cortex.templates import CORTEX_VERTICES
from bids_manifold.inputs.images.cifti import parcellation
from bids_manifold.inputs.images.surface import SPACE, stored_surface
from bids_manifold.inputs.run import Atlas, Noise, Run, Stored


def stored_array(values: np.ndarray, atlas: Atlas, names: tuple[str, ...] | None = None) -> Stored:
    """Wrap frames × regions, or frames × cortical vertices, which `atlas` then reduces to regions."""
    if values.shape[1] != CORTEX_VERTICES:
        return Stored(values, names)
    parcels = parcellation(atlas)
    return stored_surface(values, STANDARD, parcels._replace(vertex_regions=parcels.vertex_regions[:CORTEX_VERTICES]))


def run_of_array(values: np.ndarray, names: tuple[str, ...] | None, called: str) -> Run:
    """Make a run of no participant and no task. Messages name it `called`, where they would give a file's path."""
    form, space = ("surface", SPACE) if values.shape[1] == CORTEX_VERTICES else ("table", "")
    return Run(
        entities={"sub": "", "task": ""},
        path=Path(called),
        form=form,
        space=space,
        version="",
        rank=(),
        read=lambda run, atlas: stored_array(values, atlas, names),
        noise=lambda run, frames, settings: Noise(np.ones(frames, bool)),
    )
