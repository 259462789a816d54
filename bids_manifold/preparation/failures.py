"""This module collects the runs that fail, so that a bad run does not stop the others."""

from collections.abc import Iterator
from contextlib import contextmanager

from bids_manifold.console import log
from bids_manifold.errors import DataError
from bids_manifold.inputs.run import Run


class Failures(dict[str, str]):
    """This maps the name of each run that failed to its message."""

    @contextmanager
    def of(self, run: Run) -> Iterator[None]:
        """Record and log a DataError as this run's failure.

        The message gets the run's path if it names no file, since cleaning does not know where its array came from.
        """
        try:
            yield
        except DataError as error:
            named = any(str(path) in str(error) for path in run.sources)
            self.add(run, str(error) if named else f"{run.path}: {error}")

    def add(self, run: Run, message: str) -> None:
        if self.get(run.name) != message:
            log.error("%s", message)
        self[run.name] = message


class RaisedFailures(Failures):
    """This raises the first failure, for a caller that must have a result for every run."""

    def add(self, run: Run, message: str) -> None:
        raise DataError(message) from None
