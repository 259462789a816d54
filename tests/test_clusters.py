import numpy as np
import pandas as pd
import pytest

from bids_manifold.analyses.clusters import find_clusters, occupancy


def test_planted_clusters_are_numbered_from_the_controls():
    rng, people = np.random.default_rng(0), np.repeat(np.arange(20), 30)
    cases = people >= 10
    states = np.where(cases, rng.integers(3, size=600), 0)
    centres = np.array([[9.0, 9], [5, 9], [0, 0]])
    found = find_clusters(centres[states] + 0.3 * rng.standard_normal((600, 2)), people, cases, ~cases, 3, seed=0)
    assert found.centres == pytest.approx(centres, abs=0.15)
    assert np.array_equal(found.assigned, states)
    assert found.stability.min() > 0.99


def test_a_visit_ends_at_a_gap_or_with_its_run():
    windows = pd.DataFrame(
        {"run": list("aaaaabb"), "onset": [0, 8, 32, 40, 48, 0, 8], "cluster": [1, 1, 1, 2, 1, 1, 1]}
    ).assign(participant_id="sub-01", session="n/a", task="rest")
    table = occupancy(windows, 3, step=8)
    assert table["fraction"].tolist() == pytest.approx([6 / 7, 1 / 7, 0])
    assert table["visits"].tolist() == [4, 1, 0]
    assert np.array_equal(table["mean_dwell"], [12, 8, np.nan], equal_nan=True)
