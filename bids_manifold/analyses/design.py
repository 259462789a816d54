"""This module says who is compared with whom in a classification: its units, its folds and its permutations."""

import math
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pandas as pd

from bids_manifold.analyses.nuisance import blocks, continuous_regressors, regressors, varying_columns
from bids_manifold.analyses.permutations import Exchanges, allowed_exchanges, permuted_labels

MIN_PER_CLASS = 4
MOST_CLASSES = 20
FOLDS = 5
REPEATS = 10
_PARTICIPANTS_TIMES_REPEATS = 4000
_DRAWS_FOR_OVERLAP = 200
_FEWEST_MOVED = 2  # A permutation moves this many labels of a class in the smallest design that is allowed.
_LEAST_OVERLAP = 0.1


def varies_within_people(runs: pd.DataFrame) -> bool:
    """Tell whether most participants have several labels. A few whose diagnosis changed do not make it a state."""
    return bool((runs.groupby("participant")["label"].nunique() > 1).mean() > 0.5)


def repeats_for(participants: int) -> int:
    """Return how often cross-validation is repeated. The luck of one split matters less in a larger cohort."""
    return min(REPEATS, math.ceil(_PARTICIPANTS_TIMES_REPEATS / participants))


@lru_cache(maxsize=4)
def _labellings(pickled_design: bytes, permutations: int, seed: int) -> np.ndarray:
    """Feature sets and tasks often share a design, whose permutations take seconds. As bytes, it can be their key."""
    labels, exchanges, continuous = pickle.loads(pickled_design)
    rng = np.random.default_rng([seed, 1])
    return np.vstack([labels, permuted_labels(labels, exchanges, continuous, permutations, rng)])


@dataclass(frozen=True)
class Design:
    """A design describes the units of a classification. A unit is one participant's data under one label.

    `labels`, `participants`, `families` and `sites` have one value per unit. Labels are positions in `classes`, and
    families and sites are numbered from 0. `unit_of_run` and `nuisance` have one row per run.
    """

    classes: list[str]
    labels: np.ndarray
    participants: np.ndarray
    families: np.ndarray
    sites: np.ndarray
    unit_of_run: np.ndarray
    nuisance: pd.DataFrame

    @classmethod
    def of(cls, runs: pd.DataFrame, nuisance: pd.DataFrame | None = None) -> Self:
        """Build a design from runs with participant, label, family and site. The nuisance defaults to the site."""
        grouped = runs.groupby(["participant", "label"])
        units = grouped.first().reset_index()
        labels, classes = pd.factorize(units["label"], sort=True)
        families, sites = (pd.factorize(units[column], sort=True)[0] for column in ("family", "site"))
        nuisance = varying_columns(runs[["site"]].astype(str) if nuisance is None else nuisance)
        participants = units["participant"].to_numpy(str)
        return cls(list(classes), labels, participants, families, sites, grouped.ngroup().to_numpy(), nuisance)

    def adjusted_for(self, columns: list[str]) -> Self:
        """Return this design with only these columns of its nuisance."""
        return replace(self, nuisance=self.nuisance[columns])

    @cached_property
    def regressors(self) -> np.ndarray:
        """Return the nuisance as runs × regressors."""
        return regressors(self.nuisance, self.families.max() + 1)

    def by_unit(self, by_run: np.ndarray) -> np.ndarray:
        """Average a table with one row per run into one with one row per unit."""
        return pd.DataFrame(by_run).groupby(self.unit_of_run).mean().to_numpy(float)

    @property
    def weights(self) -> np.ndarray:
        """Return the units' weights, which add up to 1 for every participant."""
        _, participant, counts = np.unique(self.participants, return_inverse=True, return_counts=True)
        return 1 / counts[participant]

    @property
    def repeats(self) -> int:
        return repeats_for(len(set(self.participants)))

    def folds(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield a mask of the test units for every fold. A family is never split.

        Families with the same labels are dealt to the folds in turn, which stratifies them.
        """
        counts = np.zeros((self.families.max() + 1, len(self.classes)), int)
        np.add.at(counts, (self.families, self.labels), 1)
        order = np.lexsort((rng.random(len(counts)), *counts.T))
        fold_of_family = np.argsort(order) % FOLDS
        return (fold_of_family[self.families] == fold for fold in range(min(FOLDS, len(counts))))

    @cached_property
    def _exchanges(self) -> list[Exchanges]:
        """A unit whose runs lie in several blocks can exchange labels only with units that have the same blocks."""
        unit_blocks = pd.Series(blocks(self.nuisance)).groupby(self.unit_of_run).agg(frozenset)
        return allowed_exchanges(self.participants, self.families, pd.factorize(unit_blocks)[0])

    def orders(self, permutations: int, seed: int) -> np.ndarray:
        """Return the units in their own order as row 0, and below it in other orders that keep blocks and families."""
        units, rng = np.arange(len(self.labels)), np.random.default_rng([seed, 1])
        return np.vstack([units, permuted_labels(units, self._exchanges, np.empty(0), permutations, rng)])

    def labellings(self, permutations: int, seed: int) -> np.ndarray:
        """Return the real labels as row 0, and one permutation of them in every row below it."""
        continuous = self.by_unit(continuous_regressors(self.nuisance, self.families.max() + 1))
        labels = self.labels.astype(np.min_scalar_type(-len(self.classes) - 1))  # There may be many permutations.
        return _labellings(pickle.dumps((labels, self._exchanges, continuous)), permutations, seed)

    @cached_property
    def _moved(self) -> np.ndarray:
        """Return, for every class, the mean number of its units that a permutation gives another label."""
        return np.bincount(self.labels, (self.labellings(_DRAWS_FOR_OVERLAP, 0)[1:] != self.labels).mean(axis=0))

    @cached_property
    def is_confounded(self) -> bool:
        """Tell whether the nuisance gives a class away, so that no test could tell the class from the nuisance.

        Let m be the mean number of a class's labels that a permutation moves, and m₀ that number without any nuisance.
        The class is given away if m < max(min(_FEWEST_MOVED, m₀ / 2), _LEAST_OVERLAP × m₀).
        """
        if self.nuisance.columns.empty:
            return False
        free = self.adjusted_for([])._moved
        return bool((self._moved < np.maximum(np.minimum(_FEWEST_MOVED, free / 2), _LEAST_OVERLAP * free)).any())

    def confounds(self) -> list[str]:
        """Return the nuisance columns that give a class away alone, or all of them if they do so only together."""
        if not self.is_confounded:
            return []
        return [name for name in self.nuisance if self.adjusted_for([name]).is_confounded] or list(self.nuisance)
