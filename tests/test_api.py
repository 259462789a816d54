import ast
import inspect
import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from support import group, read, result, run, source

import bids_manifold
from bids_manifold import ManifoldError, Trajectories, WindowEmbeddings, load_model, load_outputs
from bids_manifold.demo.simulation import write_surface_cohort


@pytest.fixture(scope="module")
def outputs(finished):
    return load_outputs(finished / "out")


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linear")
    write_surface_cohort(folder / "in", 1)
    options = "--preset", "quick", "--frame-model", "linear", "--stages", "frames", "--latent-size", 48
    assert run(folder, "participant", *options) == 0
    return folder


def trajectories(outputs, task):
    latents = outputs.runs("latent", task=task)
    return Trajectories([rows.filter(regex=r"^z\d") for _, rows in latents.groupby("sub")], tr=2)


@pytest.mark.parametrize("name", bids_manifold.__all__)
def test_a_name_at_the_top_has_a_sentence_written_for_it(name):
    """The source is read, since `__doc__` may be one that Python made up, as it does for a named tuple."""
    (definition,) = ast.parse(inspect.getsource(getattr(bids_manifold, name))).body
    assert re.fullmatch(r"[A-Z`]\S*( \S+){3,}\.", ast.get_docstring(definition).splitlines()[0])


def test_the_api_page_shows_every_call_and_only_arguments_that_exist():
    page, calls = (Path(__file__).parents[1] / "docs/api.md").read_text(), []
    for public in (getattr(bids_manifold, name) for name in bids_manifold.__all__):
        methods = dict(inspect.getmembers(public, inspect.isfunction))
        calls += methods.values() if inspect.isclass(public) else [public]
    calls = [call for call in calls if call.__module__.startswith("bids_manifold")]
    names = {call.__name__ for call in calls if not call.__name__.startswith("_")}
    assert {"load_model", "encode", "decoding"} <= names
    assert {name for name in names if not re.search(rf"[.`]{name}[(`]", page)} == set()
    arguments = {argument for call in calls for argument in inspect.signature(call).parameters}
    assert set(re.findall(r"(\w+)=", page)) - arguments == {
        "regex",
        "cv",
        "sub",
    }  # These are other libraries' or entities.


def test_a_file_a_table_and_an_array_encode_as_the_command_does(finished, tmp_path):
    model, table = load_model(finished / "out"), read(source(finished))
    expected, bare = read(result(finished, "latent")).iloc[:, 1:], shutil.copy(source(finished), tmp_path / "a.tsv")
    for given, tr in ((source(finished), None), (bare, 2), (table.iloc[:, ::-1], 2), (table.to_numpy(), 2)):
        np.testing.assert_allclose(model.encode(given, tr), expected, atol=1e-4)
    cleaned = read(result(finished, "regions")).iloc[:, 1:]
    np.testing.assert_allclose(model.decode(expected), cleaned, atol=0.1)
    with pytest.raises(ManifoldError, match=r"\bTR\b|RepetitionTime"):
        model.encode(bare)
    for given, tr, cure in (
        (table, None, "in seconds, as in tr=2"),
        (bare, None, "use tr=SECONDS"),
        (table, 2000, "one number of seconds"),
        (table.to_numpy().T, 2, "Transpose it"),
        (table[:5], 2, "^The run: only 5 frames"),
    ):
        with pytest.raises(ManifoldError, match=cure):
            model.encode(given, tr)
    with pytest.raises(ManifoldError, match="lacks ROI1"):
        model.encode(table.iloc[:, 1:], 2)
    with pytest.raises(ManifoldError, match=f"{expected.shape[1]} latents"):
        model.decode([1, 2])


def test_an_image_encodes_and_a_latent_decodes_to_the_cortex(linear, finished):
    model, path = load_model(linear / "out"), next(linear.glob("in/**/*REST*.nii"))
    image, expected = nib.load(path), read(result(linear, "latent", "100001")).iloc[:, 1:]
    for given, tr in ((path, None), (image, None), (image.get_fdata(dtype="f4"), 2)):
        np.testing.assert_allclose(model.encode(given, tr), expected, atol=1e-3)
    assert image.get_filename() == str(path)
    assert model.decode_image(expected[:3]).shape == (3, 59_412)
    assert read(result(linear, "quality", "100001"))["reconstruction_r2"].item() > 0.7
    with pytest.raises(ManifoldError, match="takes surface"):
        model.encode(source(finished))


def test_the_outputs_load_as_tables(outputs, finished):
    assert {"classification", "task-movie_desc-mean"} <= set(outputs.group_tables)
    assert outputs.group("clusters").equals(group(finished, "clusters"))
    assert outputs.runs()["sub"].tolist()[:3] == ["01", "01", "02"]
    assert outputs.runs("context", sub="sub-03", task="rest").shape == (30, 14)
    with pytest.raises(ManifoldError, match="There are: "):
        outputs.group("absent")
    with pytest.raises(ManifoldError, match=r"Choose one of: .*latent"):
        outputs.runs("latents")
    with pytest.raises(ManifoldError, match=r"no entity subject\. Choose by sub, task"):
        outputs.runs(subject="01")


@pytest.mark.parametrize(
    ("name", "column"), [("consistency", "r"), ("individuals", "speed"), ("transitions", "speed_change")]
)
def test_a_table_is_drawn_with_its_own_values(outputs, name, column):
    table = outputs.group(name)
    figure = bids_manifold.plot(table)
    lines = [line.get_ydata() for axes in figure.axes for line in axes.lines]
    dots = [np.ravel(dots.get_offsets()) for axes in figure.axes for dots in axes.collections]
    assert np.isin(table[column].dropna()[:1], np.concatenate(lines + dots)).tolist() == [True]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_trajectories_of_ones_own_give_the_group_levels_figures(outputs, finished):
    movie, rest = trajectories(outputs, "movie"), trajectories(outputs, "rest")

    def expected(kind, query="stimulus == 'task-movie'"):
        return outputs.group(kind).query(query)

    def agree(found, wanted):
        np.testing.assert_allclose(np.asarray(found, float), np.asarray(wanted, float), rtol=1e-4, atol=1e-5)

    agree(movie.mean(), outputs.group("task-movie_desc-mean"))
    agree(movie.dimensionality()[1:], expected("dimensionality").iloc[1][["n_components", "null_mean", "p"]])
    agree(movie.consistency()[["r", "p"]], expected("consistency")[["r", "p"]])
    assert set(movie.boundaries()["onset"]) >= set(expected("boundaries")["onset"])
    clips = read(finished / "in/task-movie_events.tsv")
    speeds, tests = movie.engagement(clips)
    agree(speeds.mean(), expected("engagement").sort_values(["trial_type", "viewing"])["speed"])
    agree(tests["q"], expected("tests", "analysis in ('engagement', 'repetition')")["q"])
    columns = ["t", "group_speed_z"]
    agree(movie.transitions(clips["onset"])[columns], expected("transitions", "transition == 'onset'")[columns])
    agree(movie.overlap(rest), outputs.group("overlap").iloc[0, 2:])
    agree(movie.identification(rest), outputs.group("identification")["accuracy"][0])
    agree(Trajectories.decoding({"movie": movie, "rest": rest})[0]["accuracy"], outputs.group("decoding")["accuracy"])


def test_trajectories_of_ones_own_give_a_planted_boundary_and_a_map_of_its_two_sides():
    values = np.random.default_rng(0).standard_normal((14, 120, 16))
    values[:, 50:] += 3
    movie = Trajectories(values, tr=2)
    assert movie.boundaries()["onset"].tolist() == [100]
    points = movie.map()
    to_before, to_after = (np.linalg.norm(points - side.mean(axis=0), axis=1) for side in (points[:50], points[50:]))
    assert np.flatnonzero(to_before < to_after).tolist() == list(range(50))


def test_annotations_that_outnumber_the_frames_are_noted_unless_their_rate_is_given():
    rng = np.random.default_rng(0)
    movie, loudness = Trajectories(rng.standard_normal((3, 100, 2)), tr=2), rng.standard_normal(2000)
    assert "give sampling_frequency=" in movie.annotations(loudness).notes[0]
    assert movie.annotations(loudness, sampling_frequency=10).notes == []


def test_a_second_viewing_agrees_as_far_as_its_time_course_was_made_to():
    rng = np.random.default_rng(0)
    course, unrelated = rng.standard_normal((2, 1000, 1))
    first, second = (
        Trajectories(shown * np.eye(6)[0] + 0.1 * rng.standard_normal((8, 1000, 6)), tr=2)
        for shown in (course, 0.6 * course + 0.8 * unrelated)
    )
    assert first.retest(second).loc[1, ["r_pattern", "r_dynamics"]].tolist() == pytest.approx([1, 0.6], abs=0.05)


def test_embeddings_of_ones_own_give_the_group_levels_figures(outputs, finished):
    runs, people = outputs.runs("context").groupby(["sub", "task"]), read(finished / "in/participants.tsv")
    people = people.loc[people.index.repeat(2)]
    states, both = (
        WindowEmbeddings([rows.filter(regex=columns) for _, rows in runs], people["participant_id"])
        for columns in (r"^c\d", r"^[ct]\d")
    )
    figures, row = both.classify(people["group"], sites=people["site"]), outputs.group("classification").iloc[0]
    assert figures[:6].tolist() == pytest.approx(row[figures.index[:6]].tolist(), rel=1e-5)
    clustering = states.harmonised(people["site"]).clusters(cases=people["group"] == "patient")
    np.testing.assert_allclose(clustering.centres, outputs.group("clusters").filter(regex=r"^c\d"), atol=1e-4)
    tests = outputs.group("contrasts").query("kind == 'within'")
    measures = outputs.group("measures")
    changes = bids_manifold.contrast(measures[["speed"]], measures["participant_id"], conditions=measures["task"])
    assert -changes["t"].item() == pytest.approx(tests.set_index("measure").loc["speed", "t"], rel=1e-3)
    scores = clustering.fractions[2] + 0.2 * np.random.default_rng(0).standard_normal(10)
    row = clustering.associations(scores[::-1]).set_index(["cluster", "test"]).loc[2, "fraction"]
    assert (row["statistic"], row["p"]) == pytest.approx(tuple(stats.pearsonr(clustering.fractions[2], scores)))


@pytest.mark.parametrize("shared", [0, 0.5, 0.9])
def test_reliability_is_the_share_of_variance_that_two_embeddings_have_in_common(shared):
    first, noise = np.random.default_rng(0).standard_normal((2, 20, 100, 3))
    second = 5 * (np.sqrt(shared) * first + np.sqrt(1 - shared) * noise) @ stats.ortho_group.rvs(3, random_state=0)
    found = WindowEmbeddings(first, range(20)).reliability(WindowEmbeddings(second, range(20)))
    assert found == pytest.approx(shared, abs=0.03)


def test_geometry_compares_distances_between_runs_and_not_within_them():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((6, 1, 5)) + 0.3 * rng.standard_normal((6, 10, 5))
    embedding, between_runs = features[:, :, :2], pdist(np.repeat(np.arange(6), 10)[:, None]) > 0
    distances = np.array([pdist(np.concatenate(runs)) for runs in (embedding, features)])
    expected, with_all_pairs = (stats.pearsonr(*pairs)[0] ** 2 for pairs in (distances[:, between_runs], distances))
    found = WindowEmbeddings(embedding, range(6)).geometry(WindowEmbeddings(features, range(6)))
    assert found == pytest.approx(expected)
    assert found != pytest.approx(with_all_pairs, abs=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Trajectories([np.ones((99, 3))], 2), "two or more participants"),
        (lambda: Trajectories([np.ones((99, 3)), np.ones((99, 4))], 2), "the same latents"),
        (lambda: Trajectories([np.ones(3), np.ones(3)], 2), "frames ×"),
        (lambda: Trajectories([np.ones((9, 2)), [[1, np.nan]] * 9], 2), "Participant 1.*NaN"),
        (lambda: Trajectories([np.ones((9, 2))] * 3, 2).consistency(), "20 usable frames"),
        (lambda: WindowEmbeddings([np.ones((5, 2))] * 3, ["a", "b"]), "participants for each of the 3 runs"),
        (lambda: WindowEmbeddings([np.ones((5, 2))] * 3, list("abc")).classify([0, 1, 1]), "4 unrelated"),
        (lambda: WindowEmbeddings([np.ones((5, 2))] * 2, [0, 1]).classify(pd.Series(["x", None])), "labels.*missing"),
        (lambda: load_outputs("nowhere"), "not an output folder"),
        (lambda: Trajectories([np.ones((9, 2))] * 3, None), "tr=None.*seconds"),
        (lambda: Trajectories([pd.DataFrame({"sub": ["a"], "z": [1]})] * 3, 2), "not numbers: sub. Drop"),
        (lambda: Trajectories([np.ones((9, 2))] * 3, 2).overlap([np.ones((9, 2))]), "Wrap the arrays"),
        (lambda: Trajectories([np.ones((9, 2))] * 3, 2).transitions([9000]), "lasts 18 s"),
        (lambda: Trajectories([np.ones((9, 2))] * 3, 2).engagement(pd.DataFrame({"onset": [0]})), "trial_type"),
        (lambda: WindowEmbeddings([np.ones((5, 2))] * 2, [0, 1]).clusters(1), "from 2 up"),
        (lambda: bids_manifold.plot(pd.DataFrame({"a": [1]})), "no figure for this DataFrame"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(call, cause):
    with pytest.raises(ManifoldError, match=cause):
        call()
