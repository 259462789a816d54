"""The default context model is a DSVAE whose context, of states and traits, sets the covariance of a window's samples.

A sample's leading components y follow from its locals ε by U y = ε. The locals are independent with unit variance, and
each keeps a share of its last value. U is lower triangular, and is the product of one factor for the states and one for
the traits. `covariance_training` has the objective.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from bids_manifold.models.context.base import ContextModel, WindowBatch, WindowRows
from bids_manifold.models.context.moments import count_of_moments, log_moments
from bids_manifold.models.metadata import COMPONENTS

# A local keeps this share of its value from one sample to the next.
PERSISTENCE = 0.5
_INITIAL_WEIGHT = 0.002
# With this many traits, half of a difference in their length is evened out.
_PRIOR_TRAITS = 4


def z_scored(run: WindowRows) -> WindowRows:
    """Z-score one run's channels, which with --clean none may come on any scale. An empty channel stays 0."""
    kept = run.samples[run.kept]
    deviations = kept.std(dim=0)
    return WindowRows((run.samples - kept.mean(dim=0)) / deviations.where(deviations > 0, 1), run.kept, run.rows)


def _centred(values: Tensor, kept: Tensor) -> Tensor:
    return values - (kept / kept.sum(dim=1, keepdim=True).clamp(min=1)).unsqueeze(1) @ values


def innovations(batch: WindowBatch) -> Tensor:
    """Return what is new in each sample but the first, scaled so that RᵀR is the covariance of a window R.

    Every sample gets the same length, so that a spike of motion counts for no more than any other moment. A censored
    sample, and the one after it, become 0.
    """
    kept = batch.kept[:, 1:] & batch.kept[:, :-1]
    new = _centred(torch.add(batch.values[:, 1:], batch.values[:, :-1], alpha=-PERSISTENCE), kept)
    weights = (kept / kept.sum(dim=1, keepdim=True).clamp(min=1)).sqrt()
    return new * (weights / torch.linalg.vector_norm(new, dim=2).clamp(min=1e-6)).unsqueeze(2)


class Part(nn.Module):
    """A part is the states or the traits. `encoder` maps moments to it, and `decoder` maps it to its factor of U."""

    below: Tensor

    def __init__(self, components: int, size: int) -> None:
        super().__init__()
        self.components, count = components, count_of_moments(components)
        self.encoder = nn.Parameter(_INITIAL_WEIGHT * torch.randn(count, size))
        self.decoder = nn.Parameter(_INITIAL_WEIGHT * torch.randn(size, count))
        rows, columns = torch.tril_indices(components, components, -1)
        self.register_buffer("below", rows * components + columns, persistent=False)

    def entries(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logarithm of each window's diagonal, and the matrix below it. Both are linear in `values`."""
        size = self.components
        spread = values.new_zeros(len(self.decoder), size**2).index_copy(1, self.below, self.decoder[:, size:])
        return values @ self.decoder[:, :size], (values @ spread).unflatten(1, (size, size))

    def factor(self, values: Tensor) -> Tensor:
        log_diagonal, lower = self.entries(values)
        return lower + log_diagonal.exp().diag_embed()


class CovarianceDSVAE(ContextModel):
    """`projection` gives the components, `deviations` are their SDs, and `centre` is the mean of the moments.

    `trait_sds` are those of the training windows.
    """

    projection: Tensor
    deviations: Tensor
    centre: Tensor
    trait_sds: Tensor

    def __init__(self, channels: int, context_size: int, trait_size: int, local_size: int, noise: float) -> None:
        super().__init__(context_size, trait_size, local_size)
        count = min(channels, COMPONENTS)
        self.register_buffer("projection", torch.zeros(channels, count))
        self.register_buffer("deviations", torch.ones(count))
        self.register_buffer("centre", torch.zeros(count_of_moments(count)))
        self.register_buffer("trait_sds", torch.ones(trait_size))
        self.states, self.traits = Part(count, context_size), Part(count, trait_size)

    def batches(self, run: WindowRows) -> Iterator[WindowBatch]:
        return super().batches(z_scored(run))

    def context(self, batch: WindowBatch) -> Tensor:
        moments = log_moments(innovations(batch) @ self.projection) - self.centre
        return torch.cat([moments @ self.states.encoder, self.evened(moments @ self.traits.encoder)], dim=1)

    def evened(self, traits: Tensor) -> Tensor:
        """Move each window's traits towards the usual length, the more so the more traits there are.

        Traits learn some of what is particular to each person who trains them, as principal components would. Without
        this, those people would lie twice as far out as anyone else.
        """
        squared_length = (traits / self.trait_sds).square().sum(dim=1, keepdim=True)
        return traits * ((_PRIOR_TRAITS + self.trait_size) / (_PRIOR_TRAITS + squared_length)).sqrt()

    def _whitening(self, context: Tensor) -> Tensor:
        states, traits = context.split([self.context_size, self.trait_size], dim=1)
        return self.states.factor(states) @ self.traits.factor(traits)

    def local(self, batch: WindowBatch) -> Tensor:
        """Return the first locals. The context and the samples fix them exactly, so they need no encoder."""
        centred = _centred(batch.values, batch.kept)
        squared_length = (centred.square().sum(dim=2) * batch.kept).sum(dim=1) / batch.kept.sum(dim=1)
        components = centred @ self.projection / self.deviations / squared_length.sqrt().clamp(min=1e-6)[:, None, None]
        every_local = components @ self._whitening(self.context(batch)).mT
        return nn.functional.pad(every_local, (0, self.local_size - len(self.deviations)))

    @torch.inference_mode()
    def decode(self, context: Tensor, local: Tensor | None, samples: int) -> Tensor:
        """Locals beyond those that are given are 0, so the further components take their expected values."""
        if local is None:
            local = torch.randn(len(context), samples, len(self.deviations), device=context.device)
            for sample in range(1, samples):
                local[:, sample] = PERSISTENCE * local[:, sample - 1] + math.sqrt(1 - PERSISTENCE**2) * local[:, sample]
        local = nn.functional.pad(local, (0, len(self.deviations) - local.shape[2]))
        components = torch.linalg.solve_triangular(self._whitening(context), local.mT, upper=False).mT
        patterns = self.projection / self.projection.square().sum(dim=0)
        return components * self.deviations @ patterns.T * math.sqrt(len(patterns))
