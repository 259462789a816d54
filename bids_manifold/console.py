"""This module shows messages and progress, as bars on a terminal and as plain lines in a log."""

import logging
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

log = logging.getLogger("bids_manifold")
_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_REDRAWS = 0.1


class _Terminal(logging.Handler):
    """This handler looks up sys.stderr for every message, because a progress bar redirects it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        print(label + record.getMessage(), file=sys.stderr, flush=True)


class _File(logging.FileHandler):
    """On a full disk the log is lost quietly, because the next result that cannot be written reports the cause."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def _handled_by(handler: logging.Handler) -> Iterator[None]:
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


def messages(verbose: bool) -> AbstractContextManager[None]:
    """Return a context in which messages are printed to stderr."""
    return _handled_by(_Terminal(logging.DEBUG if verbose else logging.INFO))


def logging_to(path: Path) -> AbstractContextManager[None]:
    """Return a context in which every message is also written to `path`."""
    handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return _handled_by(handler)


def _counter(total: int, seconds: float, show: Callable[[int], object]) -> Callable[[], None]:
    """Return a function that counts its calls, and shows the count after the last call or after `seconds`."""
    done, last_shown = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, last_shown
        done += 1
        if done == total or time.monotonic() - last_shown > seconds:
            show(done)
            last_shown = time.monotonic()

    return advance


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps.

    That function redraws the bar. Otherwise rich would redraw it from a thread, and no worker could be forked.
    """
    if sys.stderr.isatty() and not multiprocessing.parent_process():
        log.debug(description)
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bars:
            task = bars.add_task(description, total=total)
            yield _counter(
                total, _SECONDS_BETWEEN_REDRAWS, lambda done: bars.update(task, completed=done, refresh=True)
            )
    else:
        log.info("%s: 0 of %d", description, total)
        yield _counter(total, _SECONDS_BETWEEN_LINES, lambda done: log.info("%s: %d of %d", description, done, total))


def tracked[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items, and show the progress through them."""
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance()


def abbreviated(names: Iterable[str], most: int = 5) -> str:
    """Join the first `most` names for a message, and count the rest."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def counted(number: int, noun: str) -> str:
    """Return a phrase such as "1 run" or "1,200 runs"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
