"""This step finds what in a stimulus drives its mean trajectory, and along which direction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import annotations as relating
from bids_manifold.analyses.annotations import FOLDS, LAGS, SURROGATES
from bids_manifold.analyses.tables import with_q
from bids_manifold.analyses.trajectories import inner_mean
from bids_manifold.console import tracked
from bids_manifold.cortex.locations import Locations
from bids_manifold.derivatives.columns import latent_columns
from bids_manifold.group.cohort import Cohort, Stimuli
from bids_manifold.group.cohort.annotations import annotations_of
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.group.steps.brain_maps import REGION_COLUMNS, BrainMaps
from bids_manifold.inputs.annotations import FEWEST_OCCURRENCES
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.reports.figures import COLOURS, label_rows, panels, pictured, shortened
from bids_manifold.reports.findings import DRIVERS, clearest, share_of
from bids_manifold.reports.page import ALPHA, Picture, p_text

_MOST_DRAWN = 4
_MOST_ROWS = 30
_MOST_NOTES = 30
_LAGS = f"from {LAGS[0]} to {LAGS[-1]} s".replace("-", "−")
_NONE = f"It needs a *_stim.tsv.gz, or events with numbers or with a level that occurs {FEWEST_OCCURRENCES} times."
_METHODS = (
    "Each annotation was smoothed, given any filter that the runs had, and related to the mean trajectory and to its"
    f" speed. Its lag ({_LAGS}) and direction were chosen in {FOLDS - 1} of {FOLDS} stretches of time and scored in the"
    f" other, and the whole procedure was repeated in {SURROGATES:,} phase-randomised surrogates."
)

ANNOTATIONS = Table(
    "annotations",
    "How each annotation goes with a stimulus's mean trajectory, in stretches of time that were not fitted.",
    {
        "annotation": "A column of a stim file, a column or level of the events, or all of one file's together.",
        "outcome": "trajectory: its position along the annotation's direction. speed. pc01…: that component of it, as "
        "ridge regression predicts it from all of a file's annotations at several lags.",
        "seconds": "Time for which both are known. | s",
        "lag": f"The delay, {_LAGS}, that fits the whole run best. It means nothing unless the test is reliable. | s",
        "slope": "For speed, its change in SDs for one SD of the annotation at that lag.",
        "r": "Correlation out of sample, with the lag and the direction or sign chosen in the other stretches.",
        "p": "One-sided, against phase-randomised surrogates in which all of that is chosen again.",
    },
)
DIRECTIONS = Table(
    "directions",
    "The change in the mean trajectory for one SD of each annotation, at its lag.",
    {"annotation": "The annotation."},
)
ANNOTATION_MAPS = Table(
    "annotationmaps",
    "Each annotation's direction, decoded: the signal's change for one SD of the annotation.",
    REGION_COLUMNS | {"*": "The change for one SD of this annotation. | SD of the signal"},
)


@step("Annotations", "frames", ANNOTATIONS, DIRECTIONS, ANNOTATION_MAPS)
def annotations(
    cohort: Cohort, stimuli: Stimuli, dataset: Dataset, locations: Locations | None, *, seed: int
) -> Result:
    """Find the annotations that go with each mean trajectory or with its speed, and their lags and directions."""
    stimuli.require_means()
    band = None if cohort.cleaning["clean"] == "none" else tuple(cohort.cleaning["band"])
    brain, tables, outputs, notes, maps = BrainMaps(cohort, locations), [], list[Output](), list[str](), {}
    for stimulus in tracked(
        [stimulus for stimulus in stimuli.averaged if not stimulus.is_rest], "Annotations, stimuli"
    ):
        values, sets, unusable = annotations_of(stimulus, dataset.tree)
        notes += [f"In {stimulus.name}, {note}" for note in unusable]
        if values.empty:
            continue
        with noting(notes, stimulus.name):
            mean, rng = inner_mean(stimulus.tracks(), stimulus.frames), np.random.default_rng(seed)
            tests, directions, amiss = relating.relate(
                mean, stimulus.mean.even_speed, values, sets, stimulus.tr, band, rng
            )
            notes += [f"In {stimulus.name}, {note}" for note in amiss]
            if len(directions):
                tables.append(pd.DataFrame({"stimulus": stimulus.name}, tests.index).join(tests))
                maps[stimulus.name] = dict(zip(directions.index, brain.decoded(directions.to_numpy()), strict=True))
                directions.columns = latent_columns(directions.shape[1])
                outputs.append(Output(DIRECTIONS, directions.reset_index(names="annotation"), stimulus.name))
                outputs += brain.outputs(ANNOTATION_MAPS, stimulus.name, maps[stimulus.name])
    notes = notes[:_MOST_NOTES] + [f"There are {len(notes) - _MOST_NOTES} more such faults."] * (
        len(notes) > _MOST_NOTES
    )
    if not tables:
        raise UnsupportedAnalysisError(" ".join(notes) or _NONE)

    table, pictures = with_q(pd.concat(tables, ignore_index=True)), list[Picture]()
    by_stimulus = list(table.groupby("stimulus", sort=False))
    by_p = sorted(by_stimulus, key=lambda pair: pair[1]["p"].min())[:_MOST_DRAWN]
    for name, rows in by_p:
        pictures.append(annotations_picture(name, rows))
        reliable = rows[(rows["outcome"] == "trajectory") & (rows["q"] <= ALPHA)].nlargest(_MOST_DRAWN, "r")[
            "annotation"
        ]
        caption = f"The direction that each annotation drives in {name}, decoded: the signal's change for one SD of it."
        drawn = {f"{number}. {shortened(each, 18)}": maps[name][each] for number, each in enumerate(reliable, 1)}
        pictures += brain.pictures(drawn, caption) if drawn else []
    results = [" ".join(_sentences(name, rows, 5)) for name, rows in by_stimulus]
    findings = [Finding(DRIVERS, text) for name, rows in by_p for text in _sentences(name, rows, 1)]
    text = "A film's features go together, so an annotation may stand for another that was not measured."
    section = Section([*results, text, *notes], (), pictures, folded_tables={"All the tests": table}, findings=findings)
    return Result(section, [Output(ANNOTATIONS, table), *outputs], [_METHODS], results=results)


def _described(row: Any) -> str:
    pace = "" if pd.isna(row.slope) else "faster, " if row.slope > 0 else "slower, "
    return f"{row.annotation} ({pace}r = {row.r:.2f} at a lag of {row.lag:g} s, {p_text(row.q, 'q')})"


def _sentences(stimulus: str, rows: pd.DataFrame, most: int) -> Iterator[str]:
    """Say which annotations go with the trajectory, and give up to `most` of them."""
    reliable = rows[(rows["q"] <= ALPHA) & (rows["r"] > 0)]
    for outcome, subject in ("trajectory", "the mean trajectory"), ("speed", "the mean's speed"):
        found, count = reliable[reliable["outcome"] == outcome], (rows["outcome"] == outcome).sum()
        if named := ", ".join(map(_described, found.nlargest(most, "r").itertuples())):
            share = share_of(len(found), count, "annotation")
            yield f"In {stimulus}, {subject} goes with {share}{clearest(len(found), most)} {named}."
        elif count:
            yield f"In {stimulus}, {subject} goes reliably with {share_of(0, count, 'annotation')}."
    for name, joint in rows[rows["outcome"].str.startswith("pc")].groupby("annotation", sort=False):
        values, count = ", ".join(f"{r:.2f}" for r in joint["r"]), joint.index.isin(reliable.index).sum()
        subject = f"In {stimulus}, the annotations in {name.removeprefix('all of ')} together"
        yield f"{subject} reliably predict {share_of(count, len(joint), 'leading component')} (r = {values})."


@pictured(
    "Each annotation's correlation with the mean, in stretches of time that were not fitted. A filled dot has "
    f"q ≤ {ALPHA}."
)
def annotations_picture(stimulus: str, rows: pd.DataFrame) -> Figure:
    names = rows[rows["outcome"] == "trajectory"].nsmallest(_MOST_ROWS, "p").sort_index()["annotation"]
    figure, all_axes = panels(2, 2, 1.3 + 0.22 * len(names), sharey=True, sharex=True)
    for axes, outcome in zip(all_axes, ("trajectory", "speed"), strict=True):
        chosen = rows[rows["outcome"] == outcome].set_index("annotation").reindex(names)
        faces = np.where(chosen["q"] <= ALPHA, COLOURS[0], "white")
        axes.scatter(chosen["r"], range(len(names)), 24, faces, edgecolors=COLOURS[0], zorder=3)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=f"{stimulus}: {outcome}", xlabel="r, out of sample")
    label_rows(all_axes[0], list(map(shortened, names)))
    return figure
