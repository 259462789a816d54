"""Each run's measures are tested in every comparison of the study, in one linear model."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bids_manifold.analyses import comparisons as comparing
from bids_manifold.analyses import dynamics
from bids_manifold.analyses.inference import mean_of_present
from bids_manifold.analyses.linear_model import COLUMNS
from bids_manifold.analyses.tables import with_q
from bids_manifold.derivatives.columns import context_columns
from bids_manifold.group.cohort import Comparisons, Exclusions, Phenotypes, Planned, Stimuli, WindowFeatures
from bids_manifold.group.cohort.nuisance import training_follows
from bids_manifold.group.step import Arrays, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.group.steps.contrasts import report
from bids_manifold.reports.page import ALPHA

# Dwell times are measured in one length of each run if the runs that are compared differ by this share in length.
_LENGTHS_APART = 0.02
TEST_COLUMNS = {
    "n": "Number of participants who have the measure.",
    "estimate": "The effect in the linear model, in the measure's units.",
    "ci_low": "Lower end of the estimate's 95% interval.",
    "ci_high": "Upper end of that interval.",
    "t": "The estimate over its HC2 standard error, which is summed within families.",
    "p": "Two-sided, from permutations that keep sites, families and pairs.",
    "p_fwe": "p corrected for the family-wise error over the rows of this contrast and task, by the largest t.",
}
CONTRASTS = Table(
    "contrasts",
    "Linear models of each measure, with the nuisance and covariates. Participants are the unit.",
    {
        "target": "The column whose levels are compared, or task or session.",
        "kind": "between people; within them; or interaction: whether a change within people differs between groups.",
        "contrast": "The levels. The estimate of a − b is positive if a is greater.",
        "task": "The task whose runs are compared; n/a if there is one, or if tasks are compared.",
        "measure": "occupancy, dwell, switching, speed or trait, as in the table measures.",
        "cluster": "The cluster, for occupancy and dwell.",
        "trait": "The trait.",
        "mean_a": "The measure's plain mean in the first level. For an interaction, the first group's mean change.",
        "mean_b": "The same in the second level or group.",
        **TEST_COLUMNS,
        "d": "The estimate over the residual SD: Cohen's d, or within people that of their changes.",
        "d_low": "Lower end of d's 95% interval.",
        "d_high": "Upper end of d's interval.",
        "df": "Degrees of freedom of the intervals.",
        "q": "p corrected for the false discovery rate over all the rows of this target.",
        "adjusted_for": "The nuisance and covariates in the model.",
    },
)
MEASURES = Table(
    "measures",
    "Each run's values in the contrasts. If only cases shaped the clusters, dwell and switching are of the matching "
    "clusters of everyone's windows.",
    {
        "run": "The run.",
        "session": "The session.",
        "occupancy_{}": "Share of the run's windows in cluster {}.",
        "dwell_{}": "Mean length of a visit to cluster {}; n/a without one. | s",
        "switching": "Changes of cluster from one window to the next. | 1/min",
        "speed": "The latent trajectory's mean speed, once the run is cleaned and z-scored. | latent units/s",
    },
)


def _mean_speeds(windows: WindowFeatures, stimuli: Stimuli, exclusions: Exclusions) -> list[float]:
    encoded = [member for member in windows.members if member in stimuli.events]
    usable = set(windows.cohort.alike_in_regions(encoded, "contrasts of speed", exclusions))
    return [float(mean_of_present(stimuli.latents.speed(run))) if run in usable else np.nan for run in windows.members]


class _Measures:
    """`table` has a row for each run with windows, and a column for each measure."""

    def __init__(self, windows: WindowFeatures, clusters: Arrays | None, speeds: Sequence[float] | None) -> None:
        self._windows, self._step = windows, windows.stage.settings["step"]
        self.table = pd.DataFrame(index=range(len(windows.members)))
        if clusters:
            self._count, rows = (
                len(clusters["centres"]),
                {"run": windows.run_of_window, "onset": np.concatenate(windows.onsets)},
            )
            assigned, self._blind = (pd.DataFrame(rows | {"cluster": clusters[key]}) for key in ("assigned", "blind"))
            self.table = dynamics.run_shares(assigned, self._count, self._step)
            self.table = self.table.join(dynamics.run_dynamics(self._blind, self._count, self._step))
        if speeds:
            self.table["speed"] = speeds
        if size := windows.stage.primary.trait_size:
            means = pd.DataFrame(windows.traits, columns=context_columns(0, size)).groupby(windows.run_of_window).mean()
            self.table = self.table.join(means)

    def of(self, planned: Planned, notes: list[str], limits: list[str]) -> pd.DataFrame:
        """Return the measures as this comparison may test them, with a note on any that had to change.

        Those that cannot be tested at all get a sentence in `limits`.
        """
        table, members = self.table.loc[planned.runs.index].copy(), list(planned.runs["member"])
        if "label" in planned.runs and training_follows(self._windows, planned.runs, planned.runs["label"].to_numpy()):
            limits.append(
                f"For {planned.title}, the states and traits were not tested, because their model was trained on one "
                "level more than on the other. Train it on both, or on other people."
            )
            return table.filter(["speed"])
        lengths = np.array([member.windows for member in members])
        if "switching" in table and abs(planned.comparison.run_weights @ lengths) > _LENGTHS_APART * lengths.mean():
            length = int(np.quantile(lengths, 0.1, method="higher"))
            rows = self._blind[self._blind["run"].isin(table.index)]
            dwell = dynamics.early_dwell(rows, self._count, self._step, length)
            table[dwell.columns] = dwell
            notes.append(
                f"For {planned.title}, whose runs differ in length, dwell time is that in the first {length} windows."
            )
        return table


def _level_means(planned: Planned, values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the participants' mean in the second level, and then in the first."""
    comparison = planned.comparison
    outcomes = comparison.outcomes(values)
    for level in (True, False):
        if comparison.has_groups:
            yield mean_of_present(outcomes[comparison.design.labels == level])
        else:
            has_both = ~np.isnan(outcomes)
            side = comparison.design.by_unit(np.where(np.c_[comparison.sides == level], values, np.nan))
            yield mean_of_present(np.where(has_both, side, np.nan))


def _tests(planned: Planned, measures: pd.DataFrame) -> pd.DataFrame:
    parts = measures.columns.to_series(index=range(measures.shape[1])).str.extract(r"([a-z]{2,})?_?(\d+)?(t\d+)?")
    keys = {"target": planned.target, "kind": planned.kind, "contrast": planned.contrast, "task": planned.task}
    names = {"measure": parts[0].fillna("trait"), "cluster": parts[1].astype("Int64"), "trait": parts[2]}
    means = dict(zip(("mean_a", "mean_b"), _level_means(planned, values := measures.to_numpy(float)), strict=True))
    table = pd.DataFrame(keys | names | means).join(planned.comparison.test(values)[list(COLUMNS)])
    return table.assign(adjusted_for=planned.adjustment or None)


def _beyond_reach(planned: Sequence[Planned], table: pd.DataFrame) -> Iterator[str]:
    """Say where so few people have both conditions that an effect on one measure could not survive the correction."""
    for target, rows in table.dropna(subset="p").groupby("target", sort=False):
        smallest = min(each.comparison.smallest_p for each in planned if each.target == target)
        if smallest * len(rows) > ALPHA and not (rows["q"] <= ALPHA).any():
            yield (
                f"The absence of a difference in {target} says little. With {rows['n'].max()} participants no p can be"
                f" below {smallest:.2g}, so no effect on one measure alone survives the correction for {len(rows)}"
                " tests."
            )


def _methods(planned: Sequence[Planned], table: pd.DataFrame, unit: str, is_blinded: bool) -> Iterator[str]:
    yield f"We compared {report.listed(table['measure'], 'and')} in linear models, with one value a participant."
    for target, rows in table.groupby("target", sort=False):
        adjusted = f"were adjusted for {names}" if (names := report.adjustment(rows)) else "had no nuisance"
        yield f"The models of {target} {adjusted}."
    nulls = [
        "permuted the groups within sites and the other categories, keeping their relation to continuous nuisance"
    ] * any(each.comparison.has_groups for each in planned)
    nulls += ["exchanged the conditions within people"] * any(each.kind == "within" for each in planned)
    yield (
        f"Standard errors were robust (HC2) and clustered by {unit}. p came from {comparing.PERMUTATIONS:,} "
        f"permutations that {', or that '.join(nulls)}."
    )
    if is_blinded:
        yield "Dwell times and switching were measured in matching clusters that were found in everyone's windows."


@step("Contrasts", "context", CONTRASTS, MEASURES)
def contrasts(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    comparisons: Comparisons,
    exclusions: Exclusions,
    clusters: Arrays | None = None,
    stimuli: Stimuli | None = None,
) -> Result:
    """Find the measures that differ between the target's groups, or within people between tasks or sessions."""
    members, (planned, limits) = windows.members_for("contrasts", exclusions), comparisons.of_levels
    measures = _Measures(windows, clusters, _mean_speeds(windows, stimuli, exclusions) if stimuli else None)
    if not (planned or limits) or measures.table.columns.empty:
        raise UnsupportedAnalysisError("It needs a column of groups, or people who each have two tasks or sessions.")
    keys = [(f"sub-{run.participant}", run.entities.get("ses"), run.task, run.run.name) for run in members]
    runs = pd.DataFrame(keys, columns=["participant_id", "session", "task", "run"])
    outputs, notes = [Output(MEASURES, runs.join(measures.table))], list[str]()
    limits = list(limits)
    chosen = [(each, measures.of(each, notes, limits)) for each in planned]
    if not (tests := [_tests(each, table) for each, table in chosen if table.shape[1]]):
        return Result(Section(limits=limits), outputs)
    table = with_q(pd.concat(tests, ignore_index=True), "target")
    limits += _beyond_reach(planned, table)
    agreement = float(np.mean(clusters["assigned"] == clusters["blind"])) if clusters else 1
    methods = list(_methods(planned, table, phenotypes.unit, agreement < 1))
    section, results = report.contrasts_section(table, agreement, limits, notes)
    return Result(section, [Output(CONTRASTS, table), *outputs], methods, results=results)
