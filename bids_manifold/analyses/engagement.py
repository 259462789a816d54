"""This module tests whether the mean speed differs between clips, and whether it changes when a clip is repeated."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_manifold.analyses.alignment import Viewing
from bids_manifold.analyses.cuts import ArbitraryCuts
from bids_manifold.analyses.inference import FEWEST_TESTED, FLIPS, Test, mean_of_present, sign_patterns, t_test
from bids_manifold.analyses.trajectories import MARGIN_SECONDS, steps

MOST_COMPARED = 40
# Any cut is followed by a burst of speed, which would make short clips seem fast.
ONSET_RESPONSE_SECONDS = 15
_FEWEST_FRAMES = 3


class ViewedRun(NamedTuple):
    """This is a run's speed at every frame, with its viewings.

    A participant's runs are compared only if they have the same `scale`. `task_seconds` is the length of the task's
    longest run.
    """

    participant: str
    family: str
    scale: Hashable
    speed: np.ndarray
    tr: float
    viewings: Sequence[Viewing]
    task_seconds: float


class ClipSpeeds(NamedTuple):
    """These are the mean speeds and their three families of tests.

    `speeds` has one row per run and viewing, with run (its position), trial_type, viewing and speed.
    """

    speeds: pd.DataFrame
    anova: list[Test]
    pairs: list[Test]
    declines: list[Test]


def common_gains(deviations: np.ndarray) -> np.ndarray:
    """Return the factors that put z-scored runs on one scale, from runs × regions of their SDs before z-scoring.

    A factor is the run's SD over the mean SD of the runs. A region that any run lacks gets 0 in all of them.
    """
    return (deviations / np.where(deviations.all(axis=0), deviations.mean(axis=0), np.inf)).astype(np.float32)


def approximately_rescaled(speed: np.ndarray, regions: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the latents' speed and the regions' speed as they would be with the regions multiplied by `gains`.

    This serves latents that cannot be computed again. Their speed is scaled as the regions' is, frame by frame. That is
    only an approximation, so a result from it must be `confirmed` by the regions' speed.
    """
    before, after = (np.linalg.norm(steps(series), axis=1) for series in (regions, regions * gains))
    return speed * after / before.clip(min=1e-30), np.where(np.isnan(speed), np.nan, after)


def after_onset_response(viewing: Viewing) -> Viewing:
    """Return the viewing without its first ONSET_RESPONSE_SECONDS."""
    skipped = min(ONSET_RESPONSE_SECONDS, viewing.duration)
    return viewing._replace(onset=viewing.onset + skipped, duration=viewing.duration - skipped)


def comparable(viewings: Sequence[Viewing], run_seconds: Sequence[float]) -> list[Viewing]:
    """Trim one participant's viewings, so that all viewings of a clip cover the same part of it.

    A viewing loses what lies within MARGIN_SECONDS of its run's ends, and the clip's other viewings are trimmed alike.
    Otherwise a fast opening that only one viewing lost would pass for an effect of repetition.
    """
    lost: dict[str, tuple[float, float]] = defaultdict(lambda: (0, 0))
    for viewing, seconds in zip(viewings, run_seconds, strict=True):
        start = max(MARGIN_SECONDS - viewing.onset, 0)
        end = max(viewing.onset + viewing.duration + MARGIN_SECONDS - seconds, 0)
        if start + end <= viewing.duration / 3:  # Otherwise one run cut short would spoil every viewing.
            lost[viewing.clip] = max(lost[viewing.clip][0], start), max(lost[viewing.clip][1], end)
    return [
        shown._replace(onset=shown.onset + lost[shown.clip][0], duration=shown.duration - sum(lost[shown.clip]))
        for shown in viewings
    ]


def mean_speed(speed: np.ndarray, frames: slice) -> float:
    """Return the mean speed over `frames`, or NaN if fewer than three or under a tenth of them have a speed."""
    within = speed[frames]
    enough = (~np.isnan(within)).sum() >= max(_FEWEST_FRAMES, (frames.stop - frames.start) / 10)
    return float(np.nanmean(within)) if enough else np.nan


def anova(speeds: np.ndarray, families: np.ndarray, rng: np.random.Generator, flips: int = FLIPS) -> Test | None:
    """Test the null that all viewings have one mean speed, on participants × viewings with NaN for a missing one.

    F is that of a repeated-measures ANOVA, which adds the viewings to a regression on the participants. Long clips'
    means vary less than short ones', and clips of one run vary together, so it has no F distribution. Instead, the
    deviations from a participant's mean have their signs flipped, a family at a time. p is the share of the draws, the
    real one included, in which the viewings explain at least as large a sum of squares. The result is None if there are
    too few families or no residual.
    """
    compared = (~np.isnan(speeds)).sum(axis=1) > 1
    speeds, (family, names) = speeds[compared], pd.factorize(families[compared])
    speeds = speeds[:, (~np.isnan(speeds)).any(axis=0)]
    if len(names) < FEWEST_TESTED:
        return None
    present = ~np.isnan(speeds)
    deviations = np.nan_to_num(speeds - np.nanmean(speeds, axis=1, keepdims=True))
    # This is the matrix of the viewings' normal equations, once the participants' means are taken out.
    information = np.diag(present.sum(axis=0)) - (present.T / present.sum(axis=1)) @ present
    df = int(np.linalg.matrix_rank(information, hermitian=True, rtol=1e-9))
    totals = sign_patterns(rng, flips, len(names))[:, family] @ deviations
    explained = (totals @ np.linalg.pinv(information, hermitian=True, rtol=1e-9) * totals).sum(axis=1)
    df_error, residual = present.sum() - len(speeds) - df, np.square(deviations).sum() - explained[0]
    if df_error < 1 or residual <= 0:
        return None
    f, p = explained[0] / df / (residual / df_error), np.mean(explained >= explained[0] * (1 - 1e-9))
    return Test("all viewings of all clips", "repeated-measures ANOVA", float(f), df, float(p), float(df_error))


def _family_means(values: np.ndarray, speeds: pd.DataFrame) -> np.ndarray:
    return pd.Series(values, speeds.index).groupby("family").mean().to_numpy()


def _pairs(speeds: pd.DataFrame, cuts: ArbitraryCuts) -> Iterator[Test]:
    """Yield a test for every pair of viewings. p is the larger of a paired t-test's and that against arbitrary cuts."""
    repeated = {clip for clip, viewing in speeds.columns if viewing > 1}
    names = {(clip, viewing): f"{clip} (viewing {viewing})" if clip in repeated else clip for clip, viewing in speeds}
    for first, second in combinations(speeds.columns, 2):
        differences = _family_means(speeds[first].to_numpy() - speeds[second].to_numpy(), speeds)
        t, df, p = t_test(differences)
        p = np.maximum(p, cuts.difference_p(first, second, float(mean_of_present(differences))))
        yield Test(f"{names[first]} - {names[second]}", "paired t", t, df, p)


def _declines(speeds: pd.DataFrame) -> Iterator[Test]:
    """Yield, for every repeated clip, a two-sided t-test of the null that its speed does not change with repetition.

    The values tested are the participants' least-squares slopes of speed on the number of the viewing, averaged within
    families. A negative t is a decline.
    """
    for clip in speeds.columns.unique(0):
        if speeds[clip].shape[1] > 1:
            clip_speeds = speeds[clip].to_numpy()
            viewings = np.where(np.isnan(clip_speeds), np.nan, speeds[clip].columns.to_numpy(float))
            viewings -= mean_of_present(viewings, axis=1)[:, None]
            spread = np.nansum(viewings**2, axis=1)
            slopes = np.nansum(viewings * clip_speeds, axis=1) / np.where(spread > 0, spread, np.nan)
            yield Test(f"{clip}: slope over viewings", "one-sample t", *t_test(_family_means(slopes, speeds)))


def _trimmed(runs: Sequence[ViewedRun]) -> list[list[Viewing]]:
    """Return, for every run, the parts of its viewings that are compared."""
    seen, trimmed = defaultdict[str, list[tuple[int, Viewing]]](list), [list[Viewing]() for _ in runs]
    for number, run in enumerate(runs):
        seen[run.participant] += [(number, after_onset_response(viewing)) for viewing in run.viewings]
    for shown in seen.values():
        seconds = [len(runs[number].speed) * runs[number].tr for number, _ in shown]
        for (number, _), viewing in zip(shown, comparable([viewing for _, viewing in shown], seconds), strict=True):
            trimmed[number].append(viewing)
    return trimmed


def compare_clips(runs: Sequence[ViewedRun], rng: np.random.Generator, draws: int = FLIPS) -> ClipSpeeds:
    """Measure the mean speed in every viewing, and test for differences between clips and for effects of repetition.

    A difference between clips must hold across participants and also exceed that between arbitrary cuts, so its p is
    the larger of the two tests'. Pairs are tested only among up to MOST_COMPARED viewings.
    """
    cuts, rows = ArbitraryCuts(rng, draws), []
    for number, (run, viewings) in enumerate(zip(runs, _trimmed(runs), strict=True)):
        means = {viewing: mean_speed(run.speed, viewing.frames(run.tr)) for viewing in viewings}
        if measured := [viewing for viewing, mean in means.items() if not np.isnan(mean)]:
            cuts.add(run.speed, run.tr, measured, run.task_seconds)
            rows += [(number, viewing.clip, viewing.number, means[viewing]) for viewing in measured]
    speeds = pd.DataFrame(rows, columns=["run", "trial_type", "viewing", "speed"])
    if speeds.empty:
        return ClipSpeeds(speeds, [], [], [])
    scales = pd.factorize(pd.Series([(run.participant, run.scale) for run in runs]))[0]
    labelled = speeds.assign(family=[runs[number].family for number in speeds["run"]], scale=scales[speeds["run"]])
    wide = labelled.pivot_table("speed", ["family", "scale"], ["trial_type", "viewing"]).sort_index(axis=1)
    overall = anova(wide.to_numpy(), wide.index.get_level_values("family").to_numpy(), rng, draws)
    deviations = wide.sub(wide.mean(axis=1), axis=0).mean().to_dict()
    return ClipSpeeds(
        speeds,
        [overall._replace(p=max(overall.p, cuts.any_difference_p(deviations)))] if overall else [],
        list(_pairs(wide, cuts)) if wide.shape[1] <= MOST_COMPARED else [],
        list(_declines(wide)),
    )


def confirmed(found: ClipSpeeds, check: ClipSpeeds) -> ClipSpeeds:
    """Return `found` with every p raised to that of the same test in `check`, or to 1 if their signs disagree."""

    def stricter(test: Test, other: Test) -> Test:
        return test._replace(p=1.0 if test.statistic * other.statistic < 0 else np.maximum(test.p, other.p))

    return ClipSpeeds(
        found.speeds, *(list(map(stricter, *both, strict=True)) for both in zip(found[1:], check[1:], strict=True))
    )
