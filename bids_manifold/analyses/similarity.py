"""This module measures how alike people's trajectories are, and whether that goes with a score or with being related.

Pairs of people are not independent, so every test permutes people and never pairs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from bids_manifold.analyses.comparisons import Comparison
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.inference import permutation_p
from bids_manifold.analyses.nuisance import blocks, residuals
from bids_manifold.analyses.stacks import HELD_BYTES
from bids_manifold.analyses.trajectories import MIN_FRAMES, Panel, Track, whole_panel
from bids_manifold.errors import UnsupportedAnalysisError

PERMUTATIONS = 1999
FEWEST_RELATED = 6
_MATCHED = 6
_VALUES_AT_ONCE = 2**22
COLUMNS = ("model", "n_participants", "n_pairs", "estimate", "p")


def held(panel: Panel) -> np.ndarray:
    """Return participants × frames × latents. If that is too large, only the axes with the most variance are kept."""
    values = panel.values
    size = max(HELD_BYTES // (4 * len(values) * values.frames), 1)
    people: Iterable[np.ndarray] = values
    if size < values.latents:
        axes = np.linalg.eigh(sum(own.T @ own for own in values))[1][:, -size:]
        people = (own @ axes for own in values)
    return np.fromiter(people, np.dtype((np.float32, (values.frames, min(size, values.latents)))), len(values))


def pair_correlations(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return the correlation of every two trajectories, over all the latents and the frames that both have.

    It is NaN on the diagonal, and for two people who share too few frames.
    """
    flat, present = values.reshape(len(values), -1), present.astype(np.float32)
    squares = np.einsum("ptl,ptl->pt", values, values) @ present.T
    is_pair = (present @ present.T >= MIN_FRAMES) & (squares * squares.T > 0) & ~np.eye(len(values), dtype=bool)
    return (flat @ flat.T) / np.sqrt(np.where(is_pair, squares * squares.T, np.nan), dtype=float)


def similarities(tracks: Sequence[Track]) -> np.ndarray:
    panel = whole_panel(tracks)
    return pair_correlations(held(panel), panel.present)


def among_strangers(correlations: np.ndarray, families: np.ndarray) -> np.ndarray:
    return np.where(families[:, None] == families, np.nan, correlations)


def _batches(orders: np.ndarray, pairs: int) -> Iterator[np.ndarray]:
    size = _VALUES_AT_ONCE // pairs + 1
    return (orders[start : start + size] for start in range(0, len(orders), size))


def _pair_nuisance(design: Design, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return pairs × the sum, the product and the distance of the two people's values of each regressor."""
    own = design.by_unit(design.regressors)
    return np.hstack([own[first] + own[second], own[first] * own[second], np.abs(own[first] - own[second])])


def _model_correlations(ranks: np.ndarray, similarity: np.ndarray, is_pair: np.ndarray) -> list[np.ndarray]:
    """Correlate the z-scored similarity of the pairs with −|a − b| and with a + b, for each row of people's ranks.

    Both matrices are people × people, and 0 where two people make no pair. Only |a − b| needs a pass over the pairs.
    """
    partners, weights = is_pair.sum(axis=1), np.array([squareform(similarity), squareform(is_pair)])
    squares, twice_products = np.square(ranks) @ partners, (ranks @ is_pair * ranks).sum(axis=1)
    with_distance, distances = np.transpose([weights @ pdist(row[:, None], "cityblock") for row in ranks])

    def r(with_similarity: np.ndarray, total: np.ndarray, total_squares: np.ndarray) -> np.ndarray:
        return with_similarity / np.sqrt(partners.sum() / 2 * total_squares - total**2)

    return [
        -r(with_distance, distances, squares - twice_products),
        r(ranks @ similarity.sum(axis=1), ranks @ partners, squares + twice_products),
    ]


def score_similarity(correlations: np.ndarray, comparison: Comparison) -> pd.DataFrame:
    """Test whether people whose scores are alike have trajectories that are alike. Relatives make no pair.

    The nuisance is regressed out of the scores, under every permutation too, and out of the pairs' ranked similarities.
    In the model `nearest`, two people are as alike as the ranks of their scores are close, and only a positive
    correlation counts. In `high`, they are as alike as their mean rank is high, and either sign counts.
    """
    strangers = among_strangers(correlations, comparison.design.families)
    first, second = np.nonzero(np.triu(~np.isnan(strangers)))
    if len(first) < len(correlations):
        raise UnsupportedAnalysisError("Too few unrelated participants share their frames.")
    adjusted = residuals(stats.rankdata(strangers[first, second]), _pair_nuisance(comparison.design, first, second))
    similarity = np.zeros(strangers.shape)
    similarity[first, second] = similarity[second, first] = adjusted / max(adjusted.std(), 1e-9)
    scores = comparison.beyond_nuisance(comparison.effects[: PERMUTATIONS + 1])
    ranks = stats.rankdata((scores / scores.std()).round(9), axis=1)
    nearest, high = _model_correlations(ranks, similarity, ~np.isnan(strangers) * 1.0)
    p = permutation_p(nearest[0], nearest[1:]), permutation_p(abs(high[0]), np.abs(high[1:]))
    rows = zip(("nearest", "high"), [len(correlations)] * 2, [len(first)] * 2, (nearest[0], high[0]), p, strict=True)
    return pd.DataFrame(rows, columns=COLUMNS)


def _matched(design: Design) -> Design:
    """Return the design with people in small blocks that agree in their categories and are near in all else.

    Relatives move alike and are of an age, and no regression catches all that such nuisance does to a pair.
    """
    people = design.nuisance.reset_index(drop=True).groupby(design.unit_of_run).first()
    own, matched = design.by_unit(design.regressors), blocks(people)
    for block in np.unique(matched) if own.size else ():
        if len(rows := np.flatnonzero(matched == block)) >= 2 * _MATCHED:
            matched[rows] = matched.max() + fcluster(linkage(own[rows], "ward"), len(rows) // _MATCHED, "maxclust")
    return replace(design, nuisance=pd.DataFrame({"matched": matched[design.unit_of_run]}))


def family_similarity(correlations: np.ndarray, design: Design, families: np.ndarray, seed: int) -> pd.DataFrame:
    """Test whether relatives are more alike than strangers who are as like them in the nuisance.

    The design's own families must be single people. The pairs' correlations are regressed on their nuisance, and on
    how like others the two people are. That is fitted to strangers. The estimate is the
    relatives' mean residual, and the null deals people to the families among those who match them.
    """
    strangers = pd.DataFrame(among_strangers(correlations, families))
    first, second = np.nonzero(np.triu(~np.isnan(correlations)))
    is_related = families[first] == families[second]
    if len(set(families[first[is_related]])) < FEWEST_RELATED:
        raise UnsupportedAnalysisError(f"It needs {FEWEST_RELATED} families with two participants.")
    typical = strangers.mean().fillna(0).to_numpy()
    columns = _pair_nuisance(design, first, second), typical[first] + typical[second]
    excess = np.full(correlations.shape, np.nan)
    excess[first, second] = excess[second, first] = residuals(
        correlations[first, second], np.column_stack(columns), ~is_related * 1.0
    )
    orders = _matched(design).orders(PERMUTATIONS, seed)
    means = np.concatenate(
        [
            pd.DataFrame(excess[batch[:, first[is_related]], batch[:, second[is_related]]]).mean(axis=1)
            for batch in _batches(orders, is_related.sum())
        ]
    )
    row = "family", len(correlations), is_related.sum(), means[0], permutation_p(means[0], means[1:])
    return pd.DataFrame([row], columns=COLUMNS)
