"""A reader moves between the group's report and the participants', by mouse, by keyboard and with Back."""

import base64
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import PLOT, group, read, run, save, settled, source

from bids_manifold.cortex.templates import CORTEX_VERTICES
from bids_manifold.group.steps.clusters.report import embedding_picture
from bids_manifold.reports import figures
from bids_manifold.reports.cortex import cortex_figure
from bids_manifold.reports.thinning import thinned

SITE = "<img src=x onerror=alert(1)>"
POINTS = "#explorer-plot .scatterlayer .point"


@pytest.fixture(scope="module")
def browsed(finished, tmp_path_factory):
    """Outputs in which sub-07 moves most, by the participants table, and sub-04 lacks three regions in one run."""
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("browsed") / "étude #1")
    people = read(folder / "in/participants.tsv")
    motion = [0.101, 0.102, 0.103, 0.104, 0.105, 0.106, 0.907, 0.108, 0.109, 0.111]
    save(people.assign(mean_fd=motion, site=[SITE, "north"] * 5, secret="hidden"), folder / "in/participants.tsv")
    save(read(source(folder, "04")).assign(ROI3=0, ROI4=0, ROI9=0), source(folder, "04"))
    assert run(folder, "participant", "--participant-label", "04") == 0
    for name in ("group", ".steps"):
        shutil.rmtree(folder / "out" / name)
    (folder / "out/group.html").unlink()
    assert run(folder, "group", "--analyses", "explorer") == 0
    options = "--analysis-label", "a+b", "--exclude-participant", "07", "--where", "mean_fd>0.1015", "--target", "site"
    assert run(folder, "group", "--stages", "context", "--analyses", "explorer", *options) == 0
    return folder


@pytest.fixture
def page(browser):
    """A tab in which no script may throw, and no label may run."""
    page, troubles = browser.new_page(), []
    page.set_default_timeout(15_000)
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert troubles == []


def visit(page, folder, name):
    page.goto((folder / "out" / name).as_uri())
    settled(page)


def go_back(page):
    page.go_back()
    settled(page)


def runs_table(page):
    return page.locator("table", has=page.get_by_role("button", name="minutes kept"))


def column(table, heading):
    number = table.locator("th").all_text_contents().index(heading) + 1
    return table.locator(f"td:nth-child({number})").all_text_contents()


def centre_of(page, locator):
    """Plotly listens on a layer above its points, so they are reached by their place."""
    page.locator("#explorer-plot").scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_a_point(page):
    """Click on a point, and return the participant that its tooltip names."""
    place = centre_of(page, page.locator(POINTS).last)
    page.mouse.move(*place)
    participant = re.match(r"sub-\d+", page.locator("#explorer-plot .hovertext").text_content())[0]
    page.mouse.click(*place)
    return participant


def explorer_state(page):
    menus = [page.input_value(f"#explorer-{name}") for name in ("view", "x", "y", "colour", "time")]
    titles = [page.text_content(f"#explorer-plot .{axis}title") for axis in "xy"]
    legend = page.locator("#explorer-plot .legendtext").all_text_contents()
    return menus, titles, legend, page.locator(POINTS).count()


def hide(page, name):
    shown = page.locator(POINTS).count()
    page.locator("#explorer-plot .traces", has_text=name).locator(".legendtoggle").click()
    expect(page.locator(POINTS)).not_to_have_count(shown)


def test_a_point_leads_to_its_report_and_back_finds_the_explorer_as_it_was(page, browsed):
    visit(page, browsed, "group.html")
    page.select_option("#explorer-x", "c2")
    page.select_option("#explorer-y", "c1")
    page.select_option("#explorer-colour", "site")
    page.fill("#explorer-time", "100")
    hide(page, SITE)
    before = explorer_state(page)
    assert before[:3] == (["Context embedding", "c2", "c1", "site", "100"], ["c2", "c1"], [SITE, "north"])

    participant = click_a_point(page)
    page.wait_for_url(f"**/{participant}.html")
    go_back(page)
    assert explorer_state(page) == before
    assert page.text_content("#explorer-point").startswith(participant)

    page.select_option("#explorer-view", "Mean of task-movie")
    page.fill("#explorer-time", "120")
    before = explorer_state(page)
    visit(page, browsed, "sub-01.html")
    go_back(page)
    assert explorer_state(page) == before
    assert before[1] == ["PC1", "PC2"]


def test_the_keyboard_visits_every_run_from_the_outside_in_and_opens_its_report(page, browsed):
    visit(page, browsed, "group.html")
    x, y, labels = (
        np.concatenate(page.evaluate(f"{PLOT}.data.map((trace) => trace.{name})")) for name in ("x", "y", "hovertext")
    )
    furthest = labels[((x - x.mean()) ** 2 / x.var() + (y - y.mean()) ** 2 / y.var()).argmax()]
    page.focus("#explorer-time")
    page.keyboard.press("Tab")
    visited = []
    for _ in range(20):
        page.keyboard.press("ArrowRight")
        visited.append(page.text_content("#explorer-point"))
    assert visited[0].startswith(furthest.replace("<br>", ", "))
    assert {text.partition(",")[0] for text in visited} == set(group(browsed, "runs")["run"])
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/{visited[-2].partition('_')[0]}.html")


def test_a_hidden_level_stays_with_its_colouring_and_a_cluster_keeps_its_colour(page, browsed, rendering):
    visit(page, browsed, "group.html")
    everything = page.locator(POINTS).count()
    hide(page, "control")
    page.select_option("#explorer-colour", "cluster")
    assert page.locator(POINTS).count() == everything
    colours = page.evaluate(f"{PLOT}.data.map((trace) => [trace.name, trace.marker.color])")
    windows = pd.DataFrame({"participant_id": "sub-01", "level": "control", "cluster": [1, 2, 3]})
    with rendering():
        drawn = embedding_picture(windows, figures.Plane(np.eye(6, 2), ("c1", "c2"))).svg.decode()
    rings = re.findall(r"(?s)stroke: (#\w+); stroke-width: 2;.*?>(\d)<", drawn)
    assert colours == [[number, colour] for colour, number in rings]
    assert len({colour for _, colour in colours}) == 3


def test_a_page_that_is_alone_opens_no_report(page, browsed, tmp_path):
    page.goto(shutil.copy(browsed / "out/group.html", tmp_path / "group.html").as_uri())
    expect(settled(page).locator("html")).to_have_attribute("data-alone", "true")
    click_a_point(page)
    page.press("#explorer-plot", "Home")
    page.press("#explorer-plot", "Enter")
    assert page.text_content("#explorer-point").startswith("sub-")
    assert page.locator("#explorer-point a").count() == 0
    assert page.url.endswith("group.html")


def test_the_runs_table_puts_the_worst_first_and_keeps_its_sort_after_back(page, browsed):
    visit(page, browsed, "group.html")
    table = runs_table(page)
    assert column(table, "flags")[:4] == ["motion", "motion", "missing signal", ""]
    people = read(browsed / "in/participants.tsv").set_index("participant_id")
    owners = [name.partition("_")[0] for name in column(table, "run")]
    for name in ("group", "site"):
        assert column(table, name) == people.loc[owners, name].tolist()
    assert "secret" not in table.locator("th").all_text_contents()

    table.get_by_role("button", name="mean FD").press("Enter")
    assert column(table, "mean FD (mm)")[:3] == ["0.907", "0.907", "0.111"]
    table.get_by_role("button", name="mean FD").press("Space")
    order = column(table, "run")
    table.get_by_role("link").first.click()
    page.wait_for_url("**/sub-01.html")
    go_back(page)
    assert column(table, "run") == order
    expect(table.locator("th[aria-sort=ascending]")).to_have_text("mean FD (mm)")


def test_a_participants_report_gives_its_flags_motion_and_empty_regions(page, browsed):
    visit(page, browsed, "sub-07.html")
    expect(page.locator("#standing .warning").first).to_have_text("sub-07_task-movie is flagged for: motion.")
    assert column(page.locator("#standing table"), "mean FD (mm)") == ["0.907median 0.105\n9 of 9 better"] * 2
    visit(page, browsed, "sub-04.html")
    assert "sub-04_task-rest has no signal in 3 regions: ROI3, ROI4, ROI9." in page.inner_text("body")
    back = page.get_by_role("link", name="Group report")
    expect(back).to_have_attribute("href", "group.html")
    assert "sub-07" not in page.content()


def test_a_labelled_analysis_gives_its_own_standing_and_way_back(page, browsed):
    visit(page, browsed, "group-a+b.html")
    assert "group" not in runs_table(page).locator("th").all_text_contents()
    address = runs_table(page).get_by_role("link", name="sub-02").first.evaluate("(link) => link.href")
    page.press("#explorer-plot", "Home")
    page.press("#explorer-plot", "Enter")
    expect(page.locator("#standing")).to_contain_text("of 7 better")
    assert (browsed / "out/group-a+b.html").as_uri() == page.locator("#way-back a").evaluate("(link) => link.href")
    page.goto(address.replace("sub-02", "sub-01"))
    expect(page.locator("#standing")).to_contain_text("left sub-01_task-rest out of every analysis (not within --where")
    assert page.locator("#standing table").count() == 0


def test_a_report_claims_no_standing_when_alone_or_after_its_run_has_changed(page, browsed, tmp_path):
    shutil.copytree(browsed / "in", tmp_path / "in")
    save(read(source(tmp_path, "07"))[::-1], source(tmp_path, "07"))
    assert run(tmp_path, "participant", "--model", browsed / "out/model", "--participant-label", "07") == 0
    visit(page, tmp_path, "sub-07.html")
    assert "once the group level has run" in page.inner_text("#standing")
    assert page.locator("a:not([href^='#'])").count() == 0

    shutil.copytree(browsed / "out/group", tmp_path / "out/group")
    page.reload()
    expect(page.locator("#standing")).to_contain_text("other results than this page has for sub-07_task-rest.")
    assert column(page.locator("#standing table"), "run") == ["sub-07_task-movie"]


def test_thinning_keeps_the_outliers_of_every_plane_and_every_run():
    rng = np.random.default_rng(1)
    points = rng.standard_normal((50_000, 4)) * [100, 1, 1, 0] + 7
    owners = np.append(rng.integers(100, size=49_990), range(100, 110))
    drawn = thinned(points, 1000, owners)
    assert len(set(drawn)) == 1000
    assert set(owners[drawn]) == set(range(110))
    for axes in ([0, 1, 2], [1, 2], [2]):
        distances = np.linalg.norm(points[:, axes] - 7, axis=1)
        assert set(distances.argsort()[-10:]) <= set(drawn)
    assert np.median(np.abs(points[drawn, 1] - 7)) < 1


def test_a_saved_cortex_has_300_dots_an_inch_of_its_own(rendering):
    values = np.random.default_rng(0).standard_normal(CORTEX_VERTICES)
    with rendering():
        svg = figures.pictured("")(cortex_figure)({"noise": values}, "SD").svg.decode()
    content, points_a_pixel = re.search(r'base64,\s*([^"]*)"[^>]*matrix\(([\d.]+)', svg).groups()
    assert 72 / float(points_a_pixel) >= 300
    # An image that had only been enlarged would change colour at a few columns, the same in every row.
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(content))))
    assert (pixels[:, 1:] != pixels[:, :-1]).any(axis=(0, 2)).mean() > 0.9
