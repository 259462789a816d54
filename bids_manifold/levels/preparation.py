"""From a run's file to the cleaned frames and regions that the models take."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bids_manifold.cleaning import clean, varying
from bids_manifold.console import some
from bids_manifold.cortex import parcels
from bids_manifold.errors import DataError
from bids_manifold.inputs.run import Recording, Run
from bids_manifold.inputs.sidecars import repetition_time
from bids_manifold.models.description import Space
from bids_manifold.models.dsvae import WindowRows
from bids_manifold.settings import Settings
from bids_manifold.windows import Windows

MAX_EMPTY_SHARE = 0.25
_WHOLE_RUN = slice(None)


def numbered_regions(count: int) -> list[str]:
    """Names for the columns of a table without a header."""
    return [f"region{number:03}" for number in range(1, count + 1)]


def _in_model_order(recording: Recording, space: Space) -> np.ndarray:
    names, count = recording.region_names, recording.features.shape[1]
    if names is None or space.regions == numbered_regions(len(space.regions)):
        if count != len(space.regions):
            raise DataError(
                f"has {count} columns where the model has {len(space.regions)} regions. Give every run the same "
                "regions, with one frame a row."
            )
        return recording.features
    position = {name: number for number, name in enumerate(names)}
    missing, extra = [name for name in space.regions if name not in position], position.keys() - set(space.regions)
    if missing or extra:
        differences = [f"lacks {some(missing)}"] * bool(missing) + [f"has {some(sorted(extra))} besides"] * bool(extra)
        raise DataError(f"its regions are not the model's: it {' and '.join(differences)}. Use one atlas throughout.")
    return recording.features[:, [position[name] for name in space.regions]]


@dataclass(frozen=True)
class LoadedRun:
    """A run as read. Any stretch of it can be cleaned on its own."""

    recording: Recording
    tr: float
    raw_regions: np.ndarray
    empty_features: int
    settings: Settings
    device: torch.device

    @property
    def kept(self) -> np.ndarray:
        return self.recording.kept

    def _cleaned(self, series: np.ndarray, part: slice) -> Tensor:
        series, kept = series[part], self.kept[part]
        if self.settings.clean == "none":
            values = np.ascontiguousarray(series[kept], np.float32)
            values[:, ~np.isfinite(values).all(axis=0)] = 0
            return torch.as_tensor(values, device=self.device)
        confounds = None if self.recording.confounds is None else self.recording.confounds[part]
        return clean(series, self.tr, kept, self.settings.band, confounds, self.device)

    def frames(self, part: slice = _WHOLE_RUN) -> Tensor:
        """The kept frames."""
        return self._cleaned(self.recording.features, part)

    def regions(self, part: slice = _WHOLE_RUN) -> np.ndarray:
        return with_censored_rows(self._cleaned(self.raw_regions, part), self.kept[part])


def with_censored_rows(values: Tensor, kept: np.ndarray) -> np.ndarray:
    rows = np.full((len(kept), values.shape[1]), np.nan, np.float32)
    rows[kept] = values.cpu().numpy()
    return rows


def load_run(run: Run, space: Space, settings: Settings, device: torch.device) -> LoadedRun:
    tr = repetition_time(run, settings.tr)
    recording = run.read(run, settings.fd_threshold if settings.clean == "auto" else 0)
    features = recording.features if run.kind == "surface" else _in_model_order(recording, space)
    kept = recording.kept & ~np.isnan(np.fmax.reduce(features, axis=1))
    if not kept.any():
        raise DataError("every frame is censored or missing. Leave the run out.")
    alive = varying(features if kept.all() else features[kept])
    if (~alive).mean() > MAX_EMPTY_SHARE:
        raise DataError(
            f"{(~alive).mean():.0%} of its {'vertices' if run.kind == 'surface' else 'regions'} are constant or "
            f"have missing values, and the limit is {MAX_EMPTY_SHARE:.0%}. Check its preprocessing, or leave it out."
        )
    regions = features
    if recording.subcortex is not None:
        membership = np.where(alive, parcels.vertex_parcels(), -1)
        regions = np.hstack([parcels.region_means(features, membership, parcels.CORTICAL_PARCELS), recording.subcortex])
    return LoadedRun(
        replace(recording, features=features, kept=kept), tr, regions, int((~alive).sum()), settings, device
    )


def window_rows(runs: list[Windows], device: torch.device) -> WindowRows:
    """The windows of several runs, as the context model takes them."""
    offsets = np.cumsum([0, *(len(windows.samples) for windows in runs)])
    samples, kept = [windows.samples for windows in runs], [windows.kept for windows in runs]
    rows = [windows.rows + offset for windows, offset in zip(runs, offsets, strict=False)]
    return WindowRows(*(torch.as_tensor(np.concatenate(arrays), device=device) for arrays in (samples, kept, rows)))
