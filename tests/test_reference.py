"""The Python reference covers every public name and parameter, and its examples run."""

import doctest
import runpy
from pathlib import Path

import numpy as np
from support import save

import bids_manifold

DOCS = Path(__file__).parents[1] / "docs"
GENERATE = runpy.run_path(DOCS / "generate.py")
CALLS = dict(GENERATE["public_calls"]())


def test_every_public_name_documents_its_parameters_and_has_an_example():
    assert {*bids_manifold.__all__, "FrameEncoder.transform", "Trajectories.decoding", "Compared.plot"} <= set(CALLS)
    for name, public in CALLS.items():
        sections = GENERATE["sections"](public)
        entries = GENERATE["entries"](sections.get("Parameters", ""))
        documented = [parameter.lstrip("*") for names, _, _ in entries for parameter in names]
        assert documented == [parameter.name for parameter in GENERATE["arguments"](name, public)], name
        assert ">>> " in sections.get("Examples", ""), name


def test_the_examples_give_what_they_show(finished, tmp_path, monkeypatch, brief_training):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").symlink_to(finished / "out")
    regions = bids_manifold.load_model("out").regions
    points = np.random.default_rng(0).uniform(-40, 40, (3, len(regions)))
    save({"name": regions, **dict(zip("xyz", points, strict=True))}, tmp_path / "coordinates.tsv")
    text = (DOCS / "reference.md").read_text().replace("```", "")
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "reference", None, 0))
    assert outcome.failed == 0 and outcome.attempted > len(CALLS)
