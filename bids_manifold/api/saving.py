"""This module writes an estimator's stage to a model folder, beside the other stage if that is there."""

from dataclasses import replace
from pathlib import Path

from bids_manifold.api.runs import UNNAMED
from bids_manifold.errors import DataError, OutputError, UsageError
from bids_manifold.models.description import DESCRIPTION_FILE, model_id, written_model_files
from bids_manifold.models.store import Model
from bids_manifold.settings import STAGES


def _with_atlas_name(model: Model, atlas: str | None) -> Model:
    """Name the atlas of a model that was trained on arrays. The name is part of every ModelID."""
    description = model.description
    if description.space.name != UNNAMED:
        if atlas not in (None, description.space.name):
            raise UsageError(f"The model's input is {description.space.name}, not {atlas}. Drop atlas=.")
        return model
    if not atlas:
        raise UsageError(
            "The command line matches a model to tables by the name of their atlas, which the runs did not give. Pass "
            f'it, as in save(folder, atlas="Schaefer200") for seg-Schaefer200, or atlas="{UNNAMED}" if there is none.'
        )
    space = replace(description.space, name=atlas)
    stages = {
        name: replace(stage, model_id=model_id(model.weights[name], space, stage.fits, stage.settings))
        for name, stage in description.stages.items()
    }
    return replace(model, description=replace(description, space=space, stages=stages))


def _joined(model: Model, folder: Path, overwrite: bool) -> Model:
    """Return the model with the stage that only the one in `folder` has."""
    cure = "Choose another folder, or pass overwrite=True to replace it."
    try:
        earlier = Model.load(folder)
    except DataError as error:
        if overwrite:
            return model
        raise OutputError(f"{folder}: holds a model that cannot be read. {cure}") from error
    old, new = earlier.description, model.description
    if (old.space, old.cleaning) != (new.space, new.cleaning):
        if overwrite:
            return model
        raise OutputError(f"{folder}: holds a model of other regions or cleaning. {cure}")
    for name, identity in new.model_ids.items():
        if old.model_ids.get(name, identity) != identity and not overwrite:
            raise OutputError(f"{folder}: already has another {name} stage. {cure}")
    stages = old.stages | new.stages
    description = replace(new, stages={name: stages[name] for name in STAGES if name in stages})
    return Model(description, earlier.weights | model.weights, model.atlas)


def save_stage(model: Model, folder: Path, atlas: str | None, overwrite: bool) -> None:
    """Write a model of one stage to `folder`. No file that is the user's own is replaced."""
    model = _with_atlas_name(model, atlas)
    if folder.is_file():
        raise OutputError(f"{folder}: is a file, and a model is a folder. Give another path.")
    if (folder / "dataset_description.json").exists():
        raise OutputError(f"{folder}: is a dataset. Give the model a folder of its own, such as {folder / 'model'}.")
    if folder / DESCRIPTION_FILE in written_model_files(folder):
        model = _joined(model, folder, overwrite)
    model.publish(folder, replace=True)
