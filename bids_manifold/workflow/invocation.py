"""One invocation finds the runs, settles the model, and runs the levels. `run` is its outline.

The levels are imported only when they are due, since they load heavy libraries.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from bids_manifold import __version__
from bids_manifold.console import abbreviated, counted, log, logging_to
from bids_manifold.derivatives.dataset import check_output_folder, describe_dataset, model_folder, new_log
from bids_manifold.derivatives.runs import RunOutputs
from bids_manifold.errors import DataError, MissingInputError, UsageError
from bids_manifold.files import remove_leftovers, write_file
from bids_manifold.inputs.discovery import Dataset, find_runs
from bids_manifold.inputs.events import is_trial_type
from bids_manifold.inputs.participants import Participants
from bids_manifold.jobs import available_cores, torchrun_share
from bids_manifold.models.description import Description
from bids_manifold.preparation.early_read import is_short, reading_early
from bids_manifold.preparation.failures import Failures
from bids_manifold.preparation.input_space import model_input
from bids_manifold.preparation.notes import input_notes
from bids_manifold.preparation.region_names import with_checked_names
from bids_manifold.settings import Settings
from bids_manifold.workflow.agreement import adopt, cleaning_differences, replaces_model
from bids_manifold.workflow.device import choose_device
from bids_manifold.workflow.dummy_scans import DummyScans, remember
from bids_manifold.workflow.obstacles import check_model_folder, check_nothing_in_the_way
from bids_manifold.workflow.plan import plan
from bids_manifold.workflow.submission import submit_levels
lazy from bids_manifold.group.cohort.earlier import read_earlier
lazy from bids_manifold.group.level import chosen_steps, run_group
lazy from bids_manifold.participant.runner import run_participants
lazy from bids_manifold.training.train import train_share
lazy from bids_manifold.workflow.model_folder import help_to_train, obtain_model


def _check_options(level: str, settings: Settings) -> None:
    if settings.fit_shard and level != "train":
        raise UsageError("--fit-shard shares out the fits of the train level. For participants, use --shard.")
    if torchrun_share()[1] > 1 and (level != "train" or settings.fit_shard):
        raise UsageError("torchrun shares out the frame encoder's training. Use it with the train level alone.")


def _find(root: Path, output: Path, level: str, settings: Settings) -> tuple[Dataset, Description | None, Settings]:
    """Return the runs, the model that will be used if there is one yet, and the settings in force."""
    for path in settings.files:
        if not path.is_file():
            raise MissingInputError(f"{path}: no such file. In a container, check that it is mounted.")
    if settings.container and not settings.container.exists():
        raise MissingInputError(f"{settings.container}: no such image. Check --container.")
    folder, description = settings.model or model_folder(output), None
    retraining = replaces_model(level, settings) and not settings.model
    if retraining:
        with suppress(DataError, MissingInputError):
            description = Description.read(folder)
    elif settings.model or folder.exists():
        description = Description.read(folder)
    dataset = find_runs(root, settings, model_input(description.space, folder) if description else None)
    if not description:
        return dataset, None, settings
    if not retraining:
        return dataset, description, adopt(description, folder, settings, dataset, level)
    keeps_a_stage = description.stages.keys() - set(settings.stages)
    return dataset, None, settings.with_defaults(description.cleaning) if keeps_a_stage else settings


def _check_group_options(
    dataset: Dataset, output: Path, level: str, description: Description | None, settings: Settings
) -> None:
    """Report a bad participants table or a mistyped name now, and not after hours of training and encoding."""
    if level == "all":
        table = Participants.of(dataset)
        targets = () if settings.apply else (name for name in settings.target if not is_trial_type(name))
        for name in (*settings.covariates, *targets):
            if name.casefold() != "task":
                table.values(name, (run.entities for run in dataset.runs))
    if settings.analyses:
        chosen_steps(settings.analyses)
    if settings.apply and level in ("all", "group"):
        read_earlier(output, description, settings)


@contextmanager
def _logged(dataset: Dataset, output: Path, level: str, settings: Settings, dummy_scans: DummyScans) -> Iterator[Path]:
    """Prepare the output folder, begin a log that describes the input, and yield the log's path."""
    participants = dataset.by_participant()
    describe_dataset(dataset.root, output)
    remove_leftovers(output, *(folder for label in participants for folder in output.glob(f"sub-{label}/**/func")))
    log_file = new_log(output, level)
    if level != "group":
        remember(output, log_file, settings)
    with logging_to(log_file):
        size = f"{counted(len(dataset.runs), 'run')} of {counted(len(participants), 'participant')}"
        log.info("bids_manifold %s, %s: %s.", __version__, level, size)
        log.info("The input is %s: %s.", dataset.input.kind, dataset.input.name)
        for note in dummy_scans.notes(settings):
            log.info(note)
        for note in input_notes(dataset, settings):
            log.warning(note)
        if names := abbreviated(run.name for run in dataset.lacking):
            log.warning("Left out, since they lack the version or atlas that the others have: %s.", names)
        yield log_file


def _first_run_read(
    dataset: Dataset, output: Path, description: Description | None, settings: Settings, dummy_scans: DummyScans
) -> AbstractContextManager[None]:
    """Start to read the first run that has no results, if there is a model to encode it with.

    A thread would keep short runs from being shared between forks, so it is started only if there are none.
    """
    if not description or available_cores() < 2 or any(map(is_short, dataset.runs)):
        return nullcontext()
    new_runs = (run for run in dataset.runs if not RunOutputs(output, run.entities).record_file.exists())
    if not (run := next(new_runs, None)):
        return nullcontext()
    of_run = replace(settings, dummy_scans=dummy_scans[run.name])
    return reading_early(run, dataset.input.atlas, of_run, description.space)


def _train_and_encode(
    dataset: Dataset, output: Path, level: str, settings: Settings, dummy_scans: DummyScans, failures: Failures
) -> tuple[Description, Settings]:
    """Train or load the model, and encode the runs unless the level is train. Return the model and its settings."""
    device = choose_device(settings.device)
    log.info("Computing on %s.", device)
    model, new_stages = obtain_model(dataset, output, level, dummy_scans.for_training(settings), device, failures)
    model = replace(model, description=with_checked_names(model.description, model_folder(output)))
    settings = adopt(model.description, model_folder(output), settings, dataset, level)
    for difference in cleaning_differences(model.description, settings):
        log.warning(difference)
    if level != "train":
        redo = (set(settings.stages) if level == "participant" else new_stages) if settings.overwrite else set()
        run_participants(dataset, output, model, settings, dummy_scans, device, failures, redo)
    return model.description, settings


def _train_a_share(dataset: Dataset, output: Path, settings: Settings, failures: Failures) -> None:
    """Do this process's part of a training that --fit-shard or torchrun shares out."""
    if settings.fit_shard:
        train_share(dataset, settings, choose_device(settings.device), output, failures)
    else:
        help_to_train(dataset, output, settings, choose_device(settings.device))


def run(root: Path, output: Path, level: str, settings: Settings) -> None:
    """Run one level, or all. If any run failed, raise DataError once the rest is done."""
    _check_options(level, settings)
    check_output_folder(root, output)
    check_model_folder(output)
    dataset, description, settings = _find(root, output, level, settings)
    check_nothing_in_the_way(dataset, output, level, settings)
    dummy_scans = DummyScans() if level == "group" else DummyScans.of(dataset, output, description, settings)
    settings, failures = dummy_scans.in_force(settings), Failures()
    _check_group_options(dataset, output, level, description, settings)

    if settings.dry_run:
        print(*plan(dataset, output, level, description, settings, failures), *dummy_scans.notes(settings), sep="\n")
    elif torchrun_share()[0]:  # Only the first of torchrun's processes writes to the output folder.
        if not description:
            _train_a_share(dataset, output, dummy_scans.for_training(settings), failures)
    elif level == "group" and not description:
        raise MissingInputError(f"{output}: has no model and no results to analyse. Run the participant level first.")
    else:
        with _logged(dataset, output, level, settings, dummy_scans) as log_file:
            if settings.executor == "slurm":
                submit_levels(dataset, output, level, description, settings, log_file.with_suffix(""))
                return
            if settings.fit_shard and not description:
                _train_a_share(dataset, output, dummy_scans.for_training(settings), failures)
            elif level != "group":
                with _first_run_read(dataset, output, description if level != "train" else None, settings, dummy_scans):
                    description, settings = _train_and_encode(dataset, output, level, settings, dummy_scans, failures)
            elif description:
                description = with_checked_names(description, settings.model or model_folder(output))
            write_file(log_file.with_suffix(".toml"), settings.as_toml())
            if description and level in ("group", "all"):
                run_group(dataset, output, description, settings, failures)
    if failures:
        raise DataError(f"{counted(len(failures), 'run')} failed, for the reasons above: {abbreviated(failures, 20)}.")
