import json
import os
import shutil
import subprocess
import sys

import pytest
from support import run, source, tables

from bids_manifold import slurm

# Runs an array at once, which keeps the order that the dependencies ask for.
SBATCH = """
import json, os, subprocess, sys
options = dict(each[2:].partition("=")[::2] for each in sys.argv[1:-1])
if options.get("partition") == "absent" and "group" in options["job-name"]:
    sys.exit("sbatch: error: invalid partition specified")
with open(os.environ["CALLS"], "a+") as calls:
    print(json.dumps(options), file=calls)
    calls.seek(0)
    cluster = options.get("clusters", "").split(",")[-1]
    print(f"{len(calls.readlines())};{cluster}".rstrip(";"))
for task in map(str, range(int(options["array"].partition("-")[2]) + 1) if "hold" not in options else ()):
    with open(os.path.join(options["chdir"], options["output"].replace("%a", task)), "w") as log:
        subprocess.run(["sh", sys.argv[-1]], env=os.environ | {"SLURM_ARRAY_TASK_ID": task}, stdout=log, stderr=log)
"""


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Stand-ins for SLURM's commands. Gives the options of each sbatch since it was last called."""
    folder, calls, seen = tmp_path / "bin", tmp_path / "calls", []
    folder.mkdir()
    calls.touch()
    scripts = {
        "sbatch": f"#!{sys.executable}{SBATCH}",
        "squeue": '#!/bin/sh\necho $@ >> "$0.log"',
        "apptainer": "#!/bin/sh\necho $@\nenv | grep ^APPTAINERENV_ | sort",
        "scancel": '#!/bin/sh\necho $@ >> "$0.log"',
    }
    for name, text in scripts.items():
        (folder / name).write_text(text + "\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CALLS", str(calls))

    def new():
        lines = calls.read_text().splitlines()[len(seen) :]
        seen.extend(lines)
        return {job.pop("job-name").removeprefix("bids_manifold-"): job for job in map(json.loads, lines)}

    return new


def test_a_failed_task_is_reported_and_only_it_is_submitted_again(study, finished, submitted, capsys):
    good = source(study, "02", "movie").read_bytes()
    source(study, "02", "movie").write_text("ROI01\n1\n")
    (study / "out/sub-05.html").unlink()
    shutil.rmtree(study / "out/sub-02")
    assert run(study, "participant", "--executor", "slurm") == 65
    assert "Task 0 of participant ended with status 65" in capsys.readouterr().err
    assert submitted()["participant"]["array"] == "0-1"

    source(study, "02", "movie").write_bytes(good)
    assert run(study, "participant", "--executor", "slurm") == 0
    assert submitted()["participant"]["array"] == "0-0"
    assert run(study, "participant", "--executor", "slurm") == 0
    assert not submitted()
    assert tables(study / "out") == tables(finished / "out")


def test_the_levels_wait_for_each_other_and_get_their_resources(fresh, submitted, templateflow_home):
    (fresh / "my image.sif").touch()
    options = "--slurm-gpus 1 --slurm-mem 8G --slurm-tasks 4 --nprocs 3 --slurm-option hold account=lab --search"
    options += " --context-model dsvae_gru"
    assert (
        run(
            fresh,
            "all",
            "--executor",
            "slurm",
            "--slurm-detach",
            "--container",
            fresh / "my image.sif",
            *options.split(),
        )
        == 0
    )
    jobs = submitted()
    assert {name: (job["array"], job.get("dependency"), job.get("gres")) for name, job in jobs.items()} == {
        "fits": ("0-3", None, "gpu:1"),
        "train": ("0-0", "afterany:1", "gpu:1"),
        "participant": ("0-3", "afterany:2", "gpu:1"),
        "group": ("0-0", "afterany:3", None),
    }
    assert {(job["mem"], job["cpus-per-task"], job["account"]) for job in jobs.values()} == {("8G", "3", "lab")}
    mounts = f"{fresh}/in:{fresh}/in:ro,{fresh}/out,{templateflow_home}"
    script = next(fresh.glob("out/logs/*/participant-1.sh"))
    assert f"--nv --bind {mounts} '{fresh}/my image.sif'" in script.read_text()
    assert '"02",\n    "06",\n    "10"' in script.with_suffix(".toml").read_text()


def test_tasks_that_never_ran_fail_the_command(fresh, submitted, capsys):
    assert run(fresh, "train", "--executor", "slurm", "--slurm-option", "hold") == 1
    assert "was killed, perhaps for its time or memory" in capsys.readouterr().err


def test_a_refused_job_cancels_those_before_it(fresh, submitted, capsys):
    assert run(fresh, "all", "--executor", "slurm", "--slurm-option", "hold", "--slurm-partition", "absent") == 64
    assert "invalid partition" in capsys.readouterr().err
    assert (fresh / "bin/scancel.log").read_text() == "1 2\n"


def test_jobs_are_chained_awaited_and_cancelled_on_the_cluster_that_took_the_first(fresh, submitted):
    options = "--executor", "slurm", "--slurm-option", "hold", "clusters=dawn,dusk"
    assert run(fresh, "all", *options) == 1
    assert [job["clusters"] for job in submitted().values()] == ["dawn,dusk", "dusk", "dusk"]
    queries = (fresh / "bin/squeue.log").read_text().splitlines()
    assert queries == [f"--clusters=dusk --noheader --format=%i --jobs={number}" for number in (1, 2, 3)]

    assert run(fresh, "all", *options, "--slurm-partition", "absent") == 64
    assert (fresh / "bin/scancel.log").read_text() == "--clusters=dusk 4 5\n"


def test_a_clusters_heading_is_not_taken_for_a_task(tmp_path, monkeypatch):
    answers = ["CLUSTER: hpc42\n42_[1-3]\n", "CLUSTER: hpc42\n42_3\n", "CLUSTER: hpc42\n"]
    monkeypatch.setattr(slurm, "_call", lambda *command: subprocess.CompletedProcess(command, 0, answers.pop(0), ""))
    monkeypatch.setattr(slurm.time, "sleep", lambda seconds: None)
    slurm.wait(slurm.Job("train", tmp_path, 4, "42", "hpc42"))
    assert answers == []


@pytest.mark.parametrize("cards", ["2,3", "", None])
def test_a_container_gets_the_cards_of_its_task_and_the_users_templates(fresh, submitted, monkeypatch, cards):
    (fresh / "image.sif").touch()
    (fresh / "my templates").mkdir()
    monkeypatch.chdir(fresh)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", "my templates")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")  # The login node's value must not reach the task.
    options = "--executor slurm --slurm-detach --slurm-option hold --slurm-gpus 1 --container image.sif"
    assert run(fresh, "train", *options.split()) == 0

    on_node = {"PATH": os.environ["PATH"]} | ({} if cards is None else {"CUDA_VISIBLE_DEVICES": cards})
    script = next(fresh.glob("out/logs/*/train-0.sh"))
    arguments, *passed = subprocess.check_output(["sh", script], env=on_node, text=True).splitlines()
    assert f",{fresh}/my templates {fresh}/image.sif" in arguments
    expected = [] if cards is None else [f"APPTAINERENV_CUDA_VISIBLE_DEVICES={cards}"]
    assert passed == [*expected, f"APPTAINERENV_TEMPLATEFLOW_HOME={fresh}/my templates"]


@pytest.mark.parametrize("home", ["", "absent"])
def test_a_container_keeps_its_templates_if_the_user_has_none(fresh, submitted, monkeypatch, capsys, home):
    (fresh / "image.sif").touch()
    monkeypatch.chdir(fresh)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", home)
    assert run(fresh, "train", "--executor", "slurm", "--container", "image.sif") == 0
    printed = next(fresh.glob("out/logs/*/train-0.log")).read_text()
    assert f"in:ro,{fresh}/out {fresh}/image.sif" in printed
    assert "TEMPLATEFLOW_HOME" not in printed
    assert ("use the image's templates" in capsys.readouterr().err) == bool(home)


@pytest.mark.parametrize("executor", ["", "--executor local"])
@pytest.mark.parametrize("option", ["--slurm-mem 8G", "--slurm-detach", "--container image.sif"])
def test_a_slurm_option_is_not_ignored_in_a_local_run(tmp_path, capsys, executor, option):
    assert run(tmp_path, "all", *executor.split(), *option.split()) == 64
    assert f"{option.split()[0]} is for jobs that are submitted. Add --executor slurm" in capsys.readouterr().err


def test_a_typed_executor_overrides_the_slurm_settings_of_a_file(fresh, capsys):
    (fresh / "settings.toml").write_text('executor = "slurm"\nslurm-mem = "8G"\n')
    options = "--config", fresh / "settings.toml", "--executor", "local", "--dry-run"
    assert run(fresh, "all", *options) == 0
    assert "settings.toml are not used" in capsys.readouterr().err
    assert run(fresh, "all", *options, "--slurm-time", "1:00:00") == 64
