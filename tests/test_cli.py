import signal
import subprocess
import sys

import pytest
import torch
from support import changed, run, snapshot

from bids_manifold.cli import main
from bids_manifold.options import flag
from bids_manifold.settings import OPTIONS


def test_encoding_loads_no_library_that_it_does_not_use(fresh, finished):
    code = (
        "import sys; from bids_manifold.cli import main; status = main(sys.argv[1:]); "
        "print(status, sys.get_lazy_imports(), {'bids', 'scipy.stats', 'scipy.optimize', 'sklearn'} & set(sys.modules))"
    )
    arguments = fresh / "in", fresh / "out", "participant", "--model", finished / "out/model", "--nprocs", "1"
    command = [sys.executable, "-c", code, *arguments, "--participant-label", "01"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "0 normal set()\n"


def test_help_lists_every_setting_without_importing_the_heavy_libraries():
    code = (
        "import sys; from bids_manifold.cli import main; main(['--help']); print({'numpy', 'torch'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert all(flag(name) in printed for name in OPTIONS)
    assert printed.endswith("set()\n")


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--participant-lable", "01"], 64, "--participant-label"),
        (["--participant-label", "--overwrite"], 64, "at least one value"),
        (["--participant-label", ""], 64, "at least one value"),
        (["--window", "nan"], 64, "--window takes a number"),
        (["--shard", "3/3"], 64, "from 0"),
        (["--band", "0.1", "0.01"], 64, "the lower first"),
        (["--latent-size", "41"], 64, "40 regions"),
        (["--device", f"cuda:{torch.cuda.device_count()}"], 64, "CUDA"),
        (["--participant-label", "99"], 18, "no participant 99"),
        (["--exclude-participant", "1"], 64, "the dataset has 01"),
        (["--task-id", "motor"], 18, "movie, rest"),
        (["--model", "nowhere"], 66, "model.json"),
        (["--frame-weights", "nowhere"], 66, "no such file"),
        (["--config", "nowhere"], 66, "--config"),
    ],
)
def test_errors_have_their_status_and_one_message(fresh, capsys, options, status, words):
    assert run(fresh, "participant", *options) == status
    assert words in capsys.readouterr().err.splitlines()[-1]
    assert not (fresh / "out/model").exists()


def test_folders_that_are_missing_or_not_ours_are_refused(fresh):
    (fresh / "file").touch()
    (fresh / "fmriprep").mkdir()
    (fresh / "fmriprep/dataset_description.json").write_text('{"GeneratedBy": [{"Name": "fMRIPrep"}]}')
    before = snapshot(fresh)
    statuses = {
        ("absent", "out"): 66,
        ("in", "in"): 64,
        ("in", "in/out"): 64,
        ("in", "fmriprep"): 64,
        ("in", "file/out"): 73,
    }
    assert {pair: main([*(str(fresh / name) for name in pair), "all"]) for pair in statuses} == statuses
    assert run(fresh, "group") == 66
    assert not changed(before, snapshot(fresh))


def test_a_mistyped_target_is_refused_before_training(fresh):
    assert run(fresh, "all", "--target", "gruop") == 64
    assert not (fresh / "out").exists()


def test_a_dry_run_lists_the_runs_and_writes_nothing(fresh, capsys):
    (fresh / "settings.toml").write_text('task-id = "movie"\nparticipant_label = ["09"]\n')
    options = "--participant_label", "sub-01", "02", "--config", fresh / "settings.toml", "--dry-run"
    assert run(fresh, "all", *options) == 0
    printed = capsys.readouterr().out
    assert "2 runs of 2 participants" in printed
    assert "sub-02_task-movie  TR 2 s  stimulus task-movie" in printed
    assert not (fresh / "out").exists()


def test_the_saved_settings_can_be_given_back(study, capsys):
    assert run(study, "participant", "--config", next((study / "out/logs").glob("*.toml"))) == 0
    assert "Skipped 20 runs" in capsys.readouterr().err


def test_sigterm_is_handled_as_a_containers_first_process_needs():
    code = (
        "import click, time; from bids_manifold.cli import exit_status; "
        "wait = lambda: (print(flush=True), [time.sleep(0.1) for _ in range(600)]); "  # A long sleep may miss it.
        "exit_status(click.Command('wait', callback=wait), 'wait', [])"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert b"Terminated. Finished runs are kept" in process.communicate(timeout=30)[1]
    assert process.returncode == 143  # Without a handler it would be -15.


def test_a_program_that_calls_main_keeps_its_own_handling_of_sigterm():
    before = signal.getsignal(signal.SIGTERM)
    assert main(["--version"]) == 0
    assert signal.getsignal(signal.SIGTERM) is before
