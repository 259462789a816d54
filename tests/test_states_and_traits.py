"""The default context model parts what changes within a person from what sets people apart."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from sklearn.linear_model import LinearRegression

from bids_manifold.analyses.shares import share_between
from bids_manifold.models.context.base import WindowBatch, WindowRows
from bids_manifold.models.context.covariance import CovarianceDSVAE
from bids_manifold.models.context.covariance_examples import Examples, Excerpt
from bids_manifold.models.context.covariance_training import Objective, likelihood_gains
from bids_manifold.models.context.moments import log_moments
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.training import fit, seeded

CHANNELS, SAMPLES, TRAINED = 16, 384, 36
CPU, RECIPE = torch.device("cpu"), replace(PRESETS["quick"].covariance_recipe, steps_per_epoch=60)


def windows_of(samples, length=32, step=4):
    rows = torch.arange(0, len(samples) - length + 1, step)[:, None] + torch.arange(length)
    return WindowRows(samples, torch.ones(len(samples), dtype=torch.bool), rows)


def train(excerpts, recipe=RECIPE, sizes=(2, 2), channels=CHANNELS):
    with seeded(0):
        examples, network = Examples(excerpts, 64, 8, 0, CPU), CovarianceDSVAE(channels, *sizes, 4, 0)
        objective = Objective(network, examples.hours)
        fit(objective, examples, examples, recipe, lambda: None)
        objective.write_into(network, examples)
    return network


@pytest.fixture(scope="module")
def people():
    """The site is the strongest pattern, then a trait, and a state that comes and goes is the weakest."""
    with seeded(1):
        sites, trait, state = torch.randn(2, 2, CHANNELS), torch.randn(CHANNELS), torch.randn(CHANNELS)
        scores, excerpts, states = torch.rand(60), [], []
        for who, score in enumerate(scores):
            is_on = (torch.arange(SAMPLES) + torch.randint(192, ())) // 96 % 2
            mixing = torch.vstack([sites[who % 2], 1.2 * score * trait, 0.2 * torch.randn(2, CHANNELS)])
            samples = torch.randn(SAMPLES, 5) @ mixing + torch.randn(SAMPLES, CHANNELS)
            samples += 0.7 * (is_on * torch.randn(SAMPLES)).outer(state)
            excerpts.append(Excerpt(str(who), who % 2, windows_of(samples)))
            states.append(is_on[excerpts[-1].windows.rows].float().mean(dim=1))
    return excerpts, scores[TRAINED:].numpy(), torch.cat(states[TRAINED:]).numpy()


@pytest.fixture(scope="module")
def network(people):
    return train(people[0][:TRAINED])


def unseen(network, people):
    return np.array([network.embed(excerpt.windows).numpy() for excerpt in people[0][TRAINED:]])


def test_in_new_people_the_first_state_and_the_first_trait_are_the_planted_ones(network, people):
    context, (_, scores, states) = unseen(network, people), people
    assert abs(np.corrcoef(context[:, :, 0].ravel(), states)[0, 1]) > 0.7
    assert abs(np.corrcoef(context[:, :, 2].mean(axis=1), scores)[0, 1]) > 0.85
    assert share_between(context[:, :, 2:].mean(axis=1), np.arange(len(scores)) % 2).max() < 0.15
    deviations = context.std(axis=(0, 1))
    assert deviations[0] > deviations[1] and deviations[2] > deviations[3]


def test_without_the_site_the_first_trait_is_the_site(people):
    blind = train([excerpt._replace(site=0) for excerpt in people[0][:TRAINED]])
    traits = unseen(blind, people)[:, :, 2:].mean(axis=1)
    assert share_between(traits, np.arange(len(traits)) % 2)[0] > 0.9


def test_without_the_gradient_steps_the_states_are_worse(network, people):
    untrained = train(people[0][:TRAINED], replace(RECIPE, learning_rate=1e-9, epochs=1, steps_per_epoch=2))
    both = (unseen(each, people)[:, :, :2].reshape(-1, 2) for each in (network, untrained))
    after, before = (LinearRegression().fit(states, people[2]).score(states, people[2]) for states in both)
    assert after > before + 0.3


def test_the_parts_raise_the_likelihood_of_new_peoples_windows(network, people):
    with seeded(0):
        basis = Examples(people[0][:TRAINED], 64, 8, 0, CPU).basis
        gains = likelihood_gains(network, Examples(people[0][TRAINED:], 64, 8, 0, CPU, basis))
    assert min(gains["states"] + gains["traits"]) > 0.01


def test_every_parameter_gets_a_gradient(people):
    examples = Examples(people[0][:4], 64, 8, 0, CPU)
    objective = Objective(CovarianceDSVAE(CHANNELS, 2, 2, 4, 0), examples.hours)
    objective(examples[torch.arange(8)]).mean().backward()
    assert [name for name, weight in objective.named_parameters() if not weight.grad.all()] == []
    assert len(list(objective.parameters())) == sum(
        len(list(each["params"])) for each in objective.parameter_groups(RECIPE)
    )


def test_a_decoded_context_is_encoded_as_that_context(network):
    contexts = torch.tensor([[-1.0, 0, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 1, 0]]).repeat_interleave(100, dim=0)
    with seeded(0), torch.no_grad():
        drawn = network.decode(contexts, None, 32)
        found = (
            network.context(WindowBatch(drawn, torch.ones(400, 32, dtype=torch.bool))).view(2, 2, 100, 4).mean(dim=2)
        )
    change = found[:, 1] - found[:, 0]
    assert change.abs().argmax(dim=1).tolist() == [0, 2]
    assert change[0, 0] > 0.2 and change[1, 2] > 0.5


def test_all_the_locals_give_the_window_back(network, people):
    whole = CovarianceDSVAE(CHANNELS, 2, 2, CHANNELS, 0)
    whole.load_state_dict(network.state_dict())
    batch = next(whole.batches(people[0][0].windows))
    with torch.no_grad():
        decoded = whole.decode(whole.context(batch), whole.local(batch), 32)
    centred = batch.values - batch.values.mean(dim=1, keepdim=True)
    torch.testing.assert_close(
        decoded, centred / centred.square().mean(dim=(1, 2), keepdim=True).sqrt(), atol=1e-3, rtol=0
    )


def test_the_context_ignores_each_channels_offset_and_scale_and_any_censored_sample(network, people):
    run = people[0][0].windows
    rescaled = WindowRows(run.samples * torch.linspace(1, 9, CHANNELS) + 5, run.kept, run.rows)
    torch.testing.assert_close(network.embed(rescaled), network.embed(run), atol=1e-3, rtol=0)
    kept = torch.arange(SAMPLES) % 50 != 7
    plain, spiked = (WindowRows(run.samples + size * ~kept[:, None], kept, run.rows) for size in (0, 30))
    torch.testing.assert_close(network.embed(spiked), network.embed(plain), atol=1e-3, rtol=0)


def test_the_moments_are_the_matrix_logarithm():
    roots = torch.randn(1, 4, 6)
    variances, axes = linalg.eigh(np.eye(6) + (roots[0].T @ roots[0]).numpy())
    expected = (axes * np.log(variances)) @ axes.T * (np.sqrt(2) - (np.sqrt(2) - 1) * np.eye(6))
    assert log_moments(roots)[0].numpy() == pytest.approx(expected[np.triu_indices(6)], abs=1e-4)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 30)), min_size=1, max_size=5))
def test_a_target_is_of_the_same_run_for_states_and_of_the_same_person_for_traits(runs):
    with seeded(0):
        excerpts = [Excerpt(str(who), 0, windows_of(torch.randn(28 + 4 * count, 3))) for who, count in sorted(runs)]
        examples = Examples(excerpts, 64, 8, 0, CPU)
        rows = torch.arange(len(examples))
        examples._given_visit = examples._given_site = rows  # A target then names its window.
        near, far = (pair.target.long() for pair in examples[rows])
    counts = torch.tensor([count for _, count in sorted(runs)])
    run, person = (
        each.repeat_interleave(counts) for each in (torch.arange(len(runs)), torch.tensor(sorted(runs))[:, 0])
    )
    assert torch.equal(run[near], run) and torch.equal(person[far], person)
    assert ((near - rows).abs() <= 6).all()
    assert ((far - rows).abs() >= (person.bincount()[person] // 2).clamp(max=8)).all()


@pytest.mark.parametrize(("channels", "samples", "empty"), [(2, 32, 0), (3, 200, 1), (60, 40, 10)])
def test_one_short_run_with_few_or_empty_channels_still_gives_finite_numbers(channels, samples, empty):
    run = windows_of(torch.randn(samples, channels) * (torch.arange(channels) >= empty))
    network = train([Excerpt("1", 0, run)], replace(RECIPE, epochs=1, steps_per_epoch=20), (8, 4), channels)
    context = network.embed(run)
    assert context.shape == (len(run), 12)
    assert context.isfinite().all() and network.decode(context, None, 32).isfinite().all()
