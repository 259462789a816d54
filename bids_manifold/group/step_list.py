"""Every step of the group level, by the report's chapters. The runner runs each after those that it needs."""

from bids_manifold.group.steps.annotations import annotations
from bids_manifold.group.steps.associations import associations, subtype_associations
from bids_manifold.group.steps.boundary_match import boundary_match
from bids_manifold.group.steps.classification.step import classification
from bids_manifold.group.steps.clusters.step import clusters
from bids_manifold.group.steps.clusters.subtypes import subtypes
from bids_manifold.group.steps.components import components
from bids_manifold.group.steps.consistency import consistency
from bids_manifold.group.steps.contrasts.step import contrasts
from bids_manifold.group.steps.decoding import decoding
from bids_manifold.group.steps.dimensionality import dimensionality
from bids_manifold.group.steps.engagement import engagement
from bids_manifold.group.steps.explorer import explorer
from bids_manifold.group.steps.geometry import geometry
from bids_manifold.group.steps.identification import identification
from bids_manifold.group.steps.individuals import individuals
from bids_manifold.group.steps.maps import maps
from bids_manifold.group.steps.overlap import overlap
from bids_manifold.group.steps.patterns.step import patterns
from bids_manifold.group.steps.reconstruction import reconstruction
from bids_manifold.group.steps.regression import regression
from bids_manifold.group.steps.reliability import reliability
from bids_manifold.group.steps.retest import retest
from bids_manifold.group.steps.similarity import similarity
from bids_manifold.group.steps.stationarity import stationarity
from bids_manifold.group.steps.tangent import tangent
from bids_manifold.group.steps.traits import traits
from bids_manifold.group.steps.trajectories import trajectories
from bids_manifold.group.steps.trajectory_differences import trajectory_differences
from bids_manifold.group.steps.transitions import transitions

DATA_AND_MODELS = "Data and models"
CHAPTERS = {
    DATA_AND_MODELS: (reconstruction, reliability, traits, geometry),
    "Groups, tasks and scores": (
        classification,
        regression,
        contrasts,
        patterns,
        trajectory_differences,
        similarity,
        tangent,
    ),
    "Shared trajectories": (
        consistency,
        trajectories,
        dimensionality,
        components,
        individuals,
        retest,
        overlap,
        decoding,
        identification,
        maps,
    ),
    "Events": (annotations, engagement, transitions, boundary_match),
    "States and subtypes": (stationarity, clusters, associations, subtypes, subtype_associations, explorer),
}
STEPS = {step.name: step for steps in CHAPTERS.values() for step in steps}
