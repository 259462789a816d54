"""This module offers the group level's analyses of window embeddings for arrays that the user brings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from bids_manifold.analyses import classification, clusters, embeddings, regression
from bids_manifold.analyses.design import MIN_PER_CLASS, Design
from bids_manifold.analyses.harmonising import Harmoniser
from bids_manifold.analyses.nuisance import regressors
from bids_manifold.analyses.tables import associations_table, with_q
from bids_manifold.api.people import as_nuisance, by_run, described_runs, scored_comparison
from bids_manifold.api.runs import alike_arrays
from bids_manifold.console import abbreviated
from bids_manifold.errors import DataError, UsageError
lazy from bids_manifold.api.plots import clusters_figure

_WINDOWS_FOR_GEOMETRY = 2000


class _Clusters(NamedTuple):
    centres: np.ndarray
    stability: np.ndarray
    assigned: list[np.ndarray]
    fractions: pd.DataFrame


class Clustering(_Clusters):
    """`WindowEmbeddings.clusters` returns this. The clusters are numbered from 1.

    Attributes
    ----------
    centres : array
        Clusters × dimensions.
    stability : array
        How well each cluster is found again in other samples of the participants.
    assigned : list of arrays
        The cluster of each window, for each run.
    fractions : DataFrame
        The share of each participant's windows in each cluster.

    Examples
    --------
    >>> clustering = embeddings.clusters(2)
    >>> clustering.fractions.shape
    (20, 2)
    """

    _embeddings: WindowEmbeddings
    _is_case: np.ndarray

    def plot(self, groups: Sequence[Any] | None = None) -> Figure:
        """Draw the windows by group and by cluster, and each participant's share of time in the clusters.

        Parameters
        ----------
        groups : sequence, optional
            Each run's group. The default tells the cases from the others.

        Examples
        --------
        >>> figure = clustering.plot(groups=diagnoses)
        """
        embeddings, runs = self._embeddings, self._embeddings._run_of_window
        levels = np.where(self._is_case, "all" if self._is_case.all() else "cases", "others")
        if groups is not None:
            levels = embeddings._by_run(groups, "groups").astype(str)[runs]
        clusters, people = np.concatenate(self.assigned), embeddings._participants[runs]
        windows = pd.DataFrame({"participant_id": people, "level": levels, "cluster": clusters})
        return clusters_figure(windows, np.vstack([embeddings._values, self.centres]))

    def associations(self, scores: pd.Series, nuisance: pd.DataFrame | None = None) -> pd.DataFrame:
        """Test a score against each cluster, and return rows of the associations table.

        Parameters
        ----------
        scores : Series
            Indexed by participant.
        nuisance : DataFrame, optional
            Columns to regress out, indexed by participant.

        Examples
        --------
        >>> tests = clustering.associations(pd.Series(ages, index=range(20)))
        """
        if not isinstance(scores, pd.Series):
            raise DataError("Give the scores as a Series that is indexed by participant: pd.Series(scores, people).")
        columns = pd.DataFrame(index=scores.index) if nuisance is None else nuisance.reindex(scores.index)
        is_by_participant = scores.index.isin(self.fractions.index).all() and scores.index.is_unique
        if not is_by_participant or columns.isna().any(axis=None):
            raise DataError("Index the scores by participant, once each, and give the nuisance for all of them.")
        encoded = regressors(as_nuisance(columns), len(columns))
        return with_q(associations_table(self.fractions.loc[scores.index], scores.to_numpy(float), encoded))


class WindowEmbeddings:
    """This holds the embeddings of many runs' windows, for the group level's analyses of them.

    Parameters
    ----------
    runs : list of arrays or DataFrames
        Windows × dimensions for each run, such as `ContextEncoder.transform` gives.
    participants : sequence
        Whose each run is. The sequences that the methods take also have one value for each run.
    seed : int
        For folds, permutations and k-means.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> runs, ages = rng.standard_normal((20, 30, 2)), rng.uniform(20, 60, 20)
    >>> diagnoses = np.repeat(["control", "patient"], 10)
    >>> runs[diagnoses == "patient"] += 2
    >>> embeddings = bids_manifold.WindowEmbeddings(runs, participants=range(20))
    """

    def __init__(self, runs: Sequence[ArrayLike], participants: Sequence[Any], seed: int = 42) -> None:
        arrays = alike_arrays(runs, "runs", "windows × the same dimensions", float)
        self._values, self._sizes, self._seed = np.concatenate(arrays), list(map(len, arrays)), seed
        for number, run in enumerate(arrays):
            if not np.isfinite(run).all():
                raise DataError(f"runs[{number}] has values that are not finite. Drop those windows.")
        self._run_of_window = np.repeat(np.arange(len(arrays)), self._sizes)
        self._participants = self._by_run(participants, "participants")

    def _by_run(self, values: Any, name: str) -> np.ndarray:
        return by_run(values, name, len(self._sizes))

    def classify(
        self,
        labels: Sequence[Any],
        *,
        sites: Sequence[Any] | None = None,
        families: Sequence[Any] | None = None,
        nuisance: ArrayLike | None = None,
    ) -> pd.Series:
        """Classify the runs in held-out participants, and return the figures of a row of the classification table.

        Where the nuisance gives the labels away, `auc_adjusted`, its interval and `p` are NaN.

        Parameters
        ----------
        labels : sequence
            Each run's class.
        sites, families, nuisance : optional
            As for `contrast`, with a value or row for each run.

        Examples
        --------
        >>> bool(embeddings.classify(diagnoses)["auc_adjusted"] > 0.9)
        True
        """
        runs, columns = described_runs(self._participants, sites, families, nuisance)
        runs["label"] = self._by_run(labels, "labels")
        if len(counts := runs.groupby("label")["family"].nunique()) < 2 or counts.min() < MIN_PER_CLASS:
            raise DataError(
                f"Expected two or more labels, each with {MIN_PER_CLASS} unrelated participants, but they have "
                f"{abbreviated(f'{label}: {count}' for label, count in counts.items())}. Leave out or merge the rare "
                "ones, or for a score, use `regress`."
            )
        features = classification.Features(self._values, self._run_of_window)
        result = classification.classify(Design.of(runs, columns), features, self._seed)
        return pd.Series(result.figures()).drop("heldout_accuracy")

    def regress(
        self,
        scores: Sequence[float],
        *,
        sites: Sequence[Any] | None = None,
        families: Sequence[Any] | None = None,
        nuisance: ArrayLike | None = None,
    ) -> pd.Series:
        """Predict a score in held-out participants, and return the figures of a row of the regression table.

        Parameters
        ----------
        scores : sequence of float
            Each run's score.
        sites, families, nuisance : optional
            As for `contrast`, with a value or row for each run.

        Examples
        --------
        >>> figures = embeddings.regress(ages)
        """
        comparison = scored_comparison(
            *described_runs(self._participants, sites, families, nuisance), scores, self._seed
        )
        means = pd.DataFrame(self._values).groupby(self._run_of_window).mean().to_numpy()
        return pd.Series(regression.regress(comparison, [comparison.outcomes(means)])[1].figures())

    def harmonised(self, sites: Sequence[Any]) -> WindowEmbeddings:
        """Return the embeddings with each site's mean moved to that of all, as the group level clusters them.

        Parameters
        ----------
        sites : sequence
            Each run's site.

        Examples
        --------
        >>> harmonised = embeddings.harmonised(["north", "south"] * 10)
        """
        runs = pd.DataFrame({"participant": self._participants, "site": self._by_run(sites, "sites"), "task": ""})
        rows = runs.iloc[self._run_of_window]
        values = Harmoniser.fit(self._values, rows).applied(self._values, rows)
        return WindowEmbeddings(np.split(values, np.cumsum(self._sizes)[:-1]), list(self._participants), self._seed)

    def clusters(self, count: int = 3, *, cases: Sequence[bool] | None = None) -> Clustering:
        """Cluster the windows by k-means, and return the `Clustering`.

        Parameters
        ----------
        count : int
            The number of clusters.
        cases : sequence of bool, optional
            The runs whose windows are clustered. Cluster 1 is then the nearest to the other runs. The default is all.

        Examples
        --------
        >>> clustering = embeddings.clusters(2, cases=diagnoses == "patient")
        """
        if not isinstance(count, int | np.integer) or count < 2:
            raise UsageError(f"count={count!r} is no number of clusters. Give a whole number from 2 up.")
        people = self._participants[self._run_of_window]
        is_case = np.ones(len(people), bool) if cases is None else self._by_run(cases, "cases")[self._run_of_window]
        if is_case.dtype != bool:
            raise DataError('Expected cases to be true or false. Compare your labels, as in cases=labels == "patient".')
        found = clusters.find_clusters(self._values, people, is_case, ~is_case, count, self._seed)
        assigned = found.assigned + 1
        fractions = pd.crosstab(people, assigned, rownames=["participant"], colnames=["cluster"], normalize="index")
        result = Clustering(found.centres, found.stability, np.split(assigned, np.cumsum(self._sizes)[:-1]), fractions)
        result._embeddings, result._is_case = self, is_case
        return result

    def _check_paired(self, other: WindowEmbeddings) -> None:
        if not isinstance(other, WindowEmbeddings):
            raise DataError("Expected other WindowEmbeddings. Wrap the arrays: WindowEmbeddings(runs, participants).")
        if other._sizes != self._sizes:
            raise DataError("The two must hold the same windows of the same runs. Use one window, step and order.")

    def reliability(self, other: WindowEmbeddings) -> float:
        """Return the R² of linear maps to and from another embedding of the windows, cross-validated by participant.

        Parameters
        ----------
        other : WindowEmbeddings
            The same windows of the same runs, as from another seed.

        Examples
        --------
        >>> round(float(embeddings.reliability(bids_manifold.WindowEmbeddings(-3 * runs, range(20)))), 2)
        1.0
        """
        self._check_paired(other)
        people = self._participants[self._run_of_window]
        return embeddings.reliability(self._values, other._values, people, np.zeros(len(people), bool)).r2

    def geometry(self, other: WindowEmbeddings) -> float:
        """Return the squared correlation of the distances here with those in other features, such as connectivity.

        Only the distances between windows of different runs count.

        Parameters
        ----------
        other : WindowEmbeddings
            The features of the same windows of the same runs.

        Examples
        --------
        >>> r2 = embeddings.geometry(bids_manifold.WindowEmbeddings(runs[:, :, :1], range(20)))
        """
        self._check_paired(other)
        rows = np.random.default_rng(self._seed).permutation(len(self._run_of_window))[:_WINDOWS_FOR_GEOMETRY]
        distances = embeddings.wfnc_distances(other._values[rows])
        return embeddings.distance_r2(self._values[rows], distances, self._run_of_window[rows])
