"""This module makes one participant's report from their runs' records and figures."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import pandas as pd

from bids_manifold.console import counted
from bids_manifold.derivatives.dataset import INCOMPLETE
from bids_manifold.derivatives.ownership import STANDING_FILE
from bids_manifold.derivatives.runs import Record, RunOutputs
from bids_manifold.models.description import Description, Space
from bids_manifold.participant.figure import CAPTION
from bids_manifold.reports.page import Picture, Section, render
from bids_manifold.reports.standing import run_digest

_HEADINGS = {
    "frames": "frames",
    "frames_kept": "kept",
    "mean_fd": "mean FD (mm)",
    "confounds": "confounds",
    "windows": "windows",
    "reconstruction_r2": "r²",
    "pca_r2": "PCA's r²",
    "split": "part in training",
}


def _missing_signal(outputs: RunOutputs, record: Record, space: Space) -> Iterator[str]:
    """Name the regions in which a run has no signal. On a surface, vertices may lack it without a whole region."""
    if space.kind == "surface" and (vertices := record.quality.empty_features):
        yield f"{outputs.name} has no signal at {vertices:,} of its vertices."
    if names := list(compress(space.regions, outputs.empty_regions(record, len(space.regions)))):
        yield f"{outputs.name} has no signal in {counted(len(names), 'region')}: {', '.join(names)}."


def participant_page(
    participant: str,
    runs: Sequence[tuple[RunOutputs, Record]],
    failures: Mapping[str, str],
    description: Description,
    notes: Sequence[str],
) -> str:
    """Return the page as HTML. It holds nothing that the group level or the participants table could make stale."""
    quality = pd.DataFrame(
        {"run": outputs.name, "TR (s)": record.tr}
        | {_HEADINGS[name]: getattr(record.quality, name) for name in _HEADINGS}
        for outputs, record in runs
    ).dropna(axis=1, how="all")
    models = " and ".join(f"{stage} model {model_id}" for stage, model_id in description.model_ids.items())
    warnings = [f"{name} failed. {message}" for name, message in failures.items()] + list(notes)
    for outputs, record in runs:
        if record.quality.windows == 0:
            warnings.append(f"{outputs.name} has no usable window, so it has no context embedding.")
        warnings += _missing_signal(outputs, record, description.space)
    summary = Section(
        [f"{counted(len(runs), 'run')}, encoded with {models}."], warnings, table=quality, title="Summary"
    )
    digests = {outputs.name: run_digest(record) for outputs, record in runs}
    standing = {"participant": f"sub-{participant}", "digests": digests, "file": STANDING_FILE}
    sections = [summary, Section(standing=standing, title="In the cohort")]
    sections += [
        Section(title=outputs.name, pictures=[Picture(outputs.figure.read_bytes(), "" if number else CAPTION)])
        for number, (outputs, _) in enumerate(runs)
    ]
    return render(f"sub-{participant} {INCOMPLETE}" if failures else f"sub-{participant}", sections)
