import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from support import changed, model_ids, read, result, run, save, snapshot, source

from bids_manifold.derivatives import runs
from bids_manifold.errors import OutputError

ONLY_01 = ("--participant-label", "01")


def test_the_tables_follow_the_contract(finished):
    latent, velocity, context = (read(result(finished, kind)) for kind in ("latent", "velocity", "context"))
    assert result(finished, "latent").name == "sub-01_task-rest_desc-latent_timeseries.tsv"
    assert list(latent)[:3] == ["onset", "z001", "z002"]
    assert latent["onset"].tolist() == velocity["onset"].tolist() == list(range(0, 300, 2))
    steps = np.linalg.norm(np.diff(latent.iloc[:, 1:], axis=0), axis=1)
    assert velocity["speed"][1:].to_numpy() == pytest.approx(steps / 2, rel=1e-4)
    assert (context["onset"].tolist(), set(context["duration"])) == (list(range(0, 237, 8)), {64})
    for kind, stage in {"latent": "frames", "velocity": "frames", "context": "context"}.items():
        assert (
            json.loads(result(finished, kind).with_suffix(".json").read_text())["ModelID"] == model_ids(finished)[stage]
        )


def test_every_column_of_every_table_is_explained(finished):
    tables = list((finished / "out").rglob("*.tsv"))
    assert len(tables) > 20 * 5 + 20
    for table in tables:
        sidecar = json.loads(table.with_suffix(".json").read_text())
        assert sidecar["Sources"]
        assert all(sidecar[column]["Description"] for column in read(table))


def test_finished_runs_are_skipped_even_after_a_copy(study):
    os.utime(source(study))
    before = snapshot(study)
    assert run(study, "participant") == 0
    assert not changed(before, snapshot(study))


@pytest.mark.parametrize("change", ["data", "sidecar", "output", "overwrite", "band"])
def test_a_run_is_redone_when_it_should_be(study, change):
    if change == "data":
        save(read(source(study))[::-1], source(study))
    if change == "sidecar":
        source(study).with_suffix(".json").write_text('{"RepetitionTime": 1.5}')
    if change == "output":
        result(study, "velocity").unlink()
    options = {"overwrite": ["--overwrite"], "band": ["--band", 0.008, 0.2]}.get(change, [])
    before = snapshot(study)
    assert run(study, "participant", *ONLY_01, "--task-id", "rest", *options) == 0
    written = changed(before, snapshot(study))
    assert len(written) == 15
    assert all(name.startswith("out/sub-01") and "movie" not in name for name in written)


def test_a_bad_run_is_named_and_leaves_nothing_while_the_others_finish(fresh, finished, capsys):
    source(fresh).write_bytes(source(fresh).read_bytes()[:5000])
    assert run(fresh, "participant", "--model", finished / "out/model", *ONLY_01, "02") == 65
    assert f"{source(fresh)}: row" in capsys.readouterr().err
    names = list(snapshot(fresh / "out"))
    assert not [name for name in names if "sub-01_task-rest" in name or "partial" in name]
    assert sum(name.endswith("_record.json") for name in names) == 3
    assert "sub-01_task-rest failed" in (fresh / "out/sub-01.html").read_text()


def test_a_run_that_goes_bad_loses_no_earlier_result(study):
    source(study).write_text("")
    before = snapshot(study / "out/sub-01")
    assert run(study, "participant", "--overwrite", *ONLY_01, "--task-id", "rest") == 65
    assert not changed(before, snapshot(study / "out/sub-01"))


def test_an_interrupted_run_is_not_taken_for_finished(study, monkeypatch, capsys):
    def disk_full(*_):
        raise OutputError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr(runs, "write_table", disk_full)
        assert run(study, "participant", "--overwrite", "--nprocs", 1, *ONLY_01) == 73
    assert run(study, "participant", *ONLY_01) == 0
    assert "Skipped 1 run " in capsys.readouterr().err
    assert (study / "out/sub-01.html").exists()


def test_a_figure_for_print_has_300_dpi_and_is_not_taken_for_the_users(study):
    assert run(study, "participant", *ONLY_01, "--task-id", "rest", "--overwrite", "--print-figures") == 0
    with Image.open(next(study.glob("out/sub-01/figures/*rest*.png"))) as figure:
        assert (figure.width, round(figure.info["dpi"][0])) == (3000, 300)
    shutil.rmtree(study / "out/sub-01/func")
    assert run(study, "participant", *ONLY_01, "--task-id", "rest") == 0


def test_regions_are_matched_by_name(study, finished):
    save(read(source(study)).iloc[:, ::-1].rename(columns={"ROI7": "roi 7"}), source(study))
    assert run(study, "participant", *ONLY_01) == 0
    assert result(study, "latent").read_text() == result(finished, "latent").read_text()


def test_empty_regions_are_counted_and_never_nan(study):
    save(read(source(study)).assign(ROI3=np.nan, ROI4=0), source(study))
    assert run(study, "participant", *ONLY_01) == 0
    assert read(result(study, "quality"))["empty_features"].item() == 2
    assert not any(read(result(study, kind)).isna().any(axis=None) for kind in ("latent", "context", "regions"))


@pytest.mark.parametrize("form", ["rows of n/a", "dropped", "interpolated"])
def test_censored_frames_keep_their_place(study, form):
    table, censored = read(source(study)), np.isin(np.arange(150), [0, 40, 41, *range(100, 110)])
    if form == "rows of n/a":
        table[censored] = np.nan
    else:
        flags = "".join(f"{flag:d}\n" for flag in censored.tolist())
        source(study).with_name("sub-01_task-rest_outliers.tsv").write_text("framewise_displacement\n" + flags)
    save(table[~censored] if form == "dropped" else table, source(study))
    assert run(study, "participant", *ONLY_01) == 0
    assert np.array_equal(read(result(study, "latent"))["z001"].isna(), censored)
    assert np.array_equal(read(result(study, "velocity"))["speed"].isna(), censored | np.roll(censored, 1))
    assert read(result(study, "quality"))[["frames_kept", "windows"]].to_numpy().tolist() == [[137, 23]]
