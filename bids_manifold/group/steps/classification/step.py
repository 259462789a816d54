"""Every target is classified from every feature set, or with the classifiers of an earlier analysis."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bids_manifold.analyses import classification as classifying
from bids_manifold.analyses.block_design import BlockDesign
from bids_manifold.analyses.classification import PERMUTATIONS, POINT_FIGURES, Classification, Features
from bids_manifold.analyses.design import Design, varies_within_people
from bids_manifold.analyses.inference import Test, welch
from bids_manifold.analyses.tables import tests_table, with_q
from bids_manifold.console import abbreviated, tracked
from bids_manifold.derivatives.fitted import FittedAnalysis
from bids_manifold.group.cohort import Earlier, Exclusions, Phenotypes, Sites, WindowFeatures
from bids_manifold.group.cohort.cases import find_cases
from bids_manifold.group.cohort.feature_sets import (
    Predictors,
    baseline_methods,
    cross_validation,
    feature_sets,
    features_of,
)
from bids_manifold.group.cohort.newcomers import for_apply
from bids_manifold.group.cohort.nuisance import listed_nuisance, training_follows
from bids_manifold.group.step import TESTS, Output, Result, Section, UnsupportedAnalysisError, noting, step
from bids_manifold.group.steps.classification.labels import Labels
from bids_manifold.group.steps.classification.report import Target, classification_section, results_of
from bids_manifold.group.steps.classification.tables import CLASSIFICATION, PREDICTIONS, SEEDS
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.events import TRIAL_TYPE
from bids_manifold.inputs.headings import is_scanning_place
from bids_manifold.inputs.participants import level_key
from bids_manifold.inputs.tables import column_key
from bids_manifold.reports.findings import in_words, nuisance_in_words

_NO_TARGET = (
    "It needs two tasks, recurring blocks in the events, a column named diagnosis, group or dx in participants.tsv, or "
    "--target."
)
_PREDICTION_COLUMNS = ["participant_id", "target", "features", "size", "truth", "score", "score_for", "predicted"]


def _positive_class(classes: list[str], cases: list[str]) -> int:
    """Return the position of the case among two classes, or else that of the last."""
    return int(classes[0] not in cases or classes[1] in cases)


def _predictions(design: Design, classes: list[str], scores: np.ndarray, cases: list[str]) -> pd.DataFrame:
    """Return each participant's true and predicted label, and their score for one class.

    `scores` is classes × units. The `classes` differ from the design's if the classifier is an earlier one.
    Of two classes, the score is for the case, or else for the last. Of more, it is for the true one if that is known.
    """
    means = pd.DataFrame(scores.T).groupby([design.participants, np.array(design.classes)[design.labels]]).mean()
    (participants, truth), scores = map(means.index.get_level_values, (0, 1)), means.to_numpy().T
    names, best = np.array(classes), scores.argmax(axis=0)
    scored = np.array([classes.index(label) if label in classes else best[row] for row, label in enumerate(truth)])
    if len(classes) == 2:
        scored[:] = _positive_class(classes, cases)
    table = pd.DataFrame({"participant_id": "sub-" + participants, "truth": truth, "predicted": names[best]})
    return table.assign(score_for=names[scored], score=scores[scored, np.arange(len(scored))])


def _between_models(seeds: pd.DataFrame) -> Iterator[Test]:
    """Compare the primary variant's accuracy with every other's, as Geenjaar et al. (2025) do.

    The test says whether the scatter between seeds could explain a difference. It ignores that between participants.
    """
    for (target, size), rows in seeds.groupby(["target", "context_size"], sort=False):
        (primary, primary_accuracies), *others = rows.groupby("features", sort=False)["window_balanced_accuracy"]
        for name, accuracies in others:
            test = welch(f"{primary} - {name}, {target}, size {size}", primary_accuracies, accuracies)
            yield test._replace(test="Welch's t over seeds")


@dataclass
class _Classifications:
    """This class classifies the targets, and gathers the rows of the tables and the notes as it goes."""

    windows: WindowFeatures
    labels: Labels
    sites: Sites
    predictors: Predictors
    seed: int
    rows: list[dict[str, Any]] = field(default_factory=list)
    predictions: list[pd.DataFrame] = field(default_factory=list)
    seed_rows: list[dict[str, Any]] = field(default_factory=list)
    targets: dict[str, Target] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def _describe(self, design: Design, runs: pd.DataFrame) -> Target:
        members = list(runs["member"])
        trained = len({member.participant for member in members if member.was_in_training("context")})
        follows = training_follows(self.windows, runs, design.labels[design.unit_of_run])
        smallest_p = design.smallest_p if isinstance(design, BlockDesign) else None
        return Target(design.classes, list(design.nuisance), design.confounds(), follows, trained, smallest_p)

    def _add_row(self, keys: dict[str, Any], design: Design, result: Classification, **details: Any) -> None:
        self.rows.append(keys | {"n_participants": len(set(design.participants))} | result.figures() | details)

    def _part(self, fit: str, size: int | None) -> str | None:
        """Name the parts of a fit that its first `size` dimensions are, or return None if it has no parts."""
        if not (found := self.windows.stage.fits.get(fit)) or not found.is_ordered:
            return None
        return "states" if size == found.architecture["context_size"] else "states and traits"

    def _harmonised(
        self, number: int, target: str, features: Features, runs: pd.DataFrame, fitted: FittedAnalysis
    ) -> Features:
        """Take the sites' means out of the features of the classifier with this number, unless it predicts the site."""
        if is_scanning_place(target):
            return features
        values = self.sites.harmonised(f"rule{number}", features.values, list(runs["member"]), features.run, fitted)
        return features._replace(values=values)

    def _share(self, classifier: Mapping[str, Any], rule: np.ndarray, cases: list[str]) -> None:
        """Pass on the score of each class against the others. Of two classes, one is enough."""
        target, classes = classifier["target"], classifier["classes"]
        for number in range(len(classes)) if len(classes) > 2 else [_positive_class(classes, cases)]:
            slopes, subject = rule[number, :-1] - rule[:, :-1].mean(axis=0), f"{classes[number]} ({target})"
            self.predictors.add(target, subject, classifier["features"], classifier["source"], slopes)

    def _fit_target(self, fitted: FittedAnalysis, target: str, design: Design, runs: pd.DataFrame) -> None:
        """Classify the target from every feature set and from the nuisance, and add the classifiers to `fitted`."""
        self.targets[target] = described = self._describe(design, runs)
        seed, held_out = self.seed, self.windows.stage.training["split"]["test"]
        unadjusted = design.adjusted_for([])

        def classify_unadjusted(features: Features) -> Classification:
            return classifying.classify(unadjusted, features, seed, held_out, permutations=0)

        def add(name: str, features: Features, result: Classification, **details: Any) -> None:
            keys = {"target": target, "features": name, "size": features.values.shape[1]}
            self._add_row(keys, design, result, **details)
            self.predictions.append(_predictions(design, design.classes, result.scores, fitted.cases).assign(**keys))

        has_blocks = isinstance(design, BlockDesign)
        sets = list(feature_sets(self.windows, has_blocks or varies_within_people(runs), not has_blocks))
        for name, size, sources, states in tracked(sets, f"Classifying {target}, feature sets"):
            keys, details = {"target": target, "features": name, "size": size}, {}
            candidates = [features_of(self.windows, source, size, runs) for source in sources]
            best, result = classifying.classify_best(design, candidates[: 1 if states else None], seed, held_out)
            if states:
                result = result.untested() if described.training_follows else result
                by_seed = [result, *map(classify_unadjusted, candidates[1:])]
                for fit, scores in zip(sources, map(Classification.figures, by_seed), strict=True):
                    figures = {column: scores[column] for column in POINT_FIGURES}
                    self.seed_rows.append(keys | {"fit": fit} | figures | {"context_size": states})
                details["accuracy_over_seeds"] = np.mean([fit.window_balanced_accuracy for fit in by_seed])
            add(name, candidates[best], result, source=sources[best], **details, part=self._part(sources[0], size))
            number = len(fitted.classifiers)
            rule = classifying.final_rule(design, self._harmonised(number, target, candidates[best], runs, fitted))
            fitted.arrays[f"rule{number}"] = rule
            fitted.classifiers.append(keys | {"source": sources[best], "classes": design.classes})
            self._share(fitted.classifiers[number], rule, fitted.cases)
        if described.nuisance:
            result = classify_unadjusted(features := Features(design.regressors, np.arange(len(runs))))
            self.targets[target] = described._replace(nuisance_predicts=result.ci_low > 0.5)
            add("nuisance", features, result.untested())  # The nuisance cannot be adjusted for itself.

    def fit(self) -> FittedAnalysis:
        """Cross-validate each target's classifiers, and return them as fitted to everyone."""
        phenotypes, designs = self.labels.phenotypes, {}
        fitted = FittedAnalysis(settings={"nuisance": phenotypes.nuisance, "family": phenotypes.family})
        with suppress(UnsupportedAnalysisError):  # The cases only choose which level a score speaks for.
            fitted.cases = find_cases(phenotypes).levels
        if not (targets := self.labels.targets()):
            raise UnsupportedAnalysisError("--target names only scores." if phenotypes.target else _NO_TARGET)
        listed_nuisance(phenotypes, self.labels.members, targets[0])  # A mistyped column should fail at once.
        for target in targets:
            with noting(self.notes, f"The target {target}"):
                designs[target] = self.labels.design(target, self.labels.runs(target))
        for target, (design, usable) in designs.items():
            self._fit_target(fitted, target, design, usable)
        return fitted

    def apply(self, earlier: Earlier, number: int, seen_before: Mapping[str, str]) -> None:
        """Score everyone with one earlier classifier, and test it on those who are new and have one of its labels."""
        classifier, rule = earlier.fitted.classifiers[number], earlier.fitted.arrays[f"rule{number}"]
        target, classes, source, size = (classifier[key] for key in ("target", "classes", "source", "size"))
        runs, spelling = self.labels.runs(target, may_be_absent=True), {level_key(name): name for name in classes}
        runs["label"] = runs["label"].map(lambda cell: spelling.get(level_key(cell), cell), "ignore").fillna("n/a")
        everyone, features = Design.of(runs), features_of(self.windows, source, size, runs)
        features = self._harmonised(number, target, features, runs, earlier.fitted)
        self.notes += self.sites.sentences(f"rule{number}")
        self._share(classifier, rule, earlier.fitted.cases)
        keys = {"target": target, "features": classifier["features"], "size": features.values.shape[1]}
        table = _predictions(everyone, classes, classifying.rule_scores(everyone, features, rule), earlier.fitted.cases)
        was_seen = table["participant_id"].isin([f"sub-{label}" for label in seen_before])
        self.predictions.append(table.assign(**keys, seen_before=was_seen))

        is_seen, has_level = runs["participant"].isin(list(seen_before)), runs["label"].isin(classes)
        for participant, own in runs[is_seen].groupby("participant", sort=False):
            self.labels.exclude(own, target, seen_before[participant])
        self.labels.exclude(runs[~is_seen & ~has_level], target, f"has none of the earlier levels of {target}", runs)
        with noting(self.notes, f"The test of {target}"):
            if is_seen.all():
                raise UnsupportedAnalysisError("Everyone took part in the earlier analysis, or has a relative who did.")
            if absent := abbreviated(earlier.absent_nuisance):
                raise UnsupportedAnalysisError(f"The earlier analysis adjusted for {absent}, which no table here has.")
            design, tested = self.labels.design(target, runs[~is_seen & has_level])
            rule = rule[[classes.index(name) for name in design.classes]]
            position = tested.index.get_indexer(runs.index)[features.run]
            tested_features = Features(features.values[position >= 0], position[position >= 0])
            result = classifying.evaluate_rule(design, tested_features, rule, self.seed)
            self.targets[target] = described = self.targets.get(target) or self._describe(design, tested)
            if described.training_follows and source in self.windows.stage.fits:
                result = result.untested()
            self._add_row(keys, design, result, source=source, part=self._part(source, size))


def _methods(targets: Mapping[str, Target], validation: str, is_applied: bool) -> Iterator[str]:
    if is_applied:
        yield "Classifiers from an earlier analysis were tested on new participants without refitting."
    else:
        yield (
            f"We classified {in_words(targets)} from the context embedding with a ridge-regularised linear"
            f" discriminant, in {validation}."
        )
    where = "of the scores" if is_applied else "of the features within each fold"
    for name, target in targets.items():
        if target.nuisance:
            yield f"For {name}, we regressed {nuisance_in_words(target.nuisance)} out {where}."
    yield (
        f"The adjusted AUC has a 95% score interval, and a p from {PERMUTATIONS} permutations that kept the labels' "
        "relation to the nuisance and to families."
    )
    if TRIAL_TYPE in targets:
        yield (
            f"For {TRIAL_TYPE}, we labelled the windows that lay wholly within an event, and the permutations "
            "relabelled whole blocks, alike for all runs with one order of blocks."
        )


@step("Classification", "context", CLASSIFICATION, PREDICTIONS, SEEDS, TESTS)
def classification(
    windows: WindowFeatures,
    phenotypes: Phenotypes,
    dataset: Dataset,
    earlier: Earlier | None,
    seen_before: Mapping[str, str],
    sites: Sites,
    exclusions: Exclusions,
    *,
    seed: int,
) -> Result:
    """Find how well the context embedding and the connectivity baselines predict each target in new participants.

    With --apply, the earlier analysis's classifiers are tested, and none is fitted.
    """
    labels = Labels(windows, phenotypes, dataset, exclusions)
    found, fitted, is_applied = _Classifications(windows, labels, sites, Predictors(windows), seed), None, bool(earlier)
    if earlier:
        for number, classifier in enumerate(earlier.fitted.classifiers):
            if not phenotypes.target or column_key(classifier["target"]) in map(column_key, phenotypes.target):
                found.apply(earlier, number, seen_before)
    elif (learnt := found.fit()).classifiers:
        fitted = for_apply(learnt, windows, phenotypes.family_of)
    notes = list(dict.fromkeys(found.notes))
    if not found.predictions:
        raise UnsupportedAnalysisError(" ".join(notes) or "The analysis in --apply has no such classifier.")
    columns = [*_PREDICTION_COLUMNS, "seen_before"] if is_applied else _PREDICTION_COLUMNS
    outputs = [Output(PREDICTIONS, pd.concat(found.predictions)[columns])]
    if not found.rows:
        text = "The predictions table has each participant's score from the earlier classifiers."
        finding = " ".join(["The earlier classifiers gave scores, and nothing was tested.", *notes])
        return Result(Section([text], limits=[finding]), outputs)

    table, seeds, tests = with_q(pd.DataFrame(found.rows)), None, {}
    outputs.append(Output(CLASSIFICATION, table))
    if found.seed_rows:
        seeds = pd.DataFrame(found.seed_rows)
        outputs.append(Output(SEEDS, seeds.drop(columns="context_size")))
        tests["models"] = tests_table(_between_models(seeds))
    section = classification_section(table, seeds, found.targets, notes, is_applied)
    methods = list(_methods(found.targets, cross_validation(table, phenotypes.unit), is_applied))
    methods += baseline_methods(windows, table)
    if len(tests.get("models", ())):
        methods.append("The variants' accuracies were compared by Welch's t-test over seeds.")
    return Result(section, outputs, methods, tests, found.predictors.shared(), fitted, list(results_of(table)))
