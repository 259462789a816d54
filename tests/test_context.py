"""These tests check the context models, and the training of several at once."""

import json

import numpy as np
import pytest
import torch
from support import group, model_ids, read, result, run, save, source

import bids_manifold
from bids_manifold.analyses.embeddings import distance_r2, reliability, wfnc_distances
from bids_manifold.errors import DataError
from bids_manifold.models.context.base import WindowBatch, WindowRows
from bids_manifold.models.context.paper import Widths
from bids_manifold.models.store import NETWORKS
from bids_manifold.models.training import seeded
from bids_manifold.training.context_fits import VARIANTS

PAPERS = [variant for variant in VARIANTS if variant != "dsvae"]
CONTEXT_ONLY = ("--stages", "context", "--preset", "quick")


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def rows_of(samples, length=10):
    return WindowRows(samples, torch.ones(len(samples), dtype=torch.bool), torch.arange(len(samples)).view(-1, length))


def small(variant, channels=6, noise=0.0):
    network, options = VARIANTS[variant]
    sizes = {"context_size": 2, "noise": noise} | ({"local_size": 3} if network == "dsvae" else {})
    return NETWORKS[network](channels, **sizes, **options, **Widths(1, 8, 4, 0.0)._asdict())


@pytest.mark.parametrize("variant", PAPERS)
@pytest.mark.parametrize("samples", [10, 32, 45])
def test_every_variant_has_the_interface_and_every_parameter_learns(variant, samples):
    network, batch = small(variant), rows_of(torch.randn(4 * samples, 6), samples)[torch.arange(4)]
    network(batch).mean().backward()
    # The prior's GRU runs on zero input.
    assert {name for name, weight in network.named_parameters() if not weight.grad.any()} <= {"prior_gru.weight_ih_l0"}
    context, local = network.context(batch), network.local(batch)
    assert (context.shape, local.shape) == ((4, 2), (4, samples, network.local_size))
    assert (
        network.decode(context, local, samples).shape == network.decode(context, None, samples).shape == (4, samples, 6)
    )


@pytest.mark.parametrize(("variant", "depends"), [("dsvae_gru", True), ("idsvae", False)])
def test_only_the_dsvaes_locals_see_the_context(variant, depends):
    network, batch = small(variant), rows_of(torch.randn(40, 6))[torch.arange(4)]
    before = network.local(batch)
    network.encoder.output.bias.data += 1
    assert torch.equal(network.local(batch), before) != depends


@pytest.mark.parametrize("variant", PAPERS)
def test_the_context_ignores_each_channels_offset_and_scale(variant):
    network, samples = small(variant).eval(), torch.randn(30, 6)
    assert torch.allclose(
        *(network.embed(rows_of(each)) for each in (samples, samples * torch.linspace(1, 9, 6) + 5)), atol=1e-3
    )


def test_censored_samples_are_left_out_of_the_loss():
    network, values, kept = small("lvae").eval(), torch.randn(4, 10, 6), torch.arange(10).expand(4, 10) != 3
    spiked = values.clone()
    spiked[:, 3] += 30
    batches = [WindowBatch(*each) for each in [(values, kept), (spiked, kept), (spiked, kept | True)]]
    with torch.no_grad():
        plain, censored, counted = (network(batch).mean().item() for batch in batches)
    assert censored == pytest.approx(plain, rel=0.1)
    assert counted > 10 * plain


def test_noise_is_added_only_in_training():
    batch, losses = rows_of(torch.randn(400, 6))[torch.arange(40)], {}
    for noise in (0, 2):
        for training in (True, False):
            with seeded(0):
                losses[noise, training] = small("lvae", noise=noise).train(training)(batch).mean().item()
    assert losses[2, False] == losses[0, False]
    assert losses[2, True] > 3 * losses[0, True]


@pytest.mark.parametrize("held_out", [0, 5])
def test_reliability_is_1_for_a_linear_map_and_not_above_0_for_noise(held_out):
    rng, people = np.random.default_rng(0), np.arange(400) // 20
    first, noise = rng.standard_normal((2, 400, 2))
    assert reliability(first, first @ [[1, 2], [-3, 1]] + 5, people, people < held_out) == pytest.approx((1, 1))
    assert max(reliability(first, noise, people, people < held_out)) < 0.02
    assert distance_r2(first, wfnc_distances(np.hstack([first, first])), people) == pytest.approx(1)


def test_several_variants_sizes_and_seeds_are_trained_and_compared(fresh, brief_training):
    options = (
        "--context-model",
        "dsvae",
        "lvae",
        "--context-size",
        2,
        3,
        "--training-noise",
        0,
        0.05,
        "--context-seeds",
        1,
        2,
    )
    assert run(fresh, "all", *CONTEXT_ONLY, *options, "--task-id", "rest") == 0
    assert len(list((fresh / "out/sub-01/func").glob("*desc-context*.tsv"))) == 16
    assert list(read(result(fresh, "contextLvaeC3N0p05Seed2"))) == ["onset", "duration", "c1", "c2", "c3"]
    models = {(name + noise, size) for name in ("dsvae", "lvae") for noise in ("", "_noise0.05") for size in (2, 3)}
    for kind in ("reliability", "geometry"):
        assert set(group(fresh, kind).query("part != 'traits'")[["model", "size"]].itertuples(index=False)) == models
    with_traits = {(name, size + 2 * name.startswith("dsvae")) for name, size in models}
    assert set(group(fresh, "seeds")[["features", "size"]].itertuples(index=False)) == with_traits
    assert set(group(fresh, "classification").query("features == 'wfnc_pca'")["size"]) == {2, 3, 4, 5}
    assert "R² between seeds is below 0.8" in (fresh / "out/group.html").read_text()


def test_fits_can_be_shared_out_and_the_search_keeps_the_best_mean_validation_loss(fresh, brief_training, capsys):
    options = (*CONTEXT_ONLY, "--search", "--context-model", "idsvae", "--task-id", "rest")
    assert run(fresh, "train", *options) == 0
    expected = model_ids(fresh)
    (fresh / "out").rename(fresh / "whole")
    assert [run(fresh, "train", *options, "--fit-shard", f"{index}/3") for index in (0, 2)] == [0, 0]
    assert not (fresh / "out/model").exists()
    capsys.readouterr()
    assert run(fresh, "train", *options) == 0
    assert capsys.readouterr().err.count("finished earlier") == 5
    assert model_ids(fresh) == expected
    assert not (fresh / "out/.fits").exists()

    stage = json.loads((fresh / "out/model/model.json").read_text())["stages"]["context"]
    best = min(stage["training"]["search"], key=lambda row: row["validation_loss"])
    losses = [min(epoch["validation"] for epoch in fit["training"]["curve"]) for fit in stage["fits"].values()]
    assert (best["kept"], best["validation_loss"]) == (True, pytest.approx(np.mean(losses)))


def test_the_site_reaches_a_fit_and_no_other_column_does(fresh, finished):
    table = read(fresh / "in/participants.tsv")
    save(table.assign(age=range(10)).drop(columns="group"), fresh / "in/participants.tsv")
    assert run(fresh, "train", *CONTEXT_ONLY) == 0
    assert model_ids(fresh)["context"] == model_ids(finished)["context"]
    save(
        table.assign(site=table["site"][::-1].to_numpy()[[5, *range(1, 5), 0, *range(6, 10)]]),
        fresh / "in/participants.tsv",
    )
    assert run(fresh, "train", *CONTEXT_ONLY, "--overwrite") == 0
    assert model_ids(fresh)["context"] != model_ids(finished)["context"]


def test_the_api_embeds_as_the_command_does_and_decodes(finished):
    model, series = bids_manifold.load_model(finished / "out"), read(source(finished))
    embedding, written = model.embed(series, tr=2), read(result(finished, "context"))
    assert list(written) == ["onset", "duration", *(f"c{number}" for number in range(1, 9)), "t1", "t2"]
    assert np.hstack([embedding.context, embedding.traits]) == pytest.approx(written.to_numpy()[:, 2:], abs=1e-4)
    onsets, _, local = embedding
    assert (onsets.tolist(), local.shape) == (written["onset"].tolist(), (30, 32, 4))
    assert not np.allclose(model.embed(series, 2, fit=model.fits[1]).context, embedding.context)

    window = read(result(finished, "regions")).to_numpy()[:32, 1:]
    for traits in ((), embedding.traits[0]):
        decoded = model.decode_context(embedding.context[0], embedding.local[0], traits=traits)[0]
        assert np.corrcoef(decoded.ravel(), (window - window.mean(axis=0)).ravel())[0, 1] > 0.5
    draws = model.decode_context([[1, 0]] * 50)
    assert np.array_equal(draws, model.decode_context([[1] + [0] * 7] * 50, traits=[0, 0]))
    assert draws.std() == pytest.approx(1, abs=0.25)
    with pytest.raises(DataError, match="A context has 8 dimensions"):
        model.decode_context([0] * 9)
    with pytest.raises(DataError, match="frames × 40"):
        model.embed(series.T, 2)
