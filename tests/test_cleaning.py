import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn import signal

from bids_manifold import cleaning
from bids_manifold.blockwise import BlockwiseMatrix
from bids_manifold.cleaning import clean
from bids_manifold.errors import DataError
from bids_manifold.filtering import detrend_and_filter
from bids_manifold.windows import cut_windows

BAND = (0.01, 0.1)


def noise(frames, features=6, seed=0):
    return np.random.default_rng(seed).standard_normal((frames, features))


def without_cubic(values):
    powers = np.vander(np.linspace(-1, 1, len(values)), 4)
    return values - powers @ np.linalg.lstsq(powers, values)[0]


@pytest.mark.parametrize("tr", [0.72, 2.5])
@pytest.mark.parametrize("confounds", [None, noise(400, 5, seed=1)])
def test_agrees_with_nilearn(tr, confounds):
    series = (10_000 + 100 * noise(400)).astype(np.float32)
    expected = signal.clean(
        without_cubic(series.astype(float)),
        confounds=None if confounds is None else without_cubic(confounds),
        detrend=False,
        t_r=tr,
        high_pass=0.01,
        low_pass=0.1,
        standardize="zscore_sample",
        butterworth__padtype="even",
    )
    assert clean(series, tr, np.ones(400, bool), BAND, confounds).numpy() == pytest.approx(expected, abs=1e-4)


@given(st.sets(st.integers(0, 149), min_size=1, max_size=60))
def test_a_censored_frame_changes_no_kept_frame(censored):
    kept = ~np.isin(np.arange(150), list(censored))
    series, confounds = noise(150), noise(150, 3, seed=1)
    before = clean(series, 2, kept, BAND, confounds)
    series[~kept], confounds[~kept] = 1e6, np.nan
    assert np.array_equal(clean(series, 2, kept, BAND, confounds), before)
    assert before.std(dim=0).numpy() == pytest.approx(1, abs=1e-4)


def test_long_runs_are_cleaned_as_short_ones_are(monkeypatch):
    arguments = noise(300), 1.0, np.arange(300) % 17 > 1, BAND, noise(300, 3, seed=1)
    by_matrix = clean(*arguments).numpy()
    monkeypatch.setattr(cleaning, "LONGEST_MATRIX", 0)
    assert clean(*arguments).numpy() == pytest.approx(by_matrix, abs=1e-4)


def test_empty_features_become_zero_and_spare_the_others():
    series, kept = noise(100), np.ones(100, bool)
    expected = clean(series, 2, kept, BAND)[:, 3:]
    series[:, 0], series[5, 1], series[0, 2] = 7.1, np.nan, np.inf
    cleaned = clean(series, 2, kept, BAND)
    assert not cleaned[:, :3].any()
    assert np.allclose(cleaned[:, 3:], expected, atol=1e-6)


@pytest.mark.parametrize(("frames", "tr"), [(12, 2.0), (33, 1.0), (100, 6.0)])
def test_short_runs_and_slow_trs_are_cleaned(frames, tr):
    assert clean(noise(frames), tr, np.ones(frames, bool), BAND).std(dim=0).numpy() == pytest.approx(1, abs=1e-4)


def test_confounds_may_not_use_up_the_band():
    with pytest.raises(DataError, match="degrees of freedom"):
        clean(noise(100), 0.72, np.ones(100, bool), BAND, noise(100, 24, seed=1))


@pytest.mark.parametrize("tr", [0.72, 1.0, 1.5, 2.0, 2.5])
def test_windows_sample_the_same_signal_whatever_the_tr(tr):
    def wave(times):
        return np.sin(2 * np.pi * 0.06 * times)

    windows = cut_windows(wave(np.arange(round(180 / tr)) * tr)[:, None], tr, 64, 8)
    assert windows.onsets.tolist() == list(range(0, 113, 8))
    assert windows.samples[windows.rows, 0] == pytest.approx(
        wave(windows.onsets[:, None] + np.arange(32) * 2), abs=0.03
    )


def test_a_window_with_over_a_fifth_censored_is_skipped():
    series = noise(40)
    series[:7] = np.nan
    windows = cut_windows(series, 2, 64, 8)
    assert windows.onsets.tolist() == [8, 16]
    assert windows.kept[windows.rows].sum(axis=1).tolist() == [29, 32]
    assert np.isfinite(windows.samples).all()
    assert len(cut_windows(noise(31), 2, 64, 8)) == 0


@pytest.mark.parametrize("censored", [[], [0, 50, 51, 200]])
def test_a_wide_run_is_cleaned_as_a_narrow_one_is_even_under_a_strong_drift(censored):
    rng, kept = np.random.default_rng(0), ~np.isin(np.arange(400), censored)
    series = rng.standard_normal((400, 8100)) + 100 * np.linspace(0, 1, 400)[:, None] ** 2
    confounds = rng.standard_normal((400, 3))
    cleaning._blockwise_matrix.cache_clear()
    wide, narrow = (clean(values, 0.5, kept, (0.01, 0.1), confounds) for values in (series, series[:, :50]))
    assert cleaning._blockwise_matrix.cache_info()[:2] == (0, 1)  # Only the wide run was cleaned in blocks.
    assert wide[:, :50].numpy() == pytest.approx(narrow.numpy(), abs=2e-4)


@given(
    st.integers(10, 400),
    st.floats(0.3, 6),
    st.sampled_from([(0.01, 0.1), (0, 0.08), (0.008, 9), (0, 9)]),
    st.floats(0, 0.4),
)
def test_the_filters_matrix_is_the_same_in_blocks(frames, tr, band, censored):
    kept = np.random.default_rng(frames).random(frames) >= censored
    kept[:10] = True
    matrix = detrend_and_filter(identity := np.eye(kept.sum()), kept, tr, band)
    assert np.abs(BlockwiseMatrix(matrix) @ identity.astype("f4") - matrix).max() < 1e-6
