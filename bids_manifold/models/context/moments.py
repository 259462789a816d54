"""A window's moments are the entries of the logarithm of its covariance."""

import math

import torch
from torch import Tensor


def count_of_moments(components: int) -> int:
    return components * (components + 1) // 2


def log_moments(roots: Tensor) -> Tensor:
    """Return log(I + RᵀR) for each R in windows × samples × components, as a vector with the matrix's norm.

    The logarithm keeps the few strongest networks from drowning the rest. It is computed through the samples × samples
    matrix, which is the smaller one, and on the CPU, because Metal has no eigh.
    """
    variances, axes = (part.to(roots.device) for part in torch.linalg.eigh((roots @ roots.mT).cpu()))
    variances, size = variances.clamp(min=1e-6), roots.shape[2]
    rotated = axes.mT @ roots * (variances.log1p() / variances).sqrt().unsqueeze(2)
    rows, columns = torch.triu_indices(size, size, device=roots.device)
    entries = (rotated.mT @ rotated).flatten(1).index_select(1, rows * size + columns)
    return entries * torch.where(rows == columns, 1, math.sqrt(2))
