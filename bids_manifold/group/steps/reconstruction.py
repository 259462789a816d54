"""This step compares the frame encoder's reconstructions with those of its baselines."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.inference import FEWEST_TESTED, Test, t_test
from bids_manifold.analyses.reconstruction import between_conditions
from bids_manifold.analyses.tables import tests_table
from bids_manifold.cortex.smoothing import FWHM_MM
from bids_manifold.derivatives.columns import R2_COLUMNS, R2_MODELS, UNSMOOTHED
from bids_manifold.group.cohort import Cohort, Exclusions, Member
from bids_manifold.group.cohort.members import task_level
from bids_manifold.group.step import TESTS, Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.reports.figures import COLOURS, GREY, panels, pictured, shortened
from bids_manifold.reports.findings import MODELS, in_words

_TEST_SET = "model-test"
_KEYS = ["task", "acq", "participant"]
_WELL_BELOW = 0.1
_BASELINES = ["pca", "ica"]
_NAMES = {"vae": "VAE", "linear": "linear model", "pca": "PCA", "ica": "ICA", "null": "random latents"}

RECONSTRUCTION = Table(
    "reconstruction",
    "Reconstruction in participants whom the frame encoder was not trained on.",
    {
        "task": "The task; model-test for the test set of the data that the model was trained on.",
        "acq": "The acquisition.",
        "model": "vae or linear, whichever the frame encoder is; pca or ica of the same size, from the same frames; or "
        "null, decoded draws from the prior.",
        "r2": "Mean over participants of the squared spatial correlation between a frame and its reconstruction. "
        f"On a surface the frame is first smoothed to {FWHM_MM:g} mm FWHM.",
        "r2_sd": "Its SD over participants.",
        "p_vs_vae": f"Two-sided p of a paired t-test of r2 against vae; n/a below {FEWEST_TESTED} participants.",
        "p_vs_linear": "The same against linear. For regions that is PCA itself, so pca and ica are not tested.",
        "r2_unsmoothed": "r2 against the frame as it is, which gives no credit for blurring. For regions it is r2.",
    },
)


def _scores(unseen: list[Member], test_set: list[dict[str, Any]]) -> pd.DataFrame:
    """Return r² with a row for each task, acquisition and participant, and a column for each model.

    `unseen` are this cohort's runs that took no part in training. `test_set` has the scores that the model recorded.
    """
    rows = [
        {"task": task_level(member.run.task), "acq": member.run.entities.get("acq", "n/a")}
        | {"participant": member.participant}
        | {model: getattr(member.record.quality, column) for model, column in R2_COLUMNS.items()}
        for member in unseen
    ]
    rows += [row | {"task": _TEST_SET, "acq": row["acq"] or "n/a"} for row in test_set]
    if not rows:
        raise UnsupportedAnalysisError(
            "It needs participants whom the frame encoder was not trained on: a tenth of five or more are held out."
        )
    return pd.DataFrame(rows, columns=[*_KEYS, *R2_COLUMNS]).set_index(_KEYS).astype(float).groupby(_KEYS).mean()


@step("Reconstruction", "frames", RECONSTRUCTION, TESTS)
def reconstruction(cohort: Cohort, exclusions: Exclusions) -> Result:
    """Find how well frames are reconstructed in participants whom the encoder was not trained on, task by task."""
    members = cohort.members_with_stage("frames", "reconstruction", exclusions)
    stage, unseen = cohort.description.stages["frames"], [run for run in members if not run.record.quality.in_training]
    scores = _scores(unseen, stage.training.get("test_r2", []))
    held_out = {member.participant for member in unseen if member.record.quality.split == "test"}
    encoder, is_surface = (
        "linear" if stage.primary.network == "linear" else "vae",
        cohort.description.space.kind == "surface",
    )
    is_pca = not is_surface and stage.primary.is_closed_form
    rows, against_encoder, by_condition = [], [], {}
    for (task, acq), models in scores.groupby(["task", "acq"]):
        condition, own = task if acq == "n/a" else f"{task} {acq}", models["encoder"].droplevel(["task", "acq"])
        # The test set may be from another dataset, whose participants must not be paired with their namesakes here.
        foreign = {label: f"{_TEST_SET} {label}" for label in own.index if task == _TEST_SET and label not in held_out}
        by_condition[condition] = own.rename(foreign)
        for model, r2 in models[list(R2_MODELS)].dropna(axis=1, how="all").items():
            row = {"task": task, "acq": acq, "model": encoder if model == "encoder" else model}
            row |= {"n_participants": r2.count(), "r2": r2.mean(), "r2_sd": r2.std()}
            if model == "null" or (model != "encoder" and not is_pca):
                test = Test(
                    f"{encoder} - {model}, {condition}", "paired t", *t_test((models["encoder"] - r2).to_numpy())
                )
                against_encoder.append(test)
                row[f"p_vs_{encoder}"] = test.p
            rows.append(row | {"r2_unsmoothed": models[model + UNSMOOTHED * is_surface].mean()})
    table = pd.DataFrame(rows, columns=["task", "acq", "model", "n_participants", *list(RECONSTRUCTION.columns)[3:]])
    between = (
        between_conditions(f"{first} - {second}", by_condition[first], by_condition[second])
        for first, second in combinations(by_condition, 2)
    )
    tests = tests_table(against_encoder, between)
    section = _section(table, tests, is_pca, is_surface)
    frame = f"a frame, smoothed to {FWHM_MM:g} mm FWHM," if is_surface else "a frame"
    methods = (
        f"Reconstruction was the squared spatial correlation between {frame} and its decoded latents, in participants "
        "whom the frame encoder was not trained on."
    )
    return Result(section, [Output(RECONSTRUCTION, table)], [methods], {"reconstruction": tests})


@pictured(
    "Squared spatial correlation between a frame and its reconstruction, with its SD over participants. model-test is "
    "the test set of the data that the model was trained on: bars as high elsewhere mean that it carries over. ICA "
    "only turns PCA's components, so the two are nearly equal."
)
def _picture(table: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 1, 3)
    conditions = table["task"].map(shortened) + (" " + table["acq"]).replace(" n/a", "")
    participants = table.groupby(conditions)["n_participants"].transform("max")
    positions, labels = pd.factorize(conditions + "\nn = " + participants.astype(str))
    models = table.assign(position=positions).groupby("model", sort=False)
    for number, (model, rows) in enumerate(models):
        x = rows["position"] + 0.8 * ((number + 0.5) / len(models) - 0.5)
        colour = GREY if model == "null" else COLOURS[number]
        axes.bar(x, rows["r2"], 0.75 / len(models), yerr=rows["r2_sd"].fillna(0), color=colour, label=_NAMES[model])
    axes.set(ylabel="r²", ylim=(0, 1))
    axes.set_xticks(np.arange(len(labels)), labels, rotation=90 if len(labels) > 9 else 0)
    figure.legend(loc="outside right upper")
    return figure


def _warnings(table: pd.DataFrame, means: pd.Series) -> Iterator[str]:
    encoder = means.index[0]
    in_test_set = table.loc[(table["task"] == _TEST_SET) & (table["model"] == encoder), "r2"].mean()
    for rival, r2 in ("PCA's", means.get("pca", 0)), ("its own in the data that it was trained for", in_test_set):
        if r2 - means[encoder] > _WELL_BELOW:
            yield f"The frame encoder's r² of {means[encoder]:.2f} is well below {rival}, {r2:.2f}."


def _listed(means: pd.Series) -> str:
    return in_words(
        f"{r2:.3f} for {'the ' * (model in ('vae', 'linear'))}{_NAMES[model]}" for model, r2 in means.items()
    )


def _section(table: pd.DataFrame, tests: pd.DataFrame, is_pca: bool, is_surface: bool) -> Section:
    in_cohort = table[table["task"] != _TEST_SET]
    means = (in_cohort if len(in_cohort) else table).groupby("model", sort=False)[["r2", "r2_unsmoothed"]].mean()
    scores = _listed(means["r2"].drop(_BASELINES) if is_pca else means["r2"])
    text = f"In participants whom the frame encoder was not trained on, r² averaged over the tasks is {scores}."
    if is_pca:
        text += " For regions, this encoder is PCA itself."
    if is_surface and means["r2_unsmoothed"].notna().all():
        text += f" That is against smoothed frames. Against unsmoothed ones it is {_listed(means['r2_unsmoothed'])}."
    paragraphs, folded = [text], {"The table": table} | ({"Tests": tests} if len(tests) else {})
    if "pca" not in means.index:
        paragraphs.append("There is no PCA or ICA, since these are fitted to the encoder's own training frames.")
    if tests.empty:
        paragraphs.append("Too few participants were held out to test the differences.")
    warnings = list(_warnings(table, means["r2"]))
    finding = (
        f"The frame encoder is a {_NAMES[means.index[0]]}. In people whom it was not trained on, it reconstructs "
        f"{'smoothed ' * is_surface}frames with r² = {means['r2'].iloc[0]:.2f}."
    )
    return Section(paragraphs, warnings, [_picture(table)], folded_tables=folded, findings=[Finding(MODELS, finding)])
