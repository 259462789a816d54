"""These scikit-learn estimators train and apply the two stages of a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_manifold.api.encoder import Encoder, with_documented_settings
from bids_manifold.derivatives.columns import context_columns, latent_columns
from bids_manifold.models.context.base import ContextModel
from bids_manifold.models.frames import FrameCoder
from bids_manifold.preparation.loading import LoadedRun, encoded_frames, window_rows, with_censored_rows
from bids_manifold.settings import Settings

_DEFAULT = Settings()


@with_documented_settings
class FrameEncoder(Encoder):
    """A scikit-learn transformer that turns each frame of a run into latents.

    `transform` gives frames × latents for each run, with a row of NaN for a censored frame. The parameters are the
    command line's settings, with the same defaults.

    Parameters
    ----------
    summary : "covariance" or "sd", optional
        Gives one row for each run, for a classifier: the upper triangle of the latents' covariance over time, or
        their SDs. There is no "mean", because cleaning leaves every run's mean at 0.
    {settings}

    Attributes
    ----------
    model_ : TrainedModel
        The fitted model, whose `decode` turns latents into maps.

    Examples
    --------
    >>> runs = list(np.random.default_rng(0).standard_normal((8, 100, 20)))
    >>> encoder = bids_manifold.FrameEncoder(tr=2, latent_size=4, frame_model="linear")
    >>> encoder.fit_transform(runs)[0].shape
    (100, 4)
    """

    # A cleaned run's mean latent is rounding error, which a scaler would blow up into a feature.
    _stage, _summaries = "frames", ("covariance", "sd")

    def __init__(
        self,
        *,
        summary: str | None = None,
        tr: float | None = _DEFAULT.tr,
        latent_size: int | None = _DEFAULT.latent_size,
        frame_model: str | None = _DEFAULT.frame_model,
        preset: str = _DEFAULT.preset,
        seed: int = _DEFAULT.seed,
        clean: str = _DEFAULT.clean,
        band: tuple[float, float] = _DEFAULT.band,
        confounds: str = _DEFAULT.confounds,
        fd_threshold: float = _DEFAULT.fd_threshold,
        dummy_scans: int | None = _DEFAULT.dummy_scans,
        atlas: str | Path | None = _DEFAULT.atlas,
        input: str | None = _DEFAULT.input,
        device: str = _DEFAULT.device,
        nprocs: int | None = _DEFAULT.nprocs,
    ) -> None:
        self._keep(locals())

    def _encode(self, network: FrameCoder, loaded: LoadedRun) -> np.ndarray:
        clean = loaded.settings.clean
        return with_censored_rows(encoded_frames(network, loaded.frames(), clean, clean), loaded.kept)

    def _columns(self) -> list[str]:
        return latent_columns(self._fitted()._model.description.stages["frames"].primary.architecture["latent_size"])


@with_documented_settings
class ContextEncoder(Encoder):
    """A scikit-learn transformer that turns each window of a run into states and traits.

    `transform` gives windows × (states, then traits) for each run, without the windows that are over a fifth censored.
    The parameters are the command line's settings, with the same defaults. A list of values trains a fit for each, and
    `transform` uses the first. So within folds, a single seed, as in `context_seeds=42`, saves time.

    Its methods are those of `FrameEncoder`.

    Parameters
    ----------
    summary : "mean", "sd" or "covariance", optional
        Gives one row for each run, for a classifier: the mean of its windows, their SDs, or the upper triangle of
        their covariance.
    {settings}

    Attributes
    ----------
    model_ : TrainedModel
        The fitted model, whose `embed` also gives the windows' onsets, and takes any of the fits.

    Examples
    --------
    >>> runs = list(np.random.default_rng(0).standard_normal((8, 100, 20)))
    >>> encoder = bids_manifold.ContextEncoder(tr=2, summary="mean", trait_size=2, context_seeds=42, preset="quick")
    >>> encoder.fit_transform(runs).shape
    (8, 10)
    """

    _stage, _summaries = "context", ("mean", "sd", "covariance")

    def __init__(
        self,
        *,
        summary: str | None = None,
        tr: float | None = _DEFAULT.tr,
        context_size: int | Sequence[int] | None = None,
        trait_size: int | Sequence[int] | None = None,
        local_size: int | Sequence[int] = _DEFAULT.local_size,
        window: float = _DEFAULT.window,
        step: float = _DEFAULT.step,
        context_model: str | Sequence[str] | None = None,
        context_seeds: int | Sequence[int] | None = None,
        training_noise: float | Sequence[float] = _DEFAULT.training_noise,
        search: bool = _DEFAULT.search,
        preset: str = _DEFAULT.preset,
        seed: int = _DEFAULT.seed,
        clean: str = _DEFAULT.clean,
        band: tuple[float, float] = _DEFAULT.band,
        confounds: str = _DEFAULT.confounds,
        fd_threshold: float = _DEFAULT.fd_threshold,
        dummy_scans: int | None = _DEFAULT.dummy_scans,
        atlas: str | Path | None = _DEFAULT.atlas,
        input: str | None = _DEFAULT.input,
        device: str = _DEFAULT.device,
        nprocs: int | None = _DEFAULT.nprocs,
    ) -> None:
        self._keep(locals())

    def _encode(self, network: ContextModel, loaded: LoadedRun) -> np.ndarray:
        return network.embed(window_rows([self.model_._windows(loaded)], loaded.device)).cpu().numpy()

    def _columns(self) -> list[str]:
        fit = self._fitted()._model.description.stages["context"].primary
        return context_columns(fit.architecture["context_size"], fit.trait_size)
