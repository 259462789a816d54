import html
import re
import shutil
import xml.etree.ElementTree as ElementTree

import numpy as np
import pandas as pd
import pytest
from support import PLOT, group, read, run, save, settled, source

from bids_manifold.group.report.data import data_section
from bids_manifold.group.report.flags import with_flags
from bids_manifold.group.steps.clusters.report import _motion_warnings
from bids_manifold.reports.page import Section, render

LABEL = '</script><script>alert("$x$")'
CLIP = "<b>$\\x$ & 'é'"


@pytest.fixture(scope="module")
def odd(finished, tmp_path_factory):
    """Outputs whose labels look like markup, with one run that stands out."""
    folder = shutil.copytree(finished, tmp_path_factory.mktemp("odd") / "study")
    people = read(folder / "in/participants.tsv").replace("patient", LABEL)
    private = {"Full name": list("abcdefghij"), "birth_date": range(19900101, 19900111), "hiv": [0, 1] * 5}
    save(people.assign(**{"<i>age": range(20, 30)}, **private), folder / "in/participants.tsv")
    save(read(folder / "in/task-movie_events.tsv").replace("market", CLIP), folder / "in/task-movie_events.tsv")
    table = read(source(folder, "04", "movie"))
    table[50:80] = np.nan
    save(table, source(folder, "04", "movie"))
    assert run(folder, "all", "--band", 0.01, 0.1, "--min-minutes", 2, "--covariates", "<i>age") == 0
    return folder


@pytest.fixture
def opened(browser, odd, tmp_path):
    """Opens a report away from its folder, as if emailed. It must complain of nothing and fetch nothing."""
    page, troubles = browser.new_page(), []

    def note(text, address):
        # The page looks for one of its folder's pictures, to find out whether it is alone, and for its standing.
        if not re.fullmatch(r"file:.*(\.svg|\.png|/standing\.js)|blob:.*", address):
            troubles.append(text)

    page.on("console", lambda message: message.type == "error" and note(message.text, message.location["url"]))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or note(request.url, request.url))

    def open_report(name, in_folder=False):
        page.goto((odd / "out" / name if in_folder else shutil.copy(odd / "out" / name, tmp_path / name)).as_uri())
        return settled(page)

    yield open_report
    page.close()
    assert troubles == []


@pytest.mark.parametrize(("name", "figures"), [("group.html", 20), ("sub-04.html", 2)])
def test_every_figure_is_drawn_and_a_phone_need_not_scroll_sideways(opened, name, figures):
    page = opened(name)
    widths = page.evaluate("[...document.images].map((image) => image.naturalWidth)")
    assert len(widths) >= figures
    assert min(widths) > 900
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")


def test_the_findings_come_first_with_what_undermines_them(opened, odd):
    page = opened("group.html")
    assert page.locator("h2").all_inner_texts()[:3] == ["Findings", "Data and models", "Groups, tasks and scores"]
    assert page.locator("#findings h3").first.inner_text() == "What goes with group?"
    text, row = page.inner_text("#findings"), group(odd, "classification").iloc[0]
    assert f"AUC {row['auc_adjusted']:.2f}, 95% interval {row['ci_low']:.2f} to {row['ci_high']:.2f}" in text
    assert LABEL in text
    assert "With 10 participants" in page.inner_text("#findings .warning")


@pytest.mark.parametrize(
    ("title", "kind", "rows", "figure"),
    [
        ("Reconstruction", "reconstruction", "model == 'null'", "{r2:.3g}"),
        ("Dimensionality", "dimensionality", "kind == 'average'", "{n_components:.1f} components"),
        ("Consistency", "consistency", "component == 1", "{stimulus}: r = {r:.2f}"),
        ("Speed in clips", "tests", "test == 'repeated-measures ANOVA'", "p = {p:.3f}"),
        ("Transitions", "transitions", "group_speed_z == group_speed_z.max()", "at {lag} s, {group_speed_z:.1f} SD"),
        ("Test-retest", "retest", "component == 1", "time course at {r_dynamics:.2f}"),
        ("Overlap", "overlap", "index == 0", "{overlap:.2f} against a null of {null_mean:.2f}"),
        ("Decoding", "tests", "analysis == 'decoding'", "p = {p:.3f}"),
        ("Identification", "identification", "index >= 0", "{accuracy:.0%}"),
        ("Classification", "classification", "p > 0", "AUC {auc_adjusted:.2f}, 95% interval {ci_low:.2f}"),
        ("Reliability", "reliability", "index == 0", "is {r2_weighted:.2f} for the states"),
        ("Geometry", "geometry", "index == 0", "{distance_r2:.0%}"),
        ("Clusters", "clusters", "cluster == cluster.max()", "{cluster:.0f} clusters"),
    ],
)
def test_a_section_states_what_its_table_holds(finished, title, kind, rows, figure):
    page = (finished / "out/group.html").read_text()
    (section,) = re.findall(rf"(?s)<h3>{title}</h3>(.*?)</section>", page)
    text = html.unescape(re.sub(r"<[^>]*>", "", section))
    expected = [figure.format(**row) for row in group(finished, kind).query(rows).to_dict("records")]
    assert expected
    assert [words for words in expected if words not in text] == []
    assert f"desc-{kind}_stats.tsv" in text
    assert "<img" in section


def test_an_option_is_set_as_code_and_the_text_around_it_stays_text():
    page = render("", [Section(["<b>a--b</b> needs --source-dir."])])
    assert "<p>&lt;b&gt;a--b&lt;/b&gt; needs <code>--source-dir</code>.</p>" in page


def test_the_quality_table_flags_links_and_sorts(opened):
    table = opened("group.html", in_folder=True).locator("#section-1 table").first
    assert table.locator("tr.flagged td:nth-child(-n+2)").all_inner_texts() == ["sub-04_task-movie", "censoring"]
    assert table.locator("tr.flagged a").get_attribute("href") == "sub-04.html"
    for expected in (["4", "5"], ["5", "5"]):
        table.get_by_text("minutes kept").click()
        assert table.locator("td:nth-child(6)").all_inner_texts()[:2] == expected


def test_the_explorer_colours_hovers_and_moves_through_time(opened):
    page = opened("group.html")
    points = page.locator("#explorer-plot .scatterlayer .point")
    assert page.locator("#explorer-plot .legendtext").all_text_contents() == [LABEL, "control"]
    colours = page.locator("#explorer-colour option").all_inner_texts()
    assert {"group", "site", "task", "<i>age", "cluster", "time (s)"} <= set(colours)
    assert not {"Full name", "birth_date", "hiv"} & set(colours)

    page.select_option("#explorer-colour", label="<i>age")
    assert page.locator("#explorer-plot .cbtitle").text_content() == "<i>age"
    points.last.hover(force=True)
    assert "sub-" in page.locator("#explorer-plot .hovertext").text_content()

    page.select_option("#explorer-view", label="Mean of task-movie")
    assert points.count() == 150
    page.fill("#explorer-time", "120")
    assert points.count() == 15
    assert all("&lt;b&gt;" in text for text in page.evaluate(f"{PLOT}.data.at(-1).hovertext"))


def test_every_figure_and_table_that_is_linked_is_there_and_keeps_labels_as_text(opened, odd):
    page = opened("group.html", in_folder=True)
    targets = {link.get_attribute("href") for link in page.locator("a:not([href^='#'])").all()}
    assert {"sub-01.html", "group/desc-classification_stats.tsv"} <= targets
    assert all((odd / "out" / target).is_file() for target in targets)
    figures = list(odd.glob("out/group/figures/*.svg"))
    assert len(figures) == page.locator("img").count()
    texts = {text for path in figures for text in ElementTree.parse(path).getroot().itertext()}
    assert {LABEL, CLIP} <= texts
    assert set(group(odd, "predictions").query("target == 'group'")["score_for"]) == {LABEL}


def saved(page, button):
    with page.expect_download() as download:
        button.dispatch_event("click")
    return download.value.suggested_filename, download.value.path()


def test_a_page_that_is_mailed_alone_gives_its_figures_and_tables_and_has_no_dead_link(opened, odd):
    page = opened("group.html")
    page.wait_for_selector("html[data-alone=true]")
    assert page.locator("a[href]:not([href^='#'])").count() == 0
    assert page.evaluate("[...document.links].every((link) => document.querySelector(link.hash))")
    assert page.locator("figure:not(:has(button.save))").count() == 0

    section = page.locator("section", has=page.get_by_role("heading", name="Classification", exact=True))
    name, path = saved(page, section.get_by_text("Save as SVG").first)
    assert path.read_bytes() == (odd / "out/group/figures" / name).read_bytes()
    table = read(saved(page, section.get_by_text("Save the table").first)[1])
    assert table["participant_auc"].tolist() == group(odd, "classification")["participant_auc"].round(3).tolist()
    assert (
        saved(page, page.get_by_text("Save methods.bib"))[1].read_text() == (odd / "out/group/methods.bib").read_text()
    )


def test_the_contents_stay_in_view_and_follow_the_reader(opened):
    page = opened("group.html")
    page.locator("nav").get_by_text("Clusters").click()
    page.wait_for_selector("nav a[aria-current]:text-is('Clusters')")
    assert page.evaluate("scrollY") > 5000
    assert page.locator("nav").bounding_box()["y"] == 0


def test_on_paper_nothing_is_folded_clipped_or_cut(opened):
    page = opened("group.html")
    page.wait_for_selector("#explorer-plot .point")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    width, height = (round((millimetres - 28) / 25.4 * 96) for millimetres in (210, 297))
    page.set_viewport_size({"width": width, "height": height})
    assert page.locator("details:not([open])").count() == 0
    faults = """(height) => [...document.querySelectorAll("table, figure, .scroll, .plot")].filter((part) => {
        const box = part.getBoundingClientRect(), isWhole = part.matches("figure, .plot");
        const isCut = isWhole && (box.height > height || getComputedStyle(part).breakInside != "avoid");
        const scrolls = part.matches(".scroll") && part.scrollHeight > part.clientHeight + 1;
        return box.right > innerWidth + 1 || isCut || scrolls;
    }).map((part) => part.outerHTML.slice(0, 80))"""
    assert page.evaluate(faults, height) == []
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("details[open]").count() == 0


def test_one_thing_has_one_name_and_the_terms_are_explained(opened):
    page = opened("group.html")
    assert not re.search(r"dsvae|wFNC|wfnc|size \d|mean_fd|empty.(features|regions)", page.inner_text("#findings"))
    assert {"context embedding", "windowed connectivity", "states", "AUC"} <= set(page.locator("dt").all_inner_texts())


def test_the_methods_say_what_was_done(odd, finished):
    methods, usual = ((each / "out/group.html").read_text().partition("<h3>Methods")[2] for each in (odd, finished))
    assert "filtered to 0.01–0.1 Hz" in methods
    assert "a linear encoder (probabilistic PCA)" in usual and "did not beat it" in usual
    assert "Geenjaar E, Kim D" in methods and "Kim JH, Zhang Y" not in usual
    for words in ("kept less than 2 minutes", "1.0% were censored"):
        assert (words in methods, words in usual) == (True, False)
    assert "confounds" not in methods.partition("</section>")[0]


def test_a_report_forgets_a_failure_that_was_mended(study):
    good = source(study).read_bytes()
    for content, status in ((b"", 65), (good, 0)):
        source(study).write_bytes(content)
        assert run(study, "participant", "--participant-label", "01") == status
        assert ("failed" in (study / "out/sub-01.html").read_text()) == bool(status)


def test_motion_and_poor_reconstruction_are_said_aloud(finished):
    quality = with_flags(group(finished, "runs").assign(reconstruction_r2=0.3))
    assert any("reconstructs poorly" in text for text in data_section(quality, quality, quality[:0], []).warnings)
    rng = np.random.default_rng(0)
    windows = pd.DataFrame({"participant_id": range(60), "mean_fd": rng.random(60)})
    embeddings = np.column_stack([rng.random(60), windows["mean_fd"] + rng.random(60) / 2])
    assert ["c2" in text for text in _motion_warnings(windows, embeddings)] == [True]
