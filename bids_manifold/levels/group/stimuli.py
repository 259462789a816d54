"""Which runs may be averaged frame by frame."""

from collections import Counter, defaultdict
from functools import cache

from bids_manifold.inputs.events import Event, events_file, read_events
from bids_manifold.inputs.run import is_rest, join_entities, stimulus_entities
from bids_manifold.levels.group.cohort import Cohort, Member

ANALYSIS = "trajectories"


def by_stimulus(cohort: Cohort, members: list[Member]) -> dict[str, list[Member]]:
    """A stimulus that was acquired at several TRs is split by a `tr` entity. A participant counts once in each."""
    grouped: dict[str, dict[int, dict[str, Member]]] = defaultdict(lambda: defaultdict(dict))
    for member in members:
        alike = grouped[join_entities(stimulus_entities(member.run.entities))][round(member.record.tr * 1000)]
        if (first := alike.setdefault(member.run.participant, member)) is not member:
            cohort.exclude(
                [member], ANALYSIS, f"the participant already counts in this stimulus, with {first.run.name}"
            )
    return {
        stimulus + f"_tr-{milliseconds}ms" * (len(by_tr) > 1): list(by_tr[milliseconds].values())
        for stimulus, by_tr in sorted(grouped.items())
        for milliseconds in sorted(by_tr)
    }


def _agree(first: tuple[Event, ...], second: tuple[Event, ...], tr: float) -> bool:
    """As far as the shorter goes, since a run may be cut short."""
    return all(
        one.trial_type.casefold() == other.trial_type.casefold() and abs(one.onset - other.onset) <= tr
        for one, other in zip(first, second, strict=False)
    )


def in_step(cohort: Cohort, members: list[Member]) -> tuple[list[Member], tuple[Event, ...]]:
    """Those whose events, if they have any, are the commonest ones, and those events."""
    if is_rest(members[0].run.task):
        return members, ()
    read, tr = cache(read_events), members[0].record.tr
    events = [read(path) if (path := events_file(cohort.dataset.tree, member.run)) else () for member in members]
    schedules = Counter(filter(None, events))
    common = max(
        schedules,
        key=lambda one: (sum(count for other, count in schedules.items() if _agree(one, other, tr)), len(one)),
        default=(),
    )
    agreeing = [member for member, own in zip(members, events, strict=True) if _agree(own, common, tr)]
    differing = (member for member in members if member not in agreeing)
    cohort.exclude(differing, "average trajectory", "its events differ from the other participants'")
    return agreeing, common
