"""This module describes the input that a new model takes, and the input that an existing model asks for."""

from collections import Counter
from pathlib import Path

from bids_manifold.errors import DataError
from bids_manifold.inputs import atlases
from bids_manifold.inputs.choice import ModelInput
from bids_manifold.inputs.images import cifti
from bids_manifold.inputs.images.volume_atlas import template_of
from bids_manifold.inputs.recording import read_run
from bids_manifold.inputs.regions import distinct_names, known_names, networks_of, read_region_list
from bids_manifold.inputs.run import numbered_regions, reading
from bids_manifold.models.description import ATLAS_FOLDER, Space
from bids_manifold.preparation.source import Source
from bids_manifold.settings import RunSettings

_VOTERS = 9


def _commonest_header(source: Source, settings: RunSettings) -> list[str]:
    """Return the regions that most of a few runs have, so that one odd file cannot fail all the others."""
    headers, errors = list[list[str]](), []
    stride = len(source.runs) // _VOTERS + 1
    for run in (run for offset in range(stride) for run in source.runs[offset::stride]):
        try:
            recording = read_run(run, source.input.atlas, settings)
            headers.append(list(recording.region_names or numbered_regions(recording.regions.shape[1])))
        except DataError as error:
            errors.append(error)
        if len(headers) == _VOTERS:
            break
    if not headers:
        raise errors[0]
    votes = Counter(map(frozenset, headers))
    return max(headers, key=lambda names: votes[frozenset(names)])


def _region_list(source: Source) -> Path | None:
    choice = source.input
    if choice.form == "table":
        return atlases.region_list_in(source.root, choice.space) if source.root else None
    if choice.form == "volume":
        return atlases.region_list_of(atlases.volume_atlas_file(choice.atlas, choice.space))
    return atlases.region_list_of(choice.atlas) if isinstance(choice.atlas, Path) else None


def input_space(source: Source, settings: RunSettings) -> Space:
    """Describe the runs' input as a model stores it, with the names and networks of its regions."""
    choice, table = source.input, _region_list(source)
    listed = read_region_list(table) if table else []
    if choice.form == "table":
        names = tuple(_commonest_header(source, settings))
        if list(names) == numbered_regions(len(names)):
            names = distinct_names(known_names(choice.name, len(names), listed))
    elif choice.form == "volume":
        names = template_of(choice.atlas, choice.space).names
    else:
        names = cifti.parcellation(choice.atlas).names
    atlas = f"{ATLAS_FOLDER}/{choice.atlas.name}" if isinstance(choice.atlas, Path) else choice.atlas
    return Space(choice.kind, choice.name, list(names), networks_of(names, listed), atlas)


def atlas_files(source: Source) -> dict[str, bytes]:
    """Return an atlas that the user gave as a file, and its list. The model keeps them for later commands."""
    files, atlas = {}, source.input.atlas
    for path in filter(None, (atlas, atlases.region_list_of(atlas))) if isinstance(atlas, Path) else ():
        with reading(path):
            files[path.name] = path.read_bytes()
    return files


def model_input(space: Space, folder: Path) -> ModelInput:
    """Return the input that the model in `folder` asks for, with the path of any atlas that it keeps."""
    if not (space.atlas or "").startswith(f"{ATLAS_FOLDER}/"):
        return ModelInput(space.kind, space.name, space.atlas)
    path = folder / ATLAS_FOLDER / Path(str(space.atlas)).name
    if not path.is_file():
        raise DataError(f"{path}: is missing. Copy the whole model again.")
    return ModelInput(space.kind, space.name, path)
