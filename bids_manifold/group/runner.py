"""The runner gives each step what it needs, reuses stored results, and keeps one step's failure from the others."""

import hashlib
import multiprocessing
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import bids_manifold
from bids_manifold.console import log
from bids_manifold.errors import ManifoldError, NoMatchError, OutputError, UnsupportedAnalysisError, UsageError
from bids_manifold.group import store
from bids_manifold.group.cohort import Cohort, Exclusions, Phenotypes, Sites, Viewers, WindowFeatures
from bids_manifold.group.cohort.cohort import COHORT_SETTINGS
from bids_manifold.group.cohort.comparisons import window_comparisons
from bids_manifold.group.cohort.newcomers import not_new
from bids_manifold.group.cohort.stimuli import read_stimuli
from bids_manifold.group.step import Result, Step, needs_of, settings_named_by
from bids_manifold.group.store import Outcome
from bids_manifold.jobs import ThreadLimit, available_cores
from bids_manifold.settings import GroupSettings
from bids_manifold.workers import can_fork, in_a_fork

# Several steps need these. Each is made once, when the first of them asks, and its parameters are filled as a step's.
SHARED_INPUTS: dict[str, Callable[..., object]] = {
    "stimuli": read_stimuli,
    "windows": WindowFeatures,
    "phenotypes": Phenotypes,
    "seen_before": not_new,
    "sites": Sites,
    "comparisons": window_comparisons,
    "viewers": Viewers,
}

# A fork runs the steps of this stage, while the first process runs the others. They share little but their code.
_FORKED_STAGE = "frames"


class Source(NamedTuple):
    """An input that the runner is given."""

    value: object
    digest: str  # It changes whenever the value does.


def digest_of(*state: object) -> str:
    return hashlib.sha256(repr(state).encode()).hexdigest()[:16]


class _Made(NamedTuple):
    value: object
    error: Exception | None
    exclusions: Exclusions  # with those of all the shared inputs that it used


def cause_of(error: Exception) -> str:
    """Word an error for the log and the report. Only our own messages are known to quote no participant's values."""
    if isinstance(error, ManifoldError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"The cause was a {type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}."


@cache
def code_digest() -> str:
    """Hash the program itself, since a fix between two versions changes results too."""
    package = Path(bids_manifold.__file__).parent
    paths = sorted([*package.rglob("*.py"), *package.glob("reports/templates/*")])
    return digest_of(*(path.read_bytes() for path in paths))


@dataclass
class Runner:
    steps: Mapping[str, Step]
    sources: Mapping[str, Source]
    settings: GroupSettings
    cohort: Cohort
    table_notes: Sequence[str]
    group_folder: Path
    failures: dict[str, str]  # of runs, by their names
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)  # of the steps that failed
    _inputs: dict[str, _Made] = field(default_factory=dict)
    _is_fork: bool = False
    _cores: int = field(default_factory=available_cores)

    def _function(self, name: str) -> Callable[..., object] | None:
        return self.steps[name].run if name in self.steps else SHARED_INPUTS.get(name)

    def _dependencies(self, name: str) -> set[str]:
        """Return the name itself, with those of all the inputs and steps that it needs, directly or not."""
        function = self._function(name)
        return {name}.union(*map(self._dependencies, needs_of(function) if function else ()))

    def settings_of(self, *names: str) -> dict[str, Any]:
        """Return the settings that shape these steps' results."""
        functions = filter(None, (self._function(need) for name in names for need in self._dependencies(name)))
        return self.settings.pick(tuple(sorted(set(COHORT_SETTINGS).union(*map(settings_named_by, functions)))))

    def inputs_of(self, name: str, outcomes: Mapping[str, Outcome]) -> str:
        """Hash the code and all that a step reads, which includes the outcomes of the steps that it needs."""
        needs = sorted({"cohort", *self._dependencies(name)} - {name})
        sources = [self.sources[need].digest for need in needs if need in self.sources]
        return digest_of(code_digest(), sources, [outcomes[need].folder.name for need in needs if need in outcomes])

    def _folder_of(self, name: str) -> Path:
        digest = digest_of(self.inputs_of(name, self.outcomes), self.settings_of(name))
        return store.store_folder(self.group_folder) / f"{name}-{digest}"

    def _provide(self, name: str) -> _Made:
        if name in SHARED_INPUTS:
            if name not in self._inputs:
                self._inputs[name] = self._call(SHARED_INPUTS[name])
            return self._inputs[name]
        if name in self.sources:
            return _Made(self.sources[name].value, None, Exclusions())
        if name in self.errors:
            return _Made(None, ManifoldError(f"It needs {self.steps[name].title}, which failed."), Exclusions())
        if reason := self.outcomes[name].left_out:
            return _Made(None, UnsupportedAnalysisError(reason), Exclusions())
        return _Made(self.outcomes[name].shared(), None, Exclusions())

    def _call(self, function: Callable[..., object]) -> _Made:
        """Call a step's or a shared input's function with what its parameters name."""
        exclusions = Exclusions()
        arguments = {name: getattr(self.settings, name) for name in settings_named_by(function)}
        for name, is_required in needs_of(function).items():
            made = _Made(exclusions, None, Exclusions()) if name == "exclusions" else self._provide(name)
            exclusions.extend(made.exclusions)
            if not made.error:
                arguments[name] = made.value
            elif is_required:
                return _Made(None, made.error, exclusions)
        try:
            return _Made(function(**arguments), None, exclusions)
        except UsageError, NoMatchError, OutputError:
            raise  # A mistyped option or a full disk is no fault of one step, and leaves the earlier analysis whole.
        except Exception as error:
            return _Made(None, error, exclusions)

    def _compute(self, step: Step) -> None:
        # Two steps may run at once. A step's threads never depend on whether they do, since its last digits would.
        with ThreadLimit(1 if step.stage == _FORKED_STAGE else self._cores - self._cores // 2):
            result, error, exclusions = self._call(step.run)
        if error and not isinstance(error, UnsupportedAnalysisError):
            if self._is_fork:
                raise error
            log.error("%s failed. %s", step.title, cause_of(error))
            if not isinstance(error, ManifoldError):
                traceback.print_exception(error)
            self.errors[step.name] = error
            return
        result = result if isinstance(result, Result) else Result(None)
        tests = [row | {"analysis": name} for name, rows in result.tests.items() for row in rows.to_dict("records")]
        if result.section:
            links = [output.file_name for output in result.outputs if not output.entities]
            links += ["desc-tests_stats.tsv"] if tests else []
            result = replace(result, section=replace(result.section, title=step.title, files=links))
        outcome = Outcome(
            self._folder_of(step.name),
            self.inputs_of(step.name, self.outcomes),
            exclusions.rows,
            exclusions.failures,
            list(self.table_notes),
            str(error or ""),
            result.section.rendered(self.group_folder.name) if result.section else None,
            list(result.methods),
            tests,
            list(result.results),
        )
        sidecar = self.cohort.sidecar(step.stage, self.settings_of(step.name))
        self.outcomes[step.name] = store.save(outcome, result, sidecar)

    def _in_order(self, names: Iterable[str]) -> list[str]:
        """Return these steps and those that they need, each after its needs."""
        ordered = dict[str, None]()
        for name in names:
            needs = filter(self.steps.__contains__, needs_of(self.steps[name].run))
            ordered |= dict.fromkeys([*self._in_order(needs), name])
        return list(ordered)

    def _take_stored(self, name: str) -> bool:
        """Settle a step's outcome from the store, if it is there and the steps that it needs are settled."""
        are_settled = set(self._in_order([name])) - {name} <= self.outcomes.keys()
        if are_settled and (stored := store.load(self._folder_of(name))):
            self.outcomes[name] = stored
        return name in self.outcomes

    def _settle(self, name: str) -> None:
        if (
            name not in self.outcomes
            and name not in self.errors
            and (self.settings.overwrite or not self._take_stored(name))
        ):
            self._compute(self.steps[name])

    def _share_with_a_fork(self, due: Sequence[str]) -> None:
        """Settle steps in two processes. The fork stores its outcomes, and stops at its first error without a word.

        Whatever is left is then run as usual, which reports that error.
        """
        forked = [name for name in due if self.steps[name].stage == _FORKED_STAGE]
        own = [name for name in due if self._dependencies(name).isdisjoint(forked)]
        if not (forked and own and can_fork()):
            return
        finished = multiprocessing.get_context("fork").RawValue("i")

        def run_forked() -> None:
            self._is_fork = True
            try:
                for name in forked:
                    self._settle(name)
                    finished.value += 1
            except Exception:
                sys.exit(1)

        self._provide("stimuli")  # Both need the latents, which are slow to read.
        with in_a_fork(run_forked) as fork:
            for name in takewhile(lambda _: not fork.exitcode, own):
                self._settle(name)
        for name in forked[: finished.value]:
            self._take_stored(name)

    def run(self, names: Iterable[str]) -> None:
        """Settle the outcomes of these steps, and of those that they need."""
        ordered = self._in_order(names)
        for name in () if self.settings.overwrite else filter(self._take_stored, ordered):
            log.info("%s: unchanged, so its stored result is used.", self.steps[name].title)
        self._share_with_a_fork([name for name in ordered if name not in self.outcomes])
        for name in ordered:
            self._settle(name)
            for run, reason in self.outcomes[name].failures.items() if name in self.outcomes else ():
                if self.failures.get(run) != reason:
                    log.error("%s", reason)
                self.failures[run] = reason
