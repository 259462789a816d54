"""The report opens with answers, which are sorted under the questions that a study asks."""

from collections.abc import Iterable
from typing import NamedTuple

SHARED_RESPONSE = "Do people respond alike?"
DRIVERS = "What in the stimulus drives the response?"
RELATIVES = "Are relatives alike?"
STATES = "Are there states, clusters or subtypes?"
MODELS = "How good are the models?"
# The questions about the study's own targets come before these.
_IN_ORDER = (SHARED_RESPONSE, DRIVERS, RELATIVES, STATES, MODELS)
_NUISANCE_NAMES = {
    "mean_fd": "head motion",
    "censored_share": "censoring",
    "empty_regions": "missing regions",
    "acq": "acquisition",
    "runs": "number of runs",
}


class Finding(NamedTuple):
    """A finding is a sentence that answers a question. `picture` numbers the section's figure that shows it, from 1."""

    question: str
    text: str
    picture: int = 1


def about(target: str) -> str:
    """Return the question that the analyses of one target answer together."""
    return f"What goes with {target}?"


def rank(question: str) -> int:
    return _IN_ORDER.index(question) if question in _IN_ORDER else -1


def in_words(names: Iterable[str], conjunction: str = "and") -> str:
    """Join names as a sentence does: a, b and c."""
    *others, last = [*names] or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def nuisance_columns(cells: Iterable[str]) -> list[str]:
    """Return the columns that these cells of a table name, each once. A cell has commas between its columns."""
    return list(dict.fromkeys(name for cell in cells for name in cell.split(", ")))


def nuisance_in_words(columns: Iterable[str] | str) -> str:
    """Name the nuisance for a sentence. A string is a cell of a table."""
    names = nuisance_columns([columns]) if isinstance(columns, str) else columns
    return in_words(_NUISANCE_NAMES.get(name, name) for name in names)


def share_of(found: int, total: int, noun: str, plural: str = "") -> str:
    """Say how many of some things were found, as in "both tests", "1 of 3 tests" or "the only test"."""
    plural = plural or f"{noun}s"
    if total == 1:
        return f"the only {noun}" if found else f"no {noun}"
    if found == total:
        return f"both {plural}" if total == 2 else f"all {total:,} {plural}"
    return f"{found or 'none'} of {total:,} {plural}"


def clearest(found: int, shown: int = 1) -> str:
    """Return the words that lead from a count of reliable results to the `shown` that are named."""
    return ", most clearly" if found > shown else ":"
