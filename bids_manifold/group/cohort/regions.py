"""This module chooses the regions that the analyses use, and gives the runs' latents and embeddings on them.

A region that a run lacks counts as 0 there, which alone would tell that run from the others. So the region is set to 0
in every run, and the latents and embeddings are computed again.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import torch

from bids_manifold.analyses.engagement import approximately_rescaled
from bids_manifold.analyses.trajectories import Track
from bids_manifold.group.cohort.members import Member
from bids_manifold.group.cohort.parsed import ParsedTables
from bids_manifold.models.description import Description
from bids_manifold.series import with_gaps
from bids_manifold.windows import Windows, cut_windows
lazy from bids_manifold.models.store import Model
lazy from bids_manifold.preparation.loading import window_rows

# A region that only one participant lacks cannot set a group apart, so everyone else keeps it.
_FEWEST_LACKING = 2
_MOST_LEFT_OUT = 0.25


def regions_to_leave_out(empty: Mapping[Member, np.ndarray]) -> np.ndarray:
    """Return the mask of the regions that the most participants lack, up to a quarter of all regions.

    A region that no run has is already 0 everywhere, and is not counted.
    """
    table = pd.DataFrame(list(empty.values()))
    lacking = table.groupby([member.participant for member in empty]).any().sum().where(~table.all(), 0)
    rank = lacking.rank(method="first", ascending=False)
    return ((lacking >= _FEWEST_LACKING) & (rank <= _MOST_LEFT_OUT * len(lacking))).to_numpy()


@dataclass
class Recoder:
    """A recoder reads a run's stored results, or encodes the run again if any regions are left out."""

    model_folder: Path
    description: Description
    left_out: np.ndarray  # This is a mask of the regions.
    tables: ParsedTables

    @cached_property
    def _model(self) -> Any:
        return Model.load(self.model_folder)

    @cached_property
    def frame_coder(self) -> Any:
        return self._model.network("frames", "cpu")

    @cached_property
    def context_models(self) -> dict[str, Any]:
        return {name: self._model.network("context", "cpu", name) for name in self.description.stages["context"].fits}

    @property
    def encodes_regions(self) -> bool:
        """Return whether frames can be encoded again. A surface's cannot, since only its regions are stored."""
        return self.description.space.kind != "surface"

    def prepare(self, rescaling: bool = False) -> None:
        """Load the frame encoder now if it will be needed, so that forked workers share it."""
        if self.encodes_regions and (rescaling or self.left_out.any()):
            _ = self.frame_coder

    def regions(self, member: Member) -> np.ndarray:
        return self.tables.read(member.outputs, "regions") * ~self.left_out

    def regions_and_windows(self, member: Member) -> tuple[np.ndarray, Windows]:
        regions, settings = self.regions(member), self.description.stages["context"].settings
        return regions, cut_windows(regions, member.tr, settings["window"], settings["step"])

    def _encoded(self, regions: np.ndarray) -> np.ndarray:
        kept = ~np.isnan(regions[:, 0])
        return with_gaps(self.frame_coder.means(torch.as_tensor(regions[kept])).numpy(), kept)

    def track(self, member: Member) -> Track:
        if self.encodes_regions and self.left_out.any():
            return Track.of(self._encoded(self.regions(member)), member.tr)
        return Track.of(self.tables.read(member.outputs, "latent"), member.tr)

    def rescaled_speeds(self, member: Member, stored: np.ndarray, gains: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the run's speed once its regions are multiplied by `gains`.

        On a surface that is approximated from the `stored` speed, and a second speed follows to confirm it.
        """
        regions = self.regions(member)
        if self.encodes_regions:
            return (Track.of(self._encoded(regions * gains), member.tr).speed,)
        return approximately_rescaled(stored, regions, gains)

    def contexts(self, member: Member) -> dict[str, np.ndarray]:
        """Return the embeddings of the run's windows under each fit's name."""
        if not self.left_out.any():
            return member.outputs.contexts(member.record.fits)
        windows = self.regions_and_windows(member)[1]
        return {name: self.embed(name, windows) for name in self.context_models}

    def embed(self, fit: str, windows: Windows) -> np.ndarray:
        return self.context_models[fit].embed(window_rows([windows], "cpu")).numpy()
