"""This module offers the group level's analyses of trajectories for arrays that the user brings."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from bids_manifold.analyses import (
    annotations,
    dimensionality,
    engagement,
    identification,
    similarity,
    subspaces,
    transitions,
)
from bids_manifold.analyses.boundaries import Boundary, find_boundaries, match_boundaries
from bids_manifold.analyses.consistency import consistency
from bids_manifold.analyses.decoding import TaskStimulus, task_decoding
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.individuals import Individual
from bids_manifold.analyses.maps import tsne
from bids_manifold.analyses.retest import retest
from bids_manifold.analyses.tables import by_component, tests_table, with_q
from bids_manifold.analyses.trajectories import (
    MeanTrajectory,
    Panel,
    Track,
    inner_mean,
    leading_axes,
    mean_trajectory,
    padded,
)
from bids_manifold.analyses.trajectory_differences import FEWEST_IN_A_GROUP, between_conditions, between_groups
from bids_manifold.api.people import Column, by_run, checked_comparison, described_runs, scored_comparison
from bids_manifold.api.plots import drawn
from bids_manifold.api.runs import alike_arrays, as_floats, checked_tr
from bids_manifold.api.trajectory_results import Annotated, Compared
from bids_manifold.console import abbreviated
from bids_manifold.derivatives.group import mean_as_table
from bids_manifold.errors import DataError, UnsupportedAnalysisError
from bids_manifold.group.cohort.clips import RunClips, is_long_stimulus, numbered_viewings
from bids_manifold.inputs.event_names import names_a_pause
from bids_manifold.inputs.events import Event
from bids_manifold.reports.result_figures import COMPONENTS_COMPARED, plot_mean
from bids_manifold.series import sampled_means
from bids_manifold.settings import CleaningSettings


class Trajectories:
    """This holds each participant's response to one stimulus, for the group level's analyses of them.

    The results have the columns of the group level's tables.

    Parameters
    ----------
    participants : list of arrays or DataFrames
        Each participant's frames × latents, in step with the others. A row of NaN is a censored frame.
    tr : float
        The repetition time in seconds.
    seed : int
        For the nulls and for t-SNE.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> response = rng.standard_normal((150, 6)) * [3, 2, 0, 0, 0, 0]
    >>> movie = bids_manifold.Trajectories(response + rng.standard_normal((20, 150, 6)), tr=2)
    >>> again = bids_manifold.Trajectories(response + rng.standard_normal((20, 150, 6)), tr=2)
    >>> rest = bids_manifold.Trajectories(rng.standard_normal((20, 150, 6)), tr=2)
    """

    def __init__(self, participants: Sequence[ArrayLike], tr: float, seed: int = 42) -> None:
        arrays = alike_arrays(participants, "participants", "frames × the same latents", np.float32)
        if len(arrays) < 2:
            raise DataError("Expected two or more participants. Give a list with each one's frames × latents.")
        for number, latents in enumerate(arrays):
            if not ((whole := np.isfinite(latents).all(axis=1)).any() and np.isnan(latents[~whole]).all()):
                raise DataError(
                    f"Participant {number}: a frame must be all finite or all NaN, and some finite. Set the whole row "
                    "of a frame with a gap to NaN, or leave the participant out."
                )
        tr = checked_tr(tr)
        self.tr, self._seed, self._tracks = tr, seed, [Track.of(latents, tr) for latents in arrays]
        self._seconds = max(map(len, arrays)) * self.tr

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    @cached_property
    def _mean(self) -> MeanTrajectory:
        return mean_trajectory(self._tracks, self.tr)

    def _check_alike(self, other: Trajectories, paired: bool = True) -> None:
        if not isinstance(other, Trajectories):
            raise DataError("Expected other Trajectories. Wrap the arrays: Trajectories(participants, tr).")
        if other._mean.mean.shape[1] != self._mean.mean.shape[1]:
            raise DataError("The two have different numbers of latents. Encode both with one model.")
        if paired and len(other._tracks) != len(self._tracks):
            raise DataError(
                f"The two have {len(self._tracks)} and {len(other._tracks)} participants. Keep only those who are in "
                "both, in the same order."
            )

    def _check_same_tr(self, other: Trajectories) -> None:
        if other.tr != self.tr:
            raise DataError(f"The two have different TRs, {self.tr:g} and {other.tr:g} s. Resample one to the other's.")

    def _times(self, onsets: Sequence[float]) -> list[float]:
        times = np.atleast_1d(as_floats(onsets, "`onsets`", float))
        if times.ndim != 1 or not np.isfinite(times).all() or not ((times >= 0) & (times < self._seconds)).any():
            raise DataError(f"Give the onsets as a list of seconds within the run, which lasts {self._seconds:g} s.")
        return times.tolist()

    def _leading_axes(self, count: int) -> np.ndarray:
        """Return the mean's principal axes, which `consistency` numbers too."""
        panel = Panel.of(self._tracks)
        return leading_axes(panel.scaled_sum(), min(count, panel.components))

    def plot(self) -> Figure:
        """Draw the mean trajectory's leading components and its speed, with its boundaries, as the report does.

        Examples
        --------
        >>> figure = movie.plot()
        """
        mean, frames = self._mean, (self.boundaries()["onset"].to_numpy(float) / self.tr).round().astype(int)
        components = (mean.mean - np.nanmean(mean.mean, axis=0)) @ self._leading_axes(3)
        return drawn(plot_mean, "", self.tr, components, mean.even_speed, mean.participants, frames, ())

    def mean(self) -> pd.DataFrame:
        """Return the mean trajectory, with its speed and the number of participants at each frame.

        Examples
        --------
        >>> len(movie.mean())
        150
        """
        mean = self._mean
        return mean_as_table(np.arange(len(mean.mean)) * self.tr, mean.participants, mean.speed, mean.mean)

    def dimensionality(self) -> pd.Series:
        """Return how many components explain 90% of the variance in `individual` runs and in their `average`.

        `null_mean` and `p` compare the average's count with its null.

        Examples
        --------
        >>> counts = movie.dimensionality()
        """
        average, null, p = dimensionality.average_dimensionality(Panel.of(self._tracks), self.tr, self._rng())
        covariances = dimensionality.individual_covariance(self._tracks)[0], average
        counts = map(dimensionality.components, map(dimensionality.variance_curve, covariances))
        return pd.Series([*counts, null.mean(), p], ["individual", "average", "null_mean", "p"])

    def consistency(self) -> pd.DataFrame:
        """Return how well the participants agree along each component of their mean.

        Examples
        --------
        >>> bool(movie.consistency().loc[1, "r"] > 0.9)
        True
        """
        return with_q(by_component(consistency(Panel.of(self._tracks))._asdict())).set_index("component")

    def boundaries(self) -> pd.DataFrame:
        """Return the moments at which the mean trajectory's speed peaks above its surroundings.

        Examples
        --------
        >>> onsets = movie.boundaries()["onset"]
        """
        found = find_boundaries(self._tracks, self._mean.even_speed, self.tr, self._rng())
        return pd.DataFrame(found, columns=Boundary._fields)

    def boundary_match(self, onsets: Sequence[float]) -> pd.Series:
        """Return how many of these annotated times a boundary follows, and the p of that against shifted times.

        Parameters
        ----------
        onsets : sequence of float
            In seconds from the first frame.

        Examples
        --------
        >>> match = movie.boundary_match([90, 160, 210])
        """
        searched = ~np.isnan(self._mean.even_speed)
        match = match_boundaries(self.boundaries()["onset"].to_numpy(float), self._times(onsets), searched, self.tr)
        return pd.Series(match._asdict())

    def annotations(
        self,
        values: ArrayLike,
        *,
        sampling_frequency: float | None = None,
        start_time: float = 0,
        band: tuple[float, float] | None = CleaningSettings().band,
    ) -> Annotated:
        """Relate each annotation, and all together, to the mean trajectory and to its speed. Return `Annotated`.

        Parameters
        ----------
        values : array or DataFrame
            Samples × annotations, with NaN for a missing value.
        sampling_frequency : float, optional
            In Hz. Without it, there is a sample for each frame.
        start_time : float
            The seconds from the first frame to the first sample.
        band : pair of float, or None
            The frequencies that the runs were filtered to, in Hz.

        Examples
        --------
        >>> annotated = movie.annotations(pd.DataFrame({"loudness": rng.standard_normal(3000)}), sampling_frequency=10)
        """
        table = pd.DataFrame(values).rename(columns=str)
        samples = as_floats(table, "`values`", float)
        if not table.columns.is_unique:
            raise DataError("Two annotations have the same name. Rename one.")
        if sampling_frequency is not None and not sampling_frequency > 0:
            raise DataError(f"sampling_frequency={sampling_frequency} is not above 0. Give the samples in a second.")
        times = np.arange(len(self._mean.mean)) * self.tr
        by_frame = sampled_means(samples, sampling_frequency or 1 / self.tr, start_time, times, self.tr)
        tests, directions, notes = annotations.relate(
            inner_mean(self._tracks, len(times)),
            self._mean.even_speed,
            pd.DataFrame(by_frame, columns=table.columns),
            {"all": list(table.columns)},
            self.tr,
            band,
            self._rng(),
        )
        if sampling_frequency is None and len(table) > len(times):
            notes.append(
                f"Only the first {len(times):,} of {len(table):,} samples were used, one for each frame. If they were "
                "taken at another rate, give sampling_frequency=."
            )
        return Annotated(with_q(tests), directions, notes)

    def individuals(self) -> pd.DataFrame:
        """Return each participant's consistency with the others, speed and dimensionality.

        Examples
        --------
        >>> len(movie.individuals())
        20
        """
        panel = Panel.of(self._tracks)
        axes = leading_axes(panel.scaled_sum(), panel.components)
        rows = {
            number: Individual(panel, row, self._tracks[number], axes).measures()
            for row, number in enumerate(panel.members)
        }
        return pd.DataFrame({number: row for number, row in rows.items() if row}).T.reindex(range(len(self._tracks)))

    def _people(self, sites: Column, families: Column, nuisance: ArrayLike | None) -> tuple[pd.DataFrame, pd.DataFrame]:
        return described_runs(np.arange(len(self._tracks)), sites, families, nuisance)

    def compare(
        self,
        groups: Sequence[Any] | Trajectories,
        *,
        sites: Column = None,
        families: Column = None,
        nuisance: ArrayLike | None = None,
    ) -> Compared:
        """Test whether two groups differ in consistency, speed or subspace, and when they part. Return `Compared`.

        Parameters
        ----------
        groups : sequence or Trajectories
            Each participant's label, and the estimates are the later in sorted order less the earlier. Or the same
            people in another condition, in the same order, and the estimates are this one less that one.
        sites, families, nuisance : optional
            As for `contrast`, with a value or row for each participant.

        Examples
        --------
        >>> compared = movie.compare(["child", "adult"] * 10)
        """
        runs, columns = self._people(sites, families, nuisance)
        if isinstance(groups, Trajectories):
            self._check_alike(groups)
            self._check_same_tr(groups)
            if sites is not None or nuisance is not None:
                raise DataError(
                    "Each person is compared with themselves, which needs no sites= or nuisance=. Drop them."
                )
            if (count := runs["family"].nunique()) < FEWEST_IN_A_GROUP:
                raise DataError(f"Expected at least {FEWEST_IN_A_GROUP} unrelated participants, not {count}.")
            both = pd.concat([runs.assign(side=side) for side in (True, False)], ignore_index=True)
            comparison, means = checked_comparison(both, both[[]], self._seed), {"this": self, "other": groups}
            found = between_conditions(self._tracks, groups._tracks, comparison, self.tr, is_one_timeline=True)
        else:
            levels, codes = np.unique(by_run(groups, "groups", len(runs)), return_inverse=True)
            sizes = runs.groupby(codes)["family"].nunique()
            if len(levels) != 2 or sizes.min() < FEWEST_IN_A_GROUP:
                raise DataError(
                    f"Expected two groups, each with {FEWEST_IN_A_GROUP} unrelated participants, but they have "
                    f"{abbreviated(f'{levels[code]}: {size}' for code, size in sizes.items())}. Compare two groups "
                    "of that size at a time, or for a score, use `similarity`."
                )
            found = between_groups(
                self._tracks, checked_comparison(runs.assign(label=codes == 1), columns, self._seed), self.tr
            )
            means = {
                levels.tolist()[code]: Trajectories(
                    [self._tracks[row].values for row in np.flatnonzero(codes == code)], self.tr
                )
                for code in (1, 0)
            }
        tests = with_q(found.tests).set_index("measure")
        result = Compared(tests, found.partings, {level: side.mean() for level, side in means.items()})
        axes = self._leading_axes(COMPONENTS_COMPARED)
        result._courses = [(str(level), side._mean.mean @ axes) for level, side in means.items()]
        result._tr, result._distance = self.tr, found.distance
        return result

    def similarity(
        self,
        scores: Sequence[float] | None = None,
        *,
        sites: Column = None,
        families: Column = None,
        nuisance: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Test whether people with similar scores have similar trajectories, and whether relatives do.

        Parameters
        ----------
        scores : sequence of float, optional
            Each participant's score.
        sites, families, nuisance : optional
            As for `contrast`, with a value or row for each participant. With `families`, relatives are tested too.

        Examples
        --------
        >>> tests = movie.similarity(rng.uniform(20, 60, 20))
        """
        (runs, columns), tables = self._people(sites, families, nuisance), []
        correlations = similarity.similarities(self._tracks)
        if scores is not None:
            tables.append(
                similarity.score_similarity(correlations, scored_comparison(runs, columns, scores, self._seed))
            )
        if families is not None:
            everyone = Design.of(runs.assign(family=runs["participant"], label=False), columns)
            with suppress(UnsupportedAnalysisError) if tables else nullcontext():
                tables.append(
                    similarity.family_similarity(correlations, everyone, runs["family"].to_numpy(), self._seed)
                )
        if not tables:
            raise DataError("Give scores, families= or both.")
        return with_q(pd.concat(tables)).set_index("model")

    def engagement(self, clips: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the mean speeds, as participants × (clip, viewing), and their tests.

        Parameters
        ----------
        clips : DataFrame
            Events with onset, duration and trial_type. Pauses and brief events are no clips, and two rows show one
            clip if they have one name and one length.

        Examples
        --------
        >>> clips = pd.DataFrame({"onset": [40, 160], "duration": 100, "trial_type": ["forest", "city"]})
        >>> speeds, tests = movie.engagement(clips)
        """
        needed = ["onset", "duration", "trial_type"]
        if not isinstance(clips, pd.DataFrame) or not set(needed) <= set(clips.columns):
            raise DataError("Give the clips as a DataFrame with onset, duration and trial_type, as in an events.tsv.")
        rows = clips.sort_values("onset")[needed].itertuples(index=False)
        events = (Event(onset, seconds, str(name), is_pause=names_a_pause(str(name))) for onset, seconds, name in rows)
        (viewings,) = numbered_viewings([RunClips(list(filter(is_long_stimulus, events)))])
        if not viewings:
            raise DataError("None of the events is long enough to be a clip. For brief events, use `transitions`.")
        runs = [
            engagement.ViewedRun(str(number), str(number), None, track.speed, self.tr, viewings, self._seconds)
            for number, track in enumerate(self._tracks)
        ]
        measured, *families = engagement.compare_clips(runs, self._rng())
        columns = pd.MultiIndex.from_tuples([viewing[:2] for viewing in viewings], names=["trial_type", "viewing"])
        speeds = measured.pivot(index="run", columns=["trial_type", "viewing"], values="speed")
        speeds = speeds.reindex(index=pd.RangeIndex(len(runs)), columns=columns.sort_values()).astype(float)
        return speeds, tests_table(*families)

    def transitions(self, onsets: Sequence[float], seconds: float = transitions.SECONDS_AFTER_ONSET) -> pd.DataFrame:
        """Return the change of speed at each second after `onsets`. Its p also compares with shifted onsets.

        Parameters
        ----------
        onsets : sequence of float
            In seconds from the first frame.
        seconds : float
            How long to follow the speed after each.

        Examples
        --------
        >>> changes = movie.transitions([90, 160], seconds=10)
        """
        times, lags = self._times(onsets), transitions.lags_until(seconds)
        runs = [
            transitions.EventRun(str(number), track.speed, self.tr, times, self._seconds)
            for number, track in enumerate(self._tracks)
        ]
        group_z = transitions.group_speed_z([(self._mean.even_speed, self.tr, times)], lags)
        return transitions.responses(runs, lags, self._rng()).assign(group_speed_z=group_z)

    def map(self) -> np.ndarray:
        """Return a t-SNE map of the mean trajectory as frames × 2, without the frames that no one has.

        Examples
        --------
        >>> movie.map().shape
        (150, 2)
        """
        return tsne(self._mean.mean[self._mean.participants > 0], self._seed, perplexity=50)

    def retest(self, other: Trajectories) -> pd.DataFrame:
        """Return the agreement with a second viewing along each component.

        Parameters
        ----------
        other : Trajectories
            The same participants' second viewing, in the same order and at the same TR.

        Examples
        --------
        >>> agreement = movie.retest(again)
        """
        self._check_alike(other)
        self._check_same_tr(other)
        length, viewings = min(len(self._mean.mean), len(other._mean.mean)), (self._tracks, other._tracks)
        first, second = ([padded(track.inner_values, length) for track in tracks] for tracks in viewings)
        return by_component(retest(first, second, self._rng())._asdict()).set_index("component")

    def overlap(self, other: Trajectories) -> pd.Series:
        """Return the sizes of the two means' subspaces, their overlap, and the overlap that chance gives.

        Parameters
        ----------
        other : Trajectories
            Another stimulus, whose participants may be others.

        Examples
        --------
        >>> overlap = movie.overlap(rest)
        """
        self._check_alike(other, paired=False)
        first, second = (subspaces.Subspace.of(Panel.of(task._tracks), self._rng()) for task in (self, other))
        return pd.Series(subspaces.overlap(first, second), ["size_a", "size_b", "overlap", "null_mean"])

    def _signatures(self) -> np.ndarray:
        if short := sorted(set(range(len(self._tracks))) - set(Panel.of(self._tracks).members)):
            positions = abbreviated(map(str, short))
            raise DataError(f"The participants at positions {positions} have too few frames. Leave them out of both.")
        return np.array([identification.signature(track.values[track.inner]) for track in self._tracks])

    def identification(self, other: Trajectories) -> float:
        """Return the share of participants whose run here is more like their run in `other` than anyone else's is.

        Parameters
        ----------
        other : Trajectories
            The same participants in another run, in the same order.

        Examples
        --------
        >>> accuracy = movie.identification(rest)
        """
        self._check_alike(other)
        return identification.accuracy(self._signatures(), other._signatures())

    @staticmethod
    def decoding(tasks: Mapping[str, Trajectories]) -> tuple[pd.DataFrame, float]:
        """Return how often a minute of a held-out participant is assigned to its task, and the p of that.

        Parameters
        ----------
        tasks : dict of str to Trajectories
            Two or more tasks, with the same participants in the same order. They count as unrelated.

        Examples
        --------
        >>> accuracies, p = bids_manifold.Trajectories.decoding({"movie": movie, "rest": rest})
        """
        if not isinstance(tasks, Mapping) or sum(isinstance(task, Trajectories) for task in tasks.values()) < 2:
            raise DataError('Give two or more Trajectories by name, as in {"movie": movie, "rest": rest}.')
        first, stimuli, rows = next(iter(tasks.values())), [], []
        for name, task in tasks.items():
            first._check_alike(task)
            stimuli.append(TaskStimulus(name, list(map(str, range(len(task._tracks)))), task._tracks))
            rows += [(label, label, name, task.tr) for label in stimuli[-1].participants]
        runs = pd.DataFrame(rows, columns=["participant", "family", "task", "tr"])
        tracks = [track for stimulus in stimuli for track in stimulus.tracks]
        table, test = task_decoding(stimuli, runs, tracks, first._rng())
        return table, test.p
