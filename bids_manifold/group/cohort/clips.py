"""This module names the clips in the runs' events, and numbers each participant's viewings of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from bids_manifold.analyses.alignment import Viewing
from bids_manifold.console import abbreviated, log
from bids_manifold.group.cohort.designs import Events, Label, label, length_groups
from bids_manifold.group.cohort.members import Member, grouped
from bids_manifold.inputs.entities import join_entities
from bids_manifold.inputs.event_names import file_stem, names_a_pause, names_an_aside
from bids_manifold.inputs.events import SHORTEST_CLIP, Event
from bids_manifold.inputs.participants import level_key
from bids_manifold.inputs.run import natural_order, stimulus_entities


class RunClips(NamedTuple):
    """These are the clips that one run showed. The defaults suit a lone run, such as the Python API is given."""

    events: Sequence[Event]
    participant: str = ""
    task: str = ""
    position: tuple[str | int, ...] = ()  # It sorts a participant's runs, and matches them with other people's.

    @classmethod
    def of(cls, member: Member, events: Sequence[Event]) -> RunClips:
        position = natural_order(join_entities(stimulus_entities(member.entities)))
        return cls(events, member.participant, member.task, tuple(position))


class _Clip(NamedTuple):
    label: Label
    task: str  # It is empty for a clip that is the same in every task.
    seconds: float


def is_long_stimulus(event: Event) -> bool:
    return event.duration >= SHORTEST_CLIP and not event.is_pause and not names_an_aside(event.trial_type)


def _naming_headings(task: str, members: Sequence[Member], events: Events) -> list[str]:
    """Return the further columns that name a task's long events, if the usual columns do not tell them apart.

    Everyone is shown the same clips in some order, so a column of names has the same values for every participant.
    A column of responses does not.
    """
    long_events = [(member, event) for member in members for event in events[member] if is_long_stimulus(event)]
    if len({label(event) for _, event in long_events}) > 1:
        return []
    cells = defaultdict[str, dict[str, Counter[str]]](lambda: defaultdict(Counter))
    for member, event in long_events:
        for heading, cell in event.other_cells:
            cells[heading][member.participant][level_key(cell)] += 1
    naming, responses = list[str](), list[str]()
    for heading, by_participant in cells.items():
        counts = list(by_participant.values())
        if len(set().union(*counts)) > 1:
            # Someone whose run is missing or was cut short has only a part of the names.
            complete = max(counts, key=Counter.total)
            is_shared = sum(count <= complete for count in counts) >= 0.9 * len(counts) and len(complete) > 1
            (naming if is_shared else responses).append(heading)
    if responses and not naming:
        log.warning(
            f"In the events of task-{task}, the values under {abbreviated(responses)} differ from person to person, so "
            "they are taken for responses. If they say what was shown, head that column condition or stim_file."
        )
    return naming


def _named(events: Sequence[Event], headings: Sequence[str], task: str) -> tuple[Event, ...]:
    """Name one run's long events from the columns in `headings`, and number those that still have no name."""
    named, unnamed = [], 0
    for event in events:
        if is_long_stimulus(event):
            cells = [cell for heading, cell in event.other_cells if heading in headings and cell]
            names = [*filter(None, [event.trial_type]), *event.details, *cells]
            unnamed += not (names or event.stim_file)
            trial_type, *details = names or ["" if event.stim_file else f"{task} clip {unnamed}"]
            is_pause = any(map(names_a_pause, cells))
            event = event._replace(trial_type=trial_type, details=tuple(details), is_pause=is_pause)
        named.append(event)
    return tuple(named)


def with_names(events: Events) -> dict[Member, tuple[Event, ...]]:
    """Return the events with a name for each long one, which comes from a column of names or else is a number."""
    by_task = grouped((member.task, member) for member in events)
    headings = {task: _naming_headings(task, members, events) for task, members in by_task.items()}
    return {member: _named(rows, headings[member.task], member.task) for member, rows in events.items()}


def _labels_across_tasks(runs: Sequence[RunClips]) -> set[Label]:
    """Return the labels that mean the same clip in every task. They are those with a file, and titles.

    A title occurs once in a run, and every task that has it also has a title that no other task has. So generic labels,
    such as `story` and `Task`, are not titles.
    """
    by_task, recurring = defaultdict[str, set[Label]](set), set[Label]()
    for run in runs:
        counts = Counter(map(label, run.events))
        by_task[run.task] |= counts.keys()
        recurring |= {name for name, count in counts.items() if count > 1}
    tasks_with = Counter(name for names in by_task.values() for name in names)
    generic = (names for names in by_task.values() if all(tasks_with[name] > 1 for name in names))
    with_files = {label(event) for run in runs for event in run.events if event.stim_file}
    return with_files | (tasks_with.keys() - recurring.union(*generic))


def _identities(runs: Sequence[RunClips]) -> dict[tuple[str, Event], _Clip]:
    """Return the clip that each event of each task shows.

    Events show one clip if they have the same label and length, and the same task unless the label holds across tasks.
    """
    across_tasks = _labels_across_tasks(runs)
    alike = grouped(
        ((label(event), "" if label(event) in across_tasks else run.task), (run.task, event))
        for run in runs
        for event in run.events
    )
    identities: dict[tuple[str, Event], _Clip] = {}
    for key, showings in alike.items():
        groups = length_groups({event.duration for _, event in showings})
        shortest = {length: float(group[0]) for group in groups for length in group.tolist()}
        identities |= {(task, event): _Clip(*key, shortest[event.duration]) for task, event in showings}
    return identities


def _possible_names(clip: _Clip, event: Event) -> tuple[str, ...]:
    """Return the names that the clip could have, from the plainest to the fullest."""
    stem, details = file_stem(event.stim_file), " ".join(event.details)
    full = " ".join(filter(None, [event.trial_type, details, stem]))
    task, length = [clip.task] if clip.task else [], [f"{clip.seconds:.0f} s"]
    qualified = [f"{full} ({', '.join(parts)})" if parts else full for parts in (task, length, task + length)]
    return tuple(filter(None, [event.trial_type, details, stem, full, *qualified, event.stim_file]))


def _clip_names(runs: Sequence[RunClips]) -> dict[tuple[str, Event], str]:
    """Give each clip the plainest name that no other clip could have, in its commonest spelling."""
    identities = _identities(runs)
    showings = ((identities[run.task, event], event) for run in runs for event in run.events)
    spellings = grouped((clip, _possible_names(clip, event)) for clip, event in showings)
    possible = {clip: Counter(sorted(spellings[clip])).most_common(1)[0][0] for clip in sorted(spellings)}
    claims = Counter(key for options in possible.values() for key in set(map(level_key, options)))
    names = {
        clip: next((name for name in options if claims[level_key(name)] == 1), f"{options[0]} (clip {number})")
        for number, (clip, options) in enumerate(possible.items(), 1)
    }
    return {showing: names[clip] for showing, clip in identities.items()}


def numbered_viewings(runs: Sequence[RunClips]) -> list[tuple[Viewing, ...]]:
    """Return each run's viewings. A clip's viewings are numbered across the participant's runs, in order of name.

    A slot is a place in the study's design at which a clip is shown: the run's position, and the showing within it.
    """
    names, slots = _clip_names(runs), {}
    participant_slots, study_slots = defaultdict(set), defaultdict(set)
    for number, run in enumerate(runs):
        times_shown = Counter[str]()
        for event in run.events:
            clip = names[run.task, event]
            times_shown[clip] += 1
            slots[number, event] = slot = run.position, times_shown[clip]
            participant_slots[clip, run.participant].add(slot)
            study_slots[clip].add(slot)
    # If someone has every slot, another's missing run still counts as a viewing. If no one has, the order was varied.
    complete = {clip for (clip, _), seen in participant_slots.items() if seen == study_slots[clip]}

    def viewing(number: int, run: RunClips, event: Event) -> Viewing:
        clip = names[run.task, event]
        order = sorted(study_slots[clip] if clip in complete else participant_slots[clip, run.participant])
        return Viewing(clip, order.index(slots[number, event]) + 1, event.onset, event.duration)

    return [tuple(viewing(number, run, event) for event in run.events) for number, run in enumerate(runs)]
