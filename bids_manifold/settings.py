"""Every setting is declared here once, with its type, default, limits and help. The command line is made from this."""

import dataclasses
import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, get_args, get_origin

import tomli_w

from bids_manifold.errors import MissingInputError, UsageError
from bids_manifold.options import Option, converted, flag, plain

STAGES = ("frames", "context")
STIMULUS_ENTITIES = ("task", "ses", "acq", "dir", "run")


def _setting(default: Any, *option: Any, **details: Any) -> Any:
    """Declare a setting with the arguments of its `Option`. The type comes from the setting's annotation."""
    return field(default=default, metadata={"option": Option(*option, **details)})


def _labels(text: str, entity: str) -> Any:
    return _setting((), _DATA, text, "LABEL", prefix=f"{entity}-")


_STRATEGIES = (
    "simple",
    "simple_gsr",
    "scrubbing",
    "scrubbing_gsr",
    "compcor",
    "compcor_5",
    "ica_aroma",
    "minimal",
    "none",
)
CONDITION = r"\s*([^<>!=]*[^<>!=\s])\s*(==?|!=|<=?|>=?)\s*(\S.*?)\s*"
_VARIANTS = ("dsvae", "dsvae_gru", "dsvae_conv", "idsvae", "idsvae_conv", "lvae", "cvae")
_GROUPS = "Which data", "The model", "The group", "Running", "On a cluster"
_DATA, _MODEL, _GROUP, _RUNNING, _SLURM = _GROUPS


@dataclass(frozen=True)
class _Settings:
    """`given` names the settings that the user set. The values stored in a model stand in for the others."""

    given: frozenset[str] = frozenset()

    @classmethod
    def names(cls) -> tuple[str, ...]:
        """Return the names of the settings in this class, with those that it inherits."""
        return tuple(setting.name for setting in dataclasses.fields(cls) if setting.metadata)

    def share(self, name: str) -> tuple[int, int]:
        """Return I and N of `shard` or `fit_shard`, which are typed as I/N."""
        index, count = (getattr(self, name) or "0/1").split("/")
        return int(index), int(count)

    def pick(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Return the named settings as JSON or TOML would hold them."""
        return {name: plain(getattr(self, name)) for name in names}

    def with_defaults(self, values: Mapping[str, Any]) -> Self:
        """Take `values` for whatever the user did not set."""
        unset = {name: value for name, value in values.items() if name not in self.given and value is not None}
        return dataclasses.replace(self, **{name: _converted(name, value) for name, value in unset.items()})


@dataclass(frozen=True)
class SelectionSettings(_Settings):
    """These settings choose the participants, runs and files."""

    participant_label: tuple[str, ...] = _labels("Only these participants.", "sub")
    exclude_participant: tuple[str, ...] = _labels("Not these participants.", "sub")
    session_label: tuple[str, ...] = _labels("Only these sessions.", "ses")
    task_id: tuple[str, ...] = _labels("Only these tasks.", "task")
    acq_label: tuple[str, ...] = _labels("Only these acquisitions, such as 3T or 7T.", "acq")
    bids_filter_file: Path | None = _setting(
        None, _DATA, "Only the runs that its query for bold matches, as in fMRIPrep.", "FILE"
    )
    shard: str | None = _setting(
        None, _DATA, "The I-th of N equal shares of the participants, from 0.", "I/N", pattern=r"\d+/\d+"
    )
    input: str | None = _setting(
        None, _DATA, "Where the dataset has both; default surface.", choices=("surface", "regions")
    )
    atlas: str | Path | None = _setting(
        None,
        _DATA,
        "Which regional tables; or what turns images into regions: an atlas in TemplateFlow, a label image, a 4-D ICA "
        "template or a dlabel. NeuroMark picks the 53 of GIFT's 100 components.",
        "NAME_OR_FILE",
        or_file=True,
    )
    source_dir: tuple[Path, ...] = _setting(
        (),
        _DATA,
        "Datasets that this one was made from, to find events, participants and the length of runs in.",
        "DIR",
    )
    gift_mapping: Path | None = _setting(
        None, _DATA, "A table of gift_subject and participant_id, for GIFT's time courses.", "FILE"
    )
    participants_file: tuple[Path, ...] = _setting(
        (), _GROUP, "Tables to join, in place of participants.tsv, sessions.tsv and phenotype/.", "FILE"
    )
    stimulus_by: tuple[str, ...] = _setting(
        STIMULUS_ENTITIES,
        _GROUP,
        "The entities that tell stimuli apart; task always does.",
        "ENTITY",
        choices=(*STIMULUS_ENTITIES, "ce", "rec", "echo", "part", "chunk"),
    )


@dataclass(frozen=True)
class CleaningSettings(_Settings):
    """These settings say how a run is cleaned. A model stores them, as the defaults for every later run."""

    clean: str = _setting(
        "auto",
        _DATA,
        "auto detrends, filters and z-scores; none takes the values as they are.",
        choices=("auto", "none"),
    )
    band: tuple[float, float] = _setting(
        (0.01, 0.1), _DATA, "The lowest and highest frequency to keep.", "HZ", limits=(0, 100)
    )
    confounds: str = _setting(
        "simple",
        _DATA,
        f"What to regress from runs not yet denoised: {', '.join(_STRATEGIES)}.",
        "STRATEGY",
        choices=_STRATEGIES,
    )
    fd_threshold: float = _setting(
        0.5, _DATA, "Censor frames that moved more, in runs not yet denoised; 0 for none.", "MM", limits=(0, 100)
    )


@dataclass(frozen=True)
class RunSettings(CleaningSettings):
    """These settings shape a run's cleaned values. A run whose record has other values is encoded again."""

    tr: float | None = _setting(None, _DATA, "For runs whose sidecars give none.", "SECONDS", limits=(0.01, 30))
    dummy_scans: int | None = _setting(
        None,
        _DATA,
        "Frames already dropped from the start of tables and XCP-D's runs, or to censor in other images.",
        "N",
        limits=(0, 1000),
    )


@dataclass(frozen=True)
class DataSettings(RunSettings, SelectionSettings):
    """These settings are enough to find and read the runs."""


@dataclass(frozen=True)
class _StageSettings(_Settings):
    """Both stages of a model depend on these settings."""

    preset: str = _setting(
        "default",
        _MODEL,
        "Train for seconds, minutes, or by the papers' recipes.",
        choices=("quick", "default", "paper"),
    )
    seed: int = _setting(42, _RUNNING, "For training, folds and nulls.", "N", limits=(0, 2**32 - 1))


@dataclass(frozen=True)
class FrameSettings(_StageSettings):
    """These settings shape the frame encoder. The model stores them, and they are part of its ModelID."""

    frame_model: str | None = _setting(
        None,
        _MODEL,
        "auto keeps the VAE only if it beats the linear model. Default: auto; with --preset paper, vae.",
        choices=("auto", "vae", "linear"),
    )
    latent_size: int | None = _setting(
        None, _MODEL, "Default 256 on a surface; for regions 64, or their number if smaller.", "N", limits=(1, 1024)
    )


@dataclass(frozen=True)
class _FitSettings(_StageSettings):
    """These settings list the context fits to train."""

    context_model: tuple[str, ...] = _setting(
        (),
        _MODEL,
        f"The variants to train: {', '.join(_VARIANTS)}. Default: dsvae; with --preset paper, dsvae_gru.",
        "NAME",
        choices=_VARIANTS,
    )
    context_size: tuple[int, ...] = _setting(
        (), _MODEL, "Dimensions of a window's states. Default: 8; with --preset paper, 2.", "N", limits=(1, 64)
    )
    trait_size: tuple[int, ...] = _setting(
        (),
        _MODEL,
        "Dimensions of dsvae's traits. Default: one for every four participants who train it, from 2 to 32.",
        "N",
        limits=(0, 64),
    )
    local_size: tuple[int, ...] = _setting(
        (4,), _MODEL, "Dimensions of each frame within a window.", "N", limits=(1, 64)
    )
    training_noise: tuple[float, ...] = _setting(
        (0.0,), _MODEL, "Noise added to the windows in training.", "SD", limits=(0, 10)
    )
    context_seeds: tuple[int, ...] = _setting(
        (),
        _MODEL,
        "One fit of each variant, size and noise for each. Default: --seed and two more.",
        "SEED",
        limits=(0, 2**32 - 1),
    )
    search: bool = _setting(
        False,
        _MODEL,
        "For the paper's variants, try every depth, width and dropout, and keep those that validate best.",
    )


@dataclass(frozen=True)
class WindowSettings(_StageSettings):
    """Every context fit depends on these settings, whichever other fits are trained beside it."""

    window: float = _setting(64.0, _MODEL, "Length of a window.", "SECONDS", limits=(8, 600))
    step: float = _setting(8.0, _MODEL, "From one window to the next.", "SECONDS", limits=(1, 600))


@dataclass(frozen=True)
class ContextSettings(WindowSettings, _FitSettings):
    """These settings shape the context model. The model stores them, and they are part of its ModelID."""


@dataclass(frozen=True)
class ModelSettings(ContextSettings, FrameSettings, RunSettings):
    """These settings are enough to train a model, or to encode with one."""

    stages: tuple[str, ...] = _setting(STAGES, _MODEL, "Which models to train and apply.", choices=STAGES)
    model: Path | None = _setting(None, _MODEL, "A model/ folder trained elsewhere.", "DIR")
    frame_weights: Path | None = _setting(
        None, _MODEL, "Take the frame encoder from a checkpoint in the published format.", "FILE"
    )
    fit_shard: str | None = _setting(
        None,
        _MODEL,
        "Train only the I-th of N shares of the context fits, for a later train to collect.",
        "I/N",
        pattern=r"\d+/\d+",
    )
    hold_out: tuple[str, ...] = _setting(
        (),
        _MODEL,
        "Keep these participants and their relatives out of training, such as a site for replication.",
        "COLUMN=VALUE",
        pattern=r"[^<>!=]*[^<>!=\s]\s*=[^=]+",
    )
    family: str | None = _setting(
        None, _GROUP, "Relatives are not independent. Default: a column such as family_id.", "COLUMN"
    )
    print_figures: bool = _setting(False, _RUNNING, "Draw the figure of each run that is encoded at 300 dpi.")


@dataclass(frozen=True)
class GroupSettings(ModelSettings):
    """The group level may use these settings. Each of its steps names those that it takes."""

    analyses: tuple[str, ...] = _setting(
        (), _GROUP, "Only the analyses that write these tables, and those that they need.", "TABLE"
    )
    analysis_label: str | None = _setting(
        None,
        _GROUP,
        "Write group-NAME/ and group-NAME.html, beside other analyses.",
        "NAME",
        pattern=r"[A-Za-z0-9][\w+-]{0,99}",
    )
    where: tuple[str, ...] = _setting(
        (),
        _GROUP,
        "Only the runs for which this holds; also !=, <, <=, > and >=. Several values of one column are alternatives.",
        "COLUMN=VALUE",
        pattern=CONDITION,
    )
    max_mean_fd: float | None = _setting(
        None, _GROUP, "Leave out runs whose mean framewise displacement is greater.", "MM", limits=(0, 100)
    )
    min_minutes: float | None = _setting(
        None, _GROUP, "Leave out runs with less time than this after censoring.", "M", limits=(0, 10_000)
    )
    join: tuple[str, ...] = _setting(
        (),
        _GROUP,
        "The stimuli or tasks that make the stimulus all. Default: HCP's movies, else all but rest.",
        "STIMULUS",
    )
    map_clip: str | None = _setting(None, _GROUP, "The clip that the t-SNE maps show.", "TRIAL_TYPE")
    target: tuple[str, ...] = _setting(
        (),
        _GROUP,
        "Groups to compare and classify, or scores to predict. Default: diagnosis, group or dx; task; and trial_type "
        "if its blocks recur.",
        "COLUMN",
    )
    case: str | None = _setting(
        None, _GROUP, "Whose windows are clustered. Default: those who are not controls.", "LEVEL"
    )
    nuisance: tuple[str, ...] = _setting(
        (),
        _GROUP,
        "More to adjust for, besides the site, scanner, TR, task, motion, censoring and empty regions.",
        "COLUMN",
    )
    covariates: tuple[str, ...] = _setting(
        (),
        _GROUP,
        "Scores to relate to clusters and subtypes; by default the numeric columns that are not nuisance, if at most "
        "20. Contrasts are adjusted for those that are named, and for age and sex.",
        "COLUMN",
    )
    clusters: int | str = _setting(
        3, _GROUP, "Number of clusters of states.", "K|auto", choices=("auto",), limits=(2, 50)
    )
    subtypes: int | str = _setting(
        3, _GROUP, "Number of clusters of traits.", "K|auto", choices=("auto",), limits=(2, 50)
    )
    harmonise: str = _setting(
        "regression",
        _GROUP,
        "How sites' means are taken out before clustering, and for --apply.",
        choices=("regression", "none"),
    )
    region_locations: Path | None = _setting(
        None,
        _GROUP,
        "Where the regions lie, for brain pictures: a dlabel, a label image, or a table of x, y and z in MNI space.",
        "FILE",
    )
    apply: Path | None = _setting(
        None, _GROUP, "Use the classifiers, predictors and clusters of an earlier analysis's folder.", "DIR"
    )
    overwrite: bool = _setting(False, _RUNNING, "Redo finished runs; with train or all, replace the model.")


@dataclass(frozen=True)
class SubmissionSettings(_Settings):
    """These settings say how the levels are submitted as SLURM jobs."""

    executor: str = _setting(
        "local", _SLURM, "slurm submits the levels as dependent jobs, and waits for them.", choices=("local", "slurm")
    )
    slurm_partition: str | None = _setting(None, _SLURM, "Default: the cluster's.", "NAME")
    slurm_time: str | None = _setting(None, _SLURM, "The limit of each task, such as 2:00:00.", "TIME")
    slurm_mem: str | None = _setting(None, _SLURM, "The memory of each task, such as 8G.", "SIZE")
    slurm_gpus: int = _setting(0, _SLURM, "GPUs for each task that trains or encodes.", "0|1", limits=(0, 1))
    slurm_tasks: int = _setting(200, _SLURM, "The most tasks in an array.", "N", limits=(1, 100_000))
    slurm_option: tuple[str, ...] = _setting(
        (),
        _SLURM,
        "More of sbatch's options, without their dashes, such as account=lab.",
        "NAME=VALUE",
        pattern=r"[a-z].*",
    )
    slurm_detach: bool = _setting(False, _SLURM, "Submit the jobs and do not wait.")
    container: Path | None = _setting(None, _SLURM, "An Apptainer image for the jobs to run in.", "IMAGE")


@dataclass(frozen=True)
class Settings(SubmissionSettings, GroupSettings, DataSettings):
    """This class has every setting. Only the workflow takes it, and other code takes the smallest class above."""

    device: str = _setting(
        "auto", _RUNNING, "auto takes CUDA when present.", "auto|cpu|cuda[:N]|mps", pattern=r"auto|cpu|cuda(:\d+)?|mps"
    )
    nprocs: int | None = _setting(None, _RUNNING, "Default: the cores this job may use.", "N", limits=(1, 4096))
    dry_run: bool = _setting(False, _RUNNING, "List the runs and the plan; write nothing.")
    verbose: bool = _setting(False, _RUNNING, "Say more.")

    def __post_init__(self) -> None:
        if len(self.band) != 2 or self.band[0] >= self.band[1]:
            raise UsageError("--band takes two frequencies, the lower first, such as --band 0.008 0.2.")
        for name in ("shard", "fit_shard"):
            index, count = self.share(name)
            if index >= count:
                raise UsageError(f"{flag(name)} {getattr(self, name)}: shares count from 0, so I must be less than N.")
        for_jobs = [name for name in SUBMITTING if name in self.given and name != "executor"]
        if for_jobs and self.executor != "slurm":
            raise UsageError(f"{flag(for_jobs[0])} is for jobs that are submitted. Add --executor slurm, or drop it.")
        if self.frame_weights and self.frame_model == "linear":
            raise UsageError("--frame-weights is a network, which --frame-model linear contradicts. Drop one.")
        if self.model and self.frame_weights:
            raise UsageError("--model already holds a frame encoder. Give it or --frame-weights, not both.")

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Check and convert values as typed on a command line or in a TOML file."""
        return cls(**{name: _converted(name, value) for name, value in values.items()}, given=frozenset(values))

    @property
    def files(self) -> list[Path]:
        """Return the files that the settings name."""
        named = (
            self.bids_filter_file,
            self.atlas,
            self.gift_mapping,
            self.frame_weights,
            self.region_locations,
            *self.participants_file,
        )
        return [path for path in named if isinstance(path, Path)]

    def as_toml(self) -> str:
        """Return the settings in force, as `--config` reads them, less those that only steer one invocation."""
        steering = "dry_run", "overwrite", "verbose", "fit_shard", *SUBMITTING
        values = self.pick(tuple(name for name in OPTIONS if name not in steering))
        return tomli_w.dumps({name: value for name, value in values.items() if value not in (None, [])})


def _option(setting: dataclasses.Field) -> Option:
    """Return the setting's option. A tuple takes a list, and the first type in the annotation reads the values."""
    kind: Any = setting.type
    while get_args(kind):
        kind = get_args(kind)[0]
    return setting.metadata["option"]._replace(kind=kind, many=get_origin(setting.type) is tuple)


_DECLARED = [(setting.name, _option(setting)) for setting in dataclasses.fields(Settings) if setting.metadata]
OPTIONS: dict[str, Option] = dict(sorted(_DECLARED, key=lambda named: _GROUPS.index(named[1].group)))
CLEANING, RUN_SETTINGS, SUBMITTING = CleaningSettings.names(), RunSettings.names(), SubmissionSettings.names()


def _converted(name: str, value: Any) -> Any:
    if name not in OPTIONS:
        close = difflib.get_close_matches(name, OPTIONS, 1)
        raise UsageError(f"There is no setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
    return converted(name, OPTIONS[name], value)


def read_config(path: Path) -> dict[str, Any]:
    """Return the values in a `--config` file, by the names of their settings."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MissingInputError(f"{path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML ({error}).") from error
    return {name.replace("-", "_"): value for name, value in values.items()}
