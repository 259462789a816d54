"""Compare the states with their peers, by how well a linear discriminant tells a window's label from them.

pip install '.[peers]'
python benchmarks/context.py BIDS_DIR OUTPUT_DIR task|trial_type [--models dsvae dsvae_gru] [--no-peers]

No method sees a label. The peers are fitted to everyone, and our models to their usual four fifths.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from null_recordings import finished_cohort
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold, cross_val_score
lazy import cebra
lazy import umap
lazy from hmmlearn.hmm import GaussianHMM

from bids_manifold.analyses import connectivity
from bids_manifold.cli import main
from bids_manifold.group.cohort import Exclusions, WindowFeatures
from bids_manifold.group.steps.classification.labels import Labels
from bids_manifold.windows import Windows

SIZES, SEEDS = (2, 8), (0, 1, 2)
_CEBRA_STEPS = 600
# An HMM with full covariances has too many parameters for more components than this.
_HMM_COMPONENTS = 20
# With UMAP's default of 15, a window's neighbours are only those that overlap it, and the accuracy is far lower.
_UMAP_NEIGHBOURS = 100


class Peers:
    """Each method gives all windows × `size`, from the runs' samples every 2 s."""

    def __init__(self, runs: list[Windows], people: np.ndarray) -> None:
        self.runs, self.people = runs, people
        self.samples = np.concatenate([run.samples for run in runs])
        self.lengths = [len(run.samples) for run in runs]
        units = (connectivity.unit_windows(run.samples[run.rows], run.kept[run.rows]) for run in runs)
        rows = map(connectivity.window_correlations, units)
        self.wfnc = np.concatenate(list(rows))

    def _over_windows(self, by_sample: np.ndarray) -> np.ndarray:
        parts = np.split(by_sample, np.cumsum(self.lengths)[:-1])
        return np.concatenate([part[run.rows].mean(axis=1) for part, run in zip(parts, self.runs, strict=True)])

    def wfnc_pca(self, size: int, seed: int) -> np.ndarray:
        return PCA(size, random_state=seed).fit_transform(self.wfnc)

    def hmm_occupancy(self, size: int, seed: int) -> np.ndarray:
        components = PCA(_HMM_COMPONENTS, whiten=True, random_state=seed).fit_transform(self.samples)
        model = GaussianHMM(size + 1, "full", n_iter=30, random_state=seed).fit(components, self.lengths)
        return self._over_windows(model.predict_proba(components, self.lengths))[:, :size]

    def cebra_time(self, size: int, seed: int) -> np.ndarray:
        """Its embedding lies on a sphere, so it gets a third dimension at size 2. It takes no seed."""
        # CEBRA 0.6 compiles its loss with TorchScript, which PyTorch has dropped. The loss is the same uncompiled.
        vars(torch.jit).setdefault("script", lambda function: function)
        options = {"batch_size": 512, "max_iterations": _CEBRA_STEPS, "time_offsets": 10, "conditional": "time"}
        model = cebra.CEBRA("offset10-model", output_dimension=max(size, 3), **options)
        return self._over_windows(model.fit(self.samples).transform(self.samples))

    def wfnc_by_person_umap(self, size: int, seed: int) -> np.ndarray:
        standard = self.wfnc.copy()
        for own in (self.people == person for person in set(self.people)):
            standard[own] = np.nan_to_num(stats.zscore(standard[own]))
        return umap.UMAP(n_neighbors=_UMAP_NEIGHBOURS, n_components=size, random_state=seed).fit_transform(
            PCA(100).fit_transform(standard)
        )


def scorer(labels: Labels, target: str) -> Callable[[np.ndarray], float]:
    """Return the balanced accuracy over the labelled windows, with five folds by participant."""
    windows, runs = labels.windows, labels.runs(target)
    rows_of = {member: np.flatnonzero(windows.run_of_window == n) for n, member in enumerate(windows.members)}
    rows = [rows_of[member][own] for member, own in zip(runs["member"], runs["rows"], strict=True)]
    truth, people = (np.repeat(runs[column].to_numpy(str), list(map(len, rows))) for column in ("label", "participant"))
    options = {"groups": people, "cv": GroupKFold(5), "scoring": "balanced_accuracy"}
    return lambda values: cross_val_score(
        LinearDiscriminantAnalysis(), values[np.concatenate(rows)], truth, **options
    ).mean()


def embeddings(windows: WindowFeatures, with_peers: bool) -> Iterator[tuple[str, int, np.ndarray]]:
    for (name, size), fits in windows.configurations.items():
        yield from ((name, size, next(iter(windows.parts(fit).values()))) for fit in fits)
    if with_peers:
        runs = [windows.cohort.recoder.regions_and_windows(member)[1] for member in windows.members]
        peers = Peers(runs, np.array([member.participant for member in windows.members])[windows.run_of_window])
        for method in (peers.wfnc_pca, peers.hmm_occupancy, peers.cebra_time, peers.wfnc_by_person_umap):
            start = time.perf_counter()
            yield from ((method.__name__, size, method(size, seed)) for size in SIZES for seed in SEEDS)
            print(f"{method.__name__}: {(time.perf_counter() - start) / len(SIZES) / len(SEEDS):.0f} s a fit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, kind in (("bids_dir", Path), ("output_dir", Path), ("target", str)):
        parser.add_argument(name, type=kind)
    parser.add_argument("--models", nargs="+", default=["dsvae"])
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    options = ["--stages", "context", "--context-size", *map(str, SIZES), "--context-model", *arguments.models]
    assert main([str(arguments.bids_dir), str(arguments.output_dir), "all", *options, "--analyses", "reliability"]) == 0
    with finished_cohort(arguments.bids_dir, arguments.output_dir) as (dataset, windows, phenotypes):
        score = scorer(Labels(windows, phenotypes, dataset, Exclusions()), arguments.target)
        rows = [(name, size, score(values)) for name, size, values in embeddings(windows, not arguments.no_peers)]
    table = pd.DataFrame(rows, columns=["method", "size", "accuracy"])
    print(table.pivot_table("accuracy", "method", "size", sort=False).round(3))
    reliability = pd.read_csv(arguments.output_dir / "group/desc-reliability_stats.tsv", sep="\t")
    print(reliability.groupby(["model", "part", "size"])[["r2", "r2_weighted"]].mean().round(3))
