"""Every network is trained by this one gradient loop."""

import copy
import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR

from bids_manifold.files import write_file
from bids_manifold.models.devices import largest_batch, read_ahead
from bids_manifold.models.metadata import Epoch, kept_epoch
from bids_manifold.models.processes import ALONE, Share

SECONDS_BETWEEN_SAVES = 30
# A loss that ends this many times the size of the first has diverged, even though it is still a number.
_DIVERGED_RATIO = 10


class Rows(Protocol):
    """These examples can be fetched by number, as a batch on the network's device."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Tensor, /) -> Any: ...


@dataclass(frozen=True)
class Recipe:
    """A recipe counts steps, not seconds, so that a seed always gives the same model.

    Without `steps_per_epoch`, an epoch is one pass over the examples. Adam's learning rate falls to `final_rate` times
    its first value. With `one_cycle`, AdamW's rises to `learning_rate` and then falls to nearly 0. `keeps_last` keeps
    the last weights, so that the validation examples have no say. `mixed_precision` takes the steps in bfloat16, on a
    GPU that has it.
    """

    learning_rate: float
    batch: int
    epochs: int
    steps_per_epoch: int | None = None
    final_rate: float = 1.0
    epochs_per_rate: int = 1
    weight_decay: float = 0.0
    clip_norm: float | None = None
    patience: int | None = None
    validation_rows: int | None = None
    mixed_precision: bool = False
    one_cycle: bool = False
    keeps_last: bool = False


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, and put the random state of the CPU and the current card back afterwards."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        torch.manual_seed(seed)
        yield


def evenly_spaced(rows: int, most: int) -> Tensor:
    """Return the numbers of up to `most` of `rows` rows, from the first to the last."""
    return torch.linspace(0, rows - 1, min(most, rows)).round().long()


def _optimizer(network: nn.Module, recipe: Recipe, steps: int) -> tuple[torch.optim.Optimizer, LRScheduler]:
    """Return the optimiser, and a schedule that moves on after each of an epoch's `steps`.

    A network may have `parameter_groups`, to give some of its parameters another rate or decay.
    """
    groups = getattr(network, "parameter_groups", lambda _: network.parameters())(recipe)
    if recipe.one_cycle:
        adamw = torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
        return adamw, OneCycleLR(adamw, [group["lr"] for group in adamw.param_groups], recipe.epochs * steps)
    adam = torch.optim.Adam(groups, recipe.learning_rate, weight_decay=recipe.weight_decay)
    cuts = max((recipe.epochs - 1) // recipe.epochs_per_rate, 1)
    return adam, StepLR(adam, steps * recipe.epochs_per_rate, recipe.final_rate ** (1 / cuts))


def _shuffled_batches(count: int, size: int) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(count).split(size)


class _Losses:
    """This class computes this process's part of a batch's mean loss, in pieces that fit the device."""

    def __init__(self, network: nn.Module, examples: Rows, recipe: Recipe, share: Share) -> None:
        self.network, self.recipe, self.share, self.piece = network, recipe, share, recipe.batch
        self.device = next(network.parameters()).device
        self.mixed = recipe.mixed_precision and self.device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        if self.device.type == "cpu":
            self.piece = getattr(network, "cpu_batch", recipe.batch)
        else:
            # This reserves memory for Adam's two moments and the best weights.
            reserved = [torch.empty_like(weight) for weight in network.parameters() for _ in range(3)]
            with seeded(0), self._precision():
                network.train()
                self.piece = largest_batch(
                    recipe.batch, lambda size: network(examples[torch.arange(size) % len(examples)]).sum().backward()
                )
            del reserved
        self.shared = DistributedDataParallel(network) if share.processes > 1 else None

    def _precision(self) -> AbstractContextManager[object]:
        return torch.autocast("cuda", torch.bfloat16) if self.mixed else nullcontext()

    def pieces(self, examples: Rows, batch: Tensor) -> list[tuple[Tensor, Any]]:
        return [(piece, examples[batch[piece]]) for piece in self.share.positions(len(batch)).split(self.piece)]

    def of(self, pieces: list[tuple[Tensor, Any]], size: int, learning: bool) -> Tensor:
        noise = torch.randn(size, self.network.latent_size) if self.shared else None  # type: ignore[call-overload]
        total = torch.zeros((), device=self.device)
        for number, (positions, values) in enumerate(pieces, 1):
            arguments = (values,) if noise is None else (values, noise[positions])
            if not learning:
                total += self.network(*arguments).sum() * self.share.weight(size)
                continue
            with self.shared.no_sync() if self.shared and number < len(pieces) else nullcontext():
                with self._precision():
                    loss = (self.shared or self.network)(*arguments).sum() * self.share.weight(size)
                loss.backward()
            total += loss.detach()
        return total

    @torch.no_grad()
    def validation(self, examples: Rows) -> float:
        """Return the mean loss. Its noise is the same every time, so that epochs differ by their weights alone."""
        self.network.eval()
        rows = evenly_spaced(len(examples), self.recipe.validation_rows or len(examples))
        with seeded(0):
            batches = rows.split(self.recipe.batch)
            sums = [len(batch) * self.of(self.pieces(examples, batch), len(batch), False) for batch in batches]
        return self.share.mean(torch.stack(sums).sum() / len(rows))


def _saved_state(path: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError):
        return torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    return None


def fit(
    network: nn.Module,
    training: Rows,
    validation: Rows,
    recipe: Recipe,
    on_epoch: Callable[[], None],
    saved: Path | None = None,
    share: Share = ALONE,
) -> list[Epoch]:
    """Train `network`, whose call gives a loss for each example, and keep the best weights or the last.

    The weights it came with count as epoch 0. Return the training curve, which is empty if there is no validation.
    The state is kept in `saved` now and then, and a fit that finds it there ends as if it had never stopped.
    Every epoch has a separate seed, so that no random state need be kept.
    """
    if not len(validation):
        return []
    steps = recipe.steps_per_epoch or math.ceil(len(training) / recipe.batch)
    optimizer, schedule = _optimizer(network, recipe, steps)
    first_seed, last_saved = int(torch.randint(2**31, ())), time.monotonic()

    parts: dict[str, Any] = {"network": network, "optimizer": optimizer, "schedule": schedule}
    losses = _Losses(network, training, recipe, share)
    if saved and (state := _saved_state(saved)):
        curve: list[Epoch] = state["curve"]
        best_weights = state["best"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
    else:
        curve = [{"epoch": 0, "training": None, "validation": losses.validation(validation)}]
        best_weights = copy.deepcopy(network.state_dict())

    for epoch in range(len(curve), recipe.epochs + 1):
        best = kept_epoch(curve)
        if recipe.patience and epoch - best["epoch"] > recipe.patience:
            break
        network.train()
        means = []
        with seeded(first_seed + epoch):
            batches = list(islice(_shuffled_batches(len(training), recipe.batch), steps))
            for batch, pieces in read_ahead(batches, partial(losses.pieces, training), losses.device):
                optimizer.zero_grad()
                means.append(losses.of(pieces(), len(batch), learning=True))
                if recipe.clip_norm:
                    nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm)
                optimizer.step()
                schedule.step()
        training_loss = share.mean(torch.stack(means).mean())
        validation_loss = losses.validation(validation)
        if not math.isfinite(training_loss + validation_loss):
            curve[-1]["diverged"] = epoch
            break
        curve.append({"epoch": epoch, "training": training_loss, "validation": validation_loss})
        if recipe.keeps_last or validation_loss < best["validation"]:
            best_weights = copy.deepcopy(network.state_dict())
        if saved and not share.rank and time.monotonic() - last_saved >= SECONDS_BETWEEN_SAVES:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state | {"curve": curve, "best": best_weights}, content := io.BytesIO())
            write_file(saved, content.getvalue())
            last_saved = time.monotonic()
        on_epoch()
    if curve[-1]["validation"] > _DIVERGED_RATIO * max(abs(curve[0]["validation"]), 1):
        curve[-1].setdefault("diverged", curve[-1]["epoch"])
    if recipe.keeps_last:
        curve[-1]["kept"] = True
    network.load_state_dict(best_weights)
    network.zero_grad()
    network.eval()
    return curve
