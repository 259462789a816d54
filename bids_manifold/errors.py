"""A user can cure these errors. Every kind has an exit status."""


class ManifoldError(Exception):
    """The message is short, and names the file, the cause and the cure.

    Examples
    --------
    >>> try:
    ...     bids_manifold.load_outputs("nowhere")
    ... except bids_manifold.ManifoldError as error:
    ...     print(error)
    nowhere: not an output folder. Give the OUTPUT_DIR of a command.
    """

    status = 1


class NoMatchError(ManifoldError):
    status = 18


class UsageError(ManifoldError):
    status = 64


class DataError(ManifoldError):
    status = 65


class MissingInputError(ManifoldError):
    status = 66


class OutputError(ManifoldError):
    status = 73


class VanishedFileError(OutputError):
    """Another process removed a file or folder while this one was using it."""


class JobError(ManifoldError):
    """Jobs that were submitted failed. The status is that of the first task that failed."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnsupportedAnalysisError(ManifoldError):
    """The data cannot support an analysis. The message says what would, and goes into the report."""
