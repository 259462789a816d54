"""These records describe a model's training. `model.json` stores them under the same keys."""

from typing import Any, Literal, NotRequired, TypedDict

# `--frame-model auto` keeps the network if its validation r² is this much above the linear model's.
NETWORK_MARGIN = 0.01
BETA = 10  # This weighs the frame encoder's KL divergence.
# The default context model reduces the regions to as many components as the input of Geenjaar et al. (2025) had.
COMPONENTS = 53


class Cleaning(TypedDict):
    """The training runs were cleaned with these values of `CleaningSettings`."""

    clean: str
    band: list[float]
    confounds: str
    fd_threshold: float


class Architecture(TypedDict, total=False):
    """A network is built from these arguments. A frame encoder has the first four, and a context model the rest."""

    features: int
    latent_size: int
    components: int
    hidden: list[int]
    channels: int
    context_size: int
    trait_size: int
    local_size: int
    noise: float
    encoder: str
    independent: bool
    hidden_layers: int
    mlp_width: int
    gru_width: int
    dropout: float


class Epoch(TypedDict):
    """An epoch has a training and a validation loss. Epoch 0 is the initial weights, which have no training loss.

    If the fit diverged, its last epoch also has `diverged`, the epoch in which that was seen. A fit that keeps its last
    weights, whatever their loss, marks that epoch as `kept`.
    """

    epoch: int
    training: float | None
    validation: float
    diverged: NotRequired[int]
    kept: NotRequired[bool]


def kept_epoch(curve: list[Epoch]) -> Epoch:
    """Return the epoch whose weights the fit keeps. Unless one is marked, it is that which validates best."""
    return min(curve, key=lambda epoch: (not epoch.get("kept"), epoch["validation"]))


class FitMetadata(TypedDict, total=False):
    """A fit has its training curve.

    The variant dsvae also has each part's gain in log likelihood a sample in the validation windows, from its first
    two dimensions and from all.
    """

    likelihood_gains: dict[str, list[float]]
    curve: list[Epoch]


class StageMetadata(TypedDict, total=False):
    """This record says what a stage was trained on. It is empty for a frame encoder from `--frame-weights`.

    holdout: What was held out for validation.
    split: The participants by role, which is train, validation or test.
    witnesses: By participant, the path and the SHA-256 of one file, since labels recur between datasets.
    sketches: By participant, the name of one run and a sketch of its values, which survives a new export.
    sample_id: A hash that changes when other runs are drawn, or when their files change.
    tasks, runs, examples: The tasks, the number of runs, and the number of training frames or windows.
    sites: The number of combinations of site, scanner, acquisition and TR among the context stage's training runs.
    gain: The validation r² of the network (`network`) and of its closed form (`linear`), if the network was trained.
    test_r2: A row for every test run, with the r² of the frame encoder and of its baselines.
    search: A row for every set of widths that `--search` tried.
    """

    holdout: Literal["participants", "run ends", "none"]
    split: dict[str, list[str]]
    witnesses: dict[str, list[str]]
    sketches: dict[str, list[Any]]
    sample_id: str
    tasks: list[str]
    runs: int
    examples: int
    sites: int
    gain: dict[str, float]
    test_r2: list[dict[str, Any]]
    search: list[dict[str, Any]]
