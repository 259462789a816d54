"""This module chooses the runs, and the parts of them, that a stage trains and validates on."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from bids_manifold.derivatives.fingerprints import fingerprint
from bids_manifold.inputs.run import Run, is_rest, stamp
from bids_manifold.models.metadata import StageMetadata
from bids_manifold.preparation.loading import LoadedRun
from bids_manifold.preparation.source import Source

ROLES = ("train", "validation")
_FEWEST_TO_SPLIT = 5
_ROLE_IN_TEN = {3: "validation", 4: "test"}
_END_SHARE = 0.2

Sites = Mapping[Run, tuple[str | None, ...]]


def assign_roles(source: Source, family_of: Mapping[str, str], seed: int) -> dict[str, str]:
    """Return every participant's role. A tenth validate and a tenth are held out to test. Relatives share a role.

    Families with rest runs are dealt first, so that the frame encoder gets its share of every role.
    """
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    for participant in dict.fromkeys(run.participant for run in source.runs):
        key = ("family", family_of[participant]) if participant in family_of else ("", participant)
        families[key].append(participant)
    resting = {run.participant for run in source.runs if is_rest(run.task)}
    members = list(families.values())
    order = sorted(np.random.default_rng(seed).permutation(len(members)), key=lambda n: resting.isdisjoint(members[n]))
    roles = _ROLE_IN_TEN if len(members) >= _FEWEST_TO_SPLIT else {}
    return {
        participant: roles.get(position % 10, "train")
        for position, family in enumerate(order)
        for participant in members[family]
    }


def _witness(run: Run, root: Path | None) -> list[str]:
    """Return the path of the run's file within `root`, and its hash. Both are empty for a run from elsewhere."""
    if root and run.path.is_relative_to(root):
        return [run.path.relative_to(root).as_posix(), fingerprint(run.path)["sha256"]]
    return ["", ""]


@dataclass(frozen=True)
class Sample:
    """A sample has its runs by role. `test` lists everyone who is held out, even those with no run in the sample.

    `sites` has the runs' sites and scanners, for a stage that is told them.
    """

    runs: dict[str, list[Run]]
    test: list[str]
    sites: Sites = field(default_factory=dict)

    @property
    def by_run_ends(self) -> bool:
        """With too few participants to hold any out, the end of every run validates."""
        return not self.runs["validation"]

    @cached_property
    def roles(self) -> dict[Run, str]:
        """Return the role of every run that trains or validates."""
        return {run: role for role in ROLES for run in self.runs[role]}

    def parts(self, run: Run, loaded: LoadedRun, shortest: int = 0) -> Iterator[tuple[str, slice]]:
        """Yield the role and the frames of every part of the run. Clean the parts apart, or the filter mixes them."""
        kept, frames, fewest = loaded.kept, np.flatnonzero(loaded.kept), loaded.shortest_part
        cut = min(len(kept) - max(math.ceil(_END_SHARE * len(kept)), shortest), int(frames[-fewest:][0]))
        if self.by_run_ends and cut >= len(kept) / 2 and kept[:cut].sum() >= fewest:
            yield "train", slice(cut)
            yield "validation", slice(cut, None)
        else:
            yield self.roles[run], slice(None)

    def identity(self) -> str:
        """Return a hash that changes when other runs are drawn, or when their files or sites change."""
        files = [
            (role, run.name, [stamp(path) for path in run.sources if path.exists()]) for run, role in self.roles.items()
        ]
        sites = [self.sites[run] for run in self.roles] if self.sites else ""
        return hashlib.sha256(f"{files}{sites}".encode()).hexdigest()[:16]

    def describe(self, root: Path | None, sketches: dict[Run, object]) -> StageMetadata:
        """Return the sample's metadata. `sketches` has an entry for every run that could be read."""
        first_runs = sorted({run.participant: run for run in reversed(sketches)}.items())
        split = {role: sorted({run.participant for run in self.runs[role] if run in sketches}) for role in ROLES}
        return {
            "holdout": "run ends" if self.by_run_ends else "participants",
            "split": split | {"test": self.test},
            "witnesses": {participant: _witness(run, root) for participant, run in first_runs},
            "sketches": {participant: [run.name, sketches[run]] for participant, run in first_runs},
            "sample_id": self.identity(),
            "tasks": sorted({run.task for run in sketches}),
            "runs": len(sketches),
        }


def draw_sample(runs: list[Run], roles: Mapping[str, str], limit: int, seed: int) -> Sample:
    """Draw at most `limit` runs to fit, from as many participants as possible, and a few more to test."""
    rng, by_participant = np.random.default_rng(seed), defaultdict(list)
    for number in rng.permutation(len(runs)):
        by_participant[runs[number].participant].append(runs[number])
    in_turn = [run for turn in itertools.zip_longest(*by_participant.values()) for run in turn if run]
    validation = [run for run in in_turn if roles[run.participant] == "validation"][: max(limit // 8, 1)]
    train = [run for run in in_turn if roles[run.participant] == "train"][: limit - len(validation)]
    test = [run for run in in_turn if roles[run.participant] == "test"][: max(limit // 4, 1)]
    held_out = sorted(participant for participant, role in roles.items() if role == "test")
    return Sample({"train": train, "validation": validation, "test": test}, held_out)
