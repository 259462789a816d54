"""This module measures whether an embedding comes out the same from another seed, and how far it follows wFNC."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GroupKFold, cross_val_predict

_FEWEST_HELD_OUT = 3


class Reliability(NamedTuple):
    """`r2` counts the dimensions alike, and `weighted` by their variance."""

    r2: float
    weighted: float


def reliability(first: np.ndarray, second: np.ndarray, participants: np.ndarray, held_out: np.ndarray) -> Reliability:
    """Return R² of a linear map between two embeddings of the same windows, averaged over dimensions and directions.

    The map is scored on the windows marked `held_out`, and fitted to the others. If too few participants are held out,
    it is cross-validated over up to five folds of participants instead.
    """
    people = len(set(participants))
    if people < 2:
        return Reliability(np.nan, np.nan)
    scores = []
    for source, target in ((first, second), (second, first)):
        if len(set(participants[held_out])) >= _FEWEST_HELD_OUT and not held_out.all():
            predicted = LinearRegression().fit(source[~held_out], target[~held_out]).predict(source[held_out])
            target = target[held_out]
        else:
            folds = GroupKFold(min(people, 5))
            predicted = cross_val_predict(LinearRegression(), source, target, groups=participants, cv=folds)
        scores.append(
            [r2_score(target, predicted, multioutput=how) for how in ("uniform_average", "variance_weighted")]
        )
    return Reliability(*np.mean(scores, axis=0).tolist())


def wfnc_distances(correlations: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances between all pairs of windows, in the order of `pdist`."""
    return euclidean_distances(correlations)[np.triu_indices(len(correlations), 1)]


def distance_r2(embeddings: np.ndarray, distances: np.ndarray, runs: np.ndarray) -> float:
    """Return the squared correlation between the windows' distances in the embedding and the given `distances`.

    Only pairs from different runs count, since windows that overlap are near each other in any space.
    """
    apart = pdist(runs[:, None]) > 0
    pairs = np.array([pdist(embeddings)[apart], distances[apart]])
    return float(np.corrcoef(pairs)[0, 1] ** 2) if apart.sum() > 2 and np.ptp(pairs, axis=1).all() else np.nan
