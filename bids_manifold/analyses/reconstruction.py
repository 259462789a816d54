"""How much of a frame survives the encoder and decoder."""

import numpy as np


def spatial_r2(decoded: np.ndarray, target: np.ndarray) -> float:
    """The squared correlation between two frames × features, over the features, averaged over the frames."""
    first, second = (frames - frames.mean(axis=1, keepdims=True, dtype=np.float64) for frames in (decoded, target))
    spread = np.square(first).sum(axis=1) * np.square(second).sum(axis=1)
    return float(np.mean(np.square((first * second).sum(axis=1)) / np.where(spread > 0, spread, 1)))
