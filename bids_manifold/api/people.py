"""This module checks what the user says of each run's participant, and compares measures between or within them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_manifold.analyses.comparisons import FEWEST_PAIRS, Comparison, with_both_sides
from bids_manifold.analyses.design import MIN_PER_CLASS
from bids_manifold.analyses.regression import FEWEST_PEOPLE
from bids_manifold.analyses.tables import with_q
from bids_manifold.api.runs import as_floats
from bids_manifold.console import abbreviated
from bids_manifold.errors import DataError

Column = Sequence[Any] | None


def as_nuisance(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with all its numbers as floats, which the analyses tell from categories by their type."""
    table = table.infer_objects()
    return table.astype(dict.fromkeys(table.select_dtypes("number"), float))


def by_run(values: Any, name: str, count: int) -> np.ndarray:
    """Return the values as an array, after checking that each of `count` runs has one."""
    array = np.asarray(values)
    if array.shape[:1] != (count,):
        given = len(array) if array.ndim else repr(values)
        raise DataError(f"Expected {name} for each of the {count} runs, not {given}. List them in the runs' order.")
    if len(missing := np.flatnonzero(pd.isna(np.asarray(values, object)).reshape(count, -1).any(axis=1))):
        positions = abbreviated(map(str, missing))
        raise DataError(f"`{name}` has values missing at positions {positions}. Fill them in, or leave those runs out.")
    return array


def described_runs(
    participants: np.ndarray, sites: Column, families: Column, nuisance: ArrayLike | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each run's participant, family and site, and the table of its nuisance, which includes the site."""
    runs, count = pd.DataFrame({"participant": participants}), len(participants)
    runs["family"] = participants if families is None else by_run(families, "families", count)
    runs["site"] = "" if sites is None else by_run(sites, "sites", count)
    if (runs.groupby("participant")["family"].nunique() > 1).any():
        raise DataError("A participant is in two families. Give all their runs the same one.")
    columns = runs[["site"]].astype(str)
    if nuisance is not None:
        by_run(nuisance, "nuisance", count)
        columns = columns.join(as_nuisance(pd.DataFrame(nuisance)).reset_index(drop=True).add_prefix("nuisance "))
    return runs, columns


def checked_comparison(runs: pd.DataFrame, nuisance: pd.DataFrame, seed: int) -> Comparison:
    comparison = Comparison.of(runs, nuisance.loc[runs.index], seed)
    if confounds := ", ".join(comparison.confounds()):
        raise DataError(
            f"The effect cannot be told from {confounds}, so it cannot be tested. Compare people who overlap in that."
        )
    return comparison


def scored_comparison(runs: pd.DataFrame, nuisance: pd.DataFrame, scores: Sequence[float], seed: int) -> Comparison:
    values = pd.to_numeric(by_run(scores, "scores", len(runs)), "coerce").astype(float)
    if not np.isfinite(values).all() or not np.ptp(values):
        raise DataError("Expected scores that are numbers and vary. For labels, use `classify` or `compare`.")
    if (count := runs["family"].nunique()) < FEWEST_PEOPLE:
        raise DataError(f"Scores need at least {FEWEST_PEOPLE} unrelated participants, and these are {count}.")
    return checked_comparison(runs.assign(label=values), nuisance, seed)


def contrast(
    measures: ArrayLike,
    participants: Sequence[Any],
    *,
    groups: Column = None,
    conditions: Column = None,
    sites: Column = None,
    families: Column = None,
    nuisance: ArrayLike | None = None,
    seed: int = 42,
) -> pd.DataFrame:
    """Test each measure between groups, within people, or in their interaction, as the table contrasts does.

    Of two levels, the estimate is the later in sorted order less the earlier.

    Parameters
    ----------
    measures : array or DataFrame
        Runs × measures, with NaN for a missing value.
    participants : sequence
        Whose each run is. The sequences below also have a value for each run.
    groups : sequence, optional
        Two groups of people to compare.
    conditions : sequence, optional
        Two conditions to compare within people. With `groups`, their interaction is tested.
    sites : sequence, optional
        The sites to adjust for.
    families : sequence, optional
        The families, since relatives are not independent.
    nuisance : array or DataFrame, optional
        Runs × more columns to adjust for. A column of text, or of a few codes, is categorical.
    seed : int
        For the permutations.

    Examples
    --------
    >>> speeds = np.random.default_rng(0).normal([1] * 10 + [2] * 10, 0.3)
    >>> tests = bids_manifold.contrast(speeds, range(20), groups=["control"] * 10 + ["patient"] * 10)
    >>> tests.loc[0, "contrast"], bool(tests.loc[0, "q"] < 0.05)
    ('patient − control', True)
    """
    if (numbers := as_floats(measures, "`measures`", float)).ndim not in (1, 2):
        raise DataError(f"`measures` has the shape {numbers.shape}. Give one row for each run, such as its mean.")
    table = pd.DataFrame(numbers, columns=pd.DataFrame(measures).columns)
    if np.isinf(table).any(axis=None):
        raise DataError("The measures must be finite, or NaN where they are missing.")
    runs, columns = described_runs(by_run(participants, "participants", len(table)), sites, families, nuisance)
    names = []
    for key, name, values in ("label", "groups", groups), ("side", "conditions", conditions):
        if values is not None:
            levels, codes = np.unique(by_run(values, name, len(table)), return_inverse=True)
            if len(levels) != 2:
                raise DataError(f"Expected two {name}, not {len(levels)}. Pass the runs of two of them at a time.")
            runs[key] = codes == 1
            names.append(f"{levels[1]} − {levels[0]}")
    if not names:
        raise DataError("Give groups=, conditions= or both.")
    runs = runs if conditions is None else with_both_sides(runs)
    if groups is None and runs["family"].nunique() < FEWEST_PAIRS:
        raise DataError(
            f"Expected at least {FEWEST_PAIRS} unrelated participants who have both conditions. For conditions that "
            f"differ between people, use groups=."
        )
    if (
        groups is not None
        and min(runs.loc[runs["label"] == level, "family"].nunique() for level in (0, 1)) < MIN_PER_CLASS
    ):
        raise DataError(
            f"Expected at least {MIN_PER_CLASS} unrelated participants in each group, who have all the conditions."
        )
    tests = checked_comparison(runs, columns, seed).test(table.to_numpy()[runs.index])
    name = names[0] if len(names) == 1 else f"({names[0]}) × ({names[1]})"
    return pd.DataFrame({"contrast": name, "measure": table.columns}).join(with_q(tests))
