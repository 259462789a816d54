"""How often each test rejects at 5% when there is nothing to find.

python benchmarks/calibration.py [--cohorts N] [dimensionality] [classification]
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import binomtest

from bids_manifold.analyses.classification import Features, classify
from bids_manifold.analyses.design import Design
from bids_manifold.analyses.dimensionality import average_dimensionality
from bids_manifold.cleaning import clean
from bids_manifold.levels.preparation import with_censored_rows

NULL_SAMPLES = 39


def dimensionality(flaw: str, rng: np.random.Generator) -> float:
    """16 or 4 participants, 200 frames of 2 s, 24 autocorrelated features, through the real cleaning."""
    trajectories = []
    for number in range(4 if flaw.startswith("four") else 16):
        kept = np.ones(140 if flaw == "a third cut short" and number % 3 == 0 else 200, bool)
        if flaw == "half censored together" and number % 2:
            kept[60:70] = kept[120:135] = False
        if flaw.endswith("censored at random"):
            kept = rng.random(200) > 0.1
        series = lfilter([1], [1, -0.6], rng.standard_normal((len(kept), 24)), axis=0)
        trajectories.append(with_censored_rows(clean(series, 2, kept, (0.01, 0.1)), kept))
    return average_dimensionality(trajectories, 2, rng, flips=NULL_SAMPLES, shifts=0).p


def classification(kind: str, rng: np.random.Generator) -> float:
    """40 runs of 10 windows, whose features differ by run, pair and site but not by label."""
    runs = np.arange(40)
    pairs, sites = runs // 2, runs // 20
    labels = {"twins": pairs % 2, "label follows site": runs % 20 < np.where(sites, 15, 5)}.get(kind, runs % 2)
    people = pairs if kind == "two tasks each" else runs
    related = kind in ("twins", "two tasks each")
    table = {"participant": people, "label": labels, "family": pairs if related else runs, "site": sites}
    centres = rng.standard_normal((40, 4)) + related * 2 * rng.standard_normal((20, 4))[pairs] + sites[:, None]
    run = np.repeat(runs, 10)
    features = Features(centres[run] + rng.standard_normal((400, 4)), run)
    seed = int(rng.integers(2**32))
    return classify(Design.of(pd.DataFrame(table)), features, seed, permutations=NULL_SAMPLES, bootstraps=5).p


CASES: dict[Callable[..., float], tuple[str, ...]] = {
    dimensionality: (
        "complete runs",
        "a third cut short",
        "half censored together",
        "a tenth censored at random",
        "four people",
        "four, censored at random",
    ),
    classification: ("unrelated people", "twins", "two tasks each", "label follows site"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tests", nargs="*", default=[test.__name__ for test in CASES])
    parser.add_argument("--cohorts", type=int, default=1000)
    arguments = parser.parse_args()
    for test in (test for test in CASES if test.__name__ in arguments.tests):
        for case in CASES[test]:
            p = np.array(list(map(partial(test, case), map(np.random.default_rng, range(arguments.cohorts)))))
            low, high = binomtest(int((p <= 0.05).sum()), len(p)).proportion_ci()
            print(f"{test.__name__:<16}{case:<28}{np.mean(p <= 0.05):.1%} ({low:.1%} to {high:.1%})", flush=True)
