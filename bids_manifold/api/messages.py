"""Errors from the code that the command line shares name options. This module rewords them for Python."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from bids_manifold.errors import ManifoldError
from bids_manifold.options import flag
from bids_manifold.settings import OPTIONS

_NUMBER = r"\d+(?:\.\d+)?"


def in_python_words(text: str, parameters: Collection[str]) -> str:
    """Write the options that are among `parameters` as keyword arguments: `--clean none` becomes `clean="none"`."""
    for name in OPTIONS.keys() & set(parameters):
        option, typed = OPTIONS[name], rf"{flag(name)}(?![\w-])"
        text = re.sub(rf"{typed} ({_NUMBER}) ({_NUMBER})", rf"{name}=(\1, \2)", text)
        text = re.sub(rf"{typed} ({_NUMBER}|SECONDS)", rf"{name}=\1", text)
        text = re.sub(rf"{typed} ({'|'.join(option.choices) or r'cpu|mps|cuda(?::\d+)?'})\b", rf'{name}="\1"', text)
        text = re.sub(typed, f"`{name}`", text)
    return text


@contextmanager
def reworded(parameters: Collection[str]) -> Iterator[None]:
    """Reword any error in this block, for a call that has these parameters."""
    try:
        yield
    except ManifoldError as error:
        error.args = (in_python_words(str(error), parameters),)
        raise
