"""This module fits the frame encoder's baselines, and scores how well they and it reconstruct a run."""

import warnings
from functools import cached_property
from itertools import product

import torch
from torch import Tensor
lazy from sklearn.decomposition import FastICA
lazy from sklearn.exceptions import ConvergenceWarning

from bids_manifold.analyses.reconstruction import spatial_r2
from bids_manifold.cortex.smoothing import smooth
from bids_manifold.derivatives.columns import UNSMOOTHED
from bids_manifold.models.baselines import Baselines, principal_maps, sphering
from bids_manifold.models.frames import FrameCoder
from bids_manifold.models.training import Rows, evenly_spaced, seeded

R2_FRAMES = {"surface": 64, "regions": 2000}
_PRIOR_DRAWS = {"surface": 16, "regions": 256}
_ICA_FEATURES = 10_000
_ICA_STEPS = 50


def fit_baselines(training: Rows, size: int, seed: int) -> Baselines:
    """Fit PCA and spatial ICA.

    ICA only rotates the maps within their span, so a reconstruction does not depend on whether it converged.
    """
    maps = principal_maps(training, size).half().float()  # They are stored in half precision.
    unmixing = sphering(maps)
    sphered = unmixing @ (maps - maps.mean(dim=1, keepdim=True))[:, evenly_spaced(maps.shape[1], _ICA_FEATURES)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rotation = FastICA(whiten=False, max_iter=_ICA_STEPS, random_state=seed).fit(sphered.T.numpy()).components_
    return Baselines(maps, torch.linalg.qr(torch.tensor(rotation, dtype=torch.float32).T)[0].T @ unmixing)


class Reconstructor:
    """This class scores reconstructions. `kind` is the kind of input, surface or regions."""

    def __init__(self, network: FrameCoder, baselines: Baselines | None, kind: str) -> None:
        self.network, self.baselines, self.kind = network, baselines, kind

    @cached_property
    def _from_the_prior(self) -> Tensor:
        with seeded(0):
            draws = torch.randn(_PRIOR_DRAWS[self.kind], self.network.latent_size)
        return self.network.reconstructions(draws.to(next(iter(self.network.state_dict().values())).device)).cpu()

    def r2(self, frames: Tensor, latents: Tensor | None = None) -> dict[str, float]:
        """Return the spatial r² by model: encoder, pca and ica if there are baselines, and null.

        The null decodes draws from the prior. On a surface, the frames are smoothed before they are compared, and each
        model also has an r² against the frames as they are, under its name with `UNSMOOTHED` added.
        """
        rows = evenly_spaced(len(frames), R2_FRAMES[self.kind])
        latents = self.network.means(frames[rows]) if latents is None else latents[rows]
        frames, null = frames[rows].cpu(), self._from_the_prior
        decoded = {"encoder": self.network.reconstructions(latents).cpu()}
        decoded |= self.baselines.reconstructions(frames) if self.baselines else {}
        decoded["null"] = null[torch.arange(len(frames)) % len(null)]
        present = frames.numpy().any(axis=0)
        targets = {"": frames.numpy()}
        if self.kind == "surface":
            targets = {"": smooth(frames.numpy()), UNSMOOTHED: frames.numpy()}
        targets = {ending: target.compress(present, axis=1) for ending, target in targets.items()}
        return {
            model + ending: spatial_r2(maps.numpy().compress(present, axis=1), target)
            for (ending, target), (model, maps) in product(targets.items(), decoded.items())
        }
