"""Latent trajectories and context embeddings of preprocessed fMRI."""

__version__ = "0.1.0"
