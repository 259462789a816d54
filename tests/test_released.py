"""What each release stored still opens, and its model gives the numbers that it gave.

golden/released-0.1.0.tar.xz holds a simulated study of eight people, each with two runs of rest and two of a movie, and
the outputs of `all --preset quick` at that release. To keep it small, its pages and figures are cut to their
first 1,024 bytes. golden/released-0.2.0.tar.xz holds that release's outputs for the runs of rest, and what its model
decoded.
"""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import GOLDEN, first_screen, group, read, run, save

from bids_manifold import load_model, load_outputs


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(GOLDEN / "released-0.1.0.tar.xz", tmp_path, filter="data")
    return tmp_path


def test_the_outputs_open_and_the_model_gives_the_same_numbers(released):
    outputs, model = load_outputs(released / "out"), load_model(released / "out")
    assert len(outputs.runs()) == 32
    assert len(outputs.group_tables) == len(list(released.glob("out/group/*.tsv")))
    path, entities = next(released.glob("in/sub-3/func/*movie_run-2*.tsv")), {"sub": "3", "task": "movie", "run": "2"}
    np.testing.assert_allclose(model.encode(path), outputs.runs("latent", **entities).filter(regex=r"^z\d"), atol=1e-4)
    np.testing.assert_allclose(model.embed(path).context, outputs.runs("context", **entities)[["c1", "c2"]], atol=1e-3)


def test_the_group_level_reads_its_records_and_compares_no_runs_until_they_are_redone(released, capsys):
    before, latents = group(released, "classification"), load_outputs(released / "out").runs("latent")
    assert "repetition" in set(group(released, "tests")["analysis"])
    assert run(released, "group") == 0
    assert "repetition" not in set(group(released, "tests")["analysis"])
    assert not (released / "out/group/figures/engagement-1.svg").exists()
    pd.testing.assert_series_equal(
        group(released, "classification")["participant_auc"][:3], before["participant_auc"][:3]
    )

    assert run(released, "participant", "--participant-label", "1") == 0
    assert run(released, "group") == 65
    assert "different versions" in capsys.readouterr().err
    assert run(released, "all", "--stages", "frames") == 0
    assert "repetition" in set(group(released, "tests")["analysis"])
    pd.testing.assert_frame_equal(load_outputs(released / "out").runs("latent"), latents, atol=1e-4)


def test_its_analysis_applies_with_its_nuisance_and_knows_its_people_when_exported_again(released):
    other = released / "other"
    shutil.copytree(released / "in", other / "in")
    for path in other.glob("in/sub-*/func/*.tsv"):
        save(read(path) + 0.0001, path)
    assert (
        run(other, "all", "--model", released / "out/model", "--apply", released / "out/group", "--stages", "context")
        == 0
    )
    assert group(other, "predictions")["seen_before"].all()
    assert "nothing was tested" in first_screen(other)
    assert '"nuisance": [\n      "iq"' in (other / "out/group/desc-runs_stats.json").read_text()


@pytest.fixture
def second_release(released):
    shutil.rmtree(released / "out")
    shutil.unpack_archive(GOLDEN / "released-0.2.0.tar.xz", released, filter="data")
    return released


def test_the_second_releases_networks_encode_and_decode_as_they_did(second_release):
    model, expected = load_model(second_release / "out"), np.load(second_release / "decoded.npz")
    path = next(second_release.glob("in/sub-3/func/*rest_run-2*.tsv"))
    embedding = model.embed(path)
    found = {
        "local": embedding.local[:2],
        "again": model.decode_context(embedding.context[:2], embedding.local[:2]),
        "drawn": model.decode_context([1.5, 0]),
        "maps": model.decode(model.encode(path)[:2]),
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=2e-3, err_msg=name)
    assert embedding.traits.shape == (len(embedding.onsets), 0)


def test_its_tables_come_out_the_same_and_its_model_is_called_what_it_is(second_release, capsys):
    kinds = "classification", "clusters", "reliability", "reconstruction"
    before, contexts = (
        {kind: group(second_release, kind) for kind in kinds},
        load_outputs(second_release / "out").runs("context"),
    )
    assert run(second_release, "group", "--task-id", "rest", "--nuisance", "iq") == 0
    for kind, table in before.items():
        pd.testing.assert_frame_equal(group(second_release, kind)[table.columns], table, atol=1e-4)
    page = (second_release / "out/group.html").read_text()
    assert "set in closed form" in page and "It needs traits" in page

    assert run(second_release, "participant", "--task-id", "rest") == 0
    pd.testing.assert_frame_equal(load_outputs(second_release / "out").runs("context"), contexts, atol=1e-3)
    assert run(second_release, "participant", "--trait-size", 2) == 64
    assert "was trained with --trait-size 0, not 2" in capsys.readouterr().err
