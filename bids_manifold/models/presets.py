"""What each `--preset` spends."""

from dataclasses import dataclass, replace

from bids_manifold.models.training import Recipe


@dataclass(frozen=True)
class Budget:
    """For one kind of input."""

    runs: int  # how many are read, at most
    frames: int  # how many of their frames the frame encoder trains on, at most
    recipe: Recipe
    closed_form_start: bool = True


@dataclass(frozen=True)
class Preset:
    frames: dict[str, Budget]
    context_recipe: Recipe
    context_samples: int  # of 2 s each, at most
    context_widths: dict[str, float]


_CONTEXT = Recipe(2e-3, 128, 1000, final_rate=0.01, weight_decay=1e-5, clip_norm=5, patience=100)
_DENSE = Recipe(1e-5, 256, 20, 100, final_rate=0.1, patience=5, validation_rows=8192)

PRESETS = {
    "quick": Preset(
        frames={
            "surface": Budget(8, 256, Recipe(2e-6, 8, 1, 2, validation_rows=16)),
            "regions": Budget(64, 20_000, replace(_DENSE, epochs=3)),
        },
        context_recipe=replace(_CONTEXT, batch=32, epochs=10, steps_per_epoch=20, validation_rows=128),
        context_samples=50_000,
        context_widths={"mlp_width": 64, "gru_width": 24, "dropout": 0.05},
    ),
    "default": Preset(
        frames={
            "surface": Budget(48, 4096, Recipe(3e-6, 16, 6, 15, final_rate=0.2, patience=4, validation_rows=96)),
            "regions": Budget(400, 100_000, _DENSE),
        },
        context_recipe=replace(_CONTEXT, batch=64, epochs=40, steps_per_epoch=40, patience=12, validation_rows=512),
        context_samples=200_000,
        context_widths={"mlp_width": 128, "gru_width": 48, "dropout": 0.05},
    ),
    "paper": Preset(
        frames={
            "surface": Budget(
                125, 120_000, Recipe(1e-4, 128, 100, final_rate=1e-4, epochs_per_rate=20), closed_form_start=False
            ),
            "regions": Budget(2000, 1_000_000, replace(_DENSE, epochs=100, steps_per_epoch=None, patience=20)),
        },
        context_recipe=_CONTEXT,
        context_samples=1_000_000,
        context_widths={"mlp_width": 128, "gru_width": 256, "dropout": 0.05},
    ),
}
