import itertools
import os
import re
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import read, run, source

from bids_manifold import load_model
from bids_manifold.errors import UsageError
from bids_manifold.models import device_check, training
from bids_manifold.models.dense import ScoreVAE
from bids_manifold.models.devices import largest_batch, read_ahead
from bids_manifold.models.store import Model
from bids_manifold.models.training import Recipe, fit, seeded
from bids_manifold.workflow.device import choose_device


@pytest.fixture
def card(monkeypatch):
    """A CUDA card that computes until it is given an error to raise. It notes whether it was made deterministic."""
    state, ones = SimpleNamespace(error=None, deterministic=False), torch.ones

    def kernel(*shape, device):
        if state.error:
            raise state.error
        return ones(*shape)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(torch, "ones", kernel)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda mode, **_: setattr(state, "deterministic", mode))
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(os, "environ", {})
    return state


def test_a_card_that_computes_is_taken_and_made_repeatable(card):
    assert choose_device("cpu") == torch.device("cpu")
    assert not card.deterministic
    assert choose_device("auto") == torch.device("cuda")
    assert card.deterministic
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32) == (True, False)
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"


def test_a_card_without_kernels_is_passed_over_unless_it_was_asked_for(card, caplog, capsys):
    card.error = RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging")
    cause_and_cure = r"no kernel image is available for execution on the device\).*V100.*TORCH=cuda12"
    assert choose_device("auto") == torch.device("cpu")
    assert re.search(f"takes the CPU.*{cause_and_cure}", caplog.text)
    assert not card.deterministic
    for name in ("cuda", "cuda:0"):
        with pytest.raises(UsageError, match=f"--device {name}: .*{cause_and_cure}"):
            choose_device(name)
    assert device_check.main("cuda") == 1
    assert re.search(cause_and_cure, capsys.readouterr().err)

    os.environ.update(TORCHELASTIC_RUN_ID="1", RANK="0", LOCAL_RANK="0", WORLD_SIZE="2")
    with pytest.raises(UsageError, match=cause_and_cure):
        choose_device("auto")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 5.56 GB, max allowed: 6.80 GB)."),
        RuntimeError("Invalid buffer size: 9.75 GB"),
    ],
)
def test_the_batch_is_halved_until_it_fits(error):
    def attempt(size, room=20):
        if size > room:
            raise error

    assert largest_batch(128, attempt) == 16
    with pytest.raises(type(error)):
        largest_batch(128, lambda size: attempt(size, 0))


def test_training_splits_its_batches_on_a_gpu_other_than_cuda():
    def refuse_large_batches(network, arguments):
        if len(arguments[0]) > 10:
            raise RuntimeError("MPS backend out of memory")

    # The meta device stands for Metal: it is neither the CPU nor CUDA.
    network, frames = torch.nn.Linear(4, 1, device="meta"), torch.empty(32, 4, device="meta")
    network.register_forward_pre_hook(refuse_large_batches)
    losses = training._Losses(network, frames, Recipe(1e-3, 32, 1), training.ALONE)
    assert [len(values) for _, values in losses.pieces(frames, torch.arange(32))] == [8, 8, 8, 8]


def test_another_error_is_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="size of tensor"):
        largest_batch(128, lambda size: torch.ones(size) + torch.ones(64))


@pytest.mark.parametrize("device", ["cpu", "mps"])
def test_only_cuda_reads_in_another_thread(device):
    reads = read_ahead(range(3), lambda item: threading.current_thread(), torch.device(device))
    assert [result() for _, result in reads] == [threading.current_thread()] * 3


def test_the_next_item_is_read_meanwhile_and_an_error_stays_with_its_item():
    started = [threading.Event() for _ in range(3)]

    def inverse(item):
        started[item].set()
        return 1 / (item - 1)

    reads = read_ahead(range(3), inverse, torch.device("cuda"))
    assert next(reads)[1]() == -1
    assert started[1].wait(10)
    with pytest.raises(ZeroDivisionError):
        next(reads)[1]()
    assert [(item, result()) for item, result in reads] == [(2, 1)]


@pytest.mark.parametrize("schedule", [{"final_rate": 0.1}, {"one_cycle": True, "keeps_last": True}])
def test_a_fit_that_is_stopped_ends_as_one_that_is_not(tmp_path, monkeypatch, schedule):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_SAVES", 0)

    def train(on_epoch, saved=None):
        with seeded(0):
            network, frames = ScoreVAE(20, 4, [8]), torch.randn(300, 20)
            curve = fit(network, frames[:200], frames[200:], Recipe(1e-3, 32, 6, **schedule), on_epoch, saved)
        return curve, network.encoder[0].weight.tolist()

    def stop():
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(stop, tmp_path / "state")
    epochs = []
    assert train(lambda: epochs.append(1), tmp_path / "state") == train(lambda: None)
    assert len(epochs) == 4


def test_two_processes_train_as_one_does(fresh, finished):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    options = "train --preset quick --stages frames --device cpu"
    command = [sys.executable, *torchrun.split(), "-m", "bids_manifold", fresh / "in", fresh / "out", *options.split()]
    subprocess.run(command, check=True, timeout=300)
    models = [Model.load(folder / "out/model") for folder in (fresh, finished)]
    shared, alone = (
        [list(each.values())[1:] for each in model.description.stages["frames"].primary.training["curve"][1:]]
        for model in models
    )
    np.testing.assert_allclose(shared, alone, rtol=1e-4)
    shared, alone = (model.network("frames", torch.device("cpu")).state_dict() for model in models)
    torch.testing.assert_close(shared, alone, atol=1e-4, rtol=0)
    assert len(list(fresh.glob("out/logs/*.log"))) == 1


def test_torchrun_is_refused_where_it_would_repeat_the_work(fresh, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert run(fresh, "all") == 64


def test_the_api_leaves_torch_as_it_found_it(finished, monkeypatch):
    def torch_globals():
        cudnn = torch.backends.cudnn
        flags = cudnn.deterministic, cudnn.allow_tf32, cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
        return *flags, torch.is_grad_enabled(), torch.get_num_threads(), torch.get_rng_state().tolist()

    gpu_seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", gpu_seeds.append)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    before, model, series = torch_globals(), load_model(finished / "out"), read(source(finished))
    model.decode(model.encode(series, tr=2))
    model.decode_context(model.embed(series, tr=2).context)
    assert torch_globals() == before
    assert gpu_seeds == []


@pytest.mark.parametrize("fault", ["imprecise", "unrepeatable"])
def test_the_device_check_fails_a_faulty_device_for_that_fault_alone(monkeypatch, capsys, fault):
    """The device cpu:1 stands for a GPU that gets its weights 1% wrong, or whose steps never come out the same."""
    move, step, steps = torch.nn.Module.to, torch.optim.Adam.step, itertools.count()

    def move_imprecisely(network, device):
        if device == torch.device("cpu:1"):
            for tensor in network.state_dict().values():
                if tensor.is_floating_point():
                    tensor *= 1.01
        return move(network, device)

    def step_unrepeatably(optimizer):
        step(optimizer)
        optimizer.param_groups[0]["params"][0].data += 1e-6 * next(steps)

    if fault == "imprecise":
        monkeypatch.setattr(torch.nn.Module, "to", move_imprecisely)
    else:
        for kind in (torch.optim.AdamW, torch.optim.Adam):
            monkeypatch.setattr(kind, "step", step_unrepeatably)
    checks = device_check.checks
    monkeypatch.setattr(device_check, "checks", lambda device, frames: checks(device, 1))
    assert device_check.main("cpu:1") == 1
    lines = capsys.readouterr().out.splitlines()
    words, count = ("difference from the CPU", 6) if fault == "imprecise" else ("difference between two fits", 5)
    failed = [line for line in lines if line.startswith("FAILED")]
    assert failed == [line for line in lines if words in line]
    assert len(failed) == count


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
def test_a_real_card_passes_the_device_check():
    assert device_check.main("cuda") == 0
