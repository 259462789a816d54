"""This module computes the windows' embeddings and the connectivity baselines, once and without seeing any label."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bids_manifold.analyses import connectivity
from bids_manifold.analyses.embeddings import wfnc_distances
from bids_manifold.console import tracked
from bids_manifold.errors import UnsupportedAnalysisError
from bids_manifold.group.cohort.cohort import Cohort
from bids_manifold.group.cohort.earlier import Earlier
from bids_manifold.group.cohort.members import Exclusions, Member, grouped, map_runs
from bids_manifold.group.cohort.memo import Memo
from bids_manifold.models.description import Fit
from bids_manifold.windows import Windows
from bids_manifold.workers import from_threads

_RUNS_AT_ONCE = 8
_RUNS_TO_FIT = 400
_WINDOWS_FOR_GEOMETRY = 600
# Windowed connectivity (wFNC) is computed between regions, and between the components that the default encoder uses.
WFNC_INPUTS = ("regions", "components")

ByRun = dict[Member, np.ndarray]


class _Series(NamedTuple):
    values: np.ndarray  # windows × samples × regions
    kept: np.ndarray  # windows × samples, and false where a sample is censored

    @classmethod
    def of(cls, windows: Windows, chosen: np.ndarray | slice = slice(None)) -> _Series:
        return cls(windows.samples[windows.rows[chosen]], windows.kept[windows.rows[chosen]])

    def wfnc_inputs(self, patterns: np.ndarray) -> dict[str, np.ndarray]:
        """Return the `unit_windows` of the regions, and those of their projections on the components' patterns."""
        unit = connectivity.unit_windows(*self)
        return {"regions": unit, "components": connectivity.unit_windows(np.tensordot(unit, patterns, 1), self.kept)}


class Sampled(NamedTuple):
    """These windows are drawn from across the cohort, to compare the embedding's geometry with that of wFNC."""

    windows: list[tuple[Member, int]]  # Each is a run and a row of its windows.
    distances: np.ndarray  # These lie between the windows' wFNC.
    mean: np.ndarray  # This is their mean wFNC, as regions × regions.


def _uncensored(regions: np.ndarray) -> np.ndarray:
    return regions[~np.isnan(regions[:, 0])]


def _segment_seconds(members: list[Member]) -> float:
    """Return a length that nine in ten runs of every task reach, so that one short run does not shorten everyone's."""
    by_task = grouped((member.task, member.record.quality.frames_kept * member.tr) for member in members)
    return min(float(np.quantile(lengths, 0.1, method="higher")) for lengths in by_task.values())


class WindowFeatures:
    """This gives the embeddings and the connectivity of the runs that have windows, and computes each at first use."""

    def __init__(self, cohort: Cohort, earlier: Earlier | None, memo: Memo, *, seed: int) -> None:
        self.members = [member for member in cohort.members_with_stage("context", "", Exclusions()) if member.windows]
        self.cohort, self.stage, self._seed = cohort, cohort.description.stages["context"], seed
        self._memo = memo
        self._earlier_transforms = earlier.fitted.under("transform.") if earlier else None

    def members_for(self, analysis: str, exclusions: Exclusions) -> list[Member]:
        """Return the runs that have windows, and list the others as left out of `analysis`."""
        members = self.cohort.members_with_stage("context", analysis, exclusions)
        reason = f"no usable window of {self.stage.settings['window']:g} s"
        exclusions.add((member for member in members if not member.windows), analysis, f"has {reason}")
        if not self.members:
            raise UnsupportedAnalysisError(f"The runs have {reason}; a model with a shorter --window would give some.")
        return self.members

    def _configuration(self, fit: Fit) -> tuple[str, int]:
        """Return the fit's feature set and context size. The set's name says how it differs from the primary fit."""
        architecture, name = fit.architecture, fit.variant
        if "local_size" in architecture and architecture["local_size"] != self.stage.settings["local_size"][0]:
            name += f"_local{architecture['local_size']}"
        if fit.is_ordered and fit.trait_size != self.stage.settings["trait_size"][0]:
            name += f"_traits{fit.trait_size}"
        if architecture["noise"] != self.stage.primary.architecture["noise"]:
            name += f"_noise{architecture['noise']:g}"
        return name, architecture["context_size"]

    @property
    def configurations(self) -> dict[tuple[str, int], list[Fit]]:
        """Return the fits of each feature set and context size. They differ only in their seeds."""
        return grouped((self._configuration(fit), fit) for fit in self.stage.fits.values())

    @cached_property
    def onsets(self) -> list[np.ndarray]:
        return [member.outputs.read("context")[0] for member in self.members]

    @cached_property
    def embeddings(self) -> dict[str, ByRun]:
        """Return the windows' embeddings under each fit's name. The states come first, and then any traits."""
        recoder = self.cohort.recoder
        if recoder.left_out.any():
            _ = recoder.context_models  # The workers share them.
        by_run = dict(map_runs(recoder.contexts, self.members, "Reading the embeddings"))
        return {name: {member: by_run[member][name] for member in self.members} for name in self.stage.fits}

    def parts(self, fit: Fit) -> dict[str, np.ndarray]:
        """Return the fit's embeddings of all the windows in order, as states and traits or as one context."""
        values = np.concatenate(list(self.embeddings[fit.name].values()))
        names = ("states", "traits") if fit.is_ordered else ("context", "")
        parts = zip(names, np.hsplit(values, [fit.architecture["context_size"]]), strict=True)
        return {name: part.astype(float) for name, part in parts if part.shape[1]}

    @cached_property
    def states(self) -> np.ndarray:
        """Return the primary fit's states, or its whole context if that has no parts."""
        return next(iter(self.parts(self.stage.primary).values()))

    @cached_property
    def traits(self) -> np.ndarray:
        if not self.stage.primary.trait_size:
            raise UnsupportedAnalysisError("It needs traits, which only dsvae has, if trained by version 0.3 or later.")
        return self.parts(self.stage.primary)["traits"]

    @cached_property
    def run_of_window(self) -> np.ndarray:
        """Return the position of each window's run in `members`."""
        return np.repeat(np.arange(len(self.members)), [member.windows for member in self.members])

    @cached_property
    def networks(self) -> Mapping[str, str | None]:
        """Return each region's network or, where the atlas has none, its module of the mean connectivity."""
        networks = self.cohort.description.space.networks_by_region
        # An earlier analysis's modules are kept, so that a replication means the same regions by each.
        modules = self.transforms.get("modules")
        return connectivity.with_modules(
            networks, connectivity.modules(self.sampled.mean) if modules is None else modules
        )

    def series(self, member: Member) -> Windows:
        """Return the run's windows, with their samples read from the spool."""
        read_samples, windows = self._connectivity[1][member]
        return replace(windows, samples=read_samples())

    def unit_windows(self, member: Member, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return connectivity.unit_windows(*_Series.of(self.series(member), rows))

    def unit_run(self, member: Member) -> np.ndarray:
        """Return all the samples of the run's windows as one of `connectivity.unit_windows`."""
        windows = self.series(member)
        return connectivity.unit_windows(windows.samples[None], windows.kept[None])[0]

    def over_runs[Value](self, compute: Callable[[int], Value], title: str) -> Iterator[Value]:
        """Yield the result for each position in `members`. Threads compute them, from the runs' `series`."""
        _ = self._connectivity  # It forks, which it cannot do beside threads.
        return from_threads(compute, tracked(range(len(self.members)), title), _RUNS_AT_ONCE)

    def mean_connectivity(self, groups: np.ndarray, weights: np.ndarray, grouped_by: str) -> dict[int, np.ndarray]:
        """Return the weighted mean wFNC of each group of windows. Group -1 is left out."""

        def of_run(run: int) -> dict[int, np.ndarray]:
            own, sums = slice(*np.searchsorted(self.run_of_window, [run, run + 1])), {}
            for group in set(groups[own].tolist()) - {-1}:
                unit = self.unit_windows(self.members[run], rows := groups[own] == group)
                unit *= np.sqrt(weights[own][rows], dtype=np.float32)[:, None, None]
                sums[group] = connectivity.summed_correlations(unit)
            return sums

        totals = defaultdict[int, np.ndarray](lambda: np.zeros((len(self.cohort.left_out),) * 2, np.float32))
        for sums in self.over_runs(of_run, f"Averaging connectivity by {grouped_by}"):
            for group, matrix in sums.items():
                totals[group] += matrix
        return {group: totals[group] / weights[groups == group].sum() for group in sorted(totals)}

    @cached_property
    def _fitted(self) -> tuple[dict[str, np.ndarray], Sampled]:
        """Return `transforms` and `sampled`. Both come from one pass over a random sample of the runs."""
        read, size = self.cohort.recoder.regions_and_windows, len(self.cohort.left_out)
        rng, most_windows = np.random.default_rng(self._seed), connectivity.wfnc_sample_size(size)
        members = [self.members[row] for row in rng.permutation(len(self.members))[: min(most_windows, _RUNS_TO_FIT)]]
        seconds, covariance = _segment_seconds(self.members), np.zeros((size, size))
        series, drawn, segments = [], [], []
        for member, (regions, windows) in map_runs(read, members, "Fitting the connectivity baselines"):
            frames = _uncensored(regions)
            covariance += np.cov(frames.T)
            rows = rng.permutation(len(windows))[: most_windows // len(members)]
            series.append(_Series.of(windows, rows))
            drawn += [(member, int(row)) for row in rows]
            segments.append(self.cohort.spool.keep(connectivity.segments(frames, round(seconds / member.tr))[0]))
        sample = _Series(*map(np.concatenate, zip(*series, strict=True)))

        rows = np.sort(rng.permutation(len(drawn))[:_WINDOWS_FOR_GEOMETRY])
        subset = connectivity.unit_windows(sample.values[rows], sample.kept[rows])
        mean = connectivity.summed_correlations(subset) / len(rows)
        sampled = Sampled([drawn[row] for row in rows], wfnc_distances(connectivity.window_correlations(subset)), mean)
        if self._earlier_transforms:
            return self._earlier_transforms, sampled

        patterns = connectivity.leading_patterns(covariance)
        projected = [read_segment() @ patterns for read_segment in segments]
        # The reference is a mean over runs. A lone run is given twice, and so becomes the reference.
        whitening = connectivity.tangent_whitening(projected if len(projected) > 1 else projected * 2)
        transforms = {"patterns": patterns, "seconds": np.array([seconds]), "whitening": whitening}
        transforms["modules"] = connectivity.modules(mean)
        largest = max(fit.architecture["context_size"] + fit.trait_size for fit in self.stage.fits.values())
        for name, inputs in sample.wfnc_inputs(patterns).items():
            correlations = connectivity.window_correlations(inputs)
            transforms[name] = connectivity.principal_components(correlations, largest)
        return transforms, sampled

    @cached_property
    def _remembered(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the `transform` and `baseline` arrays that an earlier command stored for these runs, if one did."""
        arrays: dict[str, dict[str, np.ndarray]] = {"transform": {}, "baseline": {}}
        for key, values in self._memo.read().items():
            kind, _, name = key.partition(".")
            arrays[kind][name] = values
        return arrays

    @property
    def transforms(self) -> dict[str, np.ndarray]:
        """Return the arrays that turn a run into the baselines' features. With --apply, they are the earlier ones."""
        return self._remembered["transform"] or self._fitted[0]

    @property
    def sampled(self) -> Sampled:
        return self._fitted[1]

    @property
    def baselines(self) -> dict[str, ByRun]:
        """Return tangent connectivity as `tangent`, and wFNC's leading components under each of `WFNC_INPUTS`."""
        return self._connectivity[0]

    def tangent(self, regions: np.ndarray, tr: float) -> np.ndarray:
        """Return the tangent connectivity of one run's regional series."""
        patterns, whitening = self.transforms["patterns"], self.transforms["whitening"]
        segments = connectivity.segments(_uncensored(regions), round(self.transforms["seconds"].item() / tr))
        return connectivity.tangent_connectivity([segment @ patterns for segment in segments], whitening)

    def censored_share(self, member: Member) -> float:
        """Return the share of censored frames between the run's first and last kept frames.

        Dummy scans do not count, since they would take a larger share of a short run although they cost it no data.
        """
        return self.baselines["censored"][member].item()

    @cached_property
    def _connectivity(self) -> tuple[dict[str, ByRun], dict[Member, tuple[Callable[[], np.ndarray], Windows]]]:
        """Return `baselines`, and each run's windows with a function that reads their samples from the spool."""
        patterns, stacked, spooled = self.transforms["patterns"], self._remembered["baseline"], {}
        scorers = {name: connectivity.wfnc_scorer(self.transforms[name]) for name in WFNC_INPUTS}

        def compute(member: Member) -> tuple[dict[str, np.ndarray], Windows]:
            regions, windows = self.cohort.recoder.regions_and_windows(member)
            if stacked:
                return {}, windows
            kept = np.flatnonzero(~np.isnan(regions[:, 0]))
            censored = np.array([1 - len(kept) / (np.ptp(kept) + 1)])
            inputs = _Series.of(windows).wfnc_inputs(patterns)
            scores = {name: scorers[name](inputs[name]) for name in WFNC_INPUTS}
            return scores | {"tangent": self.tangent(regions, member.tr)[None], "censored": censored}, windows

        computed = defaultdict[str, list[np.ndarray]](list)
        for member, (features, windows) in map_runs(compute, self.members, "Computing connectivity"):
            for name, values in features.items():
                computed[name].append(values)
            spooled[member] = self.cohort.spool.keep(windows.samples), replace(windows, samples=np.empty(0))
        if not stacked:
            stacked = {name: np.concatenate(computed.pop(name)) for name in list(computed)}
            kinds = {"transform": self.transforms, "baseline": stacked}
            self._memo.write({f"{kind}.{name}": kinds[kind][name] for kind in kinds for name in kinds[kind]})
        ends = np.cumsum([member.windows for member in self.members])[:-1]
        parts = {name: np.split(rows, ends if name in WFNC_INPUTS else len(rows)) for name, rows in stacked.items()}
        return {name: dict(zip(self.members, by_run, strict=True)) for name, by_run in parts.items()}, spooled
