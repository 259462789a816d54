"""Time encoding, training, permutation tests and start-up against plain implementations.

python benchmarks/operations.py [encoding] [training] [permutations] [start]
"""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import plain
import torch
from measuring import APP, seconds, show
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from bids_manifold.analyses.boundaries import shared_change_p
from bids_manifold.analyses.classification import PERMUTATIONS, Features, classify
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.dimensionality import average_dimensionality
from bids_manifold.analyses.inference import FLIPS
from bids_manifold.analyses.trajectories import Panel, Track
from bids_manifold.cortex.grid import build_grid
from bids_manifold.cortex.templates import CORTEX_VERTICES
from bids_manifold.jobs import limited_threads
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.training import Recipe, fit


def _network() -> ConvolutionalVAE:
    return ConvolutionalVAE(CORTEX_VERTICES, 256).with_grid(build_grid()._asdict())


def encoding() -> None:
    network, encoder, frames = _network().eval(), plain.Encoder(256), torch.randn(240, CORTEX_VERTICES)
    images = network.images(frames)
    with torch.no_grad():
        baseline = seconds(lambda: [encoder(batch) for batch in images.split(120)])
    show("encoding a frame", seconds(lambda: network.means(frames)) / 0.24, baseline / 0.24, "ms")


def training() -> None:
    network, layers, frames = _network(), plain.VAE(256), torch.randn(128, CORTEX_VERTICES)
    optimizer = torch.optim.Adam(layers.parameters(), 1e-4)

    def step() -> None:
        optimizer.zero_grad()
        layers(network.images(frames), network.mask).backward()
        optimizer.step()

    ours = seconds(lambda: fit(network, frames, frames[:1], Recipe(1e-4, 128, 1, 2), lambda: None), 2) / 2
    show("training on a frame, batch 128", ours / 0.128, seconds(step, 2) / 0.128, "ms")


def _classification(name: str, windows: int, size: int, rng: np.random.Generator, folds_timed: int) -> None:
    people = np.arange(300)
    run, labels = np.repeat(people, windows), people % 2
    values = rng.standard_normal((len(run), size))
    design = Design.of(pd.DataFrame({"participant": people, "label": labels, "family": people, "site": 0}))

    def one_fold() -> None:
        permuted = rng.permutation(labels)
        test = np.isin(run, next(StratifiedKFold(5, shuffle=True).split(people, permuted))[1])
        model = LinearDiscriminantAnalysis("lsqr", 0.1).fit(values[~test], permuted[run[~test]])
        roc_auc_score(
            permuted[run[test]][::windows], model.decision_function(values[test]).reshape(-1, windows).mean(1)
        )

    baseline = seconds(one_fold, folds_timed) * 5 * design.repeats * (PERMUTATIONS + 1)
    show(name, seconds(lambda: classify(design, Features(values, run), 0), 1), baseline, "s", "(loop extrapolated)")


def _dimensionality(tracks: list[Track], rng: np.random.Generator) -> None:
    average_dimensionality(Panel.of(tracks), 1, rng, shifts=0)


def permutations() -> None:
    rng = np.random.default_rng(0)
    _classification("classification, 300 × 40 windows × 2", 40, 2, rng, 50)
    _classification("classification, 300 × 1,431 features", 1, 1431, rng, 3)

    values = rng.standard_normal((100, 900, 256), "f4")
    tracks, steps = [Track.of(series, 1) for series in values], np.diff(values, axis=1)

    def flipped(runs: np.ndarray) -> np.ndarray:
        return (runs * rng.choice(np.float32([-1, 1]), (len(runs), 1, 1))).mean(axis=0)

    baseline = seconds(lambda: np.linalg.eigvalsh(np.cov(flipped(values).T)), 20) * FLIPS
    # How soon the test stops depends on its p, so this averages cohorts that have no shared response.
    cohorts = ([Track.of(np.roll(series, rng.integers(900), 0), 1) for series in values] for _ in range(10))
    ours = np.mean([seconds(partial(_dimensionality, cohort, rng), 1) for cohort in cohorts])
    show("dimensionality, 100 × 900 × 256", ours, baseline, "s", "(loop extrapolated)")
    # A shared response keeps the test from stopping early.
    response = rng.standard_normal((900, 12), "f4") @ rng.standard_normal((12, 256), "f4") / 10
    responding = [Track.of(series + response, 1) for series in values]
    ours = seconds(partial(_dimensionality, responding, rng), 1)
    show("the same, with a shared response", ours, baseline, "s", "(loop extrapolated)")
    baseline = seconds(lambda: np.linalg.norm(flipped(steps), axis=1).max(), 20) * FLIPS
    ours = seconds(lambda: shared_change_p(tracks, tracks[0].inner, rng), 1)
    show("boundaries, the same", ours, baseline, "s", "(loop extrapolated)")


def start() -> None:
    def timed(*command: str) -> float:
        return seconds(lambda: subprocess.run(command, capture_output=True), 5)

    empty = timed(sys.executable, "-c", "pass")
    for option in ("--help", "--mistyped"):
        print(f"{option:<44}{timed(*APP, option):8.2f} s, of which Python takes {empty:.2f} s")


if __name__ == "__main__":
    with limited_threads(None):
        for benchmark in (encoding, training, permutations, start):
            if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
                benchmark()
