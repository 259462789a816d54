"""The report's section on classification says what predicts each target, and what else could explain that."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.console import abbreviated
from bids_manifold.group.cohort.feature_sets import feature_labels, feature_names
from bids_manifold.group.step import Finding, Section
from bids_manifold.reports.figures import COLOURS, GREY, label_rows, panels, pictured, shortened
from bids_manifold.reports.findings import about, in_words, nuisance_in_words
from bids_manifold.reports.page import ALPHA, p_text

_CONNECTIVITY = ["wfnc_pca", "tangent"]


class Target(NamedTuple):
    """These facts about a target decide what the report may claim of it."""

    classes: list[str]
    nuisance: list[str]  # The AUC was adjusted for these columns.
    confounds: list[str]  # These nuisance columns give the classes away.
    training_follows: bool  # The context model was trained on one class more than on another.
    trained: int  # The context model was trained on this many of the participants.
    smallest_p: float | None  # If the labels are those of blocks, their design allows no smaller p.
    nuisance_predicts: bool = False


@pictured(
    "Performance in participants whom the classifier had not seen. Only the adjusted AUC is tested. Tangent "
    "connectivity and nuisance use whole runs, not windows. The accuracy is not adjusted, and its dots are seeds."
)
def _picture(target: str, rows: pd.DataFrame, seeds: pd.DataFrame | None, classes: int) -> Figure:
    figure, (auc, accuracy) = panels(2, 2, 1.4 + 0.3 * len(rows), sharey=True)
    heights = np.arange(len(rows))
    auc.hlines(heights, rows["ci_low"], rows["ci_high"], color=COLOURS[0])
    auc.scatter(rows["auc_adjusted"], heights, color=COLOURS[0], label="adjusted, with 95% interval", zorder=3)
    auc.scatter(rows["null_mean"], heights, color=GREY, marker="|", s=120, label="its null")
    auc.scatter(rows["participant_auc"], heights + 0.2, color=COLOURS[1], marker="^", label="not adjusted")
    lowest = rows[["ci_low", "participant_auc"]].min().min()
    auc.set(title=shortened(target), xlabel="participant AUC", xlim=(min(0.3, lowest - 0.02), 1.02))
    label_rows(auc, feature_labels(rows))
    accuracy.barh(heights, rows["window_balanced_accuracy"], 0.5, color=COLOURS[0])
    if seeds is not None:
        dots = seeds.merge(rows[["target", "features", "size"]].assign(height=heights))
        accuracy.scatter(dots["window_balanced_accuracy"], dots["height"], s=10, color="black", zorder=3)
    accuracy.axvline(1 / classes, color="black", linestyle=":", label="chance")
    accuracy.set(xlabel="balanced accuracy over windows", xlim=(0, 1))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def _is_reliable(row: pd.Series) -> bool:
    return bool(row["q"] <= ALPHA and row["auc_adjusted"] > 0.5)


def _auc_text(row: pd.Series) -> str:
    interval = f"95% interval {row['ci_low']:.2f} to {row['ci_high']:.2f}"
    return f"AUC {row['auc_adjusted']:.2f}, {interval}, {p_text(row['q'], 'q')}"


def _paragraph(name: str, target: Target, rows: pd.DataFrame) -> str:
    """Give the AUCs of the primary feature set, which has the first row, and of the connectivity baselines."""
    rows = rows[rows["features"].isin([rows["features"].iloc[0], *_CONNECTIVITY])]
    aucs = [_auc_text(row) if pd.notna(row["q"]) else "not tested" for _, row in rows.iterrows()]
    results = "; ".join("from " + rows["name"] + ", " + aucs)
    participants, columns = rows["n_participants"].iloc[0], nuisance_in_words(target.nuisance)
    nuisance = f"the nuisance is {columns}" if columns else "no known nuisance varies"
    if target.smallest_p:
        nuisance = f"the null relabels whole blocks, which allows no p below about {max(target.smallest_p, 0.001):.2g}"
    part = f" The context embedding's {part} are used." if pd.notna(part := rows["part"].iloc[0]) else ""
    return (
        f"For {name} ({', '.join(target.classes)}), in {participants} participants, {nuisance}.{part} Out of sample,"
        f" {results}."
    )


def _findings(name: str, target: Target, rows: pd.DataFrame, is_applied: bool) -> Iterator[str]:
    """Say whether the context embedding predicts the target, and whether the best baseline does."""
    primary, subject = rows.iloc[0], f"{name} ({abbreviated(target.classes)})"
    if target.confounds:
        yield (
            f"Nothing can be said of {subject}: its levels cannot be told from {nuisance_in_words(target.confounds)},"
            " so any difference in the data may be due to that."
        )
        return
    if target.smallest_p and target.smallest_p > ALPHA:
        yield (
            f"The context embedding's AUC for {subject} is {primary['participant_auc']:.2f}, but drift or a shared "
            f"film could give that. There are too few blocks to tell: they allow no p below {target.smallest_p:.2f}."
        )
        return
    adjusted = f", once adjusted for {nuisance_in_words(target.nuisance)}" if target.nuisance else ""
    who = f"{primary['n_participants']} participants whom the {'earlier ' if is_applied else ''}classifier had not seen"
    if is_applied and target.trained:
        who += f" ({target.trained} of whom had trained the encoder, without their labels)"
    if target.training_follows:
        yield (
            f"Nothing can be said of {subject} from the context embedding, whose model was trained on some levels more "
            "than on others. Train it on all of them, or on other people."
        )
    elif _is_reliable(primary):
        yield f"Yes, the context embedding predicts {subject} in {who}{adjusted}: {_auc_text(primary)}."
    else:
        yield f"No, the context embedding does not reliably predict {subject} in {who}{adjusted}: {_auc_text(primary)}."
    for _, best in rows[rows["features"].isin(_CONNECTIVITY)].nlargest(1, "auc_adjusted").iterrows():
        verdict = "predicts" if _is_reliable(best) else "does not reliably predict"
        yield (
            f"The best baseline, {best['name']}, {verdict} {name}{' after the same adjustment' * bool(adjusted)}:"
            f" {_auc_text(best)}."
        )


def _warnings(name: str, target: Target, rows: pd.DataFrame) -> Iterator[str]:
    """Warn if a rival beats the primary feature set, if an AUC falls at a new site, or if the nuisance predicts.

    The rivals are wFNC and the other variants at no greater size, and tangent connectivity at any size.
    """
    reliable = rows[rows.apply(_is_reliable, axis=1)]
    is_primary = reliable["features"] == rows["features"].iloc[0]
    for row in reliable[is_primary].itertuples():
        rivals = reliable[~is_primary & ((reliable["size"] <= row.size) | (reliable["features"] == "tangent"))]
        better = rivals[rivals["auc_adjusted"].round(2) > round(row.auc_adjusted, 2)]
        if names := in_words(f"{rival.name} ({rival.auc_adjusted:.2f})" for rival in better.itertuples()):
            yield f"For {name}, {row.name} has a lower adjusted AUC ({row.auc_adjusted:.2f}) than {names}."
    for row in reliable.itertuples():
        if row.auc_new_site - 0.5 < (row.auc_adjusted - 0.5) / 2:
            fall = f"from {row.auc_adjusted:.2f} to {row.auc_new_site:.2f}"
            yield f"For {name}, the AUC of {row.name} falls {fall} at a new site."
    if target.nuisance_predicts and not target.confounds:
        alone = rows.loc[rows["features"] == "nuisance", "participant_auc"].item()
        yield (
            f"The nuisance predicts {name} by itself (AUC {alone:.2f}), so the AUCs and accuracies that are not "
            "adjusted may owe much to it."
        )


def results_of(table: pd.DataFrame) -> Iterator[str]:
    """Give a paper's sentence for each target that was tested."""
    for target, rows in table.dropna(subset="q").groupby("target", sort=False):
        aucs = "; ".join(
            f"from {name}, {_auc_text(row)}"
            for name, (_, row) in zip(feature_names(rows), rows.iterrows(), strict=True)
        )
        yield (
            f"In {rows['n_participants'].iloc[0]} participants, we tested out-of-sample classifications of {target}:"
            f" {aucs}."
        )


def classification_section(
    table: pd.DataFrame, seeds: pd.DataFrame | None, targets: Mapping[str, Target], notes: list[str], is_applied: bool
) -> Section:
    """Report every target. `is_applied` says that the classifiers are those of an earlier analysis."""
    origin = "The classifiers are the earlier analysis's, tested without refitting on participants who are new."
    paragraphs, warnings, pictures, findings = [origin] if is_applied else [], list[str](), [], list[Finding]()
    for name, target in targets.items():
        rows = table[table["target"] == name]
        rows = rows.assign(name=feature_names(rows))
        paragraphs.append(_paragraph(name, target, rows))
        warnings += _warnings(name, target, rows)
        pictures.append(_picture(name, rows, seeds, len(target.classes)))
        findings += (Finding(about(name), text, len(pictures)) for text in _findings(name, target, rows, is_applied))
    return Section([*paragraphs, *notes], warnings, pictures, folded_tables={"The table": table}, findings=findings)
