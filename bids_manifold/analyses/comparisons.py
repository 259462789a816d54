"""A comparison says which runs are set against which, with what nuisance, and under which permutations.

Its table of `runs` has a row for each run, with its `participant` and `family`, and one or both of these columns:

| Column  | Holds                                          | Alone, it compares       | The null                      |
| `label` | true or false; or a score                      | people                   | permutes it within sites      |
| `side`  | true or false, and a person has runs of both   | two conditions in people | swaps the sides in a family   |

With both, it is their interaction: whether the change from one side to the other differs between the groups.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bids_manifold.analyses.design import Design
from bids_manifold.analyses.inference import sign_patterns
from bids_manifold.analyses.linear_model import linear_tests
from bids_manifold.analyses.nuisance import basis_of, is_explained, with_constant

PERMUTATIONS = 9999
FEWEST_PAIRS = 6  # With fewer, no pattern of signs is rare enough for a p of 0.05.
# Ages within a school and within a care home can be tested, although the site explains nearly all of their variance.
_LEAST_OF_A_SCORE = 0.002


def with_both_sides(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs of those who have both sides under one label."""
    keys = runs.columns.intersection(["participant", "label"]).tolist()
    return runs[runs.groupby(keys)["side"].transform("nunique") == 2]


@dataclass(frozen=True)
class Comparison:
    """The design's units are people. `scores` has each unit's score, and `sides` each run's side, if there are any."""

    design: Design
    scores: np.ndarray | None
    sides: np.ndarray | None
    seed: int

    @classmethod
    def of(cls, runs: pd.DataFrame, nuisance: pd.DataFrame, seed: int) -> Self:
        """Build the comparison. A score is averaged over each participant's runs."""
        is_score = "label" in runs and runs["label"].dtype.kind == "f"
        has_groups = "label" in runs and not is_score
        design = Design.of(
            runs.assign(label=runs["label"] if has_groups else False, site=runs.get("site", "")), nuisance
        )
        scores = design.by_unit(runs["label"].to_numpy())[:, 0] if is_score else None
        return cls(design, scores, runs["side"].to_numpy(bool) if "side" in runs else None, seed)

    def adjusted_for(self, columns: list[str]) -> Self:
        return type(self)(self.design.adjusted_for(columns), self.scores, self.sides, self.seed)

    @property
    def has_groups(self) -> bool:
        return len(self.design.classes) > 1

    def outcomes(self, by_run: np.ndarray) -> np.ndarray:
        """Return each unit's mean over its runs, or the difference of its sides' means. NaN is left out of a mean."""
        if self.sides is None:
            return self.design.by_unit(by_run)
        after, before = (np.where(side[:, None], by_run, np.nan) for side in (self.sides, ~self.sides))
        return self.design.by_unit(after) - self.design.by_unit(before)

    @cached_property
    def nuisance(self) -> np.ndarray:
        """Return units × regressors. A change within people is adjusted for the change in the nuisance."""
        changes = self.outcomes(self.design.regressors)
        if self.sides is None:
            return with_constant(changes)
        return with_constant(changes, self.design.by_unit(self.design.regressors)) if self.has_groups else changes

    @property
    def adjusted_columns(self) -> list[str]:
        """Return the names of the nuisance in the model. Within people, only what differs between the sides is."""
        if self.sides is None or self.has_groups:
            return list(self.design.nuisance)
        return [name for name in self.design.nuisance if basis_of(self.adjusted_for([name]).nuisance).size]

    @property
    def effect(self) -> np.ndarray:
        """Return each unit's value of the regressor that is tested."""
        if self.scores is not None:
            return self.scores
        return self.design.labels.astype(float) if self.has_groups else np.ones(len(self.design.labels))

    def beyond_nuisance(self, rows: np.ndarray) -> np.ndarray:
        """Return … × units with the nuisance regressed out."""
        basis = basis_of(self.nuisance)
        return rows - rows @ basis @ basis.T

    @cached_property
    def _adjusted_effect(self) -> np.ndarray:
        return self.beyond_nuisance(self.effect)

    @cached_property
    def effects(self) -> np.ndarray:
        """Return the effect as row 0, and a permutation in every row below. Of a score, the residuals are permuted."""
        design = self.design
        if self.scores is not None:
            return self._adjusted_effect[design.orders(PERMUTATIONS, self.seed)]
        if self.has_groups:
            return design.labellings(PERMUTATIONS, self.seed)
        signs = sign_patterns(np.random.default_rng(self.seed), PERMUTATIONS, design.families.max() + 1)
        return signs.astype(np.int8)[:, design.families]

    @property
    def is_confounded(self) -> bool:
        if self.scores is not None:
            return is_explained(self.scores, basis_of(self.nuisance), _LEAST_OF_A_SCORE)
        return is_explained(self.effect, basis_of(self.nuisance)) or (self.has_groups and self.design.is_confounded)

    def confounds(self) -> list[str]:
        """Return the nuisance columns that give the effect away alone, or all of them if they do so only together."""
        if not self.is_confounded:
            return []
        names = list(self.design.nuisance)
        return [name for name in names if self.adjusted_for([name]).is_confounded] or names

    @property
    def smallest_p(self) -> float:
        """Return the smallest p that swapping the sides allows, or 0 if people are permuted instead."""
        return 0 if self.has_groups or self.scores is not None else 2.0 ** -int(self.design.families.max())

    def test(self, by_run: np.ndarray) -> pd.DataFrame:
        """Test the effect on each column of runs × measures."""
        return linear_tests(self.outcomes(by_run), self.effects, self.nuisance, self.design.families)

    @property
    def run_weights(self) -> np.ndarray:
        """Return the weights w for which w · y is the estimate of the effect on any measure y of the runs."""
        unit = self.design.unit_of_run
        sides = np.ones(len(unit), bool) if self.sides is None else self.sides
        counts = np.bincount(cell := 2 * unit + sides)[cell]
        return np.where(sides, 1, -1) / counts * self._adjusted_effect[unit] / np.square(self._adjusted_effect).sum()
