"""Both scikit-learn estimators are built on this one, which trains a stage with the command line's own code."""

import inspect
import tempfile
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from bids_manifold.api.messages import in_python_words, reworded
from bids_manifold.api.model import TrainedModel
from bids_manifold.api.runs import as_list, check_form, readable_runs, training_source
from bids_manifold.api.saving import save_stage
from bids_manifold.api.summaries import ArraysByRun, summarised, summary_names
from bids_manifold.errors import UsageError
from bids_manifold.jobs import limited_threads
from bids_manifold.preparation.failures import RaisedFailures
from bids_manifold.preparation.input_space import input_space
from bids_manifold.preparation.loading import LoadedRun, load_run
from bids_manifold.settings import OPTIONS, Settings
from bids_manifold.training.train import draw_samples, train_stages
from bids_manifold.workflow.device import choose_device

# The help of these options speaks of datasets and of the group level, which an estimator does not have.
_MEANINGS = {
    "tr": "The repetition time in seconds, for runs that do not state one.",
    "atlas": "For arrays of regions, the name of their atlas, as in the file names of a dataset's tables. For images, "
    "what turns them into regions: an atlas in TemplateFlow, a label image, a 4-D ICA template or a dlabel.",
    "input": "Whether surface data are encoded as vertices, which is the default, or as regions.",
    "confounds": "What to regress from files that are not yet denoised. An array has no confounds.",
    "seed": "For training, and for choosing who validates it.",
    "device": "auto, cpu, cuda, cuda:N or mps. auto takes CUDA when present, and turns on torch's deterministic mode.",
}


class _UnfittedError(UsageError, NotFittedError):
    """Both scikit-learn's handlers and those of `ManifoldError` catch this."""


def with_documented_settings[Estimator: type](estimator: Estimator) -> Estimator:
    """Put the settings that the estimator takes in place of `{settings}` in its docstring, with their help."""
    names, entries = [name for name in inspect.signature(estimator).parameters if name in OPTIONS], []
    for name in names:
        option = OPTIONS[name]
        kind = " or ".join(f'"{choice}"' for choice in option.choices) or option.kind.__name__
        kind += " from {:g} to {:,.0f}".format(*option.limits) if option.limits else ""
        kind += ", a pair" if name == "band" else ", or a list" if option.many else ""
        meaning = in_python_words(_MEANINGS.get(name, option.help), names)
        entries.append(f"{name} : {kind}\n{textwrap.indent(textwrap.fill(meaning, 100), '    ')}")
    estimator.__doc__ = (estimator.__doc__ or "").replace("{settings}", "\n".join(entries))
    return estimator


class Encoder(TransformerMixin, BaseEstimator, ABC):
    """A subclass names its stage, lists its settings in `__init__`, and encodes one run."""

    _stage: ClassVar[str]
    _summaries: ClassVar[tuple[str, ...]]
    summary: str | None
    model_: TrainedModel

    @abstractmethod
    def _encode(self, network: Any, loaded: LoadedRun) -> np.ndarray:
        """Return a row for each frame or window of the run."""

    @abstractmethod
    def _columns(self) -> list[str]:
        """Name the columns of `_encode` as the command line's tables do."""

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the arguments of `__init__` unchanged, as scikit-learn's `clone` requires."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.allow_nan = False, True, True
        return tags

    def _fitted(self) -> TrainedModel:
        if not hasattr(self, "model_"):
            raise _UnfittedError(f"This {type(self).__name__} is not fitted yet. Call fit(runs) first.")
        return self.model_

    @contextmanager
    def _working(self) -> Iterator[tuple[Settings, torch.device]]:
        """Check the parameters as the command line does, and yield the settings and the device within `nprocs`."""
        if self.summary not in (None, *self._summaries):
            choices = " or ".join(f'"{name}"' for name in self._summaries)
            raise UsageError(f"`summary` of a {type(self).__name__} takes None or {choices}, not {self.summary!r}.")
        given = {name: value for name, value in self.get_params().items() if name in OPTIONS and value is not None}
        values = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in given.items()}
        with reworded(self._get_param_names()):
            settings = Settings.from_values(values | {"stages": self._stage})
            with limited_threads(settings.nprocs):
                yield settings, choose_device(settings.device)

    def fit(self, X: Iterable[Any], y: object = None) -> Self:
        """Train a new model on the runs, as the command line's `train` does.

        From five unrelated participants on, about a tenth validate the training, and a tenth are kept out of it. A run
        that is drawn for training and cannot be used is an error.

        Parameters
        ----------
        X : list of arrays, DataFrames, paths or Run
            The runs, which may differ in length. An array is frames × regions, or × 59,412 cortical vertices, and a
            row of NaN is a censored frame. The columns of DataFrames are matched by name.
        y : ignored
            No label reaches the model.

        Examples
        --------
        >>> encoder = encoder.fit(runs[:6])
        """
        with self._working() as (settings, device), tempfile.TemporaryDirectory(prefix="bids_manifold-") as folder:
            source, family_of, sites = training_source(readable_runs(X, settings), settings)
            space = input_space(source, settings)
            samples, settled = draw_samples(source, space, settings, family_of, lambda: sites)
            model, _ = train_stages(source, space, samples, settled, device, Path(folder), RaisedFailures())
        self.model_ = TrainedModel(model, None)
        return self

    def transform(self, X: Iterable[Any]) -> list[np.ndarray] | np.ndarray:
        """Clean each run as the training runs were cleaned, and encode it. No run affects another's result.

        Parameters
        ----------
        X : list of arrays, DataFrames, paths or Run
            Runs with the regions that `fit` was given. Their TR may be another.

        Returns
        -------
        list of arrays, or array
            An array for each run, or with `summary`, one array of runs × features.

        Examples
        --------
        >>> len(encoder.transform(runs[6:]))
        2
        """
        trained, results = self._fitted(), ArraysByRun()
        description = trained._model.description
        with self._working() as (given, device):
            # Parameters that were changed since `fit` must not clean these runs differently from the model's.
            settings = Settings(tr=given.tr, dummy_scans=given.dummy_scans).with_defaults(description.cleaning)
            network = trained._model.network(self._stage, device)
            for run in readable_runs(X, settings, description.space.template):
                with RaisedFailures().of(run):
                    check_form(run, description.space)
                    values = self._encode(network, load_run(run, trained._atlas, description.space, settings, device))
                    results.append(summarised(values, self.summary) if self.summary else values)
        return np.array(results) if self.summary else results

    def fit_transform(self, X: Iterable[Any], y: object = None) -> list[np.ndarray] | np.ndarray:
        """Train a new model on the runs, and encode them.

        Parameters
        ----------
        X, y
            As for `fit`.

        Examples
        --------
        >>> len(encoder.fit_transform(runs))
        8
        """
        runs = as_list(X, "runs")  # A generator, such as that of Path.glob, can be read only once.
        return self.fit(runs).transform(runs)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : ignored
            scikit-learn passes this.

        Examples
        --------
        >>> names = encoder.get_feature_names_out()
        """
        columns = self._columns()
        return np.array(summary_names(columns, self.summary) if self.summary else columns, object)

    def save(self, folder: str | Path, *, atlas: str | None = None, overwrite: bool = False) -> Path:
        """Write a folder for the command line's `--model` and for `load_model`, and return its path.

        A `FrameEncoder` and a `ContextEncoder` that are saved to one folder make one model with both stages.

        Parameters
        ----------
        folder : path
            The model's own folder. Other files in it are kept.
        atlas : str, optional
            The name of the regions' atlas, if the encoder was fitted to arrays without one. The command line applies
            the model to tables of that name, such as "Schaefer200" for `seg-Schaefer200`.
        overwrite : bool
            Whether to replace a stage that is in the folder, and drop one that has other regions or cleaning.

        Examples
        --------
        >>> path = encoder.save("saved/model", atlas="MyAtlas")
        """
        path = Path(folder).expanduser()
        save_stage(self._fitted()._model, path, atlas, overwrite)
        return path
