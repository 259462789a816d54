"""This step tests whether there are states at all, against stationary surrogates of the runs."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import stationarity as testing
from bids_manifold.analyses.stationarity import LAG_SECONDS, STRETCH_SECONDS, SharedResponse
from bids_manifold.analyses.tables import with_q
from bids_manifold.console import abbreviated, counted
from bids_manifold.group.cohort import Exclusions, Member, WindowFeatures
from bids_manifold.group.cohort.members import grouped, map_runs, task_level
from bids_manifold.group.cohort.regions import Recoder
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.inputs.run import is_rest, stimulus_names
from bids_manifold.reports.figures import COLOURS, GREY, label_rows, panels, pictured
from bids_manifold.reports.findings import STATES
from bids_manifold.reports.page import ALPHA, p_text

# The tasks share this much time, so that a large study takes no longer than a small one.
_MOST_SECONDS = 24_000
_LONGEST_RUN_SECONDS = 3600
_MOST_VIEWERS = 40
_FEWEST_SURROGATES = 99
# With this many for each task, one task alone can still reach a q of 0.025.
_SURROGATES_A_TASK = 40

STATIONARITY = Table(
    "stationarity",
    "Whether states persist within runs more than in surrogates, in people whom the model was not fitted to.",
    {
        "n_runs": "Number of runs tested.",
        "persistence": f"Correlation between the states of stretches of {STRETCH_SECONDS} s that begin {LAG_SECONDS} s "
        "apart, about their run's mean.",
        "null_mean": "Its mean in the surrogates, which keep each run's spectra, correlations and censoring.",
        "null_sd": "Its SD in the surrogates.",
        "p": "One-sided p against the surrogates.",
    },
)


def _within(seconds: float, members: list[Member]) -> list[Member]:
    """Return the first runs, until they have passed this much time."""
    elapsed = np.cumsum([0, *(min(member.frames * member.tr, _LONGEST_RUN_SECONDS) for member in members[:-1])])
    return members[: np.searchsorted(elapsed, seconds)]


def _shared_responses(
    members: list[Member], tested: list[Member], stimulus_by: tuple[str, ...], recoder: Recoder
) -> tuple[dict[Member, SharedResponse], set[Member]]:
    """Return the response to the stimulus of each tested run but rest, and the runs that these were made from."""
    names = stimulus_names([member.run for member in members], stimulus_by)
    responses, pooled = dict[Member, SharedResponse](), list[Member]()
    for viewers in grouped(((names[run.run], run.tr), run) for run in members if not is_rest(run.task)).values():
        if not set(viewers).isdisjoint(tested):
            response = SharedResponse(max(run.frames for run in viewers), len(recoder.left_out))
            responses |= dict.fromkeys(viewers, response)
            pooled += viewers[:_MOST_VIEWERS]
    for member, regions in map_runs(recoder.regions, pooled, "Averaging the shared responses, runs") if pooled else ():
        responses[member].add(regions)
    return responses, set(pooled)


@step("States", "context", STATIONARITY)
def stationarity(windows: WindowFeatures, exclusions: Exclusions, *, seed: int, stimulus_by: tuple[str, ...]) -> Result:
    """Find the tasks in which connectivity changes within a run by more than chance.

    A model finds states in the noise of the runs that it was fitted to, and not in their surrogates. So only other
    people's runs are tested.
    """
    members, fit, recoder = windows.members_for("states", exclusions), windows.stage.primary, windows.cohort.recoder
    shuffled = [members[row] for row in np.random.default_rng(seed).permutation(len(members))]
    by_task = grouped((task_level(run.task), run) for run in shuffled if not run.was_fitted_to("context"))
    if not by_task:
        raise UnsupportedAnalysisError(
            "Whether there are states is unknown. It needs participants whom the context model was not fitted to."
        )
    surrogates, size = max(_FEWEST_SURROGATES, _SURROGATES_A_TASK * len(by_task) - 1), fit.architecture["context_size"]
    chosen = [run for task in sorted(by_task) for run in _within(_MOST_SECONDS / len(by_task), by_task[task])]
    responses, pooled = _shared_responses(shuffled, chosen, stimulus_by, recoder)
    _ = recoder.context_models  # The workers share them.

    def persistence(member: Member) -> testing.Persistence | None:
        regions = recoder.regions(member)
        if member in responses:
            regions = responses[member].taken_from(regions, member in pooled)
        regions = regions[np.isnan(regions[:, 0]).argmin() :][: round(_LONGEST_RUN_SECONDS / member.tr)]
        return testing.persistence(
            regions, member.tr, lambda cut: recoder.embed(fit.name, cut)[:, :size], surrogates, seed
        )

    results = map_runs(persistence, chosen, "Making stationary surrogates, runs")
    tested = grouped((task_level(member.task), (member.participant, found)) for member, found in results if found)
    if not tested:
        raise UnsupportedAnalysisError("Whether there are states is unknown. It needs runs of over two minutes.")
    rows = [
        {"task": task, "n_participants": len(dict(runs)), "n_runs": len(runs)}
        | testing.stationarity(found for _, found in runs)._asdict()
        for task, runs in tested.items()
    ]
    table = with_q(pd.DataFrame(rows))
    methods = (
        f"In participants whom the model was not fitted to, we tested the states' autocorrelation at {LAG_SECONDS} s "
        f"against {surrogates} phase-randomised surrogates, which kept each run's cross-spectra and censoring."
        + (" The other participants' mean response to a stimulus was regressed out first." if responses else "")
    )
    return Result(_section(table), [Output(STATIONARITY, table)], [methods])


@pictured(
    f"How alike the states of two stretches are that begin {LAG_SECONDS} s apart. The bar is two SDs either side of "
    "the mean in stationary surrogates, which lies below 0 because each run's own mean is taken out."
)
def _picture(table: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 1, 0.9 + 0.3 * len(table))
    heights = np.arange(len(table))
    axes.errorbar(table["null_mean"], heights, xerr=2 * table["null_sd"], fmt="|", color=GREY, label="surrogates")
    axes.scatter(table["persistence"], heights, color=COLOURS[0], label="the runs", zorder=3)
    axes.set_xlabel("correlation")
    label_rows(axes, table["task"])
    figure.legend(loc="outside right upper")
    return figure


def _section(table: pd.DataFrame) -> Section:
    def listed(rows: pd.DataFrame) -> str:
        return abbreviated(
            f"{row.task} ({counted(row.n_participants, 'participant')}, {p_text(row.q, 'q')})"
            for row in rows.itertuples()
        )

    findings, has_states = [], table["q"] <= ALPHA
    if has_states.any():
        findings.append(f"Within runs, states last longer than chance in {listed(table[has_states])}.")
    if not has_states.all():
        findings.append(
            f"No lasting states were found within runs of {listed(table[~has_states])}. Differences in the occupancy of"
            " clusters there may be differences in static connectivity."
        )
    text = (
        "Only participants whom the model was not fitted to are tested. Any lasting change counts, including one that "
        "a task, drowsiness or a minute of restlessness brings. Differences between runs do not, and nor does the "
        "response that everyone has to a stimulus."
    )
    leading = [Finding(STATES, finding) for finding in findings]
    return Section([*findings, text], pictures=[_picture(table)], folded_tables={"The table": table}, findings=leading)
