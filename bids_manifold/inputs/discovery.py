"""This module finds the runs that the settings select, looking only at their participants and a few others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Protocol

from bids_manifold.console import abbreviated
from bids_manifold.errors import MissingInputError, NoMatchError
from bids_manifold.inputs.choice import Choice, ModelInput, choose, described
from bids_manifold.inputs.entities import SAME_FRAMES, acquisition, joins
from bids_manifold.inputs.layouts import bold, gift, hcp, neuromark_folders, regional
from bids_manifold.inputs.orientation import has_regions_in_rows
from bids_manifold.inputs.run import Found, Run
from bids_manifold.inputs.selection import Selection
from bids_manifold.inputs.tree import Tree
from bids_manifold.inputs.variants import Variant, common_variant, commonest, variant_name
from bids_manifold.settings import DataSettings


class Layout(Protocol):
    """Each module in `layouts` has these two functions."""

    def entries(self, tree: Tree, settings: DataSettings) -> Iterator[tuple[str, Path]]:
        """Yield each participant's label and their folder or file, without looking into it."""

    def scan(self, tree: Tree, label: str, entry: Path, settings: DataSettings) -> Iterator[Found]:
        """Yield every version of every run under `entry`, and each file that is not a run with the reason."""


LAYOUTS: tuple[Layout, ...] = (hcp, bold, regional, gift, neuromark_folders)
_SURVEYED = 40


@dataclass(frozen=True)
class Dataset:
    """This holds the selected runs of a dataset, one file for each, and what was left out.

    `participants` lists everyone, selected or not, and `without_runs` the selected participants who have no run.
    `passed_over` lists the files that are not used, each with the reason.
    `lacking` lists the selected acquisitions that exist only in another version or space than everyone's.
    """

    tree: Tree
    selection: Selection
    input: Choice
    participants: list[str]
    runs: list[Run]
    passed_over: list[tuple[Path, str]]
    without_runs: list[str]
    lacking: list[Run]

    @property
    def root(self) -> Path:
        return self.tree.root

    def by_participant(self) -> dict[str, list[Run]]:
        grouped = defaultdict(list)
        for run in self.runs:
            grouped[run.participant].append(run)
        return grouped

    def whole(self) -> Dataset:
        """Return the dataset without this job's selection, since every job of an array must train the same model."""
        return _Search(self.tree, self.selection.of_every_job()).dataset(lambda _: self.input)


def _family(run: Run) -> tuple[str, str]:
    """Return what is shared by runs that a pipeline processes alike, such as HCP's four rest runs at 3T."""
    return run.task.rstrip("0123456789"), run.entities.get("acq", "")


def _common_version(runs: list[Run]) -> str:
    """Return the best version that nearly every run has, or else the commonest."""
    common = commonest((run.version, acquisition(run.entities)) for run in runs)
    return min((run.rank, run.version) for run in runs if run.version in common)[1]


def _concatenations(runs: list[Run]) -> set[str]:
    """Name the runs that XCP-D joined, which lack the `run-` or `dir-` of their parts. fMRIPrep joins none."""
    denoised = {run.name: acquisition(run.entities) for run in runs if run.denoised}
    return {name for name, joined in denoised.items() if any(joins(joined, run) for run in denoised.values())}


class _Search:
    """A search scans each participant at most once, and only when their runs are needed.

    Every job bases the dataset-wide choices on the same few `surveyed` participants, whichever it has selected.
    """

    def __init__(self, tree: Tree, selection: Selection) -> None:
        self.tree, self.selection = tree, selection
        self.entries = defaultdict(list)
        for layout in LAYOUTS:
            for label, entry in layout.entries(tree, selection.settings):
                self.entries[label].append((layout, entry))
        self.everyone = sorted(self.entries)
        self.surveyed = self.everyone[:: len(self.everyone) // _SURVEYED + 1]
        self.scanned, self.common_form = cache(self._scan), cache(self._common_form)
        self.seen_entities: set[str] = set()

    def _scan(self, label: str) -> list[Found]:
        found: list[Found] = []
        for layout, entry in self.entries[label]:
            for run in layout.scan(self.tree, label, entry, self.selection.settings):
                if isinstance(run, Run):
                    self.seen_entities |= run.all_entities.keys()
                    if not self.selection.admits_version(run.all_entities, run.path):
                        run = run.path, "the filter file leaves out this version"
                found.append(run)
        return found

    def candidates(self, labels: Iterable[str]) -> list[Run]:
        return [run for label in labels for run in self.scanned(label) if isinstance(run, Run)]

    def passed_over(self, labels: Iterable[str]) -> list[tuple[Path, str]]:
        return [file for label in labels for file in self.scanned(label) if not isinstance(file, Run)]

    def survey(self, wanted: Callable[[Run], bool]) -> list[Run]:
        """Return the wanted runs of the surveyed participants, or of everyone if those have none."""
        return list(filter(wanted, self.candidates(self.surveyed))) or list(
            filter(wanted, self.candidates(self.everyone))
        )

    def _nothing_readable(self) -> MissingInputError | NoMatchError:
        root = self.tree.root
        others = self.passed_over(self.surveyed)
        if any("filter file" in reason for _, reason in others):
            return NoMatchError(f"{root}: no run matches {self.selection.as_typed()}.")
        patterns = ("*/dataset_description.json", "derivatives/*/dataset_description.json", "pipeline_*/sub-*")
        inner = {str(path.parent) for pattern in patterns for path in root.glob(pattern)}
        hints = [f"Did you mean {abbreviated(sorted(inner))}?"] if inner else []
        hints += [f"{path.name} was passed over: {reason}." for path, reason in others[:1]]
        if any(root.glob("*_ica_s*_.zip")):
            hints.append("Unpack GIFT's zip files first.")
        if any(root.glob("*_mean_timecourses_ica_*")):
            hints.append("GIFT's mean time courses are no participant's.")
        problem = (
            f"{root}: holds no runs that can be read. Expected the output of HCP's pipelines, fMRIPrep, XCP-D, C-PAC, "
            "HALFpipe or giga_connectome, GIFT's time courses for each subject, or tables named "
            "sub-<label>/func/*_timeseries.tsv."
        )
        return MissingInputError(" ".join([problem, *hints]))

    def _common_form(self, choice: Choice, family: tuple[str, str]) -> tuple[str, Variant]:
        """Return the version and the variant in which everyone's runs of this family are read."""
        runs = self.survey(lambda run: choice.takes(run) and _family(run) == family)
        version = _common_version(runs)
        runs = [run for run in runs if run.version == version]
        return version, common_variant(runs, choice.atlas, self.selection.settings.stimulus_by)

    def _one_file_a_run(self, runs: list[Run], joined: set[str], choice: Choice) -> Iterator[Found]:
        """Yield the one file of each run that is used, and every other file with the reason."""
        taken = set()
        for run in sorted(runs, key=lambda run: (run.name, run.rank, run.version)):
            if not choice.takes(run):
                yield run.path, f"{described(run)}, where the analysis takes {described(choice)}"
                continue
            if run.name in joined:
                yield run.path, "a concatenation of single runs"
                continue
            version, variant = self.common_form(choice, _family(run))
            if run.version != version:
                yield run.path, f"version {run.version}, where everyone's is {version}"
            elif (name := variant_name(run, variant.keys)) != variant.name:
                yield run.path, f"variant {name}, where everyone's is {variant.name}"
            elif self._frames_of(run) in taken:
                yield run.path, "another copy of the same run"
            else:
                taken.add(self._frames_of(run))
                yield run

    def _frames_of(self, run: Run, variant_keys: Iterable[str] = ()) -> object:
        """Return what the files that hold this run's frames share. An entity in --stimulus-by tells runs apart."""
        return acquisition(run.entities, {*variant_keys, *SAME_FRAMES} - {*self.selection.settings.stimulus_by})

    def _lacking(self, wanted: list[Run], runs: list[Run], choice: Choice) -> list[Run]:
        """Return one file of each wanted acquisition that is not among the runs."""
        keys = {key for family in set(map(_family, runs)) for key in self.common_form(choice, family)[1].keys}
        absent = {self._frames_of(run, keys): run for run in wanted}
        for run in runs:
            absent.pop(self._frames_of(run, keys), None)
        return sorted(absent.values(), key=lambda run: run.name)

    def _checked(self, runs: list[Run], choice: Choice) -> list[Run]:
        """Fail a run that lacks the confounds which others have, since its cleaning would pass for a finding."""
        settings = self.selection.settings
        bare = {run for run in runs if not run.denoised and not run.has_confounds}
        if not bare or settings.clean == "none" or settings.confounds == "none":
            return runs
        comparable = (run for run in self.candidates(self.surveyed) + runs if choice.takes(run) and not run.denoised)
        if not any(run.has_confounds for run in comparable):
            return runs
        fault = "{}: has no confounds beside it, unlike other runs. Copy them too, or use --confounds none for all."
        return [replace(run, fault=fault.format(run.path)) if run in bare else run for run in runs]

    def dataset(self, choose_from: Callable[[list[Run]], Choice]) -> Dataset:
        surveyed = self.survey(lambda run: True)
        self.selection.check_entities(self.seen_entities)
        if not surveyed:
            raise self._nothing_readable()
        selected, choice = self.selection.participants(self.everyone, self.tree.root), choose_from(surveyed)
        found: list[Found] = []
        wanted: list[Run] = []
        for label in selected:
            joined = _concatenations(self.candidates([label]))
            admitted = [run for run in self.candidates([label]) if self.selection.admits(run.entities)]
            found += self.passed_over([label])
            found += self._one_file_a_run(admitted, joined, choice)
            wanted += [run for run in admitted if run.name not in joined]
        runs = self._checked([run for run in found if isinstance(run, Run)], choice)
        if choice.form == "table":
            orientation = cache(lambda: has_regions_in_rows(self.survey(choice.takes)))
            runs = [replace(run, has_regions_in_rows=orientation) for run in runs]
        passed_over = [other for other in found if not isinstance(other, Run)]
        if not runs:
            detail = f"The dataset's tasks are {abbreviated(sorted({run.task for run in surveyed}), 20)}."
            if sessions := sorted({run.entities["ses"] for run in surveyed if "ses" in run.entities}):
                detail += f" Its sessions are {abbreviated(sessions, 20)}."
            if passed_over:
                detail += " {} was passed over: {}.".format(*passed_over[-1])
            raise NoMatchError(f"{self.tree.root}: no run matches {self.selection.as_typed()}. {detail}")
        without_runs = sorted(set(selected) - {run.participant for run in runs})
        lacking = self._lacking(wanted, runs, choice)
        return Dataset(self.tree, self.selection, choice, self.everyone, runs, passed_over, without_runs, lacking)


def find_runs(root: Path, settings: DataSettings, model: ModelInput | None = None) -> Dataset:
    """Find the runs that the settings select. Where the dataset offers several inputs, `model` decides."""
    for folder in (root, *settings.source_dir):
        if not folder.is_dir():
            raise MissingInputError(f"{folder}: no such folder. In a container, check that it is mounted.")
    search = _Search(Tree(root, settings.source_dir), Selection.of(settings))
    return search.dataset(lambda runs: choose(runs, settings, model))
