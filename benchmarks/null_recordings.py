"""Null cohorts made of a finished study's real recordings, with labels, scores and events that are arbitrary."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from null_labels import EFFORT, Outcomes
from null_states import block_tests
from null_trajectories import arbitrary_events, speed_tests
from null_viewers import annotation_tests, viewer_tests
from scipy import stats
from scipy.special import expit

from bids_manifold.analyses.associations import associations
from bids_manifold.analyses.classification import Features, classify
from bids_manifold.analyses.clusters import find_clusters
from bids_manifold.analyses.comparisons import Comparison
from bids_manifold.analyses.consistency import consistency
from bids_manifold.analyses.design import MIN_PER_CLASS, Design
from bids_manifold.analyses.dimensionality import average_dimensionality
from bids_manifold.analyses.dynamics import run_dynamics
from bids_manifold.analyses.nuisance import regressors
from bids_manifold.analyses.patterns import NetworkPairs
from bids_manifold.analyses.regression import regress
from bids_manifold.analyses.trajectories import Panel, Track, inner_mean, mean_trajectory
from bids_manifold.group.cohort.cohort import gather_cohort
from bids_manifold.group.cohort.features import WindowFeatures
from bids_manifold.group.cohort.members import Exclusions, Member, grouped, spool_in
from bids_manifold.group.cohort.memo import Memo
from bids_manifold.group.cohort.nuisance import nuisance_table
from bids_manifold.group.cohort.phenotypes import Phenotypes
from bids_manifold.group.cohort.stimuli import Stimulus, read_stimuli
from bids_manifold.inputs.discovery import Dataset, find_runs
from bids_manifold.inputs.headings import family_column
from bids_manifold.inputs.participants import Participants
from bids_manifold.models.description import Description
from bids_manifold.preparation.failures import Failures
from bids_manifold.settings import Settings

_PEOPLE_DRAWN = 100
_FEWEST_FOR_LABELS = 40
_SHORTEST_FOR_BLOCKS = 1000


def _film(speeds: list[np.ndarray], tr: float, rng: np.random.Generator) -> Outcomes:
    seconds = max(map(len, speeds)) * tr
    return speed_tests(speeds, tr, *arbitrary_events(seconds, min(int(seconds // 100), 10), 12, rng), rng)


def _out_of_step(tracks: list[np.ndarray], tr: float, rng: np.random.Generator) -> Outcomes:
    """Rest runs that each start at a random moment of their first fifth, so that they can share nothing."""
    spare = min(map(len, tracks)) // 5
    chosen = [tracks[number][rng.integers(spare) :][: 4 * spare] for number in rng.permutation(len(tracks))[:16]]
    panel = Panel.of([Track.of(values, tr) for values in chosen])
    return {"dimensionality": average_dimensionality(panel, tr, rng, 39, 0).p, "consistency": consistency(panel).p}


def _labelled(windows: WindowFeatures, phenotypes: Phenotypes) -> Callable[[np.random.Generator], Outcomes]:
    """Labels that families share, and scores. Both follow the site, the TR, motion and the regions that a run lacks."""
    cohort, members, family_of = windows.cohort, windows.members, phenotypes.family_of
    nuisance, primary = nuisance_table(phenotypes, windows, members, ""), windows.embeddings[windows.stage.primary.name]
    features = {"embedding": primary, "wFNC": windows.baselines["regions"], "tangent": windows.baselines["tangent"]}
    people, families = (
        [each.participant for each in members],
        pd.factorize(pd.Series([family_of.get(each.participant, each.participant) for each in members]))[0],
    )
    sites = pd.factorize(pd.Series(phenotypes.sites(members)))[0]
    motion = stats.norm.ppf(pd.Series(phenotypes.motion(members)).rank().fillna(0) / (len(members) + 1))
    lacks_regions = np.array([cohort.empty_regions[each].any() for each in members])
    run = np.repeat(np.arange(len(members)), list(map(len, primary.values())))
    is_case = np.ones(len(run), bool)
    found = find_clusters(np.concatenate(list(primary.values())).astype(float), run, is_case, ~is_case, 3, 0)
    visits = pd.crosstab(run, found.assigned, normalize="index").to_numpy()

    means = {
        name: np.array([by_run[each].mean(axis=0) for each in members], float) for name, by_run in features.items()
    }
    pairs = NetworkPairs.of(windows.networks)
    by_pair = np.concatenate([pairs.of_windows(windows.unit_run(each)[None]) for each in members])
    blind = pd.DataFrame({"run": run, "onset": np.concatenate(windows.onsets), "cluster": found.assigned + 1})
    traits = means["embedding"][:, windows.states.shape[1] :]
    measures = np.hstack([visits, run_dynamics(blind, 3, windows.stage.settings["step"]), traits])

    def cohort_of(rng: np.random.Generator) -> Outcomes:
        leaning = (
            rng.standard_normal(sites.max() + 1)[sites] + 1.5 * np.nan_to_num(motion, neginf=0) + 2 * lacks_regions
        )
        first_of_family = np.unique(families, return_index=True)[1][families]
        labels = (rng.random(len(members)) < expit(leaning - np.median(leaning)))[first_of_family]
        rows = np.flatnonzero(rng.random(len(members))[first_of_family] < _PEOPLE_DRAWN / len(set(people)))
        runs = pd.DataFrame({"participant": people, "label": labels, "family": families, "site": sites}).iloc[rows]
        assert runs.groupby("label")["family"].nunique().min() >= MIN_PER_CLASS
        design, outcomes = Design.of(runs, nuisance.iloc[rows]), {}
        for name, by_run in features.items():
            arrays = [by_run[members[row]] for row in rows]
            stacked = Features(np.concatenate(arrays), np.repeat(np.arange(len(rows)), list(map(len, arrays))))
            outcomes[name] = classify(design, stacked, int(rng.integers(2**32)), **EFFORT).p
        scores = leaning + (1 + sites / 2) * rng.exponential(size=len(members))[first_of_family]
        columns = np.column_stack([visits[rows], scores[rows], regressors(design.nuisance, len(set(families[rows])))])
        units = pd.DataFrame(columns).groupby(families[rows]).mean().to_numpy()
        p = [test.p for own in units[:, :3].T for test in associations(own, units[:, 3], units[:, 4:])]
        groups = Comparison.of(runs, nuisance.iloc[rows], int(rng.integers(2**32)))
        scored = Comparison.of(runs.assign(label=scores[rows]), nuisance.iloc[rows], groups.seed)
        for name, values in ("contrasts", measures), ("pairs of networks", by_pair):
            tests = groups.test(values[rows])
            outcomes |= {name: tests["p"], f"any of the {name}": tests["p_fwe"].min()}
        for name in ("embedding", "tangent"):
            outcomes[f"score from {name}"] = regress(scored, [scored.outcomes(means[name][rows])])[1].p
        return outcomes | {"associations": np.array(p)}

    return cohort_of


def _viewers(stimulus: Stimulus, tracks: list[Track], phenotypes: Phenotypes, rng: np.random.Generator) -> Outcomes:
    """Arbitrary annotations of a real film, and arbitrary labels and scores that relatives share."""
    people = stimulus.participants
    families = pd.factorize(pd.Series([phenotypes.family_of.get(label, label) for label in people]))[0]
    labels, scores = rng.permutation(families.max() + 1)[families] % 2 == 0, rng.exponential(size=len(people))[families]
    runs = pd.DataFrame({"participant": people, "family": families, "label": labels})
    outcomes = viewer_tests(tracks, runs, runs[[]], scores, stimulus.tr, int(rng.integers(2**32)))
    tests = annotation_tests(
        inner_mean(tracks, stimulus.frames), mean_trajectory(tracks, stimulus.tr).even_speed, stimulus.tr, rng
    )
    return outcomes | {f"annotations: {name}": p for name, p in tests.items()}


def _in_blocks(windows: WindowFeatures, members: list[Member], rng: np.random.Generator) -> Outcomes:
    """Everyone who saw one film has the same arbitrary blocks, whose types take turns or come in a random order."""
    states = [windows.states[windows.run_of_window == windows.members.index(member)] for member in members]
    return block_tests(states, windows.stage.settings["window"], windows.stage.settings["step"], rng)


@contextmanager
def finished_cohort(root: Path, output: Path) -> Iterator[tuple[Dataset, WindowFeatures, Phenotypes]]:
    settings = Settings()
    with spool_in(output) as spool, tempfile.TemporaryDirectory() as scratch:
        description = Description.read(output / "model")
        table = Participants.of(dataset := find_runs(root, settings))
        cohort = gather_cohort(dataset, output, description, settings, table, None, Failures(), spool)
        family_of = table.column(family) if (family := family_column(None, table.headings)) else {}
        phenotypes = Phenotypes(cohort, table, family_of, target=(), case=None, nuisance=(), family=family)
        yield dataset, WindowFeatures(cohort, None, Memo(Path(scratch) / "baselines.npz", "", True), seed=0), phenotypes


@contextmanager
def real_cohorts(root: Path, output: Path) -> Iterator[dict[str, Callable[[np.random.Generator], Outcomes]]]:
    with finished_cohort(root, output) as (dataset, windows, phenotypes):
        cohort, cohorts = windows.cohort, {}
        for stimulus in read_stimuli(
            cohort, dataset, Exclusions(), stimulus_by=Settings().stimulus_by, join=()
        ).averaged:
            tracks = list(stimulus.tracks())
            cohorts[stimulus.name] = (
                partial(_out_of_step, [track.values for track in tracks], stimulus.tr)
                if stimulus.is_rest
                else partial(_film, [track.speed for track in tracks], stimulus.tr)
            )
            if not stimulus.is_rest:
                cohorts[f"viewers of {stimulus.name}"] = partial(_viewers, stimulus, tracks, phenotypes)
        for task, members in grouped((member.task, member) for member in windows.members).items():
            if min(member.frames * member.tr for member in members) >= _SHORTEST_FOR_BLOCKS:
                cohorts[f"blocks in {task}"] = partial(_in_blocks, windows, members)
        has_labels = len(cohort.participants) >= _FEWEST_FOR_LABELS
        yield cohorts | ({"labels": _labelled(windows, phenotypes)} if has_labels else {})
