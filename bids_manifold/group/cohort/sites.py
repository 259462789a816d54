"""This module harmonises the sites before anything is clustered, or fitted for use elsewhere."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_manifold.analyses.harmonising import FEWEST_AT_A_SITE, Harmoniser
from bids_manifold.console import counted
from bids_manifold.derivatives.fitted import FittedAnalysis
from bids_manifold.errors import UnsupportedAnalysisError
from bids_manifold.group.cohort.earlier import Earlier
from bids_manifold.group.cohort.members import Member, task_level
from bids_manifold.group.cohort.phenotypes import Phenotypes


@dataclass
class Sites:
    """A site is a combination of the table's sites and scanners, and of the TR if no participant has two."""

    phenotypes: Phenotypes
    earlier: Earlier | None
    _: KW_ONLY
    harmonise: str

    @cached_property
    def _runs(self) -> pd.DataFrame:
        """Return the task, site and participant of each member of the cohort, by which it is indexed."""
        members, columns = self.phenotypes.cohort.members, []
        for name in self.phenotypes.site_columns:
            with suppress(UnsupportedAnalysisError):  # The analyses that adjust for a bad column report it.
                columns.append([cell or "n/a" for cell in self.phenotypes.values(name, members)])
        rows = [(task_level(member.task), f"TR {member.tr:.3g}", member.participant) for member in members]
        runs = pd.DataFrame(rows, members, ["task", "site", "participant"])
        if runs.groupby("participant")["site"].nunique().max() == 1:
            columns.append(runs["site"].tolist())
        return runs.assign(site=list(map(", ".join, zip(*columns, strict=True))) or "")

    def harmonised(
        self,
        name: str,
        values: np.ndarray,
        members: Sequence[Member],
        run: np.ndarray,
        fitted: FittedAnalysis,
        by_task: bool = False,
    ) -> np.ndarray:
        """Return the values less their sites' offsets. `run` gives the position in `members` of each row's run.

        The offsets are stored in `fitted` under `name`, or with --apply are those that were stored then. `by_task`
        allows for sites that scanned other tasks, and must not be set where the task could be what is predicted.
        """
        rows = self._runs.loc[list(members)].iloc[run].reset_index(drop=True)
        rows, names = rows if by_task else rows.assign(task=""), [f"{name}.{part}" for part in Harmoniser._fields]
        if self.earlier:
            if not self.earlier.fitted.row_names.keys() >= set(names):
                return values
            harmoniser = Harmoniser(*map(self.earlier.fitted.table, names))
        elif self.harmonise == "none":
            return values
        else:
            harmoniser = Harmoniser.fit(values, rows)
            for key, table in zip(names, harmoniser, strict=True):
                fitted.add_table(key, table)
        return harmoniser.applied(values, rows, centres_new_sites=self.harmonise != "none")

    def sentences(self, name: str) -> list[str]:
        """Say what `harmonised` does to the values of this name, if anything."""
        people = self._runs.groupby("site")["participant"].nunique()
        if self.earlier:
            people = people.drop(self.earlier.fitted.row_names.get(f"{name}.offsets", people.index), errors="ignore")
        if self.harmonise == "none" or len(people) < (1 if self.earlier else 2):
            return []
        centred, what = int((people >= FEWEST_AT_A_SITE).sum()), "new site" if self.earlier else "site"
        sentences, whose = [], f" of the {name}" if name in ("states", "traits") else ""
        if centred:
            sentences.append(
                f"The mean of each site was taken out{whose} first ({counted(centred, what)}), without using any label,"
                " which assumes that the sites have a similar mix of people."
            )
        if small := len(people) - centred:
            sentences.append(f"We did not centre {counted(small, what)} of under {FEWEST_AT_A_SITE} participants.")
        return sentences
