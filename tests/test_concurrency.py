"""Workers are forked safely, jobs take turns to train, and every library keeps to --nprocs."""

import json
import multiprocessing
import os
import subprocess
import sys
import threading

import pytest
from support import model_ids, run

from bids_manifold.errors import DataError, OutputError
from bids_manifold.jobs import available_cores, limited_threads
from bids_manifold.training.frame_encoder import FrameTrainer
from bids_manifold.training.trainer import Trainer
from bids_manifold.workers import in_a_fork, in_workers
from bids_manifold.workflow import lease
from bids_manifold.workflow.model_folder import _turn_to_train

forks = pytest.mark.skipif(sys.platform != "linux" or available_cores() < 2, reason="needs Linux and two cores")


@forks
def test_no_other_thread_is_alive_at_a_fork_on_a_terminal_or_under_the_lock(fresh, brief_training, monkeypatch, capsys):
    fork, seen = os.fork, []

    def recorded_fork():
        seen.append((threading.enumerate(), (fresh / "out/.bids_manifold.lock").exists()))
        return fork()

    monkeypatch.setattr(os, "fork", recorded_fork)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert run(fresh, "participant", "--preset", "quick", "--participant-label", "01", "--nprocs", 2) == 0
    assert "100%" in capsys.readouterr().err
    assert [threads for threads, _ in seen] == [[threading.main_thread()]] * len(seen)
    # A fork trains the frame encoder, workers may take over its core, and then two workers encode.
    assert [locked for _, locked in seen] == [True] * max(len(seen) - 2, 1) + [False] * 2


@forks
def test_both_stages_at_once_give_the_model_of_one_core(fresh, finished, capfd):
    assert run(fresh, "train", "--preset", "quick", "--nprocs", 1) == 0
    assert model_ids(fresh) == model_ids(finished)
    assert run(fresh, "train", "--preset", "quick", "--overwrite") == 0
    assert "finished earlier" not in capfd.readouterr().err


@forks
def test_a_bad_run_that_only_the_fork_reads_is_reported_once(fresh, brief_training, monkeypatch, capfd):
    def load(trainer, run):
        if run.name == trainer.sample.runs["train"][0].name:
            raise DataError("It is spoilt.")
        return Trainer.load(trainer, run)

    monkeypatch.setattr(FrameTrainer, "load", load)
    assert run(fresh, "train", "--preset", "quick") == DataError.status
    assert capfd.readouterr().err.count("It is spoilt.") == 1
    assert set(model_ids(fresh)) == {"frames", "context"}


@forks
def test_a_fork_and_its_parent_share_the_cores_until_one_has_finished():
    seen, may_end = multiprocessing.RawValue("i"), multiprocessing.get_context("fork").Event()

    def work():
        seen.value = available_cores()
        may_end.wait()

    with limited_threads(2), in_a_fork(work) as fork:
        assert available_cores() == 1
        may_end.set()
        fork.join()
        assert (seen.value, available_cores()) == (1, 2)


@forks
def test_a_program_with_another_thread_is_not_forked():
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    try:
        with in_workers(lambda _: os.getpid(), range(3)) as outcomes:
            assert [result() for _, result in outcomes] == [os.getpid()] * 3
    finally:
        done.set()
        thread.join()


def lock_keeper(output):
    command = [sys.executable, lease.__file__, output / ".bids_manifold.lock", output / "model"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("ending", ["the job ends", "its keeper is killed", "the model appears"])
def test_a_job_waits_for_the_one_that_trains(tmp_path, ending):
    with lock_keeper(tmp_path) as first:
        assert first.stdout.readline().strip() == lease.READY
        with lock_keeper(tmp_path) as second:
            assert second.stdout.readline().strip() == lease.WAITING
            if ending == "the job ends":
                first.stdin.close()
            elif ending == "its keeper is killed":
                first.kill()
                first.wait()
            else:
                (tmp_path / "model").mkdir()
            assert second.stdout.readline().strip() == lease.READY
            assert (tmp_path / ".bids_manifold.lock").exists()
    assert not (tmp_path / ".bids_manifold.lock").exists()


def test_a_lock_that_cannot_be_taken_is_an_error_with_its_cause(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Not a directory"), _turn_to_train(tmp_path / "file/out"):
        pass


@forks
@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"])
def test_the_users_allowance_counts_and_nprocs_overrides_only_omp_num_threads(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    with limited_threads(None):
        assert available_cores() == 1
    with limited_threads(2):
        assert available_cores() == (2 if variable == "OMP_NUM_THREADS" else 1)
    assert available_cores() == 1


@forks
def test_libraries_that_load_later_keep_to_nprocs_and_the_environment_is_untouched():
    code = """
import json, os, threadpoolctl
from bids_manifold.jobs import limited_threads

def threads():
    return sorted({library["num_threads"] for library in threadpoolctl.threadpool_info()})

before = dict(os.environ)
with limited_threads(1):
    seen = [os.environ == before, threads()]
    with limited_threads(2):
        import scipy.linalg
    seen.append(threads())
    import sklearn
    seen.append(threads())
    import torch
    seen += [threads(), torch.get_num_threads()]
print(json.dumps([*seen, min(threads()) > 1]))
"""
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=variables)
    assert json.loads(printed) == [True, [1], [1], [1], [1], 1, True]
