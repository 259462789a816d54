"""In training, the default context model's decoder is told whose window it explains, and where that was scanned.

It is told so by a reference, which is that person's or that site's covariance. The context then need not carry it.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bids_manifold.models.closed_form import principal_axes, second_moment
from bids_manifold.models.context.base import BATCH, WindowRows
from bids_manifold.models.context.covariance import innovations, z_scored
from bids_manifold.models.context.moments import log_moments
from bids_manifold.models.metadata import COMPONENTS

_MOST_WINDOWS = 30_000
_MOST_WINDOWS_A_MOMENT = 8
# A person's reference lies halfway to their site's if they have this many seconds of windows.
_PRIOR_SECONDS = 500
# A site's reference lies halfway to the cohort's if it has this many people. The mean of a site with fewer is mostly
# who they are, so the traits are not made blind to it.
_PRIOR_PEOPLE = 5
# The states of a window explain one that begins up to this share of its length earlier or later.
_REACH = 0.75
# The encoders' input has this typical length, however many channels there are, so that one weight decay serves all.
_MOMENTS_LENGTH = 3.8
_RIDGE = 1e-4


class Excerpt(NamedTuple):
    """An excerpt is the windows of a part of one run. `site` stands for all that is known of how it was acquired."""

    participant: str
    site: Hashable
    windows: WindowRows


class Basis(NamedTuple):
    """All that the training windows fix before any step. `gain` scales the moments for the encoders.

    `site_axes` is moments × axes, and spans the differences between the large sites' mean moments.
    """

    projection: Tensor
    deviations: Tensor
    centre: Tensor
    gain: Tensor
    site_axes: Tensor


class Pair(NamedTuple):
    """A part encodes `moments`, and must explain `target`, another window's components × samples after whitening."""

    moments: Tensor
    target: Tensor


def _numbered(keys: Sequence[Hashable]) -> Tensor:
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return torch.tensor([numbers[key] for key in keys])


def _means(values: Tensor, groups: Tensor) -> Tensor:
    """Return the mean of the rows in each group. The groups are numbered from 0."""
    sums = values.new_zeros(int(groups.max()) + 1, *values.shape[1:]).index_add_(0, groups, values)
    return sums / groups.bincount().view(-1, *[1] * (values.ndim - 1))


def _spans(groups: Tensor) -> Tensor:
    """Return the first row of each row's group, and the group's size. The groups must be in order."""
    sizes = groups.bincount()
    return torch.stack([sizes.cumsum(0) - sizes, sizes])[:, groups]


def _innovations(run: WindowRows, stride: int, noise: float) -> Tensor:
    """Return the innovations of every `stride`-th window of a run."""
    run, batches = z_scored(run), torch.arange(0, len(run), stride).split(BATCH)
    return torch.cat([innovations(run[rows].with_noise(noise)) for rows in batches])


def _leading_components(runs: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Return a projection on the innovations' leading components, whose variances average 1, and their SDs."""
    covariance = second_moment(run.flatten(0, 1) * math.sqrt(run.shape[1]) for run in runs)
    axes = principal_axes(covariance, min(len(covariance), COMPONENTS))
    variances = (axes @ covariance * axes).sum(dim=1)
    return axes.T / variances.mean().sqrt(), (variances / variances.mean()).clamp(min=_RIDGE).sqrt()


def _references(roots: list[Tensor], visit_of_run: Tensor, site_of_visit: Tensor, step: float) -> Iterator[Tensor]:
    """Yield each run's reference given its visit, and then given its site. The cohort's is the identity."""

    def shrunk(own: Tensor, wider: Tensor, amounts: Tensor, prior: float) -> Tensor:
        return torch.lerp(wider, own, (amounts / (amounts + prior))[:, None, None])

    sums = torch.stack([run.flatten(0, 1).T @ run.flatten(0, 1) for run in roots])
    lengths = _means(torch.tensor([len(run) for run in roots]).float(), visit_of_run)
    of_visits, identity = _means(sums, visit_of_run) / lengths[:, None, None], torch.eye(sums.shape[1])
    of_sites = shrunk(_means(of_visits, site_of_visit), identity, site_of_visit.bincount(), _PRIOR_PEOPLE)
    seconds = lengths * visit_of_run.bincount() * step
    yield shrunk(of_visits, of_sites[site_of_visit], seconds, _PRIOR_SECONDS)[visit_of_run]
    yield of_sites[site_of_visit[visit_of_run]]


def _whitened(roots: list[Tensor], references: Tensor) -> Tensor:
    """Return all windows as components × samples, times the inverse of their run's reference's Cholesky factor."""
    identity = torch.eye(references.shape[1])
    factors = torch.linalg.cholesky(references + _RIDGE * identity)
    inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
    return torch.cat([(inverse @ run.mT).half() for inverse, run in zip(inverses, roots, strict=True)])


class Examples:
    """An example is a window, which gives one `Pair` for the states and one for the traits.

    The states explain a window nearby, given the visit, which is a person at a site. The traits explain a window of the
    same person that shares no sample with it, given the site. Validation examples take the training examples' `basis`.
    All stay on the CPU, and each batch goes to `device`.
    """

    def __init__(
        self,
        excerpts: Sequence[Excerpt],
        window: float,
        step: float,
        noise: float,
        device: torch.device,
        basis: Basis | None = None,
    ) -> None:
        excerpts = sorted(excerpts, key=lambda excerpt: excerpt.participant)
        total = sum(len(excerpt.windows) for excerpt in excerpts)
        self.hours, self._device = total * min(step, window) / 3600, device
        stride = math.ceil(max(window / step / _MOST_WINDOWS_A_MOMENT, total / _MOST_WINDOWS))
        self._reach, self._apart = int(_REACH * window / step / stride), math.ceil(window / step / stride)

        apart = (_innovations(excerpt.windows, stride * self._apart, noise) for excerpt in excerpts)
        projection, deviations = basis[:2] if basis else _leading_components(apart)
        roots = [_innovations(excerpt.windows, stride, noise) @ projection for excerpt in excerpts]
        moments, lengths = torch.cat(list(map(log_moments, roots))), torch.tensor(list(map(len, roots)))
        visits = [(excerpt.participant, excerpt.site) for excerpt in excerpts]
        visit_of_run, site_of_visit = _numbered(visits), _numbered([site for _, site in dict.fromkeys(visits)])
        roots = [run.div_(deviations) for run in roots]
        references = _references(roots, visit_of_run, site_of_visit, min(step * stride, window))
        self._given_visit, self._given_site = (_whitened(roots, each) for each in references)

        self._visit = visit_of_run.repeat_interleave(lengths)
        self._run_spans = _spans(torch.arange(len(roots)).repeat_interleave(lengths))
        self._person_spans = _spans(_numbered([person for person, _ in visits]).repeat_interleave(lengths))
        by_visit = _means(moments, self._visit)
        if not basis:
            large_sites = _means(by_visit, site_of_visit)[site_of_visit.bincount() >= _PRIOR_PEOPLE]
            site_axes = torch.linalg.qr((large_sites[1:] - large_sites[:1]).T)[0]
            gain = _MOMENTS_LENGTH / moments.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-3)
            basis = Basis(projection, deviations, by_visit.mean(dim=0), gain, site_axes)
        self.basis = basis
        self._moments, self._by_visit = (each.sub_(basis.centre).mul_(basis.gain) for each in (moments, by_visit))

    def __len__(self) -> int:
        return len(self._moments)

    def within_person(self, rows: Tensor) -> Tensor:
        return self._moments.index_select(0, rows).sub_(self._by_visit.index_select(0, self._visit[rows]))

    def beyond_site(self, rows: Tensor) -> Tensor:
        moments, axes = self._moments.index_select(0, rows), self.basis.site_axes
        return moments.addmm_(moments @ axes, axes.T, alpha=-1)

    def _pair(self, moments: Tensor, targets: Tensor, rows: Tensor) -> Pair:
        return Pair(moments.to(self._device), targets.index_select(0, rows).to(self._device).float())

    def __getitem__(self, rows: Tensor) -> tuple[Pair, Pair]:
        first, size = self._run_spans[:, rows]
        near = (rows + torch.randint(-self._reach, self._reach + 1, rows.shape)).clamp(first, first + size - 1)
        # With a stranger's mean in place of the person's own, the states' encoder learns to ignore who someone is.
        strangers = self._by_visit.index_select(0, torch.randint(len(self._by_visit), rows.shape))
        states = self._pair(self.within_person(rows).add_(strangers), self._given_visit, near)
        # Counting round the person's windows never ends within `apart` of the start, unless they have too few.
        first, size = self._person_spans[:, rows]
        apart = (size // 2).clamp(max=self._apart)
        far = first + (rows - first + apart + (torch.rand(rows.shape) * (size - 2 * apart + 1)).long()) % size
        return states, self._pair(self.beyond_site(rows), self._given_site, far)
