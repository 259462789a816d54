"""Cohorts without states, and blocks whose types mean nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from null_labels import EFFORT, Outcomes
from scipy.signal import lfilter

from bids_manifold.analyses.block_design import BlockDesign
from bids_manifold.analyses.classification import Features, classify
from bids_manifold.analyses.stationarity import SharedResponse, persistence, stationarity
from bids_manifold.cleaning import clean
from bids_manifold.models.context.covariance import CovarianceDSVAE
from bids_manifold.models.context.covariance_examples import Examples, Excerpt
from bids_manifold.models.context.covariance_training import Objective
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.training import fit, seeded
from bids_manifold.preparation.loading import window_rows
from bids_manifold.series import with_gaps
from bids_manifold.windows import cut_windows

_REGIONS, _SOURCES, _FRAMES, _TR = 24, 6, 240, 2.0
_TRAINED, _HELD_OUT, _SURROGATES = 12, 8, 39


def _slow(rng: np.random.Generator, count: int) -> np.ndarray:
    return lfilter([0.7], [1, -0.7], rng.standard_normal((_FRAMES, count)), axis=0)


def _runs(case: str, rng: np.random.Generator) -> list[np.ndarray]:
    """Cleaned runs of people who each have their own connectivity, which changes only in the case "planted"."""
    shared, other = rng.standard_normal((2, _SOURCES, _REGIONS))
    film, artefact, runs = _slow(rng, 3) @ shared[:3] * 2 * ("film" in case), rng.normal(1, 1, _REGIONS), []
    for _ in range(_TRAINED + _HELD_OUT):
        sources, kept = _slow(rng, _SOURCES), np.ones(_FRAMES, bool)
        series = sources @ (shared + 0.5 * rng.standard_normal(shared.shape)) + 1.5 * _slow(rng, _REGIONS) + film
        if "planted" in case:  # A state lasts a minute on average.
            series += sources[:, :2] @ other[:2] * (np.cumsum(rng.random(_FRAMES) < _TR / 60) % 2)[:, None] * 1.5
        if "spikes" in case:
            spikes = rng.random(_FRAMES) < rng.uniform(0, 0.05)
            series += np.outer(spikes * rng.normal(0, 12, _FRAMES), artefact + rng.normal(0, 0.5, _REGIONS))
            kept = ~spikes | ("censored" not in case)
        if "gaps" in case:
            for start in rng.integers(_FRAMES, size=4):
                kept[start : start + rng.integers(1, 12)] = False
        runs.append(with_gaps(clean(series, _TR, kept, (0.01, 0.1)).numpy(), kept))
    return runs


def states(case: str, rng: np.random.Generator) -> Outcomes:
    """Train the default model on some people, and test the others as the group level does."""
    runs, seed = _runs(case, rng), int(rng.integers(2**31))
    cut = (cut_windows(run, _TR, 64, 8) for run in runs[:_TRAINED])
    excerpts = [Excerpt(str(who), "", window_rows([windows], "cpu")) for who, windows in enumerate(cut)]
    with seeded(seed):
        examples, network = Examples(excerpts, 64, 8, 0, torch.device("cpu")), CovarianceDSVAE(_REGIONS, 8, 0, 4, 0)
        objective, recipe = Objective(network, examples.hours), PRESETS["quick"].covariance_recipe
        fit(objective, examples, examples, replace(recipe, validation_rows=1), lambda: None)
        objective.write_into(network, examples)

    def embed(windows):
        return network.embed(window_rows([windows], "cpu")).numpy()

    tested, response = runs[_TRAINED:], SharedResponse(_FRAMES, _REGIONS)
    if "film" in case:
        for run in runs:
            response.add(run)
        tested = [response.taken_from(run, was_added=True) for run in tested]
    results = (persistence(run, _TR, embed, _SURROGATES, seed) for run in tested)
    return {"states": stationarity(filter(None, results)).p}


def block_tests(runs: list[np.ndarray], window: float, step: float, rng: np.random.Generator) -> Outcomes:
    """Cut runs of windows × states alike into blocks of arbitrary lengths, and classify arbitrary types of them."""
    span, length = round(window / step), min(map(len, runs))
    edges = np.cumsum([rng.integers(span), *rng.integers(span + 1, 2 * span, length // span)])
    edges, types = edges[edges <= length + span - 1], rng.integers(2, 4)
    turns = np.arange(len(edges) - 1) % types
    orders = {"random order": rng.permutation(turns), "in turn": turns, "one after another": np.sort(turns)}
    blocks = pd.MultiIndex.from_product([range(len(runs)), range(len(turns))], names=["participant", "position"])
    blocks = blocks.to_frame(index=False).assign(site="", timeline=0)
    blocks = blocks.assign(family=blocks["participant"], time=edges[blocks["position"]])
    values = [
        runs[who][edges[n] : edges[n + 1] - span + 1] for who, n in blocks[["participant", "position"]].to_numpy()
    ]
    features = Features(np.concatenate(values), np.repeat(np.arange(len(values)), list(map(len, values))))
    designs = {name: BlockDesign.of(blocks.assign(label=order[blocks["position"]])) for name, order in orders.items()}
    return {name: classify(design, features, int(rng.integers(2**32)), **EFFORT).p for name, design in designs.items()}


def blocks(case: str, rng: np.random.Generator) -> Outcomes:
    """Twelve people whose states share a slow wander, or a steady drift."""
    wander = lfilter([0.3], [1, -0.95], rng.standard_normal((180, 4)), axis=0)
    shared = np.outer(np.linspace(-1, 1, 180), np.ones(4)) if "drift" in case else wander
    noise = lfilter(np.ones(8) / 3, [1], rng.standard_normal((12, 180, 4)), axis=1)
    return block_tests(list(shared + noise), 64, 8, rng)


CASES = {
    states: ["static", "spikes", "censored spikes", "gaps", "a shared film", "a film, spikes and gaps", "planted"],
    blocks: ["a shared film", "a shared drift"],
}
