"""Simulated cohorts in which the tests of trajectories have nothing to find."""

import numpy as np
from scipy.signal import lfilter

from bids_manifold.analyses import decoding, engagement, transitions
from bids_manifold.analyses.alignment import Viewing
from bids_manifold.analyses.boundaries import shared_change_p
from bids_manifold.analyses.consistency import consistency
from bids_manifold.analyses.dimensionality import average_dimensionality
from bids_manifold.analyses.trajectories import Panel, Track, mean_trajectory
from bids_manifold.cleaning import clean
from bids_manifold.inputs.blemishes import steady_frames
from bids_manifold.series import with_gaps

NULL_SAMPLES = 199
TR, FRAMES, FEATURES, BAND = 2, 240, 24, (0.01, 0.1)
CLIPS = [Viewing("a", 1, 20, 90), Viewing("b", 1, 130, 140), Viewing("c", 1, 290, 60), Viewing("a", 2, 370, 90)]
Outcomes = dict[str, np.ndarray]


def noise(rng: np.random.Generator, frames: int = FRAMES, count: int = FEATURES, memory: float = 0.6) -> np.ndarray:
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal((frames, count)), axis=0)


def _mixing(rng: np.random.Generator) -> np.ndarray:
    return np.eye(FEATURES) + rng.standard_normal((FEATURES, FEATURES)) / np.sqrt(FEATURES) / 2


def cleaned(series: np.ndarray, kept: np.ndarray | None = None, z_score: bool = True) -> np.ndarray:
    kept = steady_frames(series, np.ones(len(series), bool) if kept is None else kept)
    return with_gaps(clean(series, TR, kept, BAND, z_score=z_score).numpy(), kept)


def _tracks(flaw: str, rng: np.random.Generator, mixing: np.ndarray) -> list[Track]:
    """Autocorrelated features that share no time course between participants, through the real cleaning."""
    people = 6 if flaw.startswith("six") else 300 if "300 people" in flaw else 16
    tracks, pairs, sites = [], [_mixing(rng) for _ in range(max(people // 2, 8))], [_mixing(rng) for _ in range(2)]
    for number in range(people):
        kept = np.ones(170 if flaw == "a third cut short" and number % 3 == 0 else FRAMES, bool)
        if flaw.endswith("censored together") and number % 3:
            # As a break begins, as a clip begins, and within one.
            kept[56:61] = kept[146] = kept[100:112] = False
        if flaw.endswith("censored at random"):
            kept = rng.random(FRAMES) > 0.1
        series = noise(rng, len(kept)) @ mixing
        if flaw.startswith("twins"):
            series = series @ pairs[number // 2] @ sites[site := 2 * number // people]
            series[:, : 4 * site] = 0
        if flaw == "bright first frames":
            series[:3] += np.array([[60], [25], [12]]) * series.std(axis=0)
        tracks.append(Track.of(cleaned(series, kept), TR))
    return tracks


def speed_tests(
    speeds: list[np.ndarray], tr: float, clips: list[Viewing], onsets: list[float], rng: np.random.Generator
) -> Outcomes:
    """One run a participant. Besides each p, it gives the smallest q of the pairs and of the lags."""
    seconds = max(map(len, speeds)) * tr
    viewed = [engagement.ViewedRun(str(n), str(n), None, own, tr, clips, seconds) for n, own in enumerate(speeds)]
    found = engagement.compare_clips(viewed, rng)
    runs = [transitions.EventRun(str(number), own, tr, onsets, seconds) for number, own in enumerate(speeds)]
    lags = transitions.responses(runs, transitions.lags_until(25), rng, 999)
    outcomes = {
        "ANOVA": np.array([test.p for test in found.anova] or [np.nan]),
        "pairs": np.array([test.p for test in found.pairs]),
        "lags": lags["p"].to_numpy(),
        "any lag": np.array([lags["q"].min()]),
    }
    return outcomes | ({"decline": np.array([test.p for test in found.declines])} if clips is CLIPS else {})


def arbitrary_events(seconds: float, cuts: int, onsets: int, rng: np.random.Generator) -> tuple[list[Viewing], list]:
    """Clips that cover the run, in turn of random and of equal lengths, and onsets at random."""
    inner = (
        rng.uniform(0, seconds, cuts - 1)
        if rng.random() < 0.5
        else (np.arange(1, cuts) + rng.uniform(-0.4, 0.4)) * seconds / cuts
    )
    edges = np.array([0, *np.sort(inner), seconds])
    clips = [
        Viewing(f"cut{n}", 1, onset, length)
        for n, (onset, length) in enumerate(zip(edges, np.diff(edges), strict=False))
    ]
    return clips, sorted(rng.uniform(30, seconds - 55, onsets))


def _decoding_p(tasks: list[list[Track]]) -> float:
    fitted = np.arange(len(tasks[0])) % 2 == 0
    panels = list(map(Panel.of, tasks))
    axes = np.array([decoding.task_axes([panel.scaled_sum(fitted[panel.members])]) for panel in panels])
    shares, labels = [], []
    for task, tracks in enumerate(tasks):
        for participant in np.flatnonzero(~fitted):
            shares.append(decoding.variance_shares(tracks[participant], TR, axes))
            labels += [(participant, task)] * len(shares[-1])
    return decoding.decoding_test(decoding.decode(np.concatenate(shares), *np.transpose(labels))).p


def trajectories(flaw: str, rng: np.random.Generator) -> Outcomes:
    """16, 6 or 300 participants, each with two runs of 8 minutes; the first has four clips."""
    mixing = _mixing(rng)
    tracks = _tracks(flaw, rng, mixing)
    panel, tested = Panel.of(tracks), ~np.isnan(mean_trajectory(tracks, TR).even_speed)
    outcomes = {
        "dimensionality": np.array([average_dimensionality(panel, TR, rng, flips=NULL_SAMPLES, shifts=0).p]),
        "consistency": consistency(panel).p,
        "in a clip": consistency(Panel.of(tracks, CLIPS[0].frames(TR), 10)).p,
        "boundaries": np.nanmin(shared_change_p(tracks, tested, rng, NULL_SAMPLES), keepdims=True),
        **speed_tests([track.speed for track in tracks], TR, CLIPS, [each.onset for each in CLIPS], rng),
    }
    if flaw.startswith("twins"):  # a second task would need the same people
        return outcomes
    return outcomes | {"decoding": _decoding_p([tracks, _tracks("six" * flaw.startswith("six"), rng, mixing)])}


def shared_film(case: str, rng: np.random.Generator) -> Outcomes:
    """24 people see one film, whose pace waxes and wanes. Its clips and events are arbitrary."""
    frames = 2 * FRAMES
    pace = np.exp(0.4 * noise(rng, frames, 1, memory=0.97 if "slow" in case else 0.7))
    film = 1.5 * pace * noise(rng, frames, 4) @ rng.standard_normal((4, FEATURES)) / 2
    speeds = [Track.of(cleaned(film + noise(rng, frames)), TR).speed for _ in range(24)]
    return speed_tests(speeds, TR, *arbitrary_events(frames * TR, *((3, 2) if "few" in case else (10, 12)), rng), rng)


def repeated_clip(case: str, rng: np.random.Generator) -> Outcomes:
    """A clip is the same in two runs, of which the second has a stronger response to another clip.

    The encoder whitens. "regions" encodes the rescaled regions again, and "surface" scales the speed as theirs scales.
    """
    mixing, film, runs, checks = _mixing(rng), noise(rng, 80), [], []
    encoder = np.linalg.inv(mixing + 0.5) * np.linalg.norm(mixing + 0.5, axis=0)[:, None]
    responding = np.arange(FEATURES) < (FEATURES // 4 if "quarter" in case else FEATURES)
    others = [gain * noise(rng, 80) * responding for gain in (0.5, 2)]
    for person in map(str, range(16)):
        series = [noise(rng) @ (mixing + 0.5) for _ in others]
        for own, other in zip(series, others, strict=True):
            own[20:100] += film
            own[120:200] += other * own.std(axis=0)
        filtered = np.array([cleaned(own, z_score=False) for own in series])
        deviations = np.nanstd(filtered, axis=1)
        for number, gains in enumerate(engagement.common_gains(deviations)):
            regions = filtered[number] / deviations[number]
            speed = check = Track.of(regions * gains @ encoder, TR).speed
            if "surface" in case:
                speed, check = engagement.approximately_rescaled(Track.of(regions @ encoder, TR).speed, regions, gains)
            clips = [Viewing("film", number + 1, 40, 160)]
            runs.append(engagement.ViewedRun(person, person, None, speed, TR, clips, FRAMES * TR))
            checks.append(runs[-1]._replace(speed=check))
    found = engagement.confirmed(*(engagement.compare_clips(each, rng, 1) for each in (runs, checks)))
    return {"decline": np.array([test.p for test in found.declines])}


CASES = {
    trajectories: (
        "complete runs",
        "a third cut short",
        "two thirds censored together",
        "a tenth censored at random",
        "six people",
        "six, censored together",
        "twins, sites and lost regions",
        "bright first frames",
        "twins, sites and lost regions in 300 people, censored together",
    ),
    shared_film: ("a quick pace", "a slow pace", "a slow pace, few events"),
    repeated_clip: (
        "regions, all respond",
        "regions, a quarter respond",
        "surface, all respond",
        "surface, a quarter respond",
    ),
}
