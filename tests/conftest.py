import io
import shutil
from contextlib import contextmanager
from dataclasses import replace

import hypothesis
import pytest
import requests
from PIL import Image
from playwright.sync_api import sync_playwright
from support import SMALL_STUDY, run

from bids_manifold import workers
from bids_manifold.cortex import resampling
from bids_manifold.demo.simulation import write_regional_cohort
from bids_manifold.models.presets import PRESETS
from bids_manifold.reports import figures
from bids_manifold.reports.page import Picture

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
RENDER_FIGURES = {"blemishes", "brain", "ownership", "reports"}
# All other modules still build their figures, which checks them on unusual cohorts.
SKIP_FIGURES = {
    "browsing",
    "confounds",
    "demo",
    "dummy_scans",
    "group_options",
    "methods",
    "newcomers",
    "released",
    "speed",
    "steps",
    "study",
}
SKIP_FORKS = SKIP_FIGURES - {"demo"} | {
    "blemishes",
    "blocks",
    "clinical_study",
    "docs",
    "group_level",
    "movies",
    "naturalistic",
}
# A browser must be able to load this, or a page would take itself to be out of its folder.
BLANK_SVG = b'<svg xmlns="http://www.w3.org/2000/svg"/>'
UNPATCHED = [
    (figures, "saved", figures.saved),
    (figures, "_picture_of", figures._picture_of),
    (workers, "available_cores", workers.available_cores),
]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@contextmanager
def full_work():
    """Undo `less_work` for a while."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name, real in UNPATCHED:
            patch.setattr(module, name, real)
        yield


@pytest.fixture
def rendering():
    """`with rendering():` draws figures as `finished` did, for a test that compares them."""
    return full_work


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small cohort in `in`, and every level's outputs in `out`. Tests that change either use `study`."""
    folder = tmp_path_factory.mktemp("finished")
    write_regional_cohort(folder / "in", 10, SMALL_STUDY)
    with full_work():
        assert run(folder, "all", "--preset", "quick") == 0
    return folder


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "étude 1")


@pytest.fixture
def fresh(finished, tmp_path):
    """The cohort, without outputs."""
    shutil.copytree(finished / "in", tmp_path / "in")
    return tmp_path


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def brief_training(monkeypatch):
    """For tests of what is trained when, not of how well."""
    recipe = replace(PRESETS["quick"].context_recipe, epochs=1, steps_per_epoch=2)
    monkeypatch.setitem(PRESETS, "quick", replace(PRESETS["quick"], context_recipe=recipe, covariance_recipe=recipe))


@pytest.fixture(autouse=True)
def templateflow_home(tmp_path_factory, monkeypatch):
    """An empty cache, and no network to fill it from."""

    def offline(*_, **__):
        raise requests.ConnectionError

    home = tmp_path_factory.mktemp("templateflow")
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(home))
    monkeypatch.setattr(requests, "get", offline)
    resampling._weights.cache_clear()
    return home


@pytest.fixture(autouse=True, scope="module")
def less_work(request):
    """Figures and forks take half of a small group level's time, so only the modules about them pay for them."""
    subject = request.module.__name__.removeprefix("test_")
    Image.new("RGB", (1, 1)).save(png := io.BytesIO(), "png")
    with pytest.MonkeyPatch.context() as patch:
        if subject not in RENDER_FIGURES:
            patch.setattr(figures, "saved", lambda _, kind: png.getvalue() if kind == "png" else BLANK_SVG)
        if subject in SKIP_FIGURES:
            patch.setattr(figures, "_picture_of", lambda _, caption: Picture(png.getvalue(), caption, BLANK_SVG))
        if subject in SKIP_FORKS:
            patch.setattr(workers, "available_cores", lambda: 1)
        yield
