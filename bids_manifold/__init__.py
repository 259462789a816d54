"""Latent trajectories and context embeddings of preprocessed fMRI.

The names are imported at first use, so that `--help` does not wait for torch.
"""

lazy from bids_manifold.api.embeddings import WindowEmbeddings
lazy from bids_manifold.api.estimators import ContextEncoder, FrameEncoder
lazy from bids_manifold.api.model import TrainedModel, load_model
lazy from bids_manifold.api.outputs import Outputs, load_outputs
lazy from bids_manifold.api.people import contrast
lazy from bids_manifold.api.plots import plot
lazy from bids_manifold.api.runs import Run
lazy from bids_manifold.api.trajectories import Trajectories
lazy from bids_manifold.errors import ManifoldError

__version__ = "0.3.0"
__all__ = [
    "ContextEncoder",
    "FrameEncoder",
    "ManifoldError",
    "Outputs",
    "Run",
    "TrainedModel",
    "Trajectories",
    "WindowEmbeddings",
    "contrast",
    "load_model",
    "load_outputs",
    "plot",
]
