import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.decomposition import PCA

from bids_manifold.analyses import dimensionality
from bids_manifold.analyses.trajectories import mean_trajectory
from bids_manifold.cleaning import clean
from bids_manifold.errors import UnsupportedAnalysisError
from bids_manifold.levels.preparation import with_censored_rows


def cohort(rng, shared=0.0, censored=False):
    """Eight participants, through the real cleaning. Half are cut short and censored together if `censored`."""
    response = shared * rng.standard_normal((150, 2)) @ rng.standard_normal((2, 10))
    for number in range(8):
        kept = np.ones(110 if censored and number % 2 else 150, bool)
        kept[50:60] = not (censored and number < 4)
        series = (response + rng.standard_normal((150, 10)))[: len(kept)]
        yield with_censored_rows(clean(series, 2, kept, (0.01, 0.1)), kept)


def test_a_change_of_members_is_not_speed():
    first, second = np.arange(6.0)[:, None], 100 + np.arange(5.0)[:, None]
    second[2] = np.nan
    mean = mean_trajectory([first, second], tr=0.5)
    assert mean.participants.tolist() == [2, 2, 1, 2, 2, 1]
    assert mean.mean.ravel().tolist() == [50, 51, 2, 53, 54, 5]
    assert np.array_equal(mean.speed, [np.nan, 2, 2, 2, 2, 2], equal_nan=True)


def test_components_agree_with_scikit_learn():
    frames = np.random.default_rng(0).standard_normal((200, 20)) * np.linspace(3, 0.1, 20)
    assert (
        np.ceil(dimensionality.components(dimensionality.variance_curve(np.cov(frames.T))))
        == PCA(0.9).fit(frames).n_components_
    )


def test_a_planted_response_is_found_whatever_the_order_and_rotation():
    trajectories = list(cohort(np.random.default_rng(0), shared=2, censored=True))
    rotated = [trajectory @ ortho_group.rvs(10, random_state=0) for trajectory in trajectories[::-1]]
    first, second = (
        dimensionality.average_dimensionality(each, 2, np.random.default_rng(0), 199)
        for each in (trajectories, rotated)
    )
    assert dimensionality.components(first.curve) == pytest.approx(2, abs=0.4)
    assert first.curve == pytest.approx(second.curve, abs=1e-5)
    assert max(first.p, second.p) <= 0.01


@pytest.mark.parametrize("censored", [False, True])
def test_without_a_shared_response_p_is_uniform(censored):
    rng = np.random.default_rng(0)
    p = np.array(
        [dimensionality.average_dimensionality(list(cohort(rng, 0, censored)), 2, rng, 39, 0).p for _ in range(200)]
    )
    assert np.mean(p <= 0.05) < 0.1
    assert p.mean() == pytest.approx(0.5, abs=0.07)


def test_runs_with_nothing_between_their_margins_are_not_analysed():
    with pytest.raises(UnsupportedAnalysisError, match="30 s"):
        dimensionality.average_dimensionality([np.ones((30, 3))] * 3, 2, np.random.default_rng(0))
