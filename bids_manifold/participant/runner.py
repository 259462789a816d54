"""The `participant` level shares the runs that are due between the cores, and writes each participant's report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from bids_manifold.console import counted, log, progress
from bids_manifold.derivatives.dataset import is_reported, participant_report
from bids_manifold.derivatives.runs import RunOutputs, recorded_runs
from bids_manifold.files import remove_file, write_file
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.run import Run
from bids_manifold.jobs import available_cores
from bids_manifold.models.devices import read_ahead
from bids_manifold.models.store import Model
from bids_manifold.participant.encoding import Encoder, Read, Task
from bids_manifold.preparation import early_read
from bids_manifold.preparation.failures import Failures
from bids_manifold.preparation.notes import input_notes
from bids_manifold.settings import ModelSettings
from bids_manifold.workers import in_workers
lazy from bids_manifold.participant.report import participant_page


def _task(encoder: Encoder, run: Run, redo: set[str]) -> Task:
    record, ids = RunOutputs(encoder.output, run.entities).record(), encoder.model.description.model_ids
    done = record.current_stages(run, encoder.dataset.root, encoder.settings, ids) - redo if record else set()
    return Task(run, [name for name in encoder.settings.stages if name not in done], done, record)


def _outcomes(
    encoders: Mapping[str, Encoder], device: torch.device, tasks: list[Task]
) -> Iterator[tuple[Task, Callable[[], None]]]:
    """Yield each task, with a function that finishes it or raises its error.

    `encoders` maps each run's name to its encoder. A short run gets one core, beside others. A longer one gets them
    all, so that memory does not grow with --nprocs.
    """

    def is_short(task: Task) -> bool:
        return device.type == "cpu" and early_read.is_short(task.run)

    def read(task: Task) -> Read:
        return encoders[task.run.name].read(task)

    def finish(task: Task, loaded: Callable[[], Read]) -> None:
        encoders[task.run.name].prepare()
        encoders[task.run.name].process(task, loaded())

    if short := list(filter(is_short, tasks)):
        for task in short:
            encoders[task.run.name].prepare()
        with in_workers(lambda task: finish(task, partial(read, task)), short) as outcomes:
            yield from outcomes
    # Much of a run's work takes one core, so the next run is read and cleaned meanwhile if there is another.
    long = [task for task in tasks if not is_short(task)]
    # Cleaning and encoding each give numpy one thread for a while. Set once here, that limit cannot race between them.
    with threadpool_limits(1, "blas"):
        for task, loaded in read_ahead(long, read, device, on_cpu=available_cores() > 1):
            yield task, partial(finish, task, loaded)


def _write_report(encoder: Encoder, runs: list[Run], failures: Failures) -> None:
    """Write the report on one participant's runs, unless it is current."""
    output, participant, model_ids = encoder.output, runs[0].participant, encoder.model.description.model_ids
    failed = {run.name: failures[run.name] for run in runs if run.name in failures}
    if not failed and is_reported(output, participant):
        return
    report, recorded = participant_report(output, participant), recorded_runs(output, participant)
    records = [(outputs, outputs.record()) for outputs in recorded if outputs.name not in failed]
    if current := [(outputs, record) for outputs, record in records if record and record.made_by(model_ids)]:
        notes = input_notes(replace(encoder.dataset, runs=runs), encoder.settings)
        write_file(report, participant_page(participant, current, failed, encoder.model.description, notes))
    else:
        remove_file(report)


def run_participants(
    dataset: Dataset,
    output: Path,
    model: Model,
    settings: ModelSettings,
    dummy_scans: Mapping[str, int | None],
    device: torch.device,
    failures: Failures,
    redo: set[str],
) -> None:
    """Encode the dataset's runs, and report on each participant.

    The stages in `redo` are computed even where they are current. `dummy_scans` maps each run's name to its count.
    """
    encoder, by_participant, known = Encoder(dataset, output, model, settings, device), dataset.by_participant(), []
    counts = set(dummy_scans.values())
    by_count = {count: replace(encoder, settings=replace(settings, dummy_scans=count)) for count in counts}
    encoders = {name: by_count[count] for name, count in dummy_scans.items()}
    for run in dataset.runs:
        with failures.of(run):
            known.append(_task(encoders[run.name], run, redo))
            if not known[-1].due:
                failures.pop(run.name, None)
    tasks = [task for task in known if task.due]
    waiting = Counter(task.run.participant for task in tasks)
    for participant in by_participant.keys() - waiting.keys():
        _write_report(encoder, by_participant[participant], failures)
    with (
        closing(_outcomes(encoders, device, tasks)) as outcomes,  # type: ignore[type-var]
        progress("Encoding runs", len(tasks)) as advance,
    ):
        for (run, *_), finish in outcomes:
            with failures.of(run):
                finish()
                failures.pop(run.name, None)
            waiting[run.participant] -= 1
            if not waiting[run.participant]:
                _write_report(encoder, by_participant[run.participant], failures)
            advance()
    if skipped := len(known) - len(tasks):
        log.info("Skipped %s that had already been finished.", counted(skipped, "run"))
