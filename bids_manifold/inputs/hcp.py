"""The Human Connectome Project's layout: `<subject>/MNINonLinear/Results/<RUN>/<RUN>_Atlas….dtseries.nii`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bids_manifold.console import log
from bids_manifold.errors import DataError
from bids_manifold.inputs import cifti
from bids_manifold.inputs.run import Recording, Run
from bids_manifold.inputs.sidecars import Tree
from bids_manifold.inputs.tables import read_rows, to_numbers

SUBJECT = re.compile(r"(?:sub-)?(?P<sub>[A-Za-z0-9]+)(?:_(?P<ses>[A-Za-z0-9]+)_MR)?")
_RUN = re.compile(r"[rt]fMRI_(?P<task>[A-Za-z0-9]+)(?:_(?P<field>7T))?_(?P<dir>LR|RL|AP|PA)")
_VERSION = re.compile(
    r"_Atlas(?P<fine>_1\.6mm)?(?P<msm>_MSMAll)?(?P<clean>_hp\d+_clean(?:_rclean)?(?:_tclean)?)?\.dtseries\.nii"
)
_HEAD_RADIUS_MM = 50


def participant_of(entry: Path) -> str | None:
    subject = SUBJECT.fullmatch(entry.name)
    return subject["sub"] if subject and os.path.isdir(entry / "MNINonLinear") else None  # noqa: PTH112 (never raises)


def scan(tree: Tree, entry: Path) -> Iterator[Run | tuple[Path, str]]:
    subject = SUBJECT.fullmatch(entry.name)
    assert subject
    for folder in tree.entries(entry / "MNINonLinear" / "Results"):
        acquisition = _RUN.fullmatch(folder.name)
        files = tree.entries(folder)
        motion = folder / "Movement_Regressors.txt"
        for path in (path for path in files if path.name.endswith(".dtseries.nii")):
            version = _VERSION.fullmatch(path.name.removeprefix(folder.name))
            if not acquisition:
                yield path, "a concatenation of single runs"
            elif not version:
                yield path, "not one of HCP's versions of a run"
            else:
                entities = {key: value for key, value in subject.groupdict().items() if value}
                entities |= {"task": acquisition["task"].lower(), "acq": acquisition["field"] or "3T"}
                cleaning = version["clean"] or ""
                yield Run(
                    entities | {"dir": acquisition["dir"]},
                    path,
                    kind="surface",
                    space="fsLR-32k",
                    version=version[0].removesuffix(".dtseries.nii").lstrip("_"),
                    # Only the 32k mesh can be read, so it comes before everything else.
                    rank=(bool(version["fine"]), not cleaning, not version["msm"], -cleaning.count("clean"), cleaning),
                    read=_read,
                    header_tr=cifti.header_tr,
                    motion=motion if motion in files else None,
                    denoised=bool(cleaning),
                )


def _motion(run: Run, frames: int) -> np.ndarray:
    """Three translations in mm and three rotations in radians."""
    assert run.motion
    motion = to_numbers(read_rows(run.motion), run.motion)
    if len(motion) != frames or motion.shape[1] < 6 or not np.isfinite(motion).all():
        raise DataError(
            f"{run.motion}: does not hold six motion parameters for each of {frames} frames. Fetch it again."
        )
    return np.hstack([motion[:, :3], np.radians(motion[:, 3:6])])


def _read(run: Run, fd_threshold: float) -> Recording:
    cortex, subcortex = cifti.read_dtseries(run.path)
    kept = np.ones(len(cortex), bool)
    if not run.motion:
        if not run.denoised:
            log.warning("%s: not denoised, and there is no Movement_Regressors.txt to regress.", run.path)
        return Recording(cortex, kept, subcortex=subcortex)
    try:
        motion = _motion(run, len(cortex))
    except DataError as error:
        if not run.denoised:
            raise
        log.warning("%s The run goes on without a figure for its motion.", error)
        return Recording(cortex, kept, subcortex=subcortex)

    change = np.diff(motion, axis=0, prepend=motion[:1])
    displacement = np.abs(change) @ np.repeat([1, _HEAD_RADIUS_MM], 3)
    displacement[0] = np.nan
    confounds = None
    if not run.denoised:
        # Without the squares: in band, HCP's shortest task run has fewer than 24 degrees of freedom.
        confounds = np.hstack([motion, change])
        kept = ~(displacement > (fd_threshold or np.inf))
    return Recording(cortex, kept, subcortex=subcortex, confounds=confounds, displacement=displacement)
