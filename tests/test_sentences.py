"""The report's sentences hold for every value, and not only for the usual ones."""

import pandas as pd
import pytest

from bids_manifold.group.cohort.feature_sets import feature_names
from bids_manifold.group.steps import dimensionality, engagement, overlap, reliability
from bids_manifold.reports.figures import plot_pairs
from bids_manifold.reports.findings import share_of


@pytest.mark.parametrize(
    ("found", "total", "words"),
    [
        (1, 1, "the only test"),
        (0, 1, "no test"),
        (2, 2, "both tests"),
        (3, 3, "all 3 tests"),
        (0, 3, "none of 3 tests"),
    ],
)
def test_a_share_reads_as_english(found, total, words):
    assert share_of(found, total, "test") == words


def test_a_negative_r2_is_not_called_a_reproduction():
    rows = [("dsvae", "states", 8, 1, 2, -0.7, -0.76)]
    section = reliability._section(pd.DataFrame(rows, columns=list(reliability.RELIABILITY.columns)), 1)
    assert "0 or less for the states" in section.findings[0].text
    assert "0.76" not in " ".join([*section.paragraphs, *section.warnings])
    assert len(section.warnings) == 1


@pytest.mark.parametrize(
    ("tasks", "q", "expected"),
    [
        (["a"], 0.01, "needs fewer dimensions than chance in a, with"),
        (["a", "b"], 0.01, "in 1 of 2 stimuli: a, with"),
        (["a"], 0.5, "does not need reliably fewer dimensions than chance in a."),
    ],
)
def test_only_tasks_are_counted_as_stimuli(tasks, q, expected):
    table = pd.DataFrame({"stimulus": ["a", "b", "rest", "all"], "q": [q, 0.5, 0.01, 0.01]})
    table = table.assign(n_components=3.0, null_mean=9.0)
    assert expected in dimensionality._findings(table, tasks)[0].text
    assert dimensionality._findings(table, []) == []


def test_pairs_of_clips_are_not_said_to_differ_where_the_clips_do_not():
    clips = pd.DataFrame({"stimulus": "a", "trial_type": list("xyz"), "viewing": 1, "speed": 1.0, "speed_sem": 0.1})
    clips, pairs = clips.assign(group_speed=1.0), pd.DataFrame({"q": [0.01, 0.01, 0.5]})
    for p, has_pairs in (0.3, False), (0.01, True):
        anova = pd.DataFrame({"p": [p], "df": 2, "df_error": 20, "statistic": 5.0})
        (finding,) = engagement._section(clips, anova, pairs, anova[:0], []).findings
        assert ("2 of 3 pairs" in finding.text, "does not" in finding.text) == (has_pairs, not has_pairs)


def test_an_overlap_below_its_null_is_not_above_it_and_one_pair_is_no_heat_map():
    table = pd.DataFrame({"stimulus_a": "a", "stimulus_b": ["b", "c"], "size_a": 1, "size_b": 1})
    table = table.assign(overlap=0.01, null_mean=0.08)
    assert overlap._section(table).paragraphs[0].startswith("No overlap is above its null.")
    assert not plot_pairs({"Observed": (table[:1], "overlap")}, "overlap").axes[0].images


def test_a_variant_or_a_size_is_named_only_to_tell_two_apart():
    def names(*rows):
        return feature_names(pd.DataFrame(rows, columns=["features", "size"])).tolist()

    assert names(("dsvae", 8), ("wfnc_pca", 8)) == ["the context embedding", "windowed connectivity"]
    assert names(("dsvae", 8), ("dsvae", 2))[1] == "the context embedding of 2 features"
    assert names(("dsvae", 8), ("lvae", 8))[1] == "the context embedding (lvae)"
