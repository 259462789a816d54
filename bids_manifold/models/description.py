"""`model.json` describes a model, and can be read without torch."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from bids_manifold import __version__
from bids_manifold.errors import DataError, MissingInputError
from bids_manifold.files import holds
from bids_manifold.models.metadata import Architecture, Cleaning, FitMetadata, StageMetadata, kept_epoch

FORMAT_VERSION = 3
_FIRST_RELEASED_FORMAT = 2
DESCRIPTION_FILE = "model.json"
ATLAS_FOLDER = "atlas"
# A stage's weights begin with the names of their tensors, which begin with the name of a fit.
_TENSOR_NAMES = {"frames": rb'"(vae|linear|baselines)\.', "context": rb'"\w+Seed\d+\.'}
_HEAD_BYTES = 1024


@dataclass(frozen=True)
class Space:
    """A space is the input that a model takes.

    `kind` is surface or regions. `name` is the mesh, the atlas of a table, or "<atlas> in <template>". `networks` gives
    every region's network. `atlas` turns images into these regions, and is a name or a file in the model's folder.
    """

    kind: str
    name: str
    regions: list[str]
    networks: list[str | None] = field(default_factory=list, compare=False)
    atlas: str | None = None

    @property
    def atlas_name(self) -> str:
        """Return the name without its template."""
        return self.name.rsplit(" in ", 1)[0]

    @property
    def template(self) -> str:
        """Return the standard space in which the atlas is applied to images, or "" for a table or a mesh."""
        return self.name.removeprefix(self.atlas_name).removeprefix(" in ")

    @property
    def networks_by_region(self) -> dict[str, str | None]:
        return dict(zip_longest(self.regions, self.networks))


@dataclass(frozen=True)
class Fit:
    """A fit is one trained network. `network` is its key in `store.NETWORKS`."""

    variant: str
    seed: int
    network: str
    architecture: Architecture
    training: FitMetadata = field(default_factory=lambda: FitMetadata())

    @property
    def trait_size(self) -> int:
        return self.architecture.get("trait_size", 0)

    @property
    def is_ordered(self) -> bool:
        """Tell whether the context is made of states and traits, each in order of importance."""
        return self.network == "covariance"

    @property
    def is_closed_form(self) -> bool:
        """Tell whether this frame encoder is the linear model, or a network that no step made any different from it."""
        curve = self.training.get("curve")
        return self.network == "linear" or (self.network == "dense" and not (curve and kept_epoch(curve)["epoch"]))

    @property
    def has_closed_form_context(self) -> bool:
        """Tell whether this is the `dsvae` of version 0.1 or 0.2."""
        return self.architecture.get("encoder") == "moments"

    @property
    def configuration(self) -> str:
        """Return the name without the seed, such as DsvaeC8T32L4, or with noise DsvaeGruC2L4N0p05."""
        sizes = {"C": "context_size", "T": "trait_size", "L": "local_size", "N": "noise"}
        parts = (f"{letter}{value:g}" for letter, key in sizes.items() if (value := self.architecture.get(key)))
        return self.variant.title().replace("_", "") + "".join(parts).replace(".", "p").replace("-", "m")

    @property
    def name(self) -> str:
        return f"{self.configuration}Seed{self.seed}"


@dataclass(frozen=True)
class Stage:
    """A stage has its fits by name, with the primary fit first. The frames stage has only one."""

    model_id: str
    fits: dict[str, Fit]
    settings: dict[str, Any]
    training: StageMetadata

    @property
    def primary(self) -> Fit:
        return next(iter(self.fits.values()))


@dataclass(frozen=True)
class Description:
    """This is the content of `model.json`. The cleaning of the training runs is the default for every later run."""

    space: Space
    cleaning: Cleaning
    stages: dict[str, Stage]

    @property
    def model_ids(self) -> dict[str, str]:
        return {name: stage.model_id for name, stage in self.stages.items()}

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "written_by": f"bids_manifold {__version__}", **asdict(self)}

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / DESCRIPTION_FILE
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                writer = content["written_by"]
                raise DataError(f"{path}: written in a newer format, by {writer}. Upgrade bids_manifold.")
            if content["format_version"] < _FIRST_RELEASED_FORMAT:
                raise DataError(f"{path}: written before the first release. Replace it with train --overwrite.")
            # Format 2 called every frame encoder vae in its test scores.
            for row in content["stages"].get("frames", {}).get("training", {}).get("test_r2", ()):
                row.update({"encoder": row.pop("vae")} if "vae" in row else {})
            stages = {
                name: Stage(**stage | {"fits": {key: Fit(**fit) for key, fit in stage["fits"].items()}})
                for name, stage in content["stages"].items()
            }
            return cls(Space(**content["space"]), content["cleaning"], stages)
        except OSError as error:
            raise MissingInputError(
                f"{path}: {error.strerror}. A model is the model/ folder that train writes."
            ) from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if path not in written_model_files(folder):
                raise DataError(
                    f"{path}: not a model of bids_manifold, which is the model/ folder that train writes."
                ) from error
            raise DataError(f"{path}: damaged ({error!r}). Copy the model again, or use train --overwrite.") from error


def weights_file(stage: str) -> str:
    return f"{stage}.safetensors"


def _atlas_files(folder: Path, content: dict[str, Any]) -> list[Path]:
    """Return the atlas's files in a model's folder.

    An earlier model names only the image. Its table has the image's name, perhaps without some entities.
    """
    if "atlas_files" in content:
        return [folder / ATLAS_FOLDER / Path(name).name for name in content["atlas_files"]]
    if not (name := content["space"].get("atlas") or "").startswith(f"{ATLAS_FOLDER}/"):
        return []
    image = folder / ATLAS_FOLDER / Path(name).name
    entities = set(re.split(r"[_.]", image.name))
    tables = [path for path in image.parent.glob("*.[tc]sv") if entities.issuperset(re.split(r"[_.]", path.stem))]
    return [image, *sorted(tables, key=lambda path: (len(path.stem), path.suffix))[-1:]]


def written_model_files(folder: Path) -> set[Path]:
    """Return the files in `folder` that `train` wrote, even if one of them is damaged. Any other is the user's."""
    written, description = set(), folder / DESCRIPTION_FILE
    for stage, tensors in _TENSOR_NAMES.items():
        with suppress(OSError), (folder / weights_file(stage)).open("rb") as file:
            if re.search(tensors, file.read(_HEAD_BYTES)):
                written.add(folder / weights_file(stage))
    try:
        content = json.loads(description.read_bytes())
    except OSError, ValueError:
        is_ours = written or holds(description, b'"written_by": "bids_manifold', within=_HEAD_BYTES)
        return written | {description} if is_ours else written
    with suppress(KeyError, TypeError, AttributeError):
        if content["written_by"].startswith("bids_manifold"):
            written.add(description)
            written.update(folder / weights_file(stage) for stage in _TENSOR_NAMES if stage in content["stages"])
            written.update(filter(Path.is_file, _atlas_files(folder, content)))
    return written


def model_id(weights: bytes, space: Space, fits: dict[str, Fit], settings: dict[str, Any]) -> str:
    """Return a stage's ModelID, which is a hash of its weights and of all that gives them their meaning."""
    architectures = [[name, fit.network, fit.architecture] for name, fit in fits.items()]
    shape = json.dumps([space.kind, space.name, space.regions, architectures, settings], sort_keys=True)
    digest = hashlib.sha256(weights)
    digest.update(shape.encode())
    return digest.hexdigest()[:16]
