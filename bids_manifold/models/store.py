"""This module holds a model's weights, and moves them between memory and `model/`."""

import errno
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from torch import nn

from bids_manifold.errors import DataError
from bids_manifold.files import exchange, files_in, scratch_folder, write_file, write_json
from bids_manifold.models.baselines import Baselines
from bids_manifold.models.closed_form import LinearCoder
from bids_manifold.models.context.covariance import CovarianceDSVAE
from bids_manifold.models.context.dsvae import DSVAE
from bids_manifold.models.context.halves import CVAE, LVAE
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.dense import DenseVAE
from bids_manifold.models.description import (
    ATLAS_FOLDER,
    DESCRIPTION_FILE,
    Description,
    Fit,
    Space,
    Stage,
    model_id,
    weights_file,
    written_model_files,
)
from bids_manifold.models.metadata import StageMetadata
from bids_manifold.models.released import migrated

NETWORKS: dict[str, type[nn.Module]] = {
    "convolutional": ConvolutionalVAE,
    "dense": DenseVAE,
    "linear": LinearCoder,
    "covariance": CovarianceDSVAE,
    "dsvae": DSVAE,
    "lvae": LVAE,
    "cvae": CVAE,
}
_BASELINES = "baselines"


class Fitted(NamedTuple):
    """This is a stage as training leaves it. A tensor's key begins with the name of its fit."""

    fits: dict[str, Fit]
    tensors: dict[str, torch.Tensor]
    metadata: StageMetadata


def tensors_of(network: nn.Module, prefix: str = "") -> dict[str, torch.Tensor]:
    return {key: value.cpu().contiguous() for key, value in network.state_dict(prefix=prefix).items()}


def frame_encoder(network: nn.Module, fit: Fit, metadata: StageMetadata, baselines: Baselines | None = None) -> Fitted:
    """Return the frames stage. The baselines are stored with it, their maps in half precision."""
    tensors = tensors_of(network, f"{fit.variant}.")
    if baselines:
        stored = baselines._replace(maps=baselines.maps.half())._asdict()
        tensors |= {f"{_BASELINES}.{name}": value.contiguous() for name, value in stored.items()}
    return Fitted({fit.variant: fit}, tensors, metadata)


def pack_stage(fitted: Fitted, space: Space, settings: dict[str, Any]) -> tuple[Stage, bytes]:
    """Return the stage's entry in `model.json`, and the content of its weights file."""
    weights = safetensors.torch.save(fitted.tensors)
    return Stage(model_id(weights, space, fitted.fits, settings), fitted.fits, settings, fitted.metadata), weights


@dataclass(frozen=True)
class Model:
    """A model has the content of its files: `weights` by stage, and the `atlas` files by name."""

    description: Description
    weights: dict[str, bytes]
    atlas: dict[str, bytes]

    @classmethod
    def load(cls, folder: Path) -> Self:
        description, weights = Description.read(folder), {}
        for name, stage in description.stages.items():
            path = folder / weights_file(name)
            try:
                weights[name] = path.read_bytes()
            except OSError as error:
                raise DataError(f"{path}: {error.strerror}. Copy the whole model again.") from error
            if model_id(weights[name], description.space, stage.fits, stage.settings) != stage.model_id:
                raise DataError(
                    f"{path}: does not match the ModelID in {DESCRIPTION_FILE}, so one of them is damaged or edited. "
                    "Copy the model again, or use train --overwrite."
                )
        atlas = (path for path in written_model_files(folder) if path.parent == folder / ATLAS_FOLDER)
        return cls(description, weights, {path.name: path.read_bytes() for path in atlas})

    def publish(self, folder: Path, *, replace: bool) -> None:
        """Write the model to `folder`, and keep the user's files there.

        Without `replace`, a model that another job published first stays.
        """
        with scratch_folder(folder) as partial:
            for name, weights in self.weights.items():
                write_file(partial / weights_file(name), weights)
            for name, content in self.atlas.items():
                write_file(partial / ATLAS_FOLDER / name, content)
            write_json(partial / DESCRIPTION_FILE, self.description.as_json() | {"atlas_files": list(self.atlas)})
            if replace and folder.exists():
                new = {folder / name: partial / name for name in files_in(partial)}
                exchange(written_model_files(folder), new, last=folder / DESCRIPTION_FILE)
                return
            try:
                partial.rename(folder)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise

    @cached_property
    def _tensors(self) -> dict[tuple[str, str], dict[str, torch.Tensor]]:
        """Return the tensors by stage and fit."""
        tensors: dict[tuple[str, str], dict[str, torch.Tensor]] = defaultdict(dict)
        for stage, weights in self.weights.items():
            for key, value in safetensors.torch.load(weights).items():
                fit, _, name = key.partition(".")
                tensors[stage, fit][name] = value
        return tensors

    def network(self, stage: str, device: torch.device, name: str | None = None) -> Any:
        """Return the network of the stage's primary fit, or of the named fit.

        Building a network draws random weights, so the caller's random state is put back afterwards.
        """
        fits = self.description.stages[stage].fits
        name = name or next(iter(fits))
        fit, tensors = fits[name], self._tensors[stage, name]
        with torch.random.fork_rng(devices=[]):
            network, weights = migrated(fit, tensors) or (NETWORKS[fit.network](**fit.architecture), tensors)
        network.load_state_dict(weights)
        return network.to(device).eval()

    def baselines(self) -> Baselines | None:
        """Return PCA and ICA, or None if the frame encoder came from `--frame-weights`."""
        tensors = self._tensors["frames", _BASELINES]
        return Baselines(**{name: value.float() for name, value in tensors.items()}) if tensors else None
