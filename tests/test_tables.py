"""Tables as people save them."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from support import found, load, touch_all

from bids_manifold.errors import DataError, UsageError
from bids_manifold.inputs import region_table
from bids_manifold.inputs.events import Event, read_events
from bids_manifold.inputs.participants import Participants
from bids_manifold.inputs.region_table import read_region_table
from bids_manifold.inputs.regions import distinct_names

VALUES = gaussian_filter1d(np.random.default_rng(0).standard_normal((30, 12)), 2, axis=0).round(4)
NAMES = tuple(f"Région {number}" for number in range(12))
TABLE = pd.DataFrame(VALUES, columns=NAMES)
TSV = TABLE.to_csv(sep="\t", index=False)


def saved(folder, text, encoding="utf-8", name="table.tsv"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@given(
    separator=st.sampled_from("\t,; "),
    decimal=st.sampled_from(".,"),
    header=st.booleans(),
    index=st.booleans(),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    blank_lines=st.integers(0, 2),
)
def test_a_regional_table_reads_the_same_however_saved(
    separator, decimal, header, index, line_end, encoding, blank_lines
):
    decimal = decimal if separator in "\t;" else "."
    text = TABLE.to_csv(sep=separator, decimal=decimal, header=header, index=index, lineterminator=line_end)
    with tempfile.TemporaryDirectory() as folder:
        values, names, *_ = read_region_table(saved(Path(folder), text + line_end * blank_lines, encoding))
    assert np.array_equal(values, VALUES)
    assert names == (NAMES if header else None)


ODD_CELLS = ["", " ", "n/a", "-n/a", "NaN", "inf", "-", "1_0", "1,5", '"2"', "#", " 7 ", "x", "3\n", "4\r\n\r\n5"]
PLACES = st.tuples(st.sampled_from([0, 1, 59, 69]), st.integers(0, 2))


@settings(max_examples=200)
@given(
    separator=st.sampled_from("\t,; "),
    above=st.sampled_from(["", "a b c\n", "1 2 3\n", "b c\n", "title\n\na n/a c\n", '"a\nb" c d\n', "# note\n"]),
    changes=st.dictionaries(PLACES, st.sampled_from(ODD_CELLS), max_size=2),
)
def test_reading_a_table_at_once_never_changes_the_outcome(separator, above, changes):
    rows = (separator.join(changes.get((n, m), f"{np.sin(n + m):.2f}") for m in range(3)) for n in range(70))
    outcomes = []
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        path = saved(Path(folder), above.replace(" ", separator) + "\n".join(rows))
        for _ in range(2):
            try:
                values, names, *_ = read_region_table(path)
                outcomes.append((str(values.tolist()), names))
            except DataError as error:
                outcomes.append(str(error))
            patch.setattr(region_table, "_at_once", lambda *_: None)
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("\t".join(f"#{number}" for number in range(1, 13)), range(1, 13)),
        ("\t".join(map(str, range(12))), range(12)),
        ("\t".join(map(str, range(2001, 3201, 100))), range(2001, 3201, 100)),
        ("# made by a script\n# " + "\t".join("abcdefghijkl"), "abcdefghijkl"),
        ("My time series\n\n" + "\t".join("abcdefghijkl"), "abcdefghijkl"),
    ],
)
def test_headers_are_not_frames(tmp_path, header, names):
    values, read_names, *_ = read_region_table(
        saved(tmp_path, header + "\n" + TABLE.to_csv(sep="\t", index=False, header=False))
    )
    assert np.array_equal(values, VALUES)
    assert read_names == tuple(map(str, names))


@pytest.mark.parametrize("missing", ["n/a", "", "NaN", "#DIV/0!"])
def test_missing_frames_and_regions_keep_their_place(tmp_path, missing):
    table = TABLE.copy()
    table.iloc[[0, 7, -1]] = table.iloc[:, 0] = table.iloc[:, -1] = np.nan
    values, names, *_ = read_region_table(saved(tmp_path, table.to_csv(sep="\t", index=False, na_rep=missing)))
    assert names == NAMES
    assert np.array_equal(values[:29], table[:29], equal_nan=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no time series"),
        (TSV.replace("\n", "\n" + "\t".join("-" * 12) + "\n", 1), "could be units"),
        (TSV[:-40], "truncated"),
        (TSV.replace(str(VALUES[4, 4]), "oops"), "row 6, column 5 is not a number"),
        (TABLE.rename(index="frame {}".format).to_csv(sep="\t"), "first column holds text"),
        ("\t".join("a" * 2002) + "\n" + ("\t".join("1" * 2002) + "\n") * 3, "limits are"),
        (TABLE.drop(5).to_csv(sep="\t"), "skips some"),
        ("\0\1\2" * 100, "not a text table"),
    ],
)
def test_a_bad_regional_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read_region_table(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "participant_id\tgroup\nsub-01\tcontrol\nsub-02\tpatient\nsub-03\tcontrol\nsub-10\tn/a\n",
        "\ufeffSubject;Group\r\n1;control\r\n;\r\n2;patient\r\n3;CONTROL \r\n10;-9999\r\n77;control\r\n1;control\r\n",
        'Our study,,\n\nID,"Notes, if any",GROUP\n01,"a, b",control\n02,,patient\n03,,control\n10,,NA\n',
    ],
)
def test_a_participants_table_reads_the_same_however_saved(tmp_path, text):
    table = Participants([saved(tmp_path, text)], ["01", "02", "03", "10", "11"])
    assert table.column("group") == {"01": "control", "02": "patient", "03": "control"}


def test_labels_that_differ_only_by_zeros_are_kept_apart(tmp_path):
    exact = saved(tmp_path, "participant_id\tgroup\n1\ta\n01\tb\n10\tc\n")
    assert Participants([exact], ["01", "1", "10"]).column("group") == {"1": "a", "01": "b", "10": "c"}
    assert Participants([exact], ["01"]).column("group") == {"01": "b"}
    with pytest.raises(DataError, match="could be sub-001 or sub-01"):
        Participants([saved(tmp_path, "participant_id\tgroup\n1\ta\n")], ["01", "001"])


def test_tables_are_joined_and_contradictions_named(tmp_path):
    first = saved(tmp_path, "Subject,Age,Group\n100307,26-30,a\n", name="open.csv")
    second = saved(tmp_path, "Subject,Family_ID,Group\n100307,52_81,b\n", name="restricted.csv")
    table = Participants([first, second], ["100307"])
    assert (table.column("age"), table.column("Family_ID")) == ({"100307": "26-30"}, {"100307": "52_81"})
    with pytest.raises(DataError, match=r"open\.csv, row 2, column Group, and another in restricted\.csv, row 2"):
        table.column("group")
    with pytest.raises(UsageError, match="has a column 'sex'"):
        table.column("sex")


@pytest.mark.parametrize(
    "text",
    [
        "onset\tduration\ttrial_type\n0\t10.5\ta b\n20\tn/a\tn/a\n",
        "Trial Type;Onset;Duration\r\n;20;\r\na b;0;10,5\r\n;;\r\n",
    ],
)
def test_events_read_the_same_however_saved(tmp_path, text):
    assert read_events(saved(tmp_path, text)) == (Event(0, 10.5, "a b"), Event(20, 0, ""))


def test_a_comma_that_could_mark_thousands_is_not_guessed(tmp_path):
    with pytest.raises(DataError, match="row 3, column onset could mark"):
        read_events(saved(tmp_path, "onset\tduration\n0\t20\n1,248\t20\n"))


def test_stray_typing_makes_no_new_level(tmp_path):
    path = saved(tmp_path, "id\tsite\n1\tNew York\n2\tnew\u00a0york.\n3\tNew York\n")
    assert set(Participants([path], "123").column("site").values()) == {"New York"}


@pytest.mark.parametrize("names", [True, False])
def test_regions_in_rows_are_told_by_their_names_or_from_the_other_runs(tmp_path, names):
    turned = TABLE.T.to_csv(sep="\t", header=names, index=names)
    saved(tmp_path, turned, name="sub-1_task-rest_timeseries.tsv")
    if not names:
        with pytest.raises(DataError, match="one region a row"):
            load(tmp_path, tr=2)
    saved(tmp_path, TSV, name="sub-2_task-rest_timeseries.tsv")
    assert np.array_equal(load(tmp_path, tr=2).recording.regions, VALUES)


@given(st.lists(st.sampled_from(["a", "a (2)", "a  (2)", "onset", "", "b"]), min_size=1))
def test_regions_never_share_a_name(names):
    assert len({"onset", *distinct_names(names)}) == len(names) + 1


@pytest.mark.parametrize("typed", ["sub-NDARAB12", "NDAR_AB12", "ndar-ab12", "subNDARAB12", "sub-NDARAB12_ses-1"])
def test_ids_match_as_they_were_before_bids(tmp_path, typed):
    table = Participants([saved(tmp_path, f"src_subject_id\tgroup\n{typed}\ta\n")], ["NDARAB12", "NDARAB13"])
    assert table.column("group") == {"NDARAB12": "a"}


def test_sessions_and_phenotypes_are_joined_from_the_raw_dataset(tmp_path):
    root = tmp_path / "derivatives/pipeline"
    touch_all(
        root, [f"sub-{a}/ses-{b}/func/sub-{a}_ses-{b}_task-rest_timeseries.tsv" for a in "12" for b in ("01", "02")]
    )
    touch_all(tmp_path, ["sub-1/x", "phenotype/x"])
    saved(tmp_path, "participant_id\tage\tsex\nsub-1\t30\tF\nsub-2\t40\tM\n", name="participants.tsv")
    saved(tmp_path, "session_id\tage\nses-02\t31\n", name="sub-1/sub-1_sessions.tsv")
    saved(tmp_path, "participant_id;session;score\n1;1;5\n1;2;6\n2;2;7\n", name="phenotype/mood.tsv")
    saved(tmp_path, "participant_id\tother\n9\t5\n", name="phenotype/relatives.tsv")
    saved(tmp_path, "participant_id\tsession_id\tsleep\n1\tbaseline\t5\n", name="phenotype/sleep.tsv")
    dataset = found(root)
    table, runs = Participants.of(dataset), [run.entities for run in dataset.runs]
    assert [table.values(name, runs) for name in ("age", "sex", "score")] == [
        ["30", "31", "40", "40"],
        ["F", "F", "M", "M"],
        ["5", "6", None, "7"],
    ]
    with pytest.raises(DataError, match=r"no run has, as in row 2\. The runs' sessions are 1, 2"):
        table.values("sleep", runs)


@pytest.mark.parametrize("text", ["1,248.75", "1.248,75", "1 248,75", "1\u202f248.75", "1'248.75"])
def test_thousands_are_read_where_they_cannot_be_decimals(tmp_path, text):
    assert read_events(saved(tmp_path, f"onset\tduration\n{text}\t20\n")) == (Event(1248.75, 20, ""),)


@pytest.mark.parametrize(
    "table",
    [
        TABLE.assign(note=["moved", ""] * 15),
        TABLE.assign(subject="sub-01").set_index("subject").reset_index(),
        TABLE.rename(index="00:00:{:02}".format).rename_axis("Time").reset_index(),
    ],
)
def test_a_column_of_text_is_not_a_region(tmp_path, table):
    values, names, *_ = read_region_table(saved(tmp_path, table.to_csv(sep="\t", index=False)))
    assert np.array_equal(values, VALUES)
    assert names == NAMES
