"""The checkpoint format in which the convolutional VAE was published."""

from pathlib import Path

import torch

from bids_manifold.errors import DataError
from bids_manifold.models.convolutional import ConvolutionalVAE


def read_checkpoint(path: Path, features: int) -> ConvolutionalVAE:
    """A network with the checkpoint's weights. Its grid is still to be set."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        weights = {key.removeprefix("module."): value for key, value in content.get("state_dict", content).items()}
        network = ConvolutionalVAE(features, latent_size=weights["fc2.weight"].shape[1])
        network.load_state_dict(weights | dict(network.named_buffers()))
    except Exception as error:  # torch.load raises whatever its unpickler meets
        raise DataError(
            f"{path}: not a checkpoint of the convolutional VAE ({type(error).__name__}). --frame-weights takes a "
            "torch.save of {state_dict, epoch, optimizer} with only tensors and numbers. Download it again."
        ) from error
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise DataError(f"{path}: some weights are NaN or infinite. Use an earlier checkpoint.")
    return network
