"""`--executor slurm` submits the levels as dependent jobs."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from bids_manifold import slurm
from bids_manifold.console import counted, log
from bids_manifold.derivatives.dataset import is_reported, model_folder
from bids_manifold.errors import DataError, JobError, UsageError
from bids_manifold.files import write_file
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.jobs import available_cores
from bids_manifold.models.description import DESCRIPTION_FILE, Description
from bids_manifold.settings import OPTIONS, SUBMITTING, Settings
from bids_manifold.workflow.launcher import Launcher, launcher
from bids_manifold.workflow.plan import is_finished
lazy from bids_manifold.training.context_fits import planned_fits
lazy from bids_manifold.training.defaults import with_preset

_DEFAULT_CORES = 4
_WHICH_RUNS = ("participant_label", "shard", "session_label", "task_id")


@dataclass
class _Chain:
    """Every job in the chain waits for the one before it."""

    dataset: Dataset
    output: Path
    settings: Settings
    folder: Path
    launcher: Launcher
    jobs: list[slurm.Job] = field(default_factory=list)

    def add(self, name: str, level: str, tasks: list[dict[str, Any]]) -> None:
        """Submit a job. A task is a dict of changes to the user's settings, in which None removes a setting.

        Without a model, a participant's task would start to train one, so the tasks after `train` fail at once instead.
        """
        settings, scripts = self.settings, []
        cores = settings.nprocs or min(available_cores(), _DEFAULT_CORES)
        gpus = 0 if level == "group" else settings.slurm_gpus
        given = settings.pick(tuple(key for key in OPTIONS if key in settings.given and key not in SUBMITTING))
        program = self.launcher.gpu_command if gpus else self.launcher.cpu_command
        model = shlex.quote(str(model_folder(self.output) / DESCRIPTION_FILE))
        setup = self.launcher.setup + ("" if level == "train" else f"ls {model} >/dev/null && ")
        for number, changes in enumerate(tasks):
            config, values = self.folder / f"{name}-{number}.toml", given | {"nprocs": cores} | changes
            write_file(config, tomli_w.dumps({key: value for key, value in values.items() if value is not None}))
            folders = str(self.dataset.root.absolute()), str(self.output)
            scripts.append(setup + shlex.join([*program, *folders, level, "--config", str(config)]))
        asked = {
            "cpus-per-task": cores,
            "partition": settings.slurm_partition,
            "time": settings.slurm_time,
            "mem": settings.slurm_mem,
            "gres": f"gpu:{gpus}" if gpus else None,
        }
        options = [f"--{key}={value}" for key, value in asked.items() if value]
        options += [f"--{option}" for option in settings.slurm_option]
        job = slurm.submit(name, scripts, self.folder, options, self.jobs[-1] if self.jobs else None)
        self.jobs.append(job)
        where = f" on cluster {job.cluster}" if job.cluster else ""
        log.info("Submitted %s as job %s%s, with %s.", name, job.number, where, counted(len(tasks), "task"))


def _fit_tasks(settings: Settings) -> int:
    """Return how many tasks share the context fits.

    The few seeds of the default get none, because every task would read the sample again.
    """
    if settings.model or "context" not in settings.stages:
        return 0
    settings = with_preset(settings)
    fits = len(planned_fits(settings))
    return min(fits, settings.slurm_tasks) if fits > len(settings.context_seeds) or settings.preset == "paper" else 0


def _unfinished(dataset: Dataset, output: Path, description: Description | None, settings: Settings) -> Iterator[str]:
    """Yield the participants who need a task. That includes anyone with a bad run, whose task will report it."""
    for participant, runs in dataset.by_participant().items():
        finished = False
        with suppress(DataError):
            finished = all(is_finished(run, dataset.root, output, description, settings) for run in runs)
        if not (finished and is_reported(output, participant)):
            yield participant


def _failures(job: slurm.Job) -> Iterator[tuple[int, str]]:
    """Yield the status and a message for every task that failed."""
    for task in range(job.tasks):
        if (status := job.status(task)) != 0:
            ending = f"ended with status {status}" if status else "was killed, perhaps for its time or memory"
            yield status or 1, f"Task {task} of {job.name} {ending}. See {job.file(task, 'log')}."


def submit_levels(
    dataset: Dataset, output: Path, level: str, description: Description | None, settings: Settings, folder: Path
) -> None:
    """Submit the level's jobs, and wait for them unless `--slurm-detach` is given.

    `description` is the model that will be used, if there is one yet. `folder` takes the scripts and logs.
    """
    output = output.absolute()
    chain = _Chain(dataset, output, settings, folder.absolute(), launcher(dataset, output, settings))
    replacing = settings.overwrite and level != "participant"
    try:
        if level != "group" and (replacing or not description or not model_folder(output).exists()):
            scope = dict.fromkeys((*_WHICH_RUNS, "overwrite")) if level == "participant" else {}
            if count := _fit_tasks(settings):
                chain.add("fits", "train", [scope | {"fit_shard": f"{index}/{count}"} for index in range(count)])
            chain.add("train", "train", [scope])
        if level in ("participant", "all") and (labels := list(_unfinished(dataset, output, description, settings))):
            count, changes = min(len(labels), settings.slurm_tasks), {"shard": None, "overwrite": settings.overwrite}
            tasks = [changes | {"participant_label": labels[index::count]} for index in range(count)]
            chain.add("participant", "participant", tasks)
        if level in ("group", "all"):
            chain.add("group", "group", [{"overwrite": None}])
    except UsageError:
        slurm.cancel(chain.jobs)
        raise
    if not chain.jobs:
        log.info("Everything is already finished.")
    elif not settings.slurm_detach:
        log.info("Waiting. The jobs go on if this command is interrupted, and their logs are in %s.", folder)
        failures: list[tuple[int, str]] = []
        for job in chain.jobs:
            slurm.wait(job)
            failures += _failures(job)
            log.info("The %s job has ended.", job.name)
        for _, message in failures:
            log.error(message)
        if failures:
            tally = counted(len(failures), "task")
            raise JobError(f"{tally} failed. The same command again does only what is missing.", failures[0][0])
