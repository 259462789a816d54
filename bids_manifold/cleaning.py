"""This module detrends, band-pass filters, regresses confounds and z-scores.

Detrending and filtering are linear, so they are done once to an identity matrix, which then multiplies the data.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import linalg

from bids_manifold.blockwise import BlockwiseMatrix
from bids_manifold.errors import DataError
from bids_manifold.filtering import detrend_and_filter
from bids_manifold.series import varying
from bids_manifold.workers import in_threads

MIN_FRAMES = 10
# The matrix costs frames² for each feature, so for a longer run it is cheaper to filter the data itself.
LONGEST_MATRIX = 3000
_FEATURES_PER_BLOCK = 512
# Factoring the matrix pays only with this many features a frame, as on a surface.
_FEATURES_TO_FACTOR = 20


@lru_cache(maxsize=4)
def _filter_matrix(kept: bytes, tr: float, band: tuple[float, float]) -> np.ndarray:
    mask = np.frombuffer(kept, bool)
    return detrend_and_filter(np.eye(mask.sum()), mask, tr, band)


@lru_cache(maxsize=2)
def _blockwise_matrix(kept: bytes, tr: float, band: tuple[float, float]) -> BlockwiseMatrix:
    return BlockwiseMatrix(_filter_matrix(kept, tr, band))


def freedom_per_frame(tr: float, band: tuple[float, float]) -> float:
    """Return the share of a series' degrees of freedom in the band: 2 × TR × (min(high, Nyquist) − low)."""
    return 2 * (min(band[1], 0.5 / tr) - band[0]) * tr


def _confound_basis(confounds: np.ndarray, kept: np.ndarray, tr: float, band: tuple[float, float]) -> np.ndarray:
    """Return an orthonormal basis, over the kept frames, of a constant and the confounds filtered like the data."""
    confounds = confounds[kept].astype(np.float64)
    confounds = confounds[:, varying(confounds)]
    filtered = detrend_and_filter(confounds / confounds.std(axis=0), kept, tr, band)
    basis = linalg.orth(np.column_stack([np.ones(len(filtered)), filtered]), rcond=1e-9)
    freedom = freedom_per_frame(tr, band) * kept.sum()
    if basis.shape[1] > max(freedom, 1):
        raise DataError(
            f"{basis.shape[1] - 1} confounds would use up the {freedom:.0f} degrees of freedom that the band leaves. "
            "Use fewer, as with --confounds minimal, widen --band, or leave the run out."
        )
    return basis


def clean(
    series: np.ndarray,
    tr: float,
    kept: np.ndarray,
    band: tuple[float, float],
    confounds: np.ndarray | None = None,
    device: torch.device | None = None,
    z_score: bool = True,
) -> torch.Tensor:
    """Clean frames × features and return its kept frames, on `device`. Constant and non-finite features become 0.

    `tr` is in seconds, `band` in Hz, `kept` marks the uncensored frames and `confounds` is frames × regressors.
    """
    frames = int(kept.sum())
    if frames < MIN_FRAMES:
        raise DataError(f"only {frames} frames are usable, and cleaning needs {MIN_FRAMES}. Leave the run out.")
    if band[0] >= 0.5 / tr:
        raise DataError(f"a TR of {tr:g} s cannot sample anything above {band[0]:g} Hz. Check the TR and --band.")
    basis = _confound_basis(np.empty((len(kept), 0)) if confounds is None else confounds, kept, tr, band)

    # On a CPU numpy multiplies, since PyTorch's library runs at half the speed on some of AMD's processors.
    on_cpu = device is None or device.type == "cpu"

    def placed(values: np.ndarray) -> Any:
        single = values.astype(np.float32, copy=False)
        return single if on_cpu else torch.as_tensor(single, device=device)

    matrix: Any = None
    if len(kept) <= LONGEST_MATRIX:
        design, is_wide = (kept.tobytes(), tr, band), series.shape[1] > _FEATURES_TO_FACTOR * frames
        matrix = _blockwise_matrix(*design) if is_wide and on_cpu else placed(_filter_matrix(*design))
    basis = placed(basis)
    shape = frames, series.shape[1]
    cleaned: Any = np.empty(shape, np.float32) if on_cpu else torch.empty(shape, device=device)

    def clean_block(start: int) -> None:
        columns = slice(start, start + _FEATURES_PER_BLOCK)
        block = series[:, columns] if frames == len(kept) else series[kept, columns]
        empty = ~varying(block)
        # Scanner units have a large mean, which would cost float32 its precision.
        block = block - np.where(empty, 0, block[0])
        block[:, empty] = 0
        result = placed(detrend_and_filter(block, kept, tr, band)) if matrix is None else matrix @ placed(block)
        result -= basis @ (basis.T @ result)
        if z_score:
            deviation = ((result * result).sum(0) / (frames - 1)) ** 0.5
            result /= deviation + (deviation == 0)
        cleaned[:, columns] = result

    in_threads(clean_block, range(0, series.shape[1], _FEATURES_PER_BLOCK), most=16 if on_cpu else 1)
    return torch.as_tensor(cleaned)
