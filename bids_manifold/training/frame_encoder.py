"""The frames stage trains the frame encoder, or takes it from `--frame-weights`."""

import tempfile
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path

from bids_manifold.analyses.reconstruction import spatial_r2
from bids_manifold.console import log, progress
from bids_manifold.cortex.grid import build_grid
from bids_manifold.cortex.templates import CORTEX_VERTICES
from bids_manifold.errors import UsageError
from bids_manifold.files import writing
from bids_manifold.inputs.run import Run, is_rest
from bids_manifold.jobs import ThreadLimit, torchrun_share
from bids_manifold.models.closed_form import LinearCoder, ProbabilisticPCA, regional_closed_form
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.dense import HIDDEN, DenseVAE, components_for
from bids_manifold.models.description import Fit, Space
from bids_manifold.models.frames import FrameCoder
from bids_manifold.models.metadata import NETWORK_MARGIN, Architecture, Epoch
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.published import read_published
from bids_manifold.models.spool import FrameSpool
from bids_manifold.models.store import NETWORKS, Fitted, frame_encoder
from bids_manifold.models.surface_closed_form import surface_closed_form
from bids_manifold.models.training import Rows, evenly_spaced, seeded
from bids_manifold.preparation.failures import RaisedFailures
from bids_manifold.preparation.loading import LoadedRun
from bids_manifold.settings import FrameSettings
from bids_manifold.training.checkpoints import Checkpoint
from bids_manifold.training.reconstruction import Reconstructor, fit_baselines
from bids_manifold.training.trainer import Trainer
from bids_manifold.workers import can_fork, in_a_fork

_FRAMES_TO_CHOOSE_BY = {"surface": 512, "regions": 8192}


def latent_size(space: Space, wanted: int | None) -> int:
    """Return the size that `--latent-size` asks for, or the default for this input."""
    if space.kind == "surface":
        return wanted or 256
    if wanted and wanted > len(space.regions):
        raise UsageError(f"--latent-size {wanted} is more than the {len(space.regions)} regions. Lower it.")
    return wanted or min(64, len(space.regions))


class FrameTrainer(Trainer):
    _was_forked = False

    @property
    def _checkpoint(self) -> Checkpoint:
        return self.checkpoint(FrameSettings.names())

    @property
    def _is_light(self) -> bool:
        """Tell whether the runs are tables and the network is small, so that it gains little from threads."""
        is_special = self.settings.frame_weights or torchrun_share()[1] > 1
        return self.source.input.form == "table" and self.trains_in_forks and not is_special

    @property
    def can_fork(self) -> bool:
        return self._is_light and can_fork() and not self._checkpoint.is_finished()

    def in_a_fork(self) -> AbstractContextManager[object]:
        """Return a context during which a fork trains the encoder. `train` then finds its checkpoint finished.

        The fork stops at its first error or bad run without a word, and leaves it to `train` to meet and report that.
        """

        def train() -> None:
            with suppress(Exception):
                replace(self, failures=RaisedFailures()).train()

        self._was_forked = True
        return in_a_fork(train)

    def train(self) -> Fitted | None:
        """Return the frame encoder, or None in torchrun's further processes, which only share the gradient steps."""
        if self.settings.frame_weights:
            return self._from_published(self.settings.frame_weights)
        if (checkpoint := self._checkpoint).is_finished():
            if not self._was_forked:
                log.info("The frame encoder was finished earlier.")
            fit, metadata = checkpoint.metadata()
            return Fitted({fit["variant"]: Fit(**fit)}, checkpoint.tensors(), metadata)
        if not is_rest(self.sample.runs["train"][0].task):
            log.info("There are no rest runs, so the frame encoder trains on every task.")
        # The last digits must not depend on whether a fork trains it.
        with ThreadLimit(1) if self._is_light else nullcontext():
            fitted = self._fit_to_sample(checkpoint)
        if fitted:
            checkpoint.finish(fitted.tensors, [*map(asdict, fitted.fits.values()), fitted.metadata])
        return fitted

    def _from_published(self, path: Path) -> Fitted:
        if self.space.kind != "surface":
            raise UsageError("--frame-weights is for surface input, and these runs are regions. Drop it.")
        network = read_published(path, CORTEX_VERTICES).with_grid(build_grid()._asdict())
        if self.settings.latent_size not in (None, network.latent_size):
            raise UsageError(f"{path}: has {network.latent_size} latents, which --latent-size contradicts. Drop it.")
        architecture = Architecture(features=CORTEX_VERTICES, latent_size=network.latent_size)
        return frame_encoder(network, Fit("vae", 0, "convolutional", architecture), {})

    def _fit_to_sample(self, checkpoint: Checkpoint) -> Fitted | None:
        """Train on frames that are spooled to disk, fit the baselines to the same frames, and test them all."""
        kind, seed, size = self.space.kind, self.settings.seed, latent_size(self.space, self.settings.latent_size)
        budget = PRESETS[self.settings.preset].frames[kind]
        features = CORTEX_VERTICES if kind == "surface" else len(self.space.regions)
        frames_per_run = budget.frames // len(self.sample.runs["train"])
        with (
            writing(self.output),
            tempfile.TemporaryFile(dir=self.output) as training_file,
            tempfile.TemporaryFile(dir=self.output) as validation_file,
            seeded(seed),
        ):
            training = FrameSpool(training_file, features, self.device)
            validation = FrameSpool(validation_file, features, self.device)

            def take(run: Run, loaded: LoadedRun) -> None:
                for role, frames in [(role, loaded.frames(part)) for role, part in self.sample.parts(run, loaded)]:
                    spool = training if role == "train" else validation
                    spool.append(frames[evenly_spaced(len(frames), frames_per_run)])

            metadata = self.read("frame encoder", take)
            log.info("Fitting the closed form to %s frames", f"{len(training):,}")
            solution = self._closed_form(training, validation, components_for(features, size))
            linear = LinearCoder.of(solution, size)
            network, curve = self._trained_network(solution, size, training, validation, checkpoint)
            if torchrun_share()[0]:
                return None
            metadata["examples"] = len(training)
            if not len(validation):
                metadata["holdout"] = "none"
            if network and len(validation):
                metadata["gain"] = {"network": self._r2(network, validation), "linear": self._r2(linear, validation)}
            coder = network if network and self._keeps_network(metadata.get("gain")) else linear
            log.info("Fitting PCA and ICA to the same frames")
            baselines = fit_baselines(training, size, seed)
        metadata["test_r2"] = self._test(Reconstructor(coder.eval(), baselines, kind))
        name = next(name for name, network_class in NETWORKS.items() if type(coder) is network_class)
        architecture = Architecture(features=features, latent_size=size)
        if isinstance(coder, DenseVAE):
            architecture |= Architecture(components=coder.core.components, hidden=HIDDEN)
        fit = Fit("linear" if coder is linear else "vae", seed, name, architecture, {"curve": curve})
        return frame_encoder(coder, fit, metadata, baselines)

    def _closed_form(self, training: Rows, validation: Rows, components: int) -> ProbabilisticPCA:
        if self.space.kind == "surface":
            return surface_closed_form(training, validation, components, build_grid()._asdict())
        return regional_closed_form(training, validation, components)

    def _trained_network(
        self, solution: ProbabilisticPCA, size: int, training: Rows, validation: Rows, checkpoint: Checkpoint
    ) -> tuple[FrameCoder | None, list[Epoch]]:
        """Return the network and its curve, or None if it is not wanted or if nothing could tell `auto` its worth."""
        budget, wanted = PRESETS[self.settings.preset].frames[self.space.kind], self.settings.frame_model
        if wanted == "linear" or (wanted == "auto" and not len(validation)):
            return None, []
        recipe = replace(budget.recipe, epochs=budget.recipe.epochs * budget.gpu_factor ** (self.device.type != "cpu"))
        validation = validation if len(validation) else training
        if budget.is_convolutional:
            published = ConvolutionalVAE(CORTEX_VERTICES, size).with_grid(build_grid()._asdict()).with_kaiming_weights()
            network = published.to(self.device)
            return network, self.fit(network, "frame encoder", training, validation, recipe, checkpoint)
        dense = DenseVAE.of(solution, size)
        scores = dense.scores(training), dense.scores(validation)
        return dense, self.fit(dense.core, "frame encoder", *scores, recipe, checkpoint)

    def _keeps_network(self, gain: dict[str, float] | None) -> bool:
        if self.settings.frame_model == "vae" or not gain:
            return True
        is_better = gain["network"] - gain["linear"] >= NETWORK_MARGIN
        log.info(
            "In the validation frames r² is %.3f for the VAE and %.3f for the linear model, so the %s is kept.",
            *(gain["network"], gain["linear"], "VAE" if is_better else "linear model"),
        )
        return is_better

    def _r2(self, coder: FrameCoder, validation: Rows) -> float:
        """Return r² against the frames as they are, since smoothing them would favour a decoder that blurs."""
        frames = validation[evenly_spaced(len(validation), _FRAMES_TO_CHOOSE_BY[self.space.kind])]
        present = frames.any(dim=0)
        decoded = coder.reconstructions(coder.means(frames))
        return spatial_r2(decoded[:, present].cpu().numpy(), frames[:, present].cpu().numpy())

    def _test(self, reconstructor: Reconstructor) -> list[dict[str, object]]:
        """Return the r² of every test run. The model stores these, so that other datasets can be compared with them."""
        rows, runs = list[dict[str, object]](), self.sample.runs["test"]
        if not runs:
            return rows
        with self.loading(runs) as reads, progress("Testing the frame encoder, runs", len(runs)) as advance:
            for run, loaded in reads:
                with self.failures.of(run):
                    r2 = reconstructor.r2(loaded().frames())
                    rows.append({"participant": run.participant, "acq": run.entities.get("acq"), **r2})
                advance()
        return rows
