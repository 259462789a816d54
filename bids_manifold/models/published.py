"""This module reads the checkpoint format in which the convolutional VAE was published."""

import pickle
import shlex
from pathlib import Path
from typing import Any

import torch

from bids_manifold.errors import DataError
from bids_manifold.files import holds
from bids_manifold.models.convolutional import ConvolutionalVAE

# torch.save writes a zip archive, and before PyTorch 1.6 it wrote pickles of protocol 2.
_SIGNATURES = (b"PK", b"\x80\x02")
# This is only ever shown to the user. It runs the pickle, so the choice must be theirs.
_CONVERSION = (
    "import sys, torch; saved = torch.load(sys.argv[1], 'cpu', weights_only=False, encoding='latin1'); "
    "torch.save(saved.get('state_dict', saved), 'weights.pt')"
)


def _load(path: Path) -> Any:
    """Read the file's tensors and numbers without running it. PyTorch can do that only for its zip format."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch.load raises whatever its unpickler meets.
        refused = isinstance(error, pickle.UnpicklingError | UnicodeDecodeError)
        if refused and any(holds(path, signature, within=len(signature)) for signature in _SIGNATURES):
            raise DataError(
                f"{path}: not a checkpoint that can be read safely. It is from before PyTorch 1.6, or holds more "
                "than tensors. Loading it in full runs any code in it, so only if you trust its source, save its "
                f'weights alone and give --frame-weights weights.pt: python -c "{_CONVERSION}" {shlex.quote(str(path))}'
            ) from error
        raise DataError(
            f"{path}: not a checkpoint, or only part of one ({type(error).__name__}). Download it again."
        ) from error


def read_published(path: Path, features: int) -> ConvolutionalVAE:
    """Return a network with the checkpoint's weights. Its grid is still to be set."""
    content = _load(path)
    try:
        weights = {key.removeprefix("module."): value for key, value in content.get("state_dict", content).items()}
        network = ConvolutionalVAE(features, latent_size=weights["fc2.weight"].shape[1])
        network.load_state_dict(weights | dict(network.named_buffers()))
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError) as error:
        raise DataError(
            f"{path}: not a checkpoint of the convolutional VAE ({type(error).__name__}). --frame-weights takes a "
            "torch.save of {state_dict, epoch, optimizer} with the layers of the published network."
        ) from error
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise DataError(f"{path}: some weights are NaN or infinite. Use an earlier checkpoint.")
    return network
