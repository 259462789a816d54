"""This module has the default context model's objective, and orders the trained dimensions by their importance."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bids_manifold.models.closed_form import with_positive_peaks
from bids_manifold.models.context.base import BATCH
from bids_manifold.models.context.covariance import CovarianceDSVAE, Part
from bids_manifold.models.context.covariance_examples import Examples, Pair
from bids_manifold.models.training import Recipe, evenly_spaced

# With no room to spare, two seeds end on different dimensions. The most important of a wider part are much the same.
_SPARE_DIMENSIONS = 16
# A target counts as this many independent samples. That is a few windows' worth, since what it shares with the encoded
# window has lasted that long.
_SAMPLES = 48
# With fewer hours of windows than this, the states' weights decay faster, by up to _MOST_DECAY times.
_AMPLE_HOURS = 28
_MOST_DECAY = 7
_STATES_DROPOUT = 0.5
# These multiply the recipe's learning rate.
_STATES_DECODER_RATE, _SD_RATE = 0.3, 5
_WINDOWS_FOR_ORDER, _WINDOWS_FOR_GAINS = 8192, 2048


def _surprise(part: Part, values: Tensor, target: Tensor) -> Tensor:
    """Return the negative log likelihood of a sample of each target, less a constant."""
    log_diagonal, lower = part.entries(values)
    locals_ = torch.baddbmm(target * log_diagonal.exp().unsqueeze(2), lower, target).flatten(1)
    return torch.linalg.vecdot(locals_, locals_) / 2 - log_diagonal.sum(dim=1)


class _Term(nn.Module):
    """A term is one part's share of the objective. Its posterior has the same SD for every window."""

    def __init__(self, components: int, size: int, dropout: float) -> None:
        super().__init__()
        self.part, self.dropout = Part(components, size + _SPARE_DIMENSIONS), dropout
        self.log_sd = nn.Parameter(torch.full((size + _SPARE_DIMENSIONS,), -1.0))

    def forward(self, pair: Pair) -> Tensor:
        """Dropout on the moments is replaced by Gaussian noise of the same variance, which is cheaper to draw."""
        mean, variance = pair.moments @ self.part.encoder, (2 * self.log_sd).exp()
        if self.training and self.dropout:
            variance = variance + self.dropout / (1 - self.dropout) * (pair.moments**2 @ self.part.encoder**2)
        surprise = _surprise(self.part, mean + variance.sqrt() * torch.randn_like(mean), pair.target)
        return _SAMPLES * surprise + ((mean.square() + variance - 1) / 2 - self.log_sd).sum(dim=1)


class Objective(nn.Module):
    """Each part adds N × (−log likelihood of a sample of its target) + KL(posterior ‖ N(0, I)) to a window's loss."""

    def __init__(self, network: CovarianceDSVAE, hours: float) -> None:
        super().__init__()
        self._states_decay = min(max(_AMPLE_HOURS / hours, 1), _MOST_DECAY)
        parts = (network.context_size, _STATES_DROPOUT), (network.trait_size, 0)
        self._terms = [_Term(len(network.deviations), size, dropout) for size, dropout in parts if size]
        self.terms = nn.ModuleList(self._terms)

    def forward(self, pairs: tuple[Pair, Pair]) -> Tensor:
        return torch.stack([term(pair) for term, pair in zip(self._terms, pairs, strict=False)]).sum(dim=0)

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        (states, *traits), rate = (term.part for term in self._terms), recipe.learning_rate
        decay = self._states_decay * recipe.weight_decay
        return [
            {"params": [states.encoder], "weight_decay": decay},
            {"params": [states.decoder], "weight_decay": decay, "lr": _STATES_DECODER_RATE * rate},
            *({"params": part.parameters()} for part in traits),
            {"params": [term.log_sd for term in self._terms], "weight_decay": 0, "lr": _SD_RATE * rate},
        ]

    @torch.no_grad()
    def write_into(self, network: CovarianceDSVAE, examples: Examples) -> None:
        """Give `network` the most important dimensions, as maps of a window's moments that need no person or site."""
        basis, rows = examples.basis, evenly_spaced(len(examples), _WINDOWS_FOR_ORDER)
        for name in ("projection", "deviations", "centre"):
            network.get_buffer(name).copy_(getattr(basis, name))
        inputs = examples.within_person, examples.beyond_site
        for term, part, moments in zip(self._terms, (network.states, network.traits), inputs, strict=False):
            encoder, decoder = _leading(term.part.cpu(), moments, rows, len(part.decoder))
            if part is network.traits:
                encoder -= basis.site_axes @ (basis.site_axes.T @ encoder)
                network.trait_sds.copy_((moments(rows) @ encoder).square().mean(dim=0).sqrt().clamp(min=1e-6))
            part.encoder.copy_(encoder * basis.gain)
            part.decoder.copy_(decoder)


def _leading(part: Part, moments: Callable[[Tensor], Tensor], rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the encoder and the decoder of the principal components of what `part` decodes from these windows.

    The diagonal counts double, so that a squared distance is about proportional to the divergence between two windows'
    distributions. The first component has unit variance, and the others keep their size beside it.
    """
    values = torch.cat([moments(batch) @ part.encoder for batch in rows.split(BATCH)]).double()
    metric = torch.where(torch.arange(len(part.encoder)) < part.components, math.sqrt(2), 1)
    decoder = (part.decoder * metric).double()
    _, deviations, axes = torch.linalg.svd(torch.linalg.qr(values)[1] @ decoder, full_matrices=False)
    # A few channels, or a few windows, span fewer dimensions than were asked for. The others stay 0.
    axes = nn.functional.pad(with_positive_peaks(axes), (0, 0, 0, size - len(axes)))
    unit = deviations[0].item() / math.sqrt(len(values)) or 1
    return part.encoder @ (decoder @ axes.T / unit).float(), (axes * unit / metric).float()


@torch.no_grad()
def likelihood_gains(network: CovarianceDSVAE, examples: Examples) -> dict[str, list[float]]:
    """Return how far each part raises the log likelihood of a target's sample: its first two dimensions, and all."""
    rows, gains = evenly_spaced(len(examples), _WINDOWS_FOR_GAINS), {}
    near, far = (pair.target.cpu() for pair in examples[rows])
    states = examples.within_person(rows) / examples.basis.gain @ network.states.encoder
    traits = network.evened(examples.beyond_site(rows) / examples.basis.gain @ network.traits.encoder)
    for name, part, values, target in ("states", network.states, states, near), ("traits", network.traits, traits, far):
        if size := values.shape[1]:
            none, two, every = (_surprise(part, values * (torch.arange(size) < used), target) for used in (0, 2, size))
            gains[name] = [(none - two).mean().item(), (none - every).mean().item()]
    return gains
