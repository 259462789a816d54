"""What a step of the group level declares and returns. A step imports all of that from here."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bids_manifold.derivatives.columns import Table
from bids_manifold.derivatives.fitted import FittedAnalysis
from bids_manifold.derivatives.group import Output
from bids_manifold.errors import UnsupportedAnalysisError
from bids_manifold.reports.findings import Finding
from bids_manifold.reports.page import Section

__all__ = [
    "TESTS",
    "Arrays",
    "Finding",
    "Output",
    "Result",
    "Section",
    "Table",
    "UnsupportedAnalysisError",
    "noting",
    "step",
]

Arrays = Mapping[str, np.ndarray]
TESTS = Table(
    "tests",
    "The tests that have no table of their own. Participants are the unit.",
    {
        "analysis": "The analysis that the test belongs to.",
        "contrast": "What is compared. The statistic of a - b is positive if a is greater.",
        "test": "Which test.",
        "statistic": "t or F.",
        "df": "Degrees of freedom; for F, the numerator's.",
        "df_error": "For F, the denominator's.",
        "p": "Two-sided, except for decoding. The ANOVA's is from flipping participants' signs. For it and for pairs "
        "of clips, it is the larger of that across participants and that against arbitrary cuts.",
        "q": "p corrected for the false discovery rate within its family, such as all pairs of clips.",
    },
)


@dataclass(frozen=True)
class Result:
    section: Section | None
    outputs: Sequence[Output] = ()
    methods: Sequence[str] = ()  # sentences for the report's methods
    tests: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # rows for the tests table, by analysis
    shared: Arrays = field(default_factory=dict)  # what a step that needs this one is given
    fitted: FittedAnalysis | None = None  # what a later --apply uses
    results: Sequence[str] = ()  # sentences for the report's paragraph of results


@dataclass(frozen=True)
class Step:
    """One analysis. The names of its function's parameters say what it needs, as a pytest test's do.

    A keyword-only parameter names a setting. Any other names one of the runner's inputs or another step, and if it has
    a default, the step can do without. The runner passes nothing else, so the parameters also decide when a stored
    result is out of date, and which settings the sidecars list.
    """

    run: Callable[..., Result]
    title: str
    stage: str  # the stage of the model whose outputs it analyses
    tables: tuple[Table, ...]

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def names(self) -> set[str]:
        """Return the names by which --analyses selects it."""
        return {self.name, *(table.name for table in self.tables)}


def step(title: str, stage: str, *tables: Table) -> Callable[[Callable[..., Result]], Step]:
    return lambda run: Step(run, title, stage, tables)


def needs_of(function: Callable[..., object]) -> dict[str, bool]:
    """Return the inputs and steps that the function names, each with whether it is required."""
    parameters = inspect.signature(function).parameters.values()
    return {need.name: need.default is need.empty for need in parameters if need.kind is not need.KEYWORD_ONLY}


def settings_named_by(function: Callable[..., object]) -> list[str]:
    return inspect.getfullargspec(function).kwonlyargs


@contextmanager
def noting(notes: list[str], subject: str) -> Iterator[None]:
    """Leave out one part of an analysis that the data cannot support, and say why in `notes`."""
    try:
        yield
    except UnsupportedAnalysisError as reason:
        notes.append(f"{subject} is left out. {reason}")
