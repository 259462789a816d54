"""Where the labels are those of blocks in a run, a unit is one block of one run, and the null relabels whole blocks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bids_manifold.analyses.design import Design

_DRAWS = 1999
# The labels follow time if they explain this share of its variance, and more than all but this share of relabellings.
_LEAST_DRIFT, _DRIFT_P = 0.1, 0.05


@dataclass(frozen=True)
class BlockDesign(Design):
    """`slots` numbers each unit's place in a timeline, and `timelines` says which timeline each slot belongs to.

    Everyone who shares a timeline also shares its drift and any film, so their blocks are relabelled alike. `times`
    gives the middle of each unit's block.
    """

    slots: np.ndarray
    timelines: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, runs: pd.DataFrame, nuisance: pd.DataFrame | None = None) -> Self:
        """Build a design from blocks with participant, label, family, site, timeline, position and time.

        What sets runs apart is the same for every relabelling, so there is no `nuisance`.
        """
        labels, classes = pd.factorize(runs["label"], sort=True)
        families, sites = (pd.factorize(runs[column], sort=True)[0] for column in ("family", "site"))
        by_slot = runs.groupby(["timeline", "position"])
        units = runs["participant"].to_numpy(str), families, sites, np.arange(len(runs)), runs[[]]
        places = by_slot.ngroup().to_numpy(), by_slot["timeline"].first().to_numpy(), runs["time"].to_numpy()
        return cls(list(classes), labels, *units, *places)

    def labellings(self, permutations: int, seed: int) -> np.ndarray:
        of_slot = np.empty(len(self.timelines), int)
        of_slot[self.slots] = self.labels
        # The slots are in order of their timelines, so this sorts each timeline's slots among themselves.
        order = np.argsort(self.timelines + np.random.default_rng([seed, 1]).random((permutations, len(of_slot))))
        return np.vstack([self.labels, of_slot[order][:, self.slots]])

    @cached_property
    def smallest_p(self) -> float:
        """Return the share of relabellings that only rename the classes, and so score as the real labels do."""
        drawn, first_of_class = self.labellings(_DRAWS, 0), np.unique(self.labels, return_index=True)[1]
        return float((drawn == drawn[:, first_of_class[self.labels]]).all(axis=1).mean())

    @cached_property
    def is_confounded(self) -> bool:
        """Tell whether some classes come early and others late, so that any drift would pass the test."""
        drawn, times = self.labellings(_DRAWS, 0), self.times - self.times.mean()
        members = (drawn == label for label in range(len(self.classes)))
        explained = np.sum([(each @ times) ** 2 / each.sum(axis=1).clip(min=1) for each in members], axis=0)
        is_unusual = np.mean(explained >= explained[0] * (1 - 1e-9)) <= _DRIFT_P
        return bool(is_unusual and explained[0] >= _LEAST_DRIFT * (times @ times))

    def confounds(self) -> list[str]:
        return ["time in the run"] if self.is_confounded else []
