"""A feature set is an embedding or a connectivity baseline, from which classes and scores are predicted."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_manifold.analyses.classification import Features
from bids_manifold.analyses.design import FOLDS, repeats_for
from bids_manifold.console import counted
from bids_manifold.group.cohort.features import WFNC_INPUTS, WindowFeatures

BASELINES = {"wfnc_pca": "windowed connectivity", "tangent": "tangent connectivity", "nuisance": "nuisance alone"}


class FeatureSet(NamedTuple):
    """A feature set has one row in a table for each target.

    Its `sources` are the fits of several seeds, of which the first is reported, or baselines, of which the best is.
    """

    name: str
    size: int | None  # None takes all the features that the source has.
    sources: Sequence[str]
    states: int = 0  # This is the context size of a fit, and 0 for a baseline.

    @property
    def candidates(self) -> Sequence[str]:
        """Return the sources that compete to be reported."""
        return self.sources[:1] if self.states else self.sources


def feature_sets(
    windows: WindowFeatures, states_only: bool = False, has_whole_runs: bool = True
) -> Iterator[FeatureSet]:
    """Yield every fit's states, or both its parts, and then the baselines. Each fit has a windowed one of its size."""
    sizes = dict[int, None]()
    for (name, states), fits in windows.configurations.items():
        sizes[size := states + (0 if states_only else fits[0].trait_size)] = None
        yield FeatureSet(name, size, [fit.name for fit in fits], states)
    yield from (FeatureSet("wfnc_pca", size, WFNC_INPUTS) for size in sizes)
    if has_whole_runs:
        yield FeatureSet("tangent", None, ["tangent"])


def feature_names(rows: pd.DataFrame) -> pd.Series:
    """Name the feature sets of one target. The variant and the size are added only where they tell two apart."""
    is_fit = ~rows["features"].isin(BASELINES)
    variants = " (" + rows["features"] + ")" if rows.loc[is_fit, "features"].nunique() > 1 else ""
    names = rows["features"].replace(BASELINES).mask(is_fit, "the context embedding" + variants)
    return names.mask(names.duplicated(keep=False), names + " of " + rows["size"].astype(str) + " features")


def feature_labels(rows: pd.DataFrame) -> pd.Series:
    """Name the feature sets for an axis, each with its size."""
    names = feature_names(rows).str.removeprefix("the ").str.replace(r" of \d+ features$", "", regex=True)
    return names + " (" + rows["size"].map(lambda size: counted(size, "feature")) + ")"


def cross_validation(rows: pd.DataFrame, unit: str) -> str:
    """Describe the cross-validation behind these rows of a table. Its targets may differ in their participants."""
    *fewer, most = sorted(set(map(repeats_for, rows["n_participants"])))
    repeats = f"{fewer[0]} to " if fewer else ""
    return f"{repeats}{counted(most, 'repeat')} of {FOLDS}-fold cross-validation by {unit}"


def baseline_methods(windows: WindowFeatures, rows: pd.DataFrame) -> list[str]:
    """Describe the baselines that these rows of a table have."""
    components, used = windows.transforms["patterns"].shape[1], set(rows["features"])
    sentences = {
        "wfnc_pca": f"One baseline was windowed connectivity, of the regions or of their {components} leading "
        "principal components if those did better, reduced by PCA to the size of the context embedding.",
        "tangent": f"Tangent connectivity, a baseline, was that of each run's {components} leading principal "
        "components, from Ledoit-Wolf covariances.",
    }
    return [sentence for name, sentence in sentences.items() if name in used]


def features_of(windows: WindowFeatures, source: str, size: int | None, runs: pd.DataFrame) -> Features:
    """Stack the first `size` features of each `member`, or of its `rows`, with the number of each row's run."""
    samples = windows.embeddings.get(source) or windows.baselines[source]
    chosen = runs["rows"] if "rows" in runs else [slice(None)] * len(runs)
    arrays = [samples[member][rows, :size] for member, rows in zip(runs["member"], chosen, strict=True)]
    return Features(np.concatenate(arrays), np.repeat(np.arange(len(arrays)), list(map(len, arrays))))


class Predictors:
    """This gathers what fitted classifiers or predictors give for every window, so that their patterns can be found."""

    def __init__(self, windows: WindowFeatures) -> None:
        self._windows, self._rows, self._scores = windows, list[list[str]](), list[np.ndarray]()

    def add(self, target: str, subject: str, features: str, source: str, slopes: np.ndarray) -> None:
        """Score the windows with these slopes. `subject` is what a high score speaks for."""
        windows = self._windows
        stacked = features_of(windows, source, len(slopes), pd.DataFrame({"member": windows.members}))
        scores = stacked.values @ slopes
        self._scores.append(scores[windows.run_of_window] if source == "tangent" else scores)
        is_primary = features == windows.stage.primary.variant
        name = BASELINES.get(features, "the context embedding" if is_primary else f"the variant {features}")
        self._rows.append([target, f"{subject}, from {name} ({counted(len(slopes), 'feature')})"])

    def shared(self) -> dict[str, np.ndarray]:
        """Return each predictor's target and description as `predictors`, and `scores` as predictors × windows."""
        return {"predictors": np.array(self._rows, str), "scores": np.array(self._scores)} if self._rows else {}
