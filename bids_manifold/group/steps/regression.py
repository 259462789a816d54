"""Every score in --target is predicted from every feature set, or by the predictors of an earlier analysis."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses import comparisons as comparing
from bids_manifold.analyses import regression as predicting
from bids_manifold.analyses.nuisance import residuals
from bids_manifold.analyses.tables import with_q
from bids_manifold.derivatives.fitted import FittedAnalysis
from bids_manifold.group.cohort import Comparisons, Earlier, Exclusions, Phenotypes, Planned, Sites, WindowFeatures
from bids_manifold.group.cohort.feature_sets import (
    BASELINES,
    Predictors,
    baseline_methods,
    cross_validation,
    feature_labels,
    feature_names,
    feature_sets,
    features_of,
)
from bids_manifold.group.cohort.newcomers import for_apply
from bids_manifold.group.cohort.nuisance import training_follows
from bids_manifold.group.step import Finding, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.inputs.tables import column_key
from bids_manifold.reports.figures import COLOURS, label_rows, panels, pictured, shortened
from bids_manifold.reports.findings import about, in_words, nuisance_in_words
from bids_manifold.reports.page import ALPHA, p_text

_FEATURES = {
    "target": "The score that was predicted.",
    "features": "The feature set, as in classification. A participant's features are averaged over their runs.",
    "size": "Number of features.",
}
REGRESSION = Table(
    "regression",
    "Ridge regression of a score, in repeated cross-validation by participant or family.",
    _FEATURES
    | {
        "r": "Partial correlation of the predictions with the score, given the nuisance, which is also regressed out "
        "inside each fold. n/a for an embedding whose training followed the score.",
        "ci_low": "Lower end of r's 95% interval.",
        "ci_high": "Upper end of that interval.",
        "p": "One-sided p of r, from permuting the score's residuals within sites and families.",
        "r_new_site": "r when each site is centred on its own mean, and predicted from the other sites.",
        "r_unadjusted": "Correlation of prediction with value, in scorepredictions. It is not tested, and lies below 0 "
        "for features that know nothing.",
        "mean_absolute_error": "Mean distance of prediction from value, in the score's units.",
        "source": "The fit that was used. For wfnc_pca, the better input.",
        "adjusted_for": "The nuisance.",
    },
)
SCORE_PREDICTIONS = Table(
    "scorepredictions",
    "Each participant's score, from predictors that had not seen them.",
    _FEATURES
    | {
        "value": "The participant's score, averaged over their runs.",
        "prediction": "The predicted score. It is not adjusted, so it may owe much to the site or to motion.",
        "prediction_adjusted": "How far the score is predicted to lie above that of others at the participant's site, "
        "by a predictor that was fitted beyond the nuisance.",
        "seen_before": "Whether the participant, or a relative, took part in the analysis that --apply names.",
    },
)


@dataclass
class _Regressions:
    """This class predicts the scores, and gathers the rows of the tables as it goes."""

    windows: WindowFeatures
    sites: Sites
    predictors: Predictors
    rows: list[dict[str, Any]] = field(default_factory=list)
    predictions: list[pd.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)  # These say what was not tested.
    # Each target's score and the prediction from its first feature set are drawn, both beyond the nuisance.
    drawn: dict[str, np.ndarray] = field(default_factory=dict)

    def _features(self, source: str, size: int | None, runs: pd.DataFrame) -> np.ndarray:
        """Return runs × features."""
        features = features_of(self.windows, source, size, runs)
        return pd.DataFrame(features.values, dtype=float).groupby(features.run).mean().to_numpy()

    def _add_row(self, keys: Mapping[str, Any], planned: Planned, result: predicting.Regression) -> None:
        comparison, figures = planned.comparison, result.figures()
        is_high = comparison.run_weights > 0
        if keys["source"] in self.windows.stage.fits and training_follows(self.windows, planned.runs, is_high):
            figures |= dict.fromkeys(("r", "ci_low", "ci_high", "p"), np.nan)
        counted = {key: keys[key] for key in _FEATURES} | {"n_participants": len(comparison.effect)}
        self.rows.append(counted | figures | {"source": keys["source"], "adjusted_for": planned.adjustment or None})
        both = residuals(np.column_stack([comparison.effect, result.adjusted]), comparison.nuisance)
        self.drawn.setdefault(planned.target, both)

    def _add_predictions(self, keys: Mapping[str, Any], people: np.ndarray, *columns: np.ndarray, **more: Any) -> None:
        table = {"participant_id": [f"sub-{label}" for label in people]} | {key: keys[key] for key in _FEATURES}
        values = dict(zip(("value", "prediction", "prediction_adjusted"), columns, strict=True))
        self.predictions.append(pd.DataFrame(table | values | more))

    def _harmonised(self, number: int, by_run: np.ndarray, runs: pd.DataFrame, fitted: FittedAnalysis) -> np.ndarray:
        return self.sites.harmonised(f"predictor{number}", by_run, list(runs["member"]), np.arange(len(runs)), fitted)

    def fit(self, planned: Planned, fitted: FittedAnalysis) -> None:
        """Cross-validate a score's predictors, and add them to `fitted` as fitted to everyone."""
        comparison, target = planned.comparison, planned.target
        for feature_set in feature_sets(self.windows):
            by_run = [self._features(source, feature_set.size, planned.runs) for source in feature_set.candidates]
            best, result = predicting.regress(comparison, map(comparison.outcomes, by_run))
            keys = {"target": target, "features": feature_set.name, "size": by_run[best].shape[1]}
            keys["source"], number = feature_set.candidates[best], len(fitted.predictors)
            self._add_row(keys, planned, result)
            self._add_predictions(
                keys, comparison.design.participants, comparison.effect, result.predictions, result.adjusted
            )
            predictor = predicting.final_predictor(comparison, comparison.outcomes(by_run[best]))
            # A later --apply needs the sites' offsets of these predictions, which harmonising stores in `fitted`.
            self._harmonised(number, by_run[best] @ predictor[1:, :-1].T, planned.runs, fitted)
            fitted.arrays[f"predictor{number}"] = predictor
            fitted.predictors.append(keys)
            self.predictors.add(target, target, feature_set.name, feature_set.candidates[best], predictor[1, :-1])

    def apply(self, earlier: FittedAnalysis, number: int, comparisons: Comparisons) -> None:
        """Score everyone with one earlier predictor, and test it on those who are new and have the score."""
        keys, predictor, members = (
            earlier.predictors[number],
            earlier.arrays[f"predictor{number}"],
            self.windows.members,
        )
        target, phenotypes, runs = keys["target"], comparisons.phenotypes, pd.DataFrame({"member": members})
        plain, adjusted = predicting.predicted(predictor, self._features(keys["source"], keys["size"], runs))
        adjusted = self._harmonised(number, adjusted[:, None], runs, earlier)[:, 0]
        self.notes += self.sites.sentences(f"predictor{number}")
        self.predictors.add(target, target, keys["features"], keys["source"], predictor[1, :-1])
        values = phenotypes.scores(target, members) if phenotypes.table.first_of(target) else np.full(len(runs), np.nan)
        by_run = pd.DataFrame(np.column_stack([values, plain, adjusted]))
        people = by_run.groupby(np.array([member.participant for member in members])).mean()
        self._add_predictions(
            keys, people.index, *people.to_numpy().T, seen_before=people.index.isin(list(comparisons.seen_before))
        )
        with noting(self.limits, f"The test of {target}"):
            if np.isnan(values).all():
                raise UnsupportedAnalysisError("No one here has the score.")
            planned, limits = comparisons.of_score(target)
            self.limits += limits
            if planned:
                tested = planned.comparison.outcomes(by_run.to_numpy()[planned.runs.index, 1:])
                self._add_row(keys, planned, predicting.evaluate_predictions(planned.comparison, *tested.T))


@step("Regression", "context", REGRESSION, SCORE_PREDICTIONS)
def regression(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    comparisons: Comparisons,
    sites: Sites,
    earlier: Earlier | None,
    exclusions: Exclusions,
) -> Result:
    """Find how well the context embedding and the connectivity baselines predict each score in new participants.

    Other steps are given each predictor's scores, as `Predictors.shared` returns them.
    """
    asked, learnt = set(map(column_key, phenotypes.target)), FittedAnalysis()
    stored = enumerate(earlier.fitted.predictors if earlier else [])
    numbers = [number for number, keys in stored if not asked or column_key(keys["target"]) in asked]
    if not (numbers if earlier else phenotypes.score_targets):
        reason = "The analysis in --apply predicted no such score." if earlier else "It needs a score in --target."
        raise UnsupportedAnalysisError(reason)
    members = windows.members_for("regression", exclusions)
    found = _Regressions(windows, sites, Predictors(windows))
    if earlier:
        for number in numbers:
            found.apply(earlier.fitted, number, comparisons)
    for target in () if earlier else phenotypes.score_targets:
        planned, limits = comparisons.of_score(target)
        found.limits += limits
        if planned:
            lacking = (member for row, member in enumerate(members) if row not in planned.runs.index)
            exclusions.add(lacking, f"regression of {target}", f"has no {target}")
            found.fit(planned, learnt)

    notes, limits = (list(dict.fromkeys(texts)) for texts in (found.notes, found.limits))
    outputs = [Output(SCORE_PREDICTIONS, pd.concat(found.predictions))] if found.predictions else []
    if not found.rows:
        return Result(Section(notes, limits=limits), outputs)
    table = with_q(pd.DataFrame(found.rows))
    by_target = list(table.groupby("target", sort=False))
    findings = [
        Finding(about(target), text, number)
        for number, (target, rows) in enumerate(by_target, 1)
        for text in _findings(target, rows, bool(earlier))
    ]
    pictures = [_picture(target, rows, found.drawn[target]) for target, rows in by_target]
    results = [_results(target, rows) for target, rows in by_target]
    warnings = [text for target, rows in by_target for text in _warnings(target, rows)]
    section = Section([*results, *notes], warnings, pictures, None, {"The table": table}, findings, limits)
    fitted = for_apply(learnt, windows, phenotypes.family_of) if learnt.predictors else None
    methods = [*_methods(table, phenotypes.unit, bool(earlier)), *baseline_methods(windows, table)]
    return Result(
        section, [Output(REGRESSION, table), *outputs], methods, {}, found.predictors.shared(), fitted, results
    )


def _r_text(row: pd.Series) -> str:
    if pd.isna(row["q"]):
        return "not tested"
    return f"r = {row['r']:.2f}, 95% interval {row['ci_low']:.2f} to {row['ci_high']:.2f}, {p_text(row['q'], 'q')}"


def _is_reliable(row: pd.Series) -> bool:
    return bool(row["q"] <= ALPHA and row["r"] > 0)


def _adjusted(rows: pd.DataFrame) -> str:
    return f", once adjusted for {nuisance_in_words(names)}" if pd.notna(names := rows["adjusted_for"].iloc[0]) else ""


def _results(target: str, rows: pd.DataFrame) -> str:
    figures = "; ".join("from " + feature_names(rows) + ", " + rows.apply(_r_text, axis=1))
    count = rows["n_participants"].iloc[0]
    return f"In {count} participants, we tested out-of-sample predictions of {target}{_adjusted(rows)}: {figures}."


def _findings(target: str, rows: pd.DataFrame, is_applied: bool) -> Iterator[str]:
    """Say whether the context embedding predicts the score, and whether the best baseline does."""
    primary = rows.iloc[0]
    who = f"{primary['n_participants']} participants whom the {'earlier ' * is_applied}predictor had not seen"
    if pd.isna(primary["q"]):
        yield (
            f"Nothing can be said of {target} from the context embedding, whose model was trained on people at one end "
            "of it more than at the other."
        )
    else:
        verdict = (
            "Yes, the context embedding predicts"
            if _is_reliable(primary)
            else "No, the context embedding does not reliably predict"
        )
        yield f"{verdict} {target} in {who}{_adjusted(rows)}: {_r_text(primary)}."
    for _, best in rows.assign(name=feature_names(rows))[rows["features"].isin(BASELINES)].nlargest(1, "r").iterrows():
        verdict = "predicts" if _is_reliable(best) else "does not reliably predict"
        yield f"The best baseline, {best['name']}, {verdict} {target}: {_r_text(best)}."


def _warnings(target: str, rows: pd.DataFrame) -> Iterator[str]:
    for (_, row), name in zip(rows.iterrows(), feature_names(rows), strict=True):
        if _is_reliable(row) and row["r_new_site"] < row["r"] / 2:
            yield f"For {target}, r from {name} falls from {row['r']:.2f} to {row['r_new_site']:.2f} at a new site."


def _methods(table: pd.DataFrame, unit: str, is_applied: bool) -> list[str]:
    targets = in_words(table["target"].unique())
    how = f"by ridge regression, in {cross_validation(table, unit)}, with the nuisance regressed out within each fold"
    return [
        f"We predicted {targets} {'with the predictors of an earlier analysis' if is_applied else how}.",
        "The partial correlation of predictions and scores has Fisher's 95% interval"
        f"{'' if is_applied else ' with its variance doubled'}, and a p from {comparing.PERMUTATIONS:,} permutations "
        "of the score's residuals within sites and families.",
        *(
            f"For {target}, the nuisance was {nuisance_in_words(columns)}."
            for (target, columns), _ in table.groupby(["target", "adjusted_for"])
        ),
    ]


@pictured(
    "Predictions for participants whom the predictor had not seen. Right: a dot is a participant, and both axes have "
    "the nuisance regressed out. Ridge regression shrinks its predictions, so they vary less than the scores."
)
def _picture(target: str, rows: pd.DataFrame, drawn: np.ndarray) -> Figure:
    figure, (summary, scatter) = panels(2, 2, max(3.2, 1.4 + 0.3 * len(rows)))
    heights, name = np.arange(len(rows)), shortened(target)
    summary.hlines(heights, rows["ci_low"], rows["ci_high"], color=COLOURS[0])
    summary.scatter(rows["r"], heights, color=COLOURS[0], label="with 95% interval", zorder=3)
    if rows["r_new_site"].notna().any():
        summary.scatter(rows["r_new_site"], heights + 0.2, color=COLOURS[1], marker="^", label="at a new site")
    summary.axvline(0, color="black", linewidth=0.6)
    summary.set(title=name, xlabel="r, beyond the nuisance")
    label_rows(summary, feature_labels(rows))
    scatter.scatter(drawn[:, 0], drawn[:, 1], s=10, color=COLOURS[0], alpha=0.7, linewidths=0)
    scatter.set(title=feature_labels(rows).iloc[0], xlabel=name, ylabel="predicted")
    figure.legend(loc="outside lower center", ncols=2)
    return figure
