"""A `--preset` says how much data and how many steps the training takes."""

from dataclasses import dataclass, replace
from itertools import product

from bids_manifold.models.context.paper import Widths
from bids_manifold.models.training import Recipe


@dataclass(frozen=True)
class Budget:
    """For one kind of input, at most `runs` runs are read, and the frame encoder trains on at most `frames` frames.

    `is_convolutional` trains the published network from noise, in place of the one that starts from the closed form.
    On a GPU, the recipe has `gpu_factor` times the epochs.
    """

    runs: int
    frames: int
    recipe: Recipe
    is_convolutional: bool = False
    gpu_factor: int = 1


@dataclass(frozen=True)
class Preset:
    """A preset has a budget for the frame encoder by kind of input, and the defaults of some settings.

    The context model trains on at most `context_samples` samples of 2 s. `covariance_recipe` is for the variant dsvae.
    `context_recipe`, `widths` and `search` are for the paper's variants.
    """

    frames: dict[str, Budget]
    context_recipe: Recipe
    context_samples: int
    widths: Widths
    search: list[Widths]
    covariance_recipe: Recipe
    frame_model: str = "auto"
    context_model: str = "dsvae"
    context_size: int = 8
    context_seeds: int = 3


def _grid(layers: range, mlp: tuple[int, ...], gru: tuple[int, ...], dropouts: tuple[float, ...]) -> list[Widths]:
    return [Widths(*values) for values in product(layers, mlp, gru, dropouts)]


_CONTEXT = Recipe(2e-3, 128, 1000, final_rate=0.01, weight_decay=1e-5, clip_norm=5, patience=100)
_COVARIANCE = Recipe(1e-2, 160, 8, 60, weight_decay=2.5, validation_rows=640, one_cycle=True, keeps_last=True)
_DENSE = Recipe(3e-3, 128, 10, 250, weight_decay=0.1, validation_rows=8192, one_cycle=True)
_QUICK_DENSE = replace(_DENSE, epochs=2, steps_per_epoch=50)

PRESETS = {
    "quick": Preset(
        frames={"surface": Budget(8, 256, _QUICK_DENSE), "regions": Budget(64, 20_000, _QUICK_DENSE)},
        context_recipe=replace(_CONTEXT, batch=32, epochs=10, steps_per_epoch=20, validation_rows=128),
        context_samples=50_000,
        widths=Widths(1, 64, 24, 0.05),
        search=_grid(range(2), (64,), (24, 48), (0.05,)),
        covariance_recipe=replace(_COVARIANCE, batch=64, epochs=3, steps_per_epoch=30, validation_rows=128),
        context_seeds=2,
    ),
    "default": Preset(
        frames={
            "surface": Budget(48, 4096, _DENSE, gpu_factor=4),
            "regions": Budget(400, 100_000, _DENSE, gpu_factor=4),
        },
        context_recipe=replace(_CONTEXT, batch=64, epochs=40, steps_per_epoch=40, patience=12, validation_rows=512),
        context_samples=200_000,
        widths=Widths(1, 128, 48, 0.05),
        search=_grid(range(4), (128, 256), (48, 96), (0.05, 0.1)),
        covariance_recipe=_COVARIANCE,
    ),
    "paper": Preset(
        frames={
            "surface": Budget(
                125,
                120_000,
                Recipe(1e-4, 128, 100, final_rate=1e-4, epochs_per_rate=20, mixed_precision=True),
                is_convolutional=True,
            ),
            "regions": Budget(2000, 1_000_000, replace(_DENSE, epochs=100, steps_per_epoch=None)),
        },
        context_recipe=_CONTEXT,
        context_samples=1_000_000,
        widths=Widths(1, 128, 256, 0.05),
        search=_grid(range(4), (128, 256), (256, 512), (0.05, 0.1)),
        covariance_recipe=replace(_COVARIANCE, batch=256, steps_per_epoch=250),
        frame_model="vae",
        context_model="dsvae_gru",
        context_size=2,
        context_seeds=4,
    ),
}
