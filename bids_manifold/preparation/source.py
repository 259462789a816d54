"""A model is trained on a source of runs, which is a dataset or a list that a Python program holds."""

from pathlib import Path
from typing import NamedTuple

from bids_manifold.inputs.choice import Choice
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.run import Run


class RunList(NamedTuple):
    """This has the parts of a `Dataset` that training uses. `root` is None if the runs lie in no dataset."""

    runs: list[Run]
    input: Choice
    root: Path | None


Source = Dataset | RunList
