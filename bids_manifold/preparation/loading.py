"""This module turns a run's file into the cleaned frames and regions that the models take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from bids_manifold.cleaning import MIN_FRAMES, clean, freedom_per_frame
from bids_manifold.console import abbreviated
from bids_manifold.derivatives.runs import Scale
from bids_manifold.errors import DataError
from bids_manifold.inputs.recording import Recording
from bids_manifold.inputs.run import Atlas, Run, numbered_regions
from bids_manifold.inputs.sidecars import repetition_time
from bids_manifold.inputs.tables import column_key
from bids_manifold.models.context.base import WindowRows
from bids_manifold.models.description import Space
from bids_manifold.models.frames import FrameCoder
from bids_manifold.preparation import early_read
from bids_manifold.series import MAX_EMPTY_SHARE, varying, with_gaps
from bids_manifold.settings import RUN_SETTINGS, CleaningSettings, RunSettings
from bids_manifold.windows import Windows

# A mean signal of this many SDs is the scanner's baseline. A series whose mean was removed has next to none.
_LOWEST_BASELINE = 10
# The root mean square of a run's latents is about 1 or less.
_LARGEST_LATENTS = 30
_WHOLE_RUN = slice(None)
_REDUCED: WeakKeyDictionary[Run, tuple[object, Recording]] = WeakKeyDictionary()
_REDUCED_BYTES = 2**28


def matched_regions(names: Sequence[str], regions: Sequence[str]) -> tuple[list[int | None], list[str]]:
    """Return each region's position among `names`, and the names that match no region.

    Case and punctuation are ignored, unless they are all that tells two regions apart.
    """
    key = column_key if all(len(set(map(column_key, listed))) == len(listed) for listed in (names, regions)) else str
    position, wanted = {key(name): number for number, name in enumerate(names)}, set(map(key, regions))
    return [position.get(key(name)) for name in regions], [name for name in names if key(name) not in wanted]


def _in_model_order(recording: Recording, space: Space) -> np.ndarray:
    names, count = recording.region_names, recording.regions.shape[1]
    if names is None or space.regions in (list(names), numbered_regions(len(space.regions))):
        if count != len(space.regions):
            raise DataError(
                f"has {count} columns where the model has {len(space.regions)} regions. Give every run the same "
                "regions, with one frame a row."
            )
        return recording.regions
    positions, extra = matched_regions(names, space.regions)
    missing = [name for name, position in zip(space.regions, positions, strict=True) if position is None]
    if missing or extra:
        lacks = f"lacks {abbreviated(missing)}" if missing else None
        adds = f"has {abbreviated(extra)} besides" if extra else None
        differences = " and ".join(filter(None, (lacks, adds)))
        raise DataError(f"its regions are not the model's: it {differences}. Use one atlas throughout.")
    return recording.regions[:, positions]  # type: ignore[index]


@dataclass(frozen=True)
class LoadedRun:
    """This holds a run that has been read. Any stretch of it can be cleaned separately."""

    recording: Recording
    tr: float
    empty_features: int
    settings: CleaningSettings
    device: torch.device

    @property
    def kept(self) -> np.ndarray:
        return self.recording.kept

    @property
    def shortest_part(self) -> int:
        """A stretch is worth cleaning alone if it has twice the frames that the filter or the confounds use up."""
        confounds, share = self.recording.confounds, freedom_per_frame(self.tr, self.settings.band)
        return 2 * max(MIN_FRAMES, 0 if confounds is None or share <= 0 else math.ceil(confounds.shape[1] / share))

    def _cleaned(self, series: np.ndarray, part: slice) -> Tensor:
        if self.settings.clean == "auto":
            confounds = None if self.recording.confounds is None else self.recording.confounds[part]
            return clean(series[part], self.tr, self.kept[part], self.settings.band, confounds, self.device)
        values = np.ascontiguousarray(series[part][self.kept[part]], np.float32)
        values[:, ~np.isfinite(values).all(axis=0)] = 0
        return torch.as_tensor(values, device=self.device)

    def frames(self, part: slice = _WHOLE_RUN) -> Tensor:
        """Return the cleaned features of the kept frames."""
        return self._cleaned(self.recording.features, part)

    def regions(self, part: slice = _WHOLE_RUN) -> np.ndarray:
        """Return the cleaned regions of every frame, with NaN in the censored ones."""
        return with_censored_rows(self._cleaned(self.recording.regions, part), self.kept[part])

    def scale(self) -> Scale:
        """Return what z-scoring divides each region by.

        Where the run still has its mean signal, the SDs are divided by that. This takes out the scanner's gain, which
        multiplies both.
        """
        recording, settings = self.recording, self.settings
        alive = varying(recording.regions, self.kept)
        deviations, unit = alive.astype(float), "file"
        if settings.clean == "auto":
            filtered = clean(recording.regions, self.tr, self.kept, settings.band, recording.confounds, z_score=False)
            deviations = filtered.std(dim=0).double().numpy()
            baseline = np.median(recording.regions[self.kept][:, alive].mean(axis=0))
            if baseline > _LOWEST_BASELINE * np.median(deviations[alive]):
                deviations, unit = deviations / baseline, "mean signal"
        rounded = [float(f"{deviation:.6g}") for deviation in deviations]
        return Scale(None if _is_standardised(recording.features, self.kept) else unit, rounded)


def _is_standardised(features: np.ndarray, kept: np.ndarray) -> bool:
    """Tell whether the features' SDs are more alike than sampling allows, as after a pipeline z-scored them."""
    sample = features[:, :: features.shape[1] // 500 + 1][kept]
    deviations = sample[:, varying(sample)].std(axis=0, dtype=float)
    return len(deviations) < 2 or bool(deviations.std() < 0.4 * deviations.mean() / math.sqrt(len(sample)))


def encoded_frames(network: FrameCoder, frames: Tensor, clean: str, trained_on: str, tolerance: float = 3) -> Tensor:
    """Return the frames' latents. `clean` is these frames' --clean, and `trained_on` is the model's.

    Frames that were not cleaned here are refused if their scale is more than `tolerance` times off the model's.
    """
    if (clean, trained_on) == ("none", "auto"):
        size = float(torch.linalg.vector_norm(frames)) / math.sqrt(frames.numel())
        if size and not 1 / tolerance < size < tolerance:
            raise DataError(
                f"its values are about {size:.3g} in size, but the model takes z-scores. Z-score them, or let them be "
                "cleaned (--clean auto)."
            )
    latents = network.means(frames)
    if not latents.square().mean().sqrt() < (_LARGEST_LATENTS if clean == "none" else math.inf):
        raise DataError("its values are on another scale than the model's own runs were. Give them the same units.")
    return latents


def with_censored_rows(values: Tensor, kept: np.ndarray) -> np.ndarray:
    return with_gaps(values.cpu().numpy(), kept)


def _recording(run: Run, atlas: Atlas, space: Space, settings: RunSettings) -> Recording:
    """Read a run, and cache the regions of an image.

    `all` reads a run for each stage and again to encode it. Unpacking an image takes seconds, and its regions are
    small.
    """
    key = settings.pick(RUN_SETTINGS)
    if run in _REDUCED and _REDUCED[run][0] == key:
        return _REDUCED[run][1]
    recording = early_read.recording(run, atlas, settings, len(space.regions))
    if space.kind == "regions":
        recording = replace(recording, cortex=None)
        if sum(other.regions.nbytes for _, other in _REDUCED.values()) < _REDUCED_BYTES and run.form != "table":
            _REDUCED[run] = key, recording
    return recording


def load_run(run: Run, atlas: Atlas, space: Space, settings: RunSettings, device: torch.device) -> LoadedRun:
    """Read a run, put its regions in the model's order, and refuse it if too many features are empty.

    A volume's regions come from the model's atlas, so their order is right whatever a list calls them.
    """
    tr = repetition_time(run, settings.tr)
    recording = _recording(run, atlas, space, settings)
    if run.form == "volume":
        recording = replace(recording, region_names=None)
    recording = replace(recording, regions=_in_model_order(recording, space))
    empty = ~varying(recording.features, recording.kept)
    if empty.mean() > MAX_EMPTY_SHARE:
        raise DataError(
            f"{empty.mean():.0%} of its {'vertices' if space.kind == 'surface' else 'regions'} are constant or "
            f"have missing values, and the limit is {MAX_EMPTY_SHARE:.0%}. Check its preprocessing, or leave it out."
        )
    return LoadedRun(recording, tr, int(empty.sum()), settings, device)


def window_rows(runs: list[Windows], device: torch.device | str) -> WindowRows:
    """Join the windows of several runs, as the context model takes them."""
    offsets = np.cumsum([0, *(len(windows.samples) for windows in runs)])
    samples, kept = [windows.samples for windows in runs], [windows.kept for windows in runs]
    rows = [windows.rows + offset for windows, offset in zip(runs, offsets, strict=False)]
    return WindowRows(*(torch.as_tensor(np.concatenate(arrays), device=device) for arrays in (samples, kept, rows)))
