"""This module finds missing cells, and frames that cannot be BOLD signal, where no pipeline's file points them out."""

import numpy as np

from bids_manifold.errors import DataError
from bids_manifold.series import varying

# A feature that is missing in a larger share of the frames is empty. Missing cells may cost a run no more than this.
MOST_MISSING = 0.1
# These are robust SDs of a frame's median region. In 564 real runs no frame passed 4.6, and no opening frame 3.2.
_SPIKE = 10
_UNSTEADY = 4
_SETTLED = 2
_LARGEST_VALUE = 1e15
_WIPED, _WIPED_THEN_FILTERED = 0.001, 0.25
_FEWEST_REGIONS_TO_TELL = 10


def with_cells_mended(values: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and the kept frames, once the missing cells are dealt with.

    A lone missing cell takes the mean of the frames on either side, and any other missing cell censors its frame.
    Without this, one missing cell would empty its region for the whole run.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        suspects = np.flatnonzero(~np.isfinite(values.sum(axis=0)))
    missing = ~np.isfinite(values[:, suspects]) & kept[:, None]
    mendable = missing.any(axis=0) & (missing.sum(axis=0) <= max(MOST_MISSING * kept.sum(), 1))
    suspects, missing = suspects[mendable], missing[:, mendable]
    usable = np.pad(~missing & kept[:, None], ((1, 1), (0, 0)))
    lone = missing & usable[:-2] & usable[2:]
    if lone.any():
        frames, columns = np.nonzero(lone)
        values, columns = values.copy(), suspects[columns]
        values[frames, columns] = (values[frames - 1, columns] + values[frames + 1, columns]) / 2
    lost = (missing & ~lone).any(axis=1)
    return values, kept & ~lost if lost.sum() <= max(MOST_MISSING * kept.sum(), 1) else kept


def check_magnitude(regions: np.ndarray, kept: np.ndarray) -> None:
    """Refuse values whose squares single precision cannot hold. Cleaning would turn them into zeros."""
    sizes = np.abs(regions[kept][:, varying(regions, kept)]).max(axis=0)
    if len(sizes) and not (sizes.max() < _LARGEST_VALUE and np.median(sizes) > 1 / _LARGEST_VALUE):
        raise DataError(
            f"its values reach {sizes.max():.0e}, which no BOLD signal does. The file may be damaged, or have the "
            "wrong byte order. Export it again, or leave it out."
        )


def _row_medians(values: np.ndarray) -> np.ndarray:
    """Return the median of each row of finite values. numpy's sort is vectorised, and so beats its own median."""
    ordered, count = values.copy(order="C"), values.shape[1]
    ordered.sort()
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2


def steady_frames(regions: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return the kept frames, less the bright ones that open a scan and any spike that takes in most of the brain.

    The filter would spread them over minutes, and alike in everyone, so they would pass for a shared response. The
    signal settles over several frames, so the frames after an unsteady first one are censored at a lower threshold.
    """
    values = regions[kept].T[varying(regions, kept)]
    distances = np.abs(values - _row_medians(values)[:, None])
    spread = 1.4826 * _row_medians(distances)
    if not spread.any():
        return kept
    outlying = _row_medians((distances[spread > 0] / spread[spread > 0, None]).T)
    opening = np.logical_and.accumulate(outlying > _SETTLED) & (outlying[0] > _UNSTEADY)
    steady = kept.copy()
    steady[kept] = ~opening & (outlying <= _SPIKE)
    return steady


def unwiped_frames(regions: np.ndarray, kept: np.ndarray, has_spike_regressors: bool) -> np.ndarray:
    """Return the kept frames, less those that a pipeline censored by setting every region to its mean or to zero.

    Such a frame is nearer to the run's mean than the share `_WIPED` of an ordinary frame's distance. Filtering after
    spike regressors leaves a little signal in it, so the share is then `_WIPED_THEN_FILTERED`.
    """
    values = regions[kept][:, varying(regions, kept)].astype(float)
    if values.shape[1] < _FEWEST_REGIONS_TO_TELL:
        return kept
    distances = np.sqrt(np.square((values - values.mean(axis=0)) / values.std(axis=0)).mean(axis=1))
    nearest = (_WIPED_THEN_FILTERED if has_spike_regressors else _WIPED) * np.quantile(distances, 0.9)
    unwiped = kept.copy()
    unwiped[kept] = (distances > nearest) & values.any(axis=1)
    return unwiped
