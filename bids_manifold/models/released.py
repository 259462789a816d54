"""This module builds the networks that versions 0.1 and 0.2 stored, so that they give the numbers that they gave.

A ModelID covers a fit's name and architecture, so the files stay as they are and are translated when they are loaded.
"""

import torch
from torch import Tensor, nn

from bids_manifold.models.context.closed_form import ClosedFormDSVAE
from bids_manifold.models.dense import DenseVAE
from bids_manifold.models.description import Fit

_DENSE_LAYERS = {
    "encoder_hidden": "encoder.0",
    "encoder_output": "encoder.2",
    "decoder_hidden": "decoder.0",
    "decoder_output": "decoder.2",
}


def _dense(features: int, size: int, tensors: dict[str, Tensor]) -> tuple[nn.Module, dict[str, Tensor]]:
    """The earlier network is today's with one hidden layer, no linear path, and the regions as its components."""
    weights = {"analysis": torch.eye(features), "synthesis": torch.eye(features), "core.gains": torch.zeros(3, size)}
    for name, tensor in tensors.items():
        layer, kind = name.split(".")
        weights[f"core.{_DENSE_LAYERS[layer]}.{kind}"] = tensor
    return DenseVAE(features, size, features, [len(tensors["encoder_hidden.bias"])]), weights


def migrated(fit: Fit, tensors: dict[str, Tensor]) -> tuple[nn.Module, dict[str, Tensor]] | None:
    """Return a network and its weights if the fit is of an earlier kind, and otherwise None."""
    if fit.has_closed_form_context:
        return ClosedFormDSVAE(**fit.architecture), tensors
    if fit.network == "dense" and "hidden" not in fit.architecture:
        return _dense(fit.architecture["features"], fit.architecture["latent_size"], tensors)
    return None
