"""Both stages read their sample and fit their networks through this trainer."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from bids_manifold.console import log, progress
from bids_manifold.errors import DataError
from bids_manifold.inputs.run import Run
from bids_manifold.jobs import torchrun_share
from bids_manifold.models.dense import ScoreVAE
from bids_manifold.models.description import Space
from bids_manifold.models.devices import read_ahead
from bids_manifold.models.frames import FrameVAE
from bids_manifold.models.metadata import Epoch, StageMetadata, kept_epoch
from bids_manifold.models.processes import ALONE, Share, together
from bids_manifold.models.training import Recipe, Rows, fit
from bids_manifold.preparation.failures import Failures
from bids_manifold.preparation.loading import LoadedRun, load_run
from bids_manifold.preparation.source import Source
from bids_manifold.series import sketch
from bids_manifold.settings import ModelSettings, RunSettings
from bids_manifold.training.checkpoints import Checkpoint
from bids_manifold.training.sampling import Sample
from bids_manifold.workers import in_workers


@dataclass
class Trainer:
    """A trainer fits one stage to its sample. It keeps checkpoints and temporary files in `output`."""

    source: Source
    space: Space
    sample: Sample
    settings: ModelSettings
    device: torch.device
    output: Path
    failures: Failures

    @property
    def trains_in_forks(self) -> bool:
        """The paper's networks are large enough for threads, and autograd cannot be forked on a machine with a GPU."""
        return self.settings.preset != "paper" and not torch.accelerator.is_available()

    def checkpoint(self, setting_names: tuple[str, ...], *inputs: object) -> Checkpoint:
        """Return the checkpoint of a fit that depends on the cleaned sample, the named settings and `inputs`."""
        settings = self.settings.pick((*RunSettings.names(), *setting_names))
        return Checkpoint.named_by(self.output, self.sample.identity(), self.space, settings, *inputs)

    def load(self, run: Run) -> LoadedRun:
        return load_run(run, self.source.input.atlas, self.space, self.settings, self.device)

    def loading(self, runs: list[Run]) -> AbstractContextManager[Iterator[tuple[Run, Callable[[], LoadedRun]]]]:
        """Yield each run with a function that returns its data.

        Tables are read in workers, because parsing text takes one core. An image is too large to send back from one.
        """
        has_files = any(run.path.is_file() for run in runs)
        is_text = has_files and self.source.input.form == "table" and self.device.type == "cpu"
        return in_workers(self.load, runs) if is_text else nullcontext(read_ahead(runs, self.load, self.device))

    def read(self, what: str, take: Callable[[Run, LoadedRun], None]) -> StageMetadata:
        """Call `take` with every readable run and its data, and describe the sample."""
        sketches, roles = dict[Run, object](), self.sample.roles
        with self.loading(list(roles)) as reads, progress(f"Reading runs for the {what}", len(roles)) as advance:
            for run, result in reads:
                with self.failures.of(run):
                    take(run, loaded := result())
                    sketches[run] = sketch(loaded.recording.regions)
                    del loaded  # Otherwise this image would be held while the next is read.
                advance()
        if not any(roles[run] == "train" for run in sketches):
            raise DataError(f"None of the runs drawn to train the {what} can be used. Mend those named above.")
        return self.sample.describe(self.source.root, sketches)

    def fit(
        self, network: nn.Module, what: str, training: Rows, validation: Rows, recipe: Recipe, checkpoint: Checkpoint
    ) -> list[Epoch]:
        """Train the network and return its curve. A divergence is an error if it leaves no usable weights.

        Only a frame encoder's closed form is a whole model before the first step. Only a frame encoder's
        steps are shared between torchrun's processes.
        """
        share = Share(*torchrun_share()) if isinstance(network, FrameVAE) else ALONE
        with together(share, self.device), progress(f"Training the {what}, epochs", recipe.epochs) as advance:
            curve = fit(network, training, validation, recipe, advance, checkpoint.state, share)
        if not all(math.isfinite(epoch["validation"]) for epoch in curve):
            raise DataError(f"The {what}'s loss is not finite. With --clean none, the values should be z-scores.")
        if curve and (diverged := curve[-1].get("diverged")):
            problem, kept = f"The training of the {what} diverged by epoch {diverged}", kept_epoch(curve)["epoch"]
            if not kept and not isinstance(network, ScoreVAE):
                raise DataError(
                    f"{problem}, before it had learnt anything. Check the runs for extreme values, or try another "
                    "--seed or --context-seeds."
                )
            weights = f"the weights of epoch {kept}" if kept else "only the closed form that it started from"
            log.warning("%s, so it keeps %s. Check the runs for extreme values.", problem, weights)
        return curve
