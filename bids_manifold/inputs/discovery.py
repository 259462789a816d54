"""Finding the runs that the settings select, looking only at their participants and a few others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

from bids_manifold.console import some
from bids_manifold.errors import MissingInputError, NoMatchError, UsageError
from bids_manifold.inputs import hcp, regional
from bids_manifold.inputs.run import Run
from bids_manifold.inputs.sidecars import Tree
from bids_manifold.settings import Settings, as_typed, flag


class Layout(Protocol):
    def participant_of(self, entry: Path) -> str | None:
        """The label of the participant to whom an entry of the dataset's top folder belongs."""

    def scan(self, tree: Tree, entry: Path) -> Iterator[Run | tuple[Path, str]]:
        """Every version of every run under that entry, and the files that are not runs, with the reason."""


LAYOUTS: tuple[Layout, ...] = (hcp, regional)
# Every job bases the dataset-wide choices on these same participants, whatever its own are.
_SURVEYED = 40
_NEARLY_EVERYONE = 0.9
_ENTITY_FILTERS = {"session_label": "ses", "task_id": "task", "acq_label": "acq"}


@dataclass(frozen=True)
class Dataset:
    tree: Tree
    participants: list[str]  # everyone, selected or not
    runs: list[Run]
    passed_over: list[tuple[Path, str]]
    without_runs: list[str]  # selected participants
    lacking: list[Run]  # selected acquisitions that exist only in another version or space than everyone's

    @property
    def root(self) -> Path:
        return self.tree.root

    def by_participant(self) -> dict[str, list[Run]]:
        grouped = defaultdict(list)
        for run in self.runs:
            grouped[run.participant].append(run)
        return grouped


def is_selected(entities: Mapping[str, str], settings: Settings) -> bool:
    """Whether the filters, other than the shard, admit a run."""
    if entities["sub"] in settings.exclude_participant:
        return False
    if settings.participant_label and entities["sub"] not in settings.participant_label:
        return False
    return all(
        entities.get(key, "").casefold() in map(str.casefold, getattr(settings, name))
        for name, key in _ENTITY_FILTERS.items()
        if getattr(settings, name)
    )


def _selected_participants(everyone: list[str], settings: Settings, root: Path) -> list[str]:
    if absent := [label for label in settings.participant_label if label not in everyone]:
        raise NoMatchError(f"{root}: has no participant {some(absent)}. It has {some(everyone)}.")
    for label in set(settings.exclude_participant).difference(everyone):
        if similar := [other for other in everyone if other.lstrip("0") == label.lstrip("0")]:
            raise UsageError(f"--exclude-participant {label}: the dataset has {some(similar)}. Type it with its zeros.")
    wanted = set(settings.participant_label or everyone) - set(settings.exclude_participant)
    index, count = settings.shard_position
    return sorted(wanted)[index::count]


def _choose_space(runs: list[Run], settings: Settings, model_space: tuple[str, str] | None) -> tuple[str, str]:
    available = sorted({(run.kind, run.space) for run in runs})
    kind = settings.input or ("regions" if settings.atlas else None)
    spaces = [space for space in available if kind in (None, space[0])]
    if atlas := (settings.atlas or "").casefold():
        exact = [space for space in spaces if space[1].casefold() == atlas]
        spaces = exact or [space for space in spaces if space[1].casefold().startswith(f"{atlas}_")]
    if not spaces:
        asked = f"--atlas {settings.atlas}" if settings.atlas else f"--input {settings.input}"
        raise NoMatchError(f"{asked} matches nothing. The dataset has {some(map(' '.join, available), 20)}.")
    if model_space and model_space in spaces:
        return model_space
    spaces = [space for space in spaces if space[0] == "surface"] or spaces
    if len(spaces) > 1:
        raise UsageError(
            f"The dataset has several atlases: {some((name for _, name in spaces), 20)}. Choose with --atlas."
        )
    return spaces[0]


def _family(run: Run) -> tuple[str, str]:
    """Runs that a pipeline processes alike, such as HCP's four rest runs at 3T."""
    return run.task.rstrip("0123456789"), run.entities.get("acq", "")


def _common_version(runs: list[Run]) -> str:
    """The best version that nearly every run has, or else the commonest."""
    best_first = list(dict.fromkeys(run.version for run in sorted(runs, key=lambda run: run.rank)))
    holders = Counter(version for version, _ in {(run.version, run.name) for run in runs})
    return next(version for version in best_first if holders[version] >= _NEARLY_EVERYONE * max(holders.values()))


def _is_concatenation(run: Run, others: list[Run]) -> bool:
    return any(
        run.entities.items() < other.entities.items() and other.entities.keys() - run.entities.keys() <= {"run", "dir"}
        for other in others
    )


def _one_version_each(
    candidates: list[Run], space: tuple[str, str], version_of: Callable[[tuple[str, str]], str]
) -> Iterator[Run | tuple[Path, str]]:
    taken = set()
    for run in sorted(candidates, key=lambda run: (run.name, run.kind, run.rank)):
        if (run.kind, run.space) != space:
            yield run.path, f"{run.kind} {run.space}, where the analysis takes {' '.join(space)}"
        elif _is_concatenation(run, candidates):
            yield run.path, "a concatenation of single runs"
        elif run.version != version_of(_family(run)):
            yield run.path, f"version {run.version}, where everyone's is {version_of(_family(run))}"
        elif run.name in taken:
            yield run.path, "another copy of the same run"
        else:
            taken.add(run.name)
            yield run


def find_runs(root: Path, settings: Settings, model_space: tuple[str, str] | None = None) -> Dataset:
    """Where the dataset offers a choice of kind or atlas and the settings make none, `model_space` does."""
    if not root.is_dir():
        raise MissingInputError(f"{root}: no such folder. In a container, check that it is mounted.")
    tree = Tree(root)
    entries = defaultdict(list)
    for entry in tree.entries(root):
        for layout in LAYOUTS:
            if label := layout.participant_of(entry):
                entries[label].append((layout, entry))
    everyone = sorted(entries)

    @cache
    def scanned(label: str) -> list[Run | tuple[Path, str]]:
        return [found for layout, entry in entries[label] for found in layout.scan(tree, entry)]

    def candidates(labels: Iterable[str]) -> list[Run]:
        return [run for label in labels for run in scanned(label) if isinstance(run, Run)]

    def survey(wanted: Callable[[Run], bool]) -> list[Run]:
        few = everyone[:: len(everyone) // _SURVEYED + 1]
        return list(filter(wanted, candidates(few))) or list(filter(wanted, candidates(everyone)))

    if not (surveyed := survey(lambda run: True)):
        raise MissingInputError(
            f"{root}: holds no runs that can be read. Expected HCP's <subject>/MNINonLinear/Results/<run>/"
            "*.dtseries.nii, or regional tables named sub-<label>/func/*_timeseries.tsv."
        )
    selected = _selected_participants(everyone, settings, root)
    space = _choose_space(surveyed, settings, model_space)

    @cache
    def version_of(family: tuple[str, str]) -> str:
        return _common_version(survey(lambda run: (run.kind, run.space) == space and _family(run) == family))

    found: list[Run | tuple[Path, str]] = []
    acquisitions: dict[str, Run] = {}
    for label in selected:
        own = [run for run in candidates([label]) if is_selected(run.entities, settings)]
        found += [other for other in scanned(label) if not isinstance(other, Run)]
        found += _one_version_each(own, space, version_of)
        acquisitions |= {run.name: run for run in own if not _is_concatenation(run, own)}
    runs = [run for run in found if isinstance(run, Run)]
    passed_over = [other for other in found if not isinstance(other, Run)]
    if not runs:
        names = ("participant_label", "exclude_participant", *_ENTITY_FILTERS, "shard")
        filters = " ".join(f"{flag(name)} {as_typed(value)}" for name, value in settings.pick(names).items() if value)
        detail = f"The dataset's tasks are {some(sorted({run.task for run in surveyed}), 20)}."
        if passed_over:
            detail += " {} was passed over: {}.".format(*passed_over[-1])
        raise NoMatchError(f"{root}: no run matches {filters}. {detail}")
    without_runs = sorted(set(selected) - {run.participant for run in runs})
    lacking = [acquisitions[name] for name in sorted(acquisitions.keys() - {run.name for run in runs})]
    return Dataset(tree, everyone, runs, passed_over, without_runs, lacking)
