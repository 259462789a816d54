"""An output folder has one model, however many jobs start at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

import torch

from bids_manifold.console import log
from bids_manifold.derivatives.dataset import model_folder
from bids_manifold.errors import DataError, MissingInputError, OutputError, UsageError, VanishedFileError
from bids_manifold.files import writing
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.models.description import Description
from bids_manifold.models.store import Model
from bids_manifold.preparation.failures import Failures
from bids_manifold.settings import Settings
from bids_manifold.training.checkpoints import clear_checkpoints
from bids_manifold.workflow import lease
from bids_manifold.workflow.agreement import replaces_model
lazy from bids_manifold.training.train import assist, train


@contextmanager
def _turn_to_train(output: Path) -> Iterator[None]:
    """Wait until no other job is training, or its model is there. This only saves work: the rename settles any race."""
    lock, line = output / ".bids_manifold.lock", ""
    command = [sys.executable, "-P", lease.__file__, str(lock), str(model_folder(output))]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True) as keeper:
        for line in map(str.strip, keeper.stdout or ()):
            if line == lease.WAITING:
                log.info("Another job is training the model, so this one waits. Run `train` first to spare jobs this.")
            elif line == lease.READY:
                yield
                return
    raise OutputError(f"{lock}: cannot be taken ({line}). Check the permissions and the free space.")


def _previous(output: Path) -> Model | None:
    """Return the model that is being replaced. A damaged one can be replaced too, but has no stage to keep."""
    if model_folder(output).exists():
        with suppress(DataError, MissingInputError):
            return Model.load(model_folder(output))
        log.warning("The model in %s cannot be read, so none of its stages is kept.", model_folder(output))
    return None


def help_to_train(dataset: Dataset, output: Path, settings: Settings, device: torch.device) -> None:
    """Share the training as one of torchrun's further processes."""
    with writing(output):
        output.mkdir(parents=True, exist_ok=True)
    assist(dataset, settings, device, output, _previous(output))


def obtain_model(
    dataset: Dataset, output: Path, level: str, settings: Settings, device: torch.device, failures: Failures
) -> tuple[Model, set[str]]:
    """Return the output folder's model, copied or trained if need be, and the stages that are new in it."""
    folder = model_folder(output)
    replace = replaces_model(level, settings)
    if settings.model:
        given = Model.load(settings.model)
        if replace or not folder.exists():
            given.publish(folder, replace=replace)
        if Description.read(folder).model_ids != given.description.model_ids:
            raise UsageError(
                f"{folder}: is not the model in --model {settings.model}, and two models' latents do not compare. "
                "Use a new output folder, or replace it with train --overwrite --model."
            )
        return given, set(given.description.stages)

    if replace:
        model, trained = train(dataset, settings, device, output, failures, _previous(output))
        model.publish(folder, replace=True)
        clear_checkpoints(output)
        return model, trained

    if folder.exists():
        log.info("Using the model in %s.", folder)
        return Model.load(folder), set()
    with _turn_to_train(output):
        if not folder.exists():
            if level == "participant":
                log.info("There is no model yet, so one is trained first, on the whole dataset.")
                # A bad run of another participant must not change this job's exit status.
                dataset, failures = dataset.whole(), Failures()
            try:
                train(dataset, settings, device, output, failures, None)[0].publish(folder, replace=False)
            except VanishedFileError:
                # Where locks are not honoured, the job that finished first has removed the checkpoints of this one.
                if not folder.exists():
                    raise
            clear_checkpoints(output)
            log.info("The model is in %s.", folder)
    return Model.load(folder), set()
