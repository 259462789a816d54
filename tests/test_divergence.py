"""Training that diverges says so."""

import json
from dataclasses import replace

import pytest
import torch
from support import run

from bids_manifold.group.report.model import model_section
from bids_manifold.models.description import Description
from bids_manifold.models.presets import PRESETS
from bids_manifold.models.training import Recipe, fit

FEW = ("--preset", "quick", "--participant-label", "01", "02", "--nprocs", 1)


class Spoilt(torch.nn.Module):
    """Its loss falls, until it is multiplied by `factor`."""

    def __init__(self):
        super().__init__()
        self.weight, self.factor = torch.nn.Parameter(torch.zeros(())), 1.0

    def forward(self, values):
        return self.factor * (values - self.weight) ** 2


@pytest.mark.parametrize(("factor", "diverged"), [(1, None), (float("nan"), 3), (1e9, 4)])
def test_the_curve_records_a_divergence_and_the_best_weights_stay(factor, diverged):
    network, factors = Spoilt(), iter([1, factor, factor, factor])
    curve = fit(
        network, torch.ones(8), torch.ones(8), Recipe(0.1, 8, 4), lambda: setattr(network, "factor", next(factors))
    )
    assert json.loads(json.dumps(curve, allow_nan=False))[-1].get("diverged") == diverged
    assert network.weight.item() == pytest.approx(0.2 if diverged else 0.4, abs=0.02)


def test_a_frame_encoder_falls_back_on_its_closed_form_with_a_warning(fresh, monkeypatch):
    budget = PRESETS["quick"].frames["regions"]
    monkeypatch.setitem(PRESETS["quick"].frames, "regions", replace(budget, recipe=Recipe(1e30, 8, 2, 3)))
    assert run(fresh, "train", "--stages", "frames", *FEW) == 0
    assert "WARNING The training of the frame encoder diverged" in next(fresh.glob("out/logs/*.log")).read_text()
    (warning,) = model_section(Description.read(fresh / "out/model")).warnings
    assert "diverged by epoch 1, so it is the closed form alone" in warning


def test_a_fit_that_learnt_nothing_is_no_model(fresh, monkeypatch, capsys):
    monkeypatch.setitem(PRESETS, "quick", replace(PRESETS["quick"], covariance_recipe=Recipe(1e30, 8, 2, 3)))
    assert run(fresh, "train", "--stages", "context", "--context-seeds", 1, *FEW) == 65
    assert "before it had learnt anything" in capsys.readouterr().err
    assert not (fresh / "out/model").exists()


def test_the_report_warns_of_any_fit_and_of_no_sound_one(finished):
    model = Description.read(finished / "out/model")
    assert not model_section(model).warnings
    name, last = list(model.stages["context"].fits.items())[-1]
    last.training["curve"][-1]["diverged"] = 5
    (warning,) = model_section(model).warnings
    assert f"({name}) diverged by epoch 5" in warning
