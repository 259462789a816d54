"""This module lets Python programs use a trained model."""

import copy
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from nibabel.cifti2 import BrainModelAxis, Cifti2Image
from nibabel.filebasedimages import FileBasedImage
from nibabel.nifti1 import Nifti1Image, Nifti1Pair
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from bids_manifold.api.messages import reworded
from bids_manifold.api.runs import NO_TR, Run, as_floats, check_form, checked_tr
from bids_manifold.console import abbreviated
from bids_manifold.cortex.templates import CORTEX_VERTICES, cortex_image
from bids_manifold.errors import DataError, UsageError
from bids_manifold.files import write_file
from bids_manifold.inputs.recording import recording_of
from bids_manifold.inputs.run import Atlas, Noise, numbered_regions
from bids_manifold.inputs.single import run_of
from bids_manifold.models.context.base import ContextModel
from bids_manifold.models.context.covariance import CovarianceDSVAE
from bids_manifold.models.description import ATLAS_FOLDER
from bids_manifold.models.frames import FrameCoder
from bids_manifold.models.store import Model
from bids_manifold.preparation import loading
from bids_manifold.preparation.arrays import stored_array
from bids_manifold.preparation.input_space import model_input
from bids_manifold.preparation.known_locations import find_locations
from bids_manifold.preparation.region_names import with_checked_names
from bids_manifold.settings import ContextSettings, DataSettings
from bids_manifold.windows import SAMPLE_SECONDS, Windows, cut_windows
lazy from bids_manifold.api.plots import embedding_figure

RunLike = str | Path | FileBasedImage | ArrayLike | Run
_CPU = torch.device("cpu")
# An array may be an average of z-scored runs, which is much smaller than any of them.
_SCALE_TOLERANCE = 30


class _Posterior(NamedTuple):
    onsets: np.ndarray
    context: np.ndarray
    local: np.ndarray


class Embedding(_Posterior):
    """An embedding holds the posterior means of a run's windows, and unpacks as `onsets, context, local`.

    Attributes
    ----------
    onsets : array
        When each window begins, in seconds.
    context : array
        The states, as windows × context size.
    traits : array
        Windows × trait size.
    local : array
        Windows × samples of 2 s × local size.

    Examples
    --------
    >>> embedding = model.embed(run, tr=2)
    >>> states_and_traits = np.hstack([embedding.context, embedding.traits])
    """

    traits: np.ndarray

    def plot(self) -> Figure:
        """Draw the leading states over time, and the windows' path through the first two.

        Examples
        --------
        >>> figure = embedding.plot()
        """
        return embedding_figure(self.onsets, self.context)


def _file_name(image: FileBasedImage) -> str:
    """Return a name whose extension tells the readers what kind of image this is."""
    if isinstance(image, Cifti2Image):
        return "image.dtseries.nii" if isinstance(image.header.get_axis(1), BrainModelAxis) else "image.ptseries.nii"
    if isinstance(image, Nifti1Pair):
        return "image.nii"
    raise DataError(f"Expected a CIFTI or NIfTI image, not a {type(image).__name__}. Give its file's path.")


@contextmanager
def _about_one_run() -> Iterator[None]:
    """Reword an error for `encode` and `embed`. Where a message would follow a file's path, it names the run."""
    try:
        with reworded(["tr"]):
            yield
    except DataError as error:
        message = str(error).replace("--clean auto", "clean=True")
        error.args = (f"The run: {message}" if re.match(r"[a-z]+ ", message) else message,)
        raise


def _completed(values: ArrayLike, size: int, may_stop_short: bool, subject: str) -> torch.Tensor:
    """Return one or more rows of `size` dimensions, with 0 for those that were not given."""
    rows = torch.tensor(np.atleast_2d(as_floats(values, "A context", np.float32)))
    if rows.ndim != 2 or rows.shape[1] > size or (rows.shape[1] < size and not may_stop_short):
        raise DataError(f"{subject} {size} dimensions, not {tuple(rows.shape[1:])}. Give rows as `embed` does.")
    return torch.nn.functional.pad(rows, (0, size - rows.shape[1]))


class TrainedModel:
    """A trained model encodes runs and decodes latents, on the CPU.

    `load_model` returns one, and a fitted encoder has one as `model_`. No method changes torch's flags, threads or
    random state.

    Attributes
    ----------
    regions : list of str
        The regions' names, in the order of an array's columns.
    fits : list of str
        The names of the context fits, with the primary fit first.

    Examples
    --------
    >>> model = bids_manifold.load_model("out/model")
    >>> run = np.random.default_rng(0).standard_normal((100, len(model.regions)))
    """

    def __init__(self, model: Model, folder: Path | None) -> None:
        self._model, self._space, self._saved_in = model, model.description.space, folder
        stage = model.description.stages.get("context")
        self._settings = DataSettings().with_defaults(model.description.cleaning)
        self._windowing = ContextSettings().with_defaults(stage.settings if stage else {})
        self.regions: list[str] = self._space.regions
        self.fits: list[str] = list(stage.fits) if stage else []

    def __reduce__(self) -> tuple[type, tuple[Model, Path | None]]:
        """Pickle only the weights and the description, since the networks and a temporary folder are made from them."""
        return type(self), (replace(self._model), self._saved_in)

    @cached_property
    def _folder(self) -> Path:
        """Return the model's folder. An unsaved model gets a temporary one, since an atlas is read as a file."""
        if self._saved_in:
            return self._saved_in
        folder = Path(tempfile.mkdtemp(prefix="bids_manifold-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name, content in self._model.atlas.items():
            write_file(folder / ATLAS_FOLDER / name, content)
        return folder

    @property
    def _atlas(self) -> Atlas:
        return model_input(self._space, self._folder).atlas if self._space.atlas else None

    @cached_property
    def _frame_coder(self) -> FrameCoder:
        if "frames" not in self._model.description.stages:
            raise UsageError("The model has no frame encoder. Train one with FrameEncoder, or use `embed`.")
        return self._model.network("frames", _CPU)

    def _context_model(self, fit: str | None) -> ContextModel:
        if not self.fits:
            raise UsageError("The model has no context fit. Train one with ContextEncoder, or use `encode`.")
        if fit not in (None, *self.fits):
            raise UsageError(f"The model has no context fit {fit}. Choose one of: {', '.join(self.fits)}.")
        return self._model.network("context", _CPU, fit)

    def _load_file(self, path: Path, settings: DataSettings) -> loading.LoadedRun:
        run = run_of(path, self._space.template, settings)
        check_form(run, self._space)
        return loading.load_run(run, self._atlas, self._space, settings, _CPU)

    def _load_array(self, values: np.ndarray, settings: DataSettings, needs_vertices: bool) -> loading.LoadedRun:
        widths = {len(self.regions): "regions"}
        if self._space.kind == "surface":
            widths = {CORTEX_VERTICES: "cortical vertices"} | ({} if needs_vertices else widths)
        if values.ndim != 2 or values.shape[1] not in widths:
            expected = " or ".join(f"{width:,} {name}" for width, name in widths.items())
            cure = "Give one run at a time, with the columns that the model was trained on."
            if values.ndim == 2 and len(values) in widths:
                cure = "Transpose it, so that each row is a frame."
            raise DataError(f"Expected frames × {expected}, but the run has the shape {values.shape}. {cure}")
        if not settings.tr:
            raise DataError(f"An array {NO_TR}")
        recording = recording_of(stored_array(values, self._atlas), Noise(np.ones(len(values), bool)), settings)
        return loading.LoadedRun(recording, settings.tr, 0, settings, _CPU)

    def _in_model_order(self, table: pd.DataFrame) -> pd.DataFrame:
        """Order the columns by name. They are taken by position only if the table or the model has no names."""
        if table.columns.equals(pd.RangeIndex(table.shape[1])) or table.shape[1] == CORTEX_VERTICES:
            return table
        positions, _ = loading.matched_regions(list(map(str, table.columns)), self.regions)
        missing = [name for name, position in zip(self.regions, positions, strict=True) if position is None]
        if not missing:
            return table.iloc[:, positions]
        if missing == numbered_regions(len(self.regions)):
            return table
        raise DataError(
            f"The table lacks {abbreviated(missing)}. Name its columns as in `regions` or, if they are those "
            "regions in that order, pass its .to_numpy()."
        )

    def _load(self, run: RunLike, tr: float | None, clean: bool, needs_vertices: bool) -> loading.LoadedRun:
        tr = None if tr is None else checked_tr(tr)
        settings = replace(self._settings, tr=tr, clean=self._settings.clean if clean else "none")
        if isinstance(run, str | Path):
            return self._load_file(Path(run).expanduser().absolute(), settings)
        if isinstance(run, FileBasedImage):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, _file_name(run))
                nib.save(copy.copy(run), path)
                return self._load_file(path, settings)
        if isinstance(run, Run):
            return self._load(cast(RunLike, run.data), tr or run.tr, clean, needs_vertices)
        values = as_floats(self._in_model_order(run) if isinstance(run, pd.DataFrame) else run, "The run")
        return self._load_array(values, settings, needs_vertices)

    def _windows(self, loaded: loading.LoadedRun) -> Windows:
        window = self._windowing.window
        if windows := cut_windows(loaded.regions(), loaded.tr, window, self._windowing.step):
            return windows
        raise DataError(
            f"has no window of {window:g} s with four fifths of its frames. It lasts {len(loaded.kept) * loaded.tr:g} "
            f"s, and {1 - loaded.kept.mean():.0%} is censored. Check its TR, leave it out, or train on shorter windows."
        )

    def encode(self, run: RunLike, tr: float | None = None, *, clean: bool = True) -> np.ndarray:
        """Return frames × latents, with a row of NaN for a censored frame.

        Parameters
        ----------
        run : path, nibabel image, array, DataFrame or Run
            A file in a known layout is read with its sidecars and confounds. An array is frames × `regions`, or for a
            surface model × the 59,412 cortical vertices in CIFTI's order, and a row of NaN is a censored frame.
        tr : float, optional
            The repetition time in seconds, for a run that does not state it.
        clean : bool
            Whether to clean the run as the model's training runs were cleaned.

        Examples
        --------
        >>> latents = model.encode(run, tr=2)
        """
        with _about_one_run():
            coder, loaded = self._frame_coder, self._load(run, tr, clean, needs_vertices=True)
            cleaning = loaded.settings.clean, self._settings.clean
            latents = loading.encoded_frames(coder, loaded.frames(), *cleaning, _SCALE_TOLERANCE)
        return loading.with_censored_rows(latents, loaded.kept)

    def decode(self, latents: ArrayLike) -> np.ndarray:
        """Return the map of a latent, or of every row: a value a region or cortical vertex, in SDs of the signal.

        Parameters
        ----------
        latents : array
            One latent vector, or rows × latents.

        Examples
        --------
        >>> maps = model.decode(latents[:10])
        """
        coder, values = self._frame_coder, as_floats(latents, "`latents`", np.float32)
        if values.ndim not in (1, 2) or values.shape[-1] != coder.latent_size:
            raise DataError(
                f"Expected {coder.latent_size} latents in each row, not the shape {values.shape}. Give rows of what "
                "this model's `encode` returns, without other columns such as onset."
            )
        maps = coder.reconstructions(torch.tensor(np.atleast_2d(values))).numpy()
        return maps[0] if values.ndim == 1 else maps

    def decode_image(self, latents: ArrayLike, locations: str | Path | None = None) -> Cifti2Image | Nifti1Image:
        """Return the maps of `decode` as a dscalar on fsLR-32k, or as a 4-D NIfTI if the atlas is a volume.

        Parameters
        ----------
        latents : array
            One latent vector, or rows × latents.
        locations : path, optional
            A dlabel, a label image or a table of x, y and z, for an atlas that the model neither holds nor knows.

        Examples
        --------
        >>> image = model.decode_image(latents[:2], locations="coordinates.tsv")
        """
        maps = np.atleast_2d(self.decode(latents))
        names = [f"map{number}" for number in range(1, len(maps) + 1)]
        if self._space.kind == "surface":
            return cortex_image(maps, names)
        found = find_locations(self._space, self._folder, Path(locations).expanduser() if locations else None)
        if not found or found.is_coarse:
            raise UsageError(
                "Nothing says where the regions lie. Give locations= a dlabel, a label image or coordinates."
            )
        return found.image(maps, names)

    def embed(self, run: RunLike, tr: float | None = None, *, clean: bool = True, fit: str | None = None) -> Embedding:
        """Return the `Embedding` of the run's windows.

        Parameters
        ----------
        run, tr, clean
            As for `encode`. An array may have the columns of `regions` for a surface model too.
        fit : str, optional
            One of `fits`. The default is the first.

        Examples
        --------
        >>> embedding = model.embed(run, tr=2)
        """
        with _about_one_run():
            network = self._context_model(fit)
            windows = self._windows(self._load(run, tr, clean, needs_vertices=False))
        rows = loading.window_rows([windows], _CPU)
        with torch.inference_mode():
            local = torch.cat([network.local(batch) for batch in network.batches(rows)])
        states, traits = np.hsplit(network.embed(rows).numpy(), [network.context_size])
        embedding = Embedding(windows.onsets, states, local.numpy())
        embedding.traits = traits
        return embedding

    def decode_context(
        self,
        context: ArrayLike,
        local: ArrayLike | None = None,
        *,
        traits: ArrayLike = (),
        fit: str | None = None,
        seed: int = 0,
    ) -> np.ndarray:
        """Return the windows that contexts stand for, as windows × samples × regions, in SDs of the window.

        Parameters
        ----------
        context : array
            One window's states, or windows × states. For dsvae they may stop short, and the rest are 0, the average.
        local : array, optional
            As `embed` gives it. Without it, the locals are drawn, so repeat a context to get several draws.
        traits : array, optional
            One row for all the windows, or a row for each. They too may stop short.
        fit : str, optional
            One of `fits`. The default is the first.
        seed : int
            For drawing the locals.

        Examples
        --------
        >>> draws = model.decode_context([[1.5, 0]] * 100)
        >>> len(draws)
        100
        """
        network = self._context_model(fit)
        is_ordered = isinstance(network, CovarianceDSVAE)
        states = _completed(context, network.context_size, is_ordered, "A context has")
        traits_ = _completed(traits, network.trait_size, is_ordered, "The traits have")
        if len(states) != len(traits_) and 1 not in (len(states), len(traits_)):
            raise DataError(f"Expected traits for each of the {len(states)} contexts, or one row for all.")
        count = max(len(states), len(traits_))
        contexts = torch.cat([states.expand(count, -1), traits_.expand(count, -1)], dim=1)
        locals_ = None if local is None else torch.tensor(np.array(local, np.float32, ndmin=3))
        if locals_ is not None:
            if len(contexts) not in (1, len(locals_)) or locals_.shape[2:] != (network.local_size,):
                expected = f"{len(contexts)} windows × samples × {network.local_size}"
                raise DataError(f"Expected locals of {expected}, not {tuple(locals_.shape)}. Use `embed`'s.")
            contexts = contexts.expand(len(locals_), -1)
        samples = round(self._windowing.window / SAMPLE_SECONDS) if locals_ is None else locals_.shape[1]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed the caller's GPUs.
            return network.decode(contexts, locals_, samples).numpy()


def load_model(folder: str | Path) -> TrainedModel:
    """Load a trained model, and return it as a `TrainedModel`.

    Parameters
    ----------
    folder : path
        The `model/` folder that `train` or an encoder's `save` wrote, or the output folder that holds it.

    Examples
    --------
    >>> model = bids_manifold.load_model("out/model")
    """
    path = Path(folder).expanduser()
    path = path / "model" if (path / "model").is_dir() else path
    model = Model.load(path)
    return TrainedModel(replace(model, description=with_checked_names(model.description, path)), path.absolute())
