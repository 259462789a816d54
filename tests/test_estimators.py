"""The scikit-learn estimators train as the command line does, and work inside scikit-learn's model selection."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import model_ids, read, resting, result, run, source

from bids_manifold import ContextEncoder, FrameEncoder, ManifoldError, Run, load_model
from bids_manifold.settings import ContextSettings, FrameSettings, RunSettings, Settings

LINEAR = {"tr": 2, "latent_size": 6, "frame_model": "linear"}
QUICK = {"preset": "quick", "context_seeds": 42}
NOISE = list(np.random.default_rng(0).standard_normal((3, 60, 12)))
PEOPLE = np.repeat(np.arange(12), 2)
IS_PATIENT = PEOPLE % 2 == 1


@pytest.fixture(scope="module")
def cohort():
    """Twelve people have two runs each, of unlike lengths and TRs. A patient's first ten regions share a signal."""
    runs = []
    for number, person in enumerate(PEOPLE):
        values = resting(number, 120 + number, person)
        values[:, :10] += 2 * IS_PATIENT[number] * resting(100 + number, len(values))[:, :1]
        values[50:53] = np.nan
        runs.append(Run(values, tr=2 if person < 6 else 1.5, participant=person))
    return runs


@pytest.mark.parametrize(("estimator", "stage"), [(FrameEncoder, FrameSettings), (ContextEncoder, ContextSettings)])
def test_an_estimator_has_every_setting_of_its_stage_with_its_default(estimator, stage):
    defaults = estimator().get_params()
    assert {*stage.names(), *RunSettings.names(), "device"} <= set(defaults)
    for name in defaults.keys() - {"summary"}:
        assert defaults[name] == (None if getattr(Settings(), name) == () else getattr(Settings(), name))
    changed = {name: [name] for name in inspect.signature(estimator).parameters}
    assert clone(estimator(**changed)).get_params() == changed


def test_cross_validation_refits_without_the_tested_people_and_finds_the_planted_group(cohort, brief_training):
    encoder = ContextEncoder(summary="mean", context_size=2, **QUICK)
    pipeline, cv = make_pipeline(encoder, StandardScaler(), LogisticRegression()), StratifiedGroupKFold(2)
    folds = cross_validate(
        pipeline,
        cohort,
        IS_PATIENT,
        groups=PEOPLE,
        cv=cv,
        scoring="roc_auc",
        return_estimator=True,
        return_indices=True,
    )
    assert folds["test_score"].min() > 0.85
    for fitted, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        split = fitted[0].model_._model.description.stages["context"].training["split"]
        assert sorted(int(label) for labels in split.values() for label in labels) == sorted(set(PEOPLE[rows]))
        assert fitted[0].get_feature_names_out().tolist() == ["mean_c1", "mean_c2", "mean_t1", "mean_t2"]


def test_a_grid_search_finds_that_one_latent_is_too_few_and_its_result_can_be_pickled(cohort):
    encoder = FrameEncoder(summary="covariance", frame_model="linear")
    pipeline = make_pipeline(encoder, StandardScaler(), LogisticRegression())
    search = GridSearchCV(
        pipeline, {"frameencoder__latent_size": np.array([1, 6])}, cv=StratifiedGroupKFold(2), scoring="neg_log_loss"
    ).fit(cohort, IS_PATIENT, groups=PEOPLE)
    assert search.best_params_ == {"frameencoder__latent_size": 6}
    best = search.best_estimator_
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(best)).predict_proba(cohort), best.predict_proba(cohort))
    table = best[0].set_output(transform="pandas").transform(cohort[:1])
    latents = best[0].model_.encode(cohort[0])
    assert np.isnan(latents).any(axis=1).nonzero()[0].tolist() == [50, 51, 52]
    assert table["cov_z002_z005"].item() == pytest.approx(pd.DataFrame(latents).cov().loc[1, 4], rel=1e-4)


def test_files_in_any_order_give_the_command_lines_model(finished, tmp_path):
    site_of = read(finished / "in/participants.tsv").set_index("participant_id")["site"]
    runs = [Run(path, site=site_of[path.parts[-3]]) for path in sorted(finished.glob("in/*/func/*_timeseries.tsv"))]
    for encoder in FrameEncoder(preset="quick"), ContextEncoder(preset="quick"):
        encoder.fit(runs[::-1]).save(tmp_path / "out/model")
    assert model_ids(tmp_path) == model_ids(finished)
    expected = read(result(finished, "context")).filter(regex=r"^[ct]\d")
    assert encoder.get_feature_names_out().tolist() == expected.columns.tolist()
    np.testing.assert_allclose(encoder.transform([source(finished)])[0], expected, atol=1e-4)


def test_the_command_line_applies_a_model_that_was_fitted_to_arrays(fresh):
    tables = {f"{number:02}": read(source(fresh, f"{number:02}")) for number in (1, 2, 3)}
    encoder = FrameEncoder(**LINEAR, band=(0.01, 0.2))
    encoder.fit([Run(tables[label].to_numpy(), participant=label, task="rest") for label in ("01", "02")])
    with pytest.raises(ManifoldError, match='atlas="Schaefer200"'):
        encoder.save(fresh / "model")
    encoder.save(fresh / "model", atlas="Simulated")
    assert (
        run(fresh, "participant", "--model", fresh / "model", "--participant-label", "01,03", "--task-id", "rest") == 0
    )
    for label, split in ("01", "train"), ("03", "unseen"):
        expected = read(result(fresh, "latent", label)).iloc[:, 1:]
        np.testing.assert_allclose(encoder.transform([tables[label]])[0], expected, atol=1e-4)
        assert read(result(fresh, "quality", label))["split"].item() == split


def test_saving_replaces_no_other_model_unless_told_to(tmp_path):
    first, second = (FrameEncoder(**LINEAR, atlas="Mine").fit(runs) for runs in (NOISE[:2], NOISE[1:]))
    first.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ManifoldError, match="overwrite=True"):
        second.save(tmp_path)
    np.testing.assert_array_equal(load_model(tmp_path).encode(NOISE[0], 2), first.transform(NOISE)[0])
    second.save(tmp_path, overwrite=True)
    np.testing.assert_array_equal(load_model(tmp_path).encode(NOISE[0], 2), second.transform(NOISE)[0])
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_columns_are_matched_by_name_and_the_cleaning_stays_that_of_training():
    tables = [pd.DataFrame(values).add_prefix("area") for values in NOISE]
    encoder = FrameEncoder(**LINEAR)
    expected = encoder.fit_transform(iter(tables))
    encoder.set_params(band=(0.05, 0.2))
    np.testing.assert_allclose(encoder.transform([tables[1].iloc[:, ::-1]])[0], expected[1], atol=1e-5)


def test_an_unfitted_encoder_raises_what_scikit_learn_expects(tmp_path):
    for call in lambda: FrameEncoder().transform(NOISE), lambda: ContextEncoder().save(tmp_path):
        with pytest.raises(NotFittedError, match=r"Call fit\(runs\)"):
            call()


@pytest.mark.parametrize(
    ("encoder", "runs", "cure"),
    [
        (FrameEncoder(), NOISE, r"runs\[0\].*as in tr=2"),
        (FrameEncoder(tr=2), NOISE[0], r"in a list: \[run\]"),
        (FrameEncoder(tr=2), [NOISE[0], NOISE[1], NOISE[2][:, :5]], r"runs\[2\]: has 5 columns"),
        (FrameEncoder(tr=2), [NOISE[0], NOISE[1] * np.nan], r"runs\[1\]: every frame is censored"),
        (FrameEncoder(tr=2), [Run(NOISE[0], tr=1)], "which tr=2 contradicts"),
        (FrameEncoder(tr=2), [Run(NOISE[0], participant=1, family=name) for name in "ab"], "in two families"),
        (FrameEncoder(tr=2, latent_size=13), NOISE, "latent_size=13 is more than the 12 regions"),
        (FrameEncoder(tr=2, preset="fast"), NOISE, "`preset` takes quick or"),
        (FrameEncoder(tr=2, band=(0.1, 0.01)), NOISE, r"band=\(0.008, 0.2\)"),
        (FrameEncoder(tr=2, summary="mean"), NOISE, '"covariance" or "sd"'),
        (FrameEncoder(tr=2, device="cuda:99"), NOISE, 'device="cpu"'),
        (ContextEncoder(tr=0.5), NOISE, "Shorten `window`"),
        (make_pipeline(FrameEncoder(**LINEAR), StandardScaler()), [NOISE[0], NOISE[1][:50]], "summary="),
    ],
)
def test_a_mistake_is_refused_with_its_cure(encoder, runs, cure):
    with pytest.raises(ManifoldError, match=cure):
        encoder.fit(runs)
