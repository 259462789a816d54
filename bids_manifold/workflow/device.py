"""This module chooses the device that `--device` names."""

import os

lazy import torch

from bids_manifold.console import log
from bids_manifold.errors import UsageError
from bids_manifold.jobs import torchrun_share
lazy from bids_manifold.models.devices import initialise_cuda


def choose_device(name: str) -> torch.device:
    """Return the device, ready to compute. `auto` takes CUDA if the card computes, and otherwise the CPU.

    Under torchrun a card that fails is an error, because the other processes would wait in vain for one on the CPU.
    """
    if name == "mps" and not torch.backends.mps.is_available():
        raise UsageError("--device mps: this machine has no Metal device. Use --device cpu.")
    wanted = name
    if name == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    under_torchrun = torchrun_share()[1] > 1
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if wanted == "cuda" and under_torchrun else wanted)
    if device.type == "cuda":
        try:
            initialise_cuda(device)
        except UsageError as error:
            if name != "auto" or under_torchrun:
                raise UsageError(f"--device {name}: {error}") from error
            log.warning("--device auto takes the CPU. %s", error)
            return torch.device("cpu")
    return device
