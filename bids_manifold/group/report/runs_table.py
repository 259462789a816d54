"""This module makes the report's table of runs, from which a reader goes to the participants' reports."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from bids_manifold.derivatives.dataset import group_folder, participant_report
from bids_manifold.errors import DataError, UnsupportedAnalysisError, UsageError
from bids_manifold.group.cohort import Cohort, Phenotypes
from bids_manifold.group.report.flags import MEASURES, measure_headings, severities
from bids_manifold.inputs.participants import Participants
from bids_manifold.inputs.regions import distinct_names
from bids_manifold.inputs.tables import column_key
from bids_manifold.reports.page import Link
from bids_manifold.settings import GroupSettings


def _groups_and_site(phenotypes: Phenotypes) -> dict[str, list[str | None]]:
    """Return each run's level of the targets, and its site. A page may hold these, as `shown_columns` says."""
    columns, members = {}, phenotypes.cohort.members
    # The analyses that use a column have said what is wrong with it.
    unreadable = suppress(DataError, UnsupportedAnalysisError, UsageError)
    with unreadable:
        for name in (name for name in phenotypes.targets if column_key(name) != "task"):
            with unreadable:
                columns[phenotypes.table.headings.get(column_key(name), name)] = phenotypes.values(name, members)
    with unreadable:
        sites = [site or None for site in phenotypes.sites(members)]
        if any(sites) and sites not in columns.values():
            columns["scanning site" if "site" in columns else "site"] = sites
    return columns


def _link(run: str, participant_id: str, label: str | None) -> Link:
    """Link a run to its participant's report, and tell that page which analysis the reader comes from."""
    report = participant_report(Path(), participant_id.removeprefix("sub-")).name
    return Link(run, f"{report}?analysis={group_folder(Path(), label)}" if label else report)


def runs_table(quality: pd.DataFrame, cohort: Cohort, table: Participants, settings: GroupSettings) -> pd.DataFrame:
    """Return the runs of `quality` as the page lists them, with the one that is furthest beyond a flag's limit first.

    `attrs["worst_highest"]` names the columns that a first click sorts downwards, so that the worst come first again.
    """
    phenotypes = Phenotypes(
        cohort, table, {}, target=settings.target, case=settings.case, nuisance=settings.nuisance, family=None
    )
    described = _groups_and_site(phenotypes)
    headings = measure_headings(quality, cohort.description.space.kind == "surface")
    runs = quality[["flags", *headings, "split"]].rename(columns=headings | {"split": "part in training"})
    owners = zip(quality["run"], quality["participant_id"], strict=True)
    runs.insert(0, "run", [_link(run, owner, settings.analysis_label) for run, owner in owners])
    names = distinct_names([*runs, *described])[runs.shape[1] :]
    for position, (name, levels) in enumerate(zip(names, described.values(), strict=True), 2):
        runs.insert(position, name, levels)
    runs = runs.loc[severities(quality).max(axis=1).sort_values(ascending=False, kind="stable").index]
    runs.attrs["worst_highest"] = [heading for column, heading in headings.items() if MEASURES[column].sign > 0]
    return runs
