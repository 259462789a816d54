"""A published checkpoint that cannot be read gets the right cure."""

import pickle
import shlex
import sys

import pytest
import torch

from bids_manifold.errors import DataError
from bids_manifold.models.convolutional import ConvolutionalVAE
from bids_manifold.models.published import read_published

# Old versions of PyTorch knew an optimizer's parameters by their addresses.
ADDRESS = 140_033_401_952_848


def save_as_python_2(content, path):
    """Python 2.7 wrote integers of more than 32 bits as text."""
    torch.save(content, path, _use_new_zipfile_serialization=False)
    binary = pickle.dumps(ADDRESS, protocol=2)[2:-1]
    path.write_bytes(path.read_bytes().replace(binary, b"I%d\n" % ADDRESS, 1))


def test_the_advice_for_a_checkpoint_of_python_2_gives_its_weights(tmp_path, monkeypatch):
    weights, path = dict(ConvolutionalVAE(10, 2).named_parameters()), tmp_path / "old checkpoint.pth.tar"
    save_as_python_2({"optimizer": {"state": {ADDRESS: {}}}, "state_dict": weights, "epoch": 99}, path)
    with pytest.raises(DataError, match=r"before PyTorch 1\.6.*only if you trust") as refusal:
        read_published(path, 10)
    assert "Download" not in str(refusal.value)

    code, argument = shlex.split(str(refusal.value).partition("python -c ")[2])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["-c", argument])
    exec(code, {})
    converted = dict(read_published(tmp_path / "weights.pt", 10).named_parameters())
    torch.testing.assert_close(converted, weights, rtol=0, atol=0)


def test_only_a_broken_download_is_to_be_repeated(tmp_path):
    path = tmp_path / "checkpoint.pth.tar"
    torch.save({"state_dict": {"other.weight": torch.ones(1000)}}, path)
    with pytest.raises(DataError, match=r"the layers of the published network\.$"):
        read_published(path, 10)
    for content in (path.read_bytes()[:-2000], b"<!DOCTYPE html>", b""):
        path.write_bytes(content)
        with pytest.raises(DataError, match="Download it again"):
            read_published(path, 10)
