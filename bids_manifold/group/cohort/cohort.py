"""This module gathers the finished runs that the group level may use, and says why it may not use the others."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_manifold.console import abbreviated, counted, log
from bids_manifold.derivatives.dataset import model_folder
from bids_manifold.derivatives.runs import RunOutputs, recorded_runs
from bids_manifold.errors import DataError, MissingInputError, UnsupportedAnalysisError
from bids_manifold.group.cohort.earlier import Earlier
from bids_manifold.group.cohort.inclusion import left_out_by_options
from bids_manifold.group.cohort.members import Exclusions, Member, Spool
from bids_manifold.group.cohort.parsed import ParsedTables
from bids_manifold.group.cohort.regions import Recoder, regions_to_leave_out
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.entities import join_entities
from bids_manifold.inputs.participants import Participants
from bids_manifold.models.description import Description
from bids_manifold.options import as_typed, flag
from bids_manifold.preparation.failures import Failures
from bids_manifold.settings import CLEANING, GroupSettings

# Every step depends on these, since they decide which runs it gets.
COHORT_SETTINGS = ("where", "max_mean_fd", "min_minutes", "stages")
# This maps a participant and a run's name, which is None if they have no run, to why they are left out.
_Reasons = dict[tuple[str, Any], str]


@dataclass(frozen=True)
class Cohort:
    """The cohort holds the runs that every step starts from, and the model that encoded them."""

    members: list[Member]
    exclusions: Exclusions  # These runs are left out of every analysis.
    description: Description
    stages: tuple[str, ...]  # These are the stages that --stages allows.
    empty_regions: dict[Member, np.ndarray]
    recoder: Recoder
    output: Path
    spool: Spool

    @property
    def participants(self) -> list[str]:
        return sorted({member.participant for member in self.members})

    @property
    def left_out(self) -> np.ndarray:
        """Return the mask of the regions that are left out of every run."""
        return self.recoder.left_out

    @property
    def cleaning(self) -> dict[str, Any]:
        """Return the cleaning settings, which all the runs share."""
        return {name: self.members[0].record.settings.get(name) for name in CLEANING}

    def sidecar(self, stage: str, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the provenance of a table that was made from one stage's outputs."""
        model_ids, sources = self.description.model_ids, [f"bids::sub-{label}" for label in self.participants]
        return {"ModelID": model_ids.get(stage) or min(model_ids.values()), "Sources": sources, "Settings": settings}

    def members_with_stage(self, stage: str, analysis: str, exclusions: Exclusions) -> list[Member]:
        """Return the runs for which `stage` was computed, and list the others as left out of `analysis`."""
        if stage not in self.description.stages:
            cure = f"train --overwrite --stages {stage} adds it"
            raise UnsupportedAnalysisError(f"The model has no {stage} stage; {cure}.")
        if stage not in self.stages:
            raise UnsupportedAnalysisError(f"It needs the {stage} stage, which --stages leaves out.")
        members = [member for member in self.members if stage in member.record.model_ids]
        if not members:
            raise UnsupportedAnalysisError(f"It needs the participant level to be run with the {stage} stage.")
        lacking = (member for member in self.members if stage not in member.record.model_ids)
        exclusions.add(lacking, analysis, f"missing: the {stage} stage was not run")
        return members

    def alike_in_regions(self, members: list[Member], analysis: str, exclusions: Exclusions) -> list[Member]:
        """Leave out the surface runs that lack a region, since their latents would give that away."""
        if self.recoder.encodes_regions:
            return members
        lacking = [member for member in members if self.empty_regions[member][self.left_out].any()]
        exclusions.add(lacking, analysis, "lacks a region that other runs have")
        return [member for member in members if member not in lacking]


def failure_reason(message: str, dataset: Dataset) -> str:
    """Word a run's failure for the report. Reports get shared, so it names no folder above the dataset."""
    return "failed: " + message.replace(f"{dataset.root}/", "")


def _refuse_mixtures(members: list[Member], description: Description) -> None:
    """Refuse runs that differ in their model, software version, dummy scans or cleaning."""
    if foreign := [member.run.name for member in members if not member.record.made_by(description.model_ids)]:
        raise DataError(
            f"{counted(len(foreign), 'run')} carry another ModelID than model/ does ({abbreviated(foreign, 3)}), and "
            "latents of two models cannot be compared. Run train once, then participant for everyone with that --model."
        )
    if len(versions := {member.record.version: member.run.name for member in members}) > 1:
        examples = " but ".join(f"{run} by {version}" for version, run in list(versions.items())[:2])
        raise DataError(
            f"The runs were encoded by different versions of bids_manifold ({examples}), whose results may differ. "
            "Run participant for everyone, which redoes the older ones."
        )
    with_dummy_scans = {member.task: member for member in members if member.record.settings["dummy_scans"]}
    for member in members:
        if member.record.settings["dummy_scans"] is None and (other := with_dummy_scans.get(member.task)):
            raise DataError(
                f"{other.run.name} was encoded with --dummy-scans {other.record.settings['dummy_scans']} and "
                f"{member.run.name} without, which puts them out of step. Run participant again for the latter with "
                "its number, even if that is 0."
            )
    for name in CLEANING:
        values = {as_typed(member.record.settings.get(name)): member.run.name for member in members}
        if len(values) > 1:
            examples = " but ".join(f"{run} has {flag(name)} {value}" for value, run in list(values.items())[:2])
            raise DataError(
                f"The runs were not cleaned alike: {examples}. Run participant for everyone with one value."
            )


def _current_runs(
    dataset: Dataset, output: Path, cleaning: dict[str, Any], failures: Failures
) -> tuple[list[Member], _Reasons]:
    """Return the runs that are finished, current and cleaned as asked, and the reason for each of the others."""
    members, reasons = [], _Reasons()
    for run in dataset.runs:
        outputs = RunOutputs(output, run.entities)
        record = outputs.record()
        if run.name in failures:
            reasons[run.participant, run.name] = failure_reason(failures[run.name], dataset)
        elif not record:
            reasons[run.participant, run.name] = "missing: the participant level has not finished it"
        elif not record.matches_input(run, dataset.root):
            reasons[run.participant, run.name] = "stale: its input changed after the participant level"
        elif any(record.settings.get(name) != value for name, value in cleaning.items()):
            reasons[run.participant, run.name] = "stale: it was cleaned with other settings"
        else:
            members.append(Member(run, outputs, record))
    if not members:
        reason = next(iter(reasons.values()))
        error = DataError if failures else MissingInputError
        raise error(f"{output}: no selected run is finished and current ({reason}). Run the participant level first.")
    return members, reasons


def _exclusions(dataset: Dataset, output: Path, reasons: _Reasons) -> Exclusions:
    """List the runs in `reasons`, and the runs and participants that are absent from the selected input."""
    for run in dataset.lacking:
        reasons[run.participant, run.name] = "not in the version or atlas that the others have"
    names = {run.name for run in dataset.runs}
    for outputs in () if dataset.selection.settings.shard else recorded_runs(output):
        if join_entities(outputs.entities) not in names and dataset.selection.admits(outputs.entities):
            reasons.setdefault((outputs.entities["sub"], outputs.name), "no longer in the input")
    for participant in set(dataset.without_runs) - {participant for participant, _ in reasons}:
        reasons[participant, None] = "has no selected run"
    if reasons:
        log.warning("%s left out of every analysis; the excluded table says why.", counted(len(reasons), "item"))
    return Exclusions([[f"sub-{label}", run, "all", reasons[label, run]] for label, run in sorted(reasons, key=str)])


def gather_cohort(
    dataset: Dataset,
    output: Path,
    description: Description,
    settings: GroupSettings,
    table: Participants,
    earlier: Earlier | None,
    failures: Failures,
    spool: Spool,
) -> Cohort:
    """Choose the runs and the regions that the analyses use. With --apply, the regions are the earlier analysis's."""
    if table.files:
        log.info("The participants are described by %s.", abbreviated(map(str, table.files), 3))
    asked_cleaning = settings.pick(tuple(settings.given.intersection(CLEANING)))
    members, reasons = _current_runs(dataset, output, asked_cleaning, failures)
    _refuse_mixtures(members, description)
    unwanted = left_out_by_options(members, table, settings)
    reasons |= {(member.participant, member.run.name): reason for member, reason in unwanted.items()}
    members = [member for member in members if member not in unwanted]
    exclusions = _exclusions(dataset, output, reasons)

    count = len(description.space.regions)
    empty = {member: member.outputs.empty_regions(member.record, count) for member in members}
    left_out = earlier.fitted.arrays.get("left_out", np.zeros(count, bool)) if earlier else regions_to_leave_out(empty)
    (tables := ParsedTables(output)).prune(everything=settings.overwrite)
    recoder = Recoder(settings.model or model_folder(output), description, left_out, tables)
    cohort = Cohort(members, exclusions, description, settings.stages, empty, recoder, output, spool)
    for name, value in cohort.cleaning.items():
        if earlier and (before := earlier.fitted.cleaning[name]) != value:
            log.warning("The runs in --apply had %s %s, and these %s.", flag(name), as_typed(before), as_typed(value))
    return cohort
