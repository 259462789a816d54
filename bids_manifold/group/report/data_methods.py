"""The first paragraph of the methods says which runs were analysed, and how they were cleaned."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bids_manifold import __version__
from bids_manifold.console import abbreviated, counted
from bids_manifold.filtering import FILTER_ORDER, TREND_DEGREE, cutoffs
from bids_manifold.group.cohort.cohort import Cohort
from bids_manifold.models.description import Space
from bids_manifold.options import flag
from bids_manifold.reports.findings import in_words
from bids_manifold.reports.references import atlas_citation
from bids_manifold.settings import GroupSettings, SelectionSettings

_SELECTIONS = {
    "session_label": "only the sessions",
    "task_id": "only the tasks",
    "acq_label": "only the acquisitions",
}
_ANALYSIS_NAMES = {"engagement": "speed in clips", "average trajectory": "mean trajectories"}


def _space(space: Space) -> str:
    count = len(space.regions)
    if space.kind == "surface":
        name = Path(space.atlas).name if space.atlas else ""
        atlas = f"{name}{atlas_citation(name)}" if name else f"the Glasser atlas{atlas_citation('Glasser')}"
        subcortex = "" if name else " and the subcortex"
        return f"Frames were taken on the fsLR-32k cortex, and windows in {count} regions of {atlas}{subcortex}."
    template = f" in {space.template} space" if space.template else ""
    return (
        f"The series were of {count} regions of the atlas"
        f" {space.atlas_name}{atlas_citation(space.atlas_name)}{template}."
    )


def _selection(selection: SelectionSettings) -> Iterator[str]:
    chosen = [
        f"{words} {in_words(values)}" for name, words in _SELECTIONS.items() if (values := getattr(selection, name))
    ]
    if selection.participant_label:
        chosen.append(f"only {counted(len(selection.participant_label), 'named participant')}")
    if selection.exclude_participant:
        chosen.append(f"all but {counted(len(selection.exclude_participant), 'named participant')}")
    if selection.bids_filter_file:
        chosen.append(f"only the runs that {selection.bids_filter_file.name} matches")
    if selection.shard:
        chosen.append(f"only share {selection.shard} of the participants")
    if chosen:
        yield f"From the dataset we took {in_words(chosen)}."
    if selection.participants_file:
        yield f"The participants were described by {in_words(path.name for path in selection.participants_file)}."


def _exclusions(settings: GroupSettings, excluded: pd.DataFrame, analysed: set[str]) -> Iterator[str]:
    """Count what was left out. The reason for an exclusion names the option that caused it."""
    everywhere = excluded[excluded["analysis"] == "all"]
    runs = everywhere.dropna(subset="run")
    rules = {"where": f"that did not meet {in_words(settings.where)}"} if settings.where else {}
    if settings.max_mean_fd is not None:
        rules["max_mean_fd"] = f"whose mean framewise displacement was above {settings.max_mean_fd:g} mm or unknown"
    if settings.min_minutes is not None:
        rules["min_minutes"] = f"that kept less than {settings.min_minutes:g} minutes"
    for name, rule in rules.items():
        is_due = runs["reason"].str.contains(flag(name), regex=False)
        yield f"We excluded the runs {rule} ({counted(int(is_due.sum()), 'run')})."
        runs = runs[~is_due]
    if len(runs):
        yield f"We could not use {counted(len(runs), 'run')}, being absent, unreadable, unfinished or out of date."
    if lost := set(everywhere["participant_id"]) - analysed:
        yield f"That left {counted(len(lost), 'participant')} without a run."
    counts = excluded[excluded["analysis"] != "all"].drop_duplicates(["run", "analysis"])["analysis"].value_counts()
    if len(counts):
        parts = (f"{counted(count, 'run')} from {_ANALYSIS_NAMES.get(name, name)}" for name, count in counts.items())
        yield f"Some analyses had to leave out further runs: {abbreviated(parts, 12)}."


def _filters(band: tuple[float, float], trs: list[float]) -> str:
    """Name the filter that each TR got, since a cutoff above its Nyquist frequency is not applied."""
    by_filter: dict[str, list[str]] = {}
    for tr in trs:
        low, high = cutoffs(band, tr)
        one_sided = f"high-pass filtered at {low:g} Hz" if low else f"low-pass filtered at {high:g} Hz" if high else ""
        name = f"filtered to {low:g}–{high:g} Hz" if low and high else one_sided or "not filtered"
        by_filter.setdefault(name, []).append(f"{tr:g}")
    kind = "" if list(by_filter) == ["not filtered"] else f" (zero-phase Butterworth of order {FILTER_ORDER})"
    if len(by_filter) == 1:
        return next(iter(by_filter)) + kind
    return " or ".join(f"{name} at a TR of {in_words(values, 'or')} s" for name, values in by_filter.items()) + kind


def _cleaning(cohort: Cohort, settings: GroupSettings, quality: pd.DataFrame) -> Iterator[str]:
    if dummies := sorted({member.record.settings["dummy_scans"] or 0 for member in cohort.members} - {0}):
        yield f"The first {in_words(map(str, dummies), 'or')} frames of a scan were dummy scans, and were not used."
    if settings.clean == "none":
        yield "The series were not cleaned further."
    else:
        filters = _filters(settings.band, sorted(set(quality["tr"])))
        yield f"Each series was detrended (polynomial of degree {TREND_DEGREE}), {filters} and z-scored."
        raw = [member for member in cohort.members if not member.run.denoised and member.run.has_confounds]
        whose = "" if len(raw) == len(cohort.members) else f" from the {counted(len(raw), 'run')} not yet denoised"
        if confounds := quality["confounds"].max():
            yield (
                f"Before z-scoring, up to {confounds} confounds (strategy {settings.confounds}) were filtered alike "
                f"and regressed out{whose}."
            )
        if raw and settings.fd_threshold:
            yield f"Frames with a framewise displacement above {settings.fd_threshold:g} mm were censored{whose}."
    if censored := int((quality["frames"] - quality["frames_kept"]).sum()):
        share = censored / quality["frames"].sum()
        yield f"Of all frames, {f'{share:.1%}' if share >= 0.001 else 'under 0.1%'} were censored or missing."
    if left_out := int(cohort.left_out.sum()):
        yield f"We left out {counted(left_out, 'region')} that some runs lacked."


def data_paragraph(
    cohort: Cohort, settings: GroupSettings, selection: SelectionSettings, quality: pd.DataFrame, excluded: pd.DataFrame
) -> str:
    """The cleaning is described as the runs recorded it, which may differ from this command's settings."""
    trs, people = sorted(set(quality["tr"])), set(quality["participant_id"])
    tr = f"{trs[0]:g} to {trs[-1]:g}" if len(trs) > 1 else f"{trs[0]:g}"
    sentences = [
        f"We analysed {counted(len(quality), 'run')} (TR {tr} s) of {counted(len(people), 'participant')} with "
        f"bids_manifold {__version__}.",
        *_selection(selection),
        *_exclusions(settings, excluded, people),
        _space(cohort.description.space),
        *_cleaning(cohort, replace(settings, **cohort.cleaning), quality),
    ]
    return " ".join(sentences)
