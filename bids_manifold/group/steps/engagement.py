"""This step compares the mean speed within clips, which the intrinsic-manifold study calls engagement."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import engagement as by_clip
from bids_manifold.analyses.engagement import ONSET_RESPONSE_SECONDS
from bids_manifold.analyses.tables import tests_table
from bids_manifold.console import progress
from bids_manifold.group.cohort import Cohort, Exclusions, Member, Stimuli, Stimulus, families
from bids_manifold.group.cohort.stimuli import NEEDS_EVENTS
from bids_manifold.group.step import TESTS, Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.reports.figures import COLOURS, GREY, label_rows, panels, pictured, viewing_names
from bids_manifold.reports.findings import DRIVERS, share_of
from bids_manifold.reports.page import ALPHA, p_text
from bids_manifold.workers import in_workers

_UNKNOWN_SCALE = (
    "Some runs are not compared with the same participant's other runs, and their speeds are on their own scales. That "
    "needs one TR, and runs that were not z-scored beforehand, that were encoded by version 0.2 or later, and that are "
    "from one session or still have their mean signal."
)
_MOST_CLIPS_DRAWN = 60
_SHORT_CLIPS = f"It needs clips that last well over {ONSET_RESPONSE_SECONDS} s, {NEEDS_EVENTS}."
_METHODS = (
    f"Mean speed after each clip's first {ONSET_RESPONSE_SECONDS} s was compared between clips by a repeated-measures "
    "ANOVA with a sign-flipping p, and against arbitrary cuts of the same runs; the larger p is given."
)
_RESCALING = "A participant's runs were compared only after undoing their separate z-scoring."
_DECLINES = "The trend in speed over the viewings of a clip was tested across participants by a t-test."

ENGAGEMENT = Table(
    "engagement",
    f"Mean speed in each viewing of a clip, after its first {ONSET_RESPONSE_SECONDS} s. It is not a measure of "
    "engagement.",
    {
        "speed": "Mean over participants of their own mean speed, clear of gaps and run ends, with each one's runs on "
        "one scale where that is known. | latent units/s",
        "speed_sem": "Its standard error. | latent units/s",
        "group_speed": "The mean trajectory's mean speed, as it would be with everyone present. | latent units/s",
    },
)


def _scale(member: Member) -> Hashable:
    """Return what two runs of a participant must have in common for their speeds to be compared."""
    unit, entities = member.record.scale and member.record.scale.unit, member.run.entities
    if not unit:
        return member.run.name
    # A scanner's gain is set anew in each session. Only the mean signal tells what it was.
    acquisition = (entities.get("ses"), entities.get("acq")) if unit == "file" else ()
    return unit, round(member.tr, 3), acquisition


def _rescaled_speeds(cohort: Cohort, stimuli: Stimuli, members: list[Member]) -> dict[Member, tuple[np.ndarray, ...]]:
    """Return each run's speed as if the participant's runs had been z-scored together.

    A run may have a second estimate of that speed, with which a difference between clips must be confirmed.
    """
    comparable, gains = defaultdict(list), dict[Member, np.ndarray]()
    for member in members:
        comparable[member.participant, _scale(member)].append(member)
    for runs in (runs for runs in comparable.values() if len(runs) > 1):
        deviations = [member.record.scale.deviations for member in runs if member.record.scale]
        gains |= zip(runs, by_clip.common_gains(np.array(deviations)), strict=True)
    speeds: dict[Member, tuple[np.ndarray, ...]] = {member: (stimuli.latents.speed(member),) for member in members}

    def rescaled(member: Member) -> tuple[np.ndarray, ...]:
        return cohort.recoder.rescaled_speeds(member, speeds[member][0], gains[member])

    if gains:
        cohort.recoder.prepare(rescaling=True)
        with in_workers(rescaled, list(gains)) as results, progress("Putting runs on one scale", len(gains)) as advance:
            for member, result in results:
                speeds[member] = result()
                advance()
    return speeds


def _group_speed(stimulus: Stimulus, clip: str, number: int) -> float:
    """Return the mean trajectory's mean speed in the viewing of the clip that is nearest to `number`."""
    viewings = [viewing for viewing in stimulus.viewings if viewing.clip == clip]
    if len(stimulus.participants) < 2 or not viewings:
        return np.nan
    nearest = by_clip.after_onset_response(min(viewings, key=lambda viewing: abs(viewing.number - number)))
    return by_clip.mean_speed(stimulus.mean.even_speed, nearest.frames(stimulus.tr))


def _clip_table(speeds: pd.DataFrame, stimuli: Stimuli) -> pd.DataFrame:
    """Average the participants' speeds in each viewing. The mean trajectory's speed takes the runs' mean `gain`."""
    grouped = speeds.groupby(["stimulus", "trial_type", "viewing"], sort=False)
    table = grouped["speed"].agg(speed="mean", speed_sem="sem", n_participants="size")
    by_name = {stimulus.name: stimulus for stimulus in stimuli.separate}
    group_speeds = [_group_speed(by_name[name], clip, number) for name, clip, number in table.index]
    table.insert(2, "group_speed", grouped["gain"].mean() * group_speeds)
    return table.reset_index()


@step("Speed in clips", "frames", ENGAGEMENT, TESTS)
def engagement(
    cohort: Cohort, stimuli: Stimuli, family_of: Mapping[str, str], exclusions: Exclusions, *, seed: int
) -> Result:
    """Find whether speed differs between clips, and over the viewings of one. A run's events place its clips."""
    names = {run: stimulus.name for stimulus in stimuli.separate for run in stimulus.members if stimuli.viewings[run]}
    members, runs = list(names), []
    speeds = _rescaled_speeds(cohort, stimuli, members)
    for member, family in zip(members, families(members, family_of), strict=True):
        timing = member.tr, stimuli.viewings[member], stimuli.task_seconds[member.task]
        runs.append(by_clip.ViewedRun(member.participant, family, _scale(member), speeds[member][0], *timing))
    found = by_clip.compare_clips(runs, np.random.default_rng(seed))
    if any(len(estimates) > 1 for estimates in speeds.values()):
        second = [run._replace(speed=speeds[member][-1]) for run, member in zip(runs, members, strict=True)]
        found = by_clip.confirmed(found, by_clip.compare_clips(second, np.random.default_rng(seed)))
    if not (measured := [members[number] for number in found.speeds["run"]]):
        raise UnsupportedAnalysisError(_SHORT_CLIPS)
    gains = {
        member: np.nansum(speeds[member][0]) / np.nansum(stimuli.latents.speed(member)) for member in set(measured)
    }
    reason = "no clip has enough frames clear of its onset, of gaps and of the run's ends"
    exclusions.add((member for member in members if member not in gains), "engagement", reason)
    rows = found.speeds.assign(stimulus=[names[run] for run in measured], gain=[gains[run] for run in measured])
    table = _clip_table(rows, stimuli)

    anova, pairs, declines = map(tests_table, (found.anova, found.pairs, found.declines))
    has_several_scales = len({(run.participant, run.scale) for run in runs}) > len({run.participant for run in runs})
    section = _section(table, anova, pairs, declines, [_UNKNOWN_SCALE] if has_several_scales else [])
    tests = {"engagement": tests_table(found.anova, found.pairs), "repetition": declines}
    was_rescaled = len({(run.participant, run.scale) for run in runs}) < len(runs)
    methods = [_METHODS] * bool(len(anova)) + [_RESCALING] * was_rescaled + [_DECLINES] * bool(len(declines))
    return Result(section, [Output(ENGAGEMENT, table)], methods, tests)


@pictured(
    "Mean speed in each viewing of each clip, fastest first: the participants' own, with its standard error, and that "
    "of their mean trajectory, which keeps only what they share. Repeated clips are orange."
)
def _picture(table: pd.DataFrame) -> Figure:
    repeated = table["trial_type"].isin(table.loc[table["viewing"] > 1, "trial_type"])
    rows = table.assign(name=viewing_names(table), colour=np.where(repeated, COLOURS[1], COLOURS[0]))
    rows = rows.sort_values("speed", ascending=False)[:_MOST_CLIPS_DRAWN]
    figure, all_axes = panels(2, 2, 1 + 0.2 * len(rows), sharey=True)
    heights, labels = np.arange(len(rows)), {"speed": "participants' speed", "group_speed": "the mean's speed"}
    all_axes[0].errorbar(rows["speed"], heights, xerr=rows["speed_sem"].fillna(0), fmt="none", ecolor=GREY)
    for axes, (column, label) in zip(all_axes, labels.items(), strict=True):
        axes.scatter(rows[column], heights, c=rows["colour"], s=22, zorder=3)
        axes.set_xlabel(f"{label} (1/s)")
        axes.grid(axis="y", color="#e3e7ec")
    label_rows(all_axes[0], rows["name"], fontsize=8)
    return figure


def _section(
    table: pd.DataFrame, anova: pd.DataFrame, pairs: pd.DataFrame, declines: pd.DataFrame, warnings: Sequence[str]
) -> Section:
    text = (
        f"The first {ONSET_RESPONSE_SECONDS} s of each clip are left out, since any cut is followed by a burst of "
        "speed. Everyone saw the same film, so a difference must hold across participants and also exceed those "
        "between arbitrary cuts of the same runs. Speed is not a measure of engagement."
    )
    findings = []
    for row in anova.itertuples():
        verdict = "differs" if row.p <= ALPHA else "does not reliably differ"
        findings.append(f"Speed {verdict} between the clips, beyond what arbitrary cuts give ({p_text(row.p)}).")
        text += f" Across participants alone, F({row.df:g}, {row.df_error:g}) = {row.statistic:.2f}."
        if row.p <= ALPHA and len(pairs) > 1:
            findings[0] += (
                f" It differs reliably in {share_of((pairs['q'] <= ALPHA).sum(), len(pairs), 'pair')} of clips."
            )
    for row in declines.itertuples():
        trend = "does not reliably change" if row.q > ALPHA else "declines" if row.statistic < 0 else "rises"
        clip = row.contrast.rpartition(":")[0]
        findings.append(
            f"Over the viewings of {clip}, speed {trend} (t({row.df:g}) = {row.statistic:.2f}, {p_text(row.q, 'q')})."
        )
    folded = {"Clips": table} | ({"Pairs of clips": pairs} if len(pairs) else {})
    paragraphs = [text, *(findings or ["There are too few participants, or too few clips on one scale, for a test."])]
    leading = [Finding(DRIVERS, finding) for finding in findings[:2]]
    return Section(paragraphs, warnings, [_picture(table)], folded_tables=folded, findings=leading)
