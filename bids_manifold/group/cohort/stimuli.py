"""This module decides which runs are averaged frame by frame, and on what timeline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from bids_manifold.analyses import trajectories
from bids_manifold.analyses.alignment import Schedule, Viewing, nearest_frame, timeline
from bids_manifold.analyses.stacks import MOST_BUNDLES, Lazy
from bids_manifold.analyses.trajectories import COMPONENTS, MARGIN_SECONDS, MeanTrajectory, Panel, Track, leading_axes
from bids_manifold.console import abbreviated
from bids_manifold.errors import DataError, UnsupportedAnalysisError, UsageError
from bids_manifold.group.cohort.clips import RunClips, numbered_viewings, with_names
from bids_manifold.group.cohort.cohort import Cohort, failure_reason
from bids_manifold.group.cohort.designs import Events, Span, find_designs, run_seconds
from bids_manifold.group.cohort.members import Exclusions, Member, Tracks, grouped
from bids_manifold.group.cohort.orders import Order, commonest
from bids_manifold.group.cohort.versions import versions
from bids_manifold.inputs import hcp_movies
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.events import SHORTEST_CLIP, Event, events_and_pauses, read_events, without_pauses
from bids_manifold.inputs.run import Run, is_rest, natural_order, stimulus_names
from bids_manifold.reports.references import INTRINSIC_MANIFOLD

NEEDS_EVENTS = "in an events.tsv beside the runs or in the raw dataset (--source-dir)"
# With fewer events than this, a few self-paced participants will keep the same pace by chance.
_BEYOND_CHANCE = 10
_NO_EVENTS = "has no events, and the other participants' differ"
_OTHER_CLIPS = "it does not show the clips that other participants saw"
_OTHER_EVENTS = f"its events differ from the other participants', and have no clips of {SHORTEST_CLIP} s to align by"


@dataclass(frozen=True, eq=False)
class Stimulus:
    """A stimulus gathers the runs that showed the same thing at one TR, and puts them on one timeline."""

    name: str
    tr: float
    members: list[Member]
    frames: int
    # These runs are averaged. Each maps to its frame at every frame of the timeline, or to None if it is in step.
    sources: dict[Member, np.ndarray | None]
    events: tuple[Event, ...]  # The events and the viewings are timed on the timeline.
    viewings: tuple[Viewing, ...]
    latents: Tracks

    @property
    def task(self) -> str:
        return self.members[0].task

    @property
    def is_rest(self) -> bool:
        return is_rest(self.task)

    @cached_property
    def start_time(self) -> float:
        """Return the time of the timeline's first frame. Its events and viewings count from that frame."""
        return float(np.median([member.record.start_time for member in self.sources]))

    @cached_property
    def participants(self) -> list[str]:
        """Return the participants who are averaged."""
        return sorted(self._runs)

    @cached_property
    def _runs(self) -> dict[str, list[Member]]:
        return grouped((member.participant, member) for member in self.sources)

    def has_timeline_of(self, other: Stimulus) -> bool:
        """Tell whether the two can be compared frame by frame, having the same events and nearly one length."""
        times = [np.array([event[:2] for event in each.events]) for each in (self, other)]
        has_same_events = times[0].shape == times[1].shape and np.allclose(times[0], times[1], atol=self.tr)
        return has_same_events and abs(self.frames - other.frames) <= 0.05 * self.frames

    def track_of(self, member: Member) -> Track:
        """Return one run's track on the timeline."""
        track, frames = self.latents[member], self.sources[member]
        return track.resized(self.frames) if frames is None else track.rearranged(frames)

    def track(self, participant: str) -> Track:
        """Return the mean of the participant's runs on the timeline. It is all NaN for someone who has none."""
        if participant not in self._runs:
            return self.latents[self.members[0]].rearranged(np.full(self.frames, -1))
        return trajectories.merged(list(map(self.track_of, self._runs[participant])))

    def tracks(self) -> Sequence[Track]:
        """Return a track for each of `participants`. A track is read only when it is asked for."""
        return Lazy(lambda number: self.track(self.participants[number]), len(self.participants))

    @cached_property
    def mean(self) -> MeanTrajectory:
        return trajectories.mean_trajectory(self.tracks(), self.tr)

    @cached_property
    def axes(self) -> np.ndarray:
        """Return the mean's principal axes as latents × components. All figures and maps use the same ones."""
        try:
            rows = Panel.of(self.tracks()).scaled_sum()
        except UnsupportedAnalysisError:  # The runs are too short to have their ends left out.
            rows = self.mean.mean[self.mean.participants > 0]
            rows = rows - rows.mean(axis=0)
        return leading_axes(rows, min(COMPONENTS, rows.shape[1]))

    def components(self, count: int) -> np.ndarray:
        """Return the centred mean along its leading components. A frame that no one has is NaN."""
        mean = self.mean.mean
        return (mean - mean[self.mean.participants > 0].mean(axis=0)) @ self.axes[:, :count]


@dataclass(frozen=True, eq=False)
class Joined(Stimulus):
    """The stimulus `all` puts several stimuli one after the other."""

    parts: Sequence[Stimulus] = ()

    @classmethod
    def of(cls, parts: Sequence[Stimulus]) -> Joined:
        tr, frames, events, viewings = parts[0].tr, 0, list[Event](), list[Viewing]()
        for part in parts:
            events += [event._replace(onset=event.onset + frames * tr) for event in part.events]
            viewings += [viewing._replace(onset=viewing.onset + frames * tr) for viewing in part.viewings]
            frames += part.frames
        members = [member for part in parts for member in part.members]
        sources = dict.fromkeys(member for part in parts for member in part.sources)
        return cls("all", tr, members, frames, sources, tuple(events), tuple(viewings), parts[0].latents, parts)

    def track(self, participant: str) -> Track:
        return trajectories.joined([part.track(participant) for part in self.parts])


def _is_named(stimulus: Stimulus, name: str) -> bool:
    return name.casefold() in map(str.casefold, (stimulus.name, stimulus.task, f"task-{stimulus.task}"))


def _parts_to_join(averaged: Sequence[Stimulus], names: Sequence[str]) -> list[Stimulus]:
    """Return the stimuli that --join names. The default is HCP's movies, or else all but rest, at the commonest TR."""
    if not names:
        tasks = [stimulus for stimulus in averaged if not stimulus.is_rest]
        tasks = [stimulus for stimulus in tasks if stimulus.task.lower() in hcp_movies.TASKS] or tasks
        return max(grouped((stimulus.tr, stimulus) for stimulus in tasks).values(), key=len, default=[])
    if absent := [name for name in names if not any(_is_named(stimulus, name) for stimulus in averaged)]:
        known = abbreviated((stimulus.name for stimulus in averaged), 20) or "none"
        raise UsageError(
            f"--join {abbreviated(absent)}: is no stimulus of two or more participants. They are: {known}."
        )
    parts = list(dict.fromkeys(stimulus for name in names for stimulus in averaged if _is_named(stimulus, name)))
    if len({part.tr for part in parts}) > 1:
        listed = abbreviated(part.name for part in parts)
        raise UsageError(f"--join: the TRs of {listed} differ. Name stimuli of one TR.")
    return parts


def _by_stimulus(members: Sequence[Member], names: Mapping[Run, str]) -> Iterator[tuple[str, list[Member]]]:
    """Yield each stimulus's name and runs. One that was acquired at several TRs is split by a `tr` entity."""
    by_name = grouped((names[member.run], member) for member in members)
    for name in sorted(by_name, key=natural_order):
        by_tr = grouped((round(member.tr * 1000), member) for member in by_name[name])
        for milliseconds in sorted(by_tr):
            yield f"{name}_tr-{milliseconds}ms" if len(by_tr) > 1 else name, by_tr[milliseconds]


def _without_unshared(frames: np.ndarray, spans: Sequence[Span], viewings: Sequence[Viewing], tr: float) -> np.ndarray:
    """Return a run's `frames`, with -1 for those that lie in one of `spans` and in no clip."""
    dropped = np.zeros(len(frames), bool)
    for start, stop in spans:
        dropped |= (frames * tr >= start) & (frames * tr < stop)
    for shown in (viewing.frames(tr) for viewing in viewings):
        dropped &= (frames < shown.start) | (frames >= shown.stop)
    return np.where(dropped, -1, frames)


class Stimuli:
    """This holds every run's events, viewings and latents, and the stimuli that the runs make.

    `separate` lists all the stimuli, `averaged` those of two or more participants, and `joined` is the stimulus `all`.
    """

    def __init__(
        self, events: Events, names: Mapping[Run, str], latents: Tracks, join: Sequence[str], exclusions: Exclusions
    ) -> None:
        self.latents, self._exclusions = latents, exclusions
        events = with_names(events)
        self.events = {member: without_pauses(rows) for member, rows in events.items()}
        self._designs = find_designs(events)
        clips = [RunClips.of(member, self._designs[member].clips) for member in events]
        self.viewings = dict(zip(events, numbered_viewings(clips), strict=True))
        by_stimulus = _by_stimulus(list(events), names)
        self.separate = [stimulus for name, members in by_stimulus for stimulus in self._versions(name, members)]
        self.averaged = [stimulus for stimulus in self.separate if len(stimulus.participants) > 1]
        parts = _parts_to_join(self.averaged, join)
        self.joined = Joined.of(parts) if len(parts) > 1 else None

    def _leave_out(self, members: Sequence[Member], reason: str) -> None:
        self._exclusions.add(members, "average trajectory", reason)

    def _order(self, member: Member) -> Order:
        """Return the order of the run's clips, since responses between them may differ, or else that of its events."""
        if self.viewings[member]:
            return Order.of_clips(self.viewings[member], run_seconds(member))
        return Order.of_events(self.events[member], run_seconds(member))

    def _versions(self, name: str, members: list[Member]) -> list[Stimulus]:
        """Return one stimulus, or one for each version where groups of participants were shown different clips."""
        found = versions({member: self.viewings[member] for member in members if self.viewings[member]})
        placed = {member for runs in found.values() for member in runs}
        if len(found) > 1:
            strays = [member for member in members if member not in placed]
            stimuli = [self._stimulus(f"{name}_stim-{label}", runs) for label, runs in found.items()]
        else:
            strays = [member for member in members if found and self.viewings[member] and member not in placed]
            stimuli = [self._stimulus(name, [member for member in members if member not in strays], len(strays))]
        self._leave_out([member for member in strays if self.events[member]], _OTHER_CLIPS)
        self._leave_out([member for member in strays if not self.events[member]], _NO_EVENTS)
        # A run that is in no mean still counts in the analyses of individuals.
        return [replace(stimuli[0], members=[*stimuli[0].members, *strays]), *stimuli[1:]]

    def _stimulus(self, name: str, members: list[Member], strays: int = 0) -> Stimulus:
        """Put the runs on the timeline of the commonest order, and leave out those that cannot be put there.

        A run is in step as it is, is delayed as a whole, or is rearranged clip by clip. `strays` counts the further
        runs that were already left out for showing other clips.
        """
        tr, orders = members[0].tr, {member: self._order(member) for member in members}
        usual = commonest(orders.values(), tr)
        reference = next(member for member in members if orders[member] == usual)
        delays = {member: order.delay(usual, tr) for member, order in orders.items() if order.cues}
        following = sum(delay is not None for delay in delays.values())
        if not self.viewings[reference] and len(usual.cues) < _BEYOND_CHANCE and 2 * following < len(delays):
            delays = dict.fromkeys(delays) | {reference: 0}
        in_step = [member for member, delay in delays.items() if delay == 0]
        refused = self._exclusions.failures if delays else {}
        without_events = [member for member in members if member not in delays and member.run.name not in refused]
        # A run without events is taken to have had everyone else's, if nearly all had the same.
        if len(in_step) >= 0.9 * (len(delays) + strays):
            self.events |= dict.fromkeys(without_events, self.events[reference])
            self.viewings |= dict.fromkeys(without_events, self.viewings[reference])
            in_step += without_events
        else:
            self._leave_out(without_events, _NO_EVENTS)
        others = {member: delay for member, delay in delays.items() if delay != 0}
        rearranged = [member for member in others if self.viewings[member] and self.viewings[reference]]
        delayed = {member: delay for member, delay in others.items() if delay and member not in rearranged}
        self._leave_out([member for member in others if member not in {*rearranged, *delayed}], _OTHER_EVENTS)

        common = Schedule(self.viewings[reference], max(member.frames for member in in_step))
        schedules = {member: Schedule(self.viewings[member], member.frames) for member in rearranged}
        line = timeline(common, list(schedules.values()), tr)
        sources = dict.fromkeys(in_step) | {member: line.sources(schedules[member], tr) for member in rearranged}
        sources |= {member: line.shifted(nearest_frame(delay, tr), member.frames) for member, delay in delayed.items()}
        for member, frames in sources.items():
            if spans := self._designs[member].unshared:
                all_frames = line.shifted(0, member.frames) if frames is None else frames
                sources[member] = _without_unshared(all_frames, spans, self.viewings[member], tr)
        clips = tuple(Event(viewing.onset, viewing.duration, viewing.clip) for viewing in line.viewings)
        events = clips if rearranged else self.events[reference]
        return Stimulus(name, tr, members, line.frames, sources, events, line.viewings, self.latents)

    def censored_share(self, member: Member) -> float:
        """Return the share of censored frames in the run, without its ends."""
        kept = np.flatnonzero(self.latents.inner(member))
        return float(1 - len(kept) / (np.ptp(kept) + 1)) if len(kept) else 0

    @property
    def methods(self) -> list[str]:
        """Return the sentences that say what was averaged. Each analysis of mean trajectories begins with them."""
        names = abbreviated((stimulus.name for stimulus in self.averaged), 20)
        joined = (
            f", and {' and '.join(part.name for part in self.joined.parts)} also joined end to end"
            if self.joined
            else ""
        )
        return [
            f"Trajectories were analysed without {MARGIN_SECONDS} s at each end of a run ({INTRINSIC_MANIFOLD.label}).",
            *[f"They were averaged over the participants in each stimulus ({names}){joined}."] * bool(self.averaged),
        ]

    def bundling(self, what: str) -> list[str]:
        """Return a sentence on what was done for bundles of participants, if any stimulus has enough for those."""
        is_large = any(len(stimulus.participants) > MOST_BUNDLES for stimulus in self.with_joined)
        return [f"With over {MOST_BUNDLES} participants, {what} {MOST_BUNDLES} bundles of them."] * is_large

    def require_means(self) -> None:
        """Leave the calling step out if no stimulus can be averaged."""
        if not self.averaged:
            raise UnsupportedAnalysisError(
                "It needs two participants with the same task and TR, and the same events or clips."
            )

    @cached_property
    def task_seconds(self) -> dict[str, float]:
        """Return the length of each task's longest run."""
        return {member.task: run_seconds(member) for member in sorted(self.events, key=run_seconds)}

    @property
    def with_joined(self) -> list[Stimulus]:
        return [*self.averaged, *filter(None, [self.joined])]

    @property
    def tasks_and_rest(self) -> tuple[list[str], list[str]]:
        """Return the names of the averaged tasks, and those of rest, in which a shared response would be a fault."""
        rest = [stimulus.name for stimulus in self.averaged if stimulus.is_rest]
        return [stimulus.name for stimulus in self.averaged if not stimulus.is_rest], rest


def events_by_run(dataset: Dataset, members: Sequence[Member], exclusions: Exclusions) -> Events:
    """Return each run's events and pauses. A run whose table is refused gets none, and is listed as failed."""
    read, events = cache(read_events), dict[Member, tuple[Event, ...]]()
    for member in members:
        try:
            events[member] = events_and_pauses(dataset.tree, member.run, member.tr, member.frames, read)
        except DataError as error:
            events[member], exclusions.failures[member.run.name] = (), str(error)
            exclusions.add([member], "events", failure_reason(str(error), dataset))
    return events


def read_stimuli(
    cohort: Cohort, dataset: Dataset, exclusions: Exclusions, *, stimulus_by: tuple[str, ...], join: tuple[str, ...]
) -> Stimuli:
    """Read every run's events and latents, and sort the runs into stimuli."""
    members = cohort.members_with_stage("frames", "trajectories", exclusions)
    events = events_by_run(dataset, members, exclusions)
    cohort.recoder.prepare()
    latents = Tracks(members, cohort.recoder.track, cohort.spool)
    return Stimuli(events, stimulus_names(dataset.runs, stimulus_by), latents, join, exclusions)
