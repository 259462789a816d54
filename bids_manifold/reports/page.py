"""A report is a list of sections in one self-contained page."""

import base64
import gzip
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import pandas as pd
from markupsafe import Markup, escape
lazy from plotly.offline import get_plotlyjs

from bids_manifold import __version__
from bids_manifold.console import abbreviated
from bids_manifold.derivatives.tables import as_tsv
from bids_manifold.reports.findings import Finding, rank

ALPHA = 0.05  # The reports call a result reliable at this false discovery rate.
# A page carries a figure's SVG only up to this size, so that it can still be mailed. Larger ones hold pixels.
_MOST_SVG_BYTES = 400_000
_MOST_PACKED_BYTES = 100_000


class Picture(NamedTuple):
    """A figure has a PNG for the page, and may have an SVG for a paper."""

    png: bytes
    caption: str
    svg: bytes = b""

    @property
    def is_light(self) -> bool:
        return len(self.svg) <= _MOST_SVG_BYTES and len(_packed(self.svg)) <= _MOST_PACKED_BYTES


@dataclass(frozen=True)
class Link:
    """A table's cell that holds a Link points to another page."""

    text: str
    target: str


class Rendered(NamedTuple):
    """A step's section is stored in this form, with its figures and tables already turned into HTML."""

    title: str
    paragraphs: Sequence[str]
    warnings: Sequence[str]
    findings: Sequence[Finding]
    body: str
    has_explorer: bool
    limits: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    """A section is one heading of a report, with its text, figures and tables.

    The page opens with every section's `findings`, then their `limits`, which say what was not tested, and then their
    `warnings`. A row of a table is highlighted if it has text in a `flags` column. The paths in `files` are relative to
    the page's folder, whereas the page itself holds the texts in `downloads`. The runner sets the `title` and the
    `files` of a step's section.
    """

    paragraphs: Sequence[str] = ()
    warnings: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    table: pd.DataFrame | None = None
    folded_tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    limits: Sequence[str] = ()
    files: Sequence[str] = ()
    explorer: Mapping[str, Any] | None = None
    standing: Mapping[str, Any] | None = None
    terms: Mapping[str, str] = field(default_factory=dict)
    downloads: Mapping[str, str] = field(default_factory=dict)
    title: str = ""

    def figure_file(self, number: int) -> str:
        return f"figures/{_slug(self.title)}-{number}.svg"

    def figure_files(self) -> dict[str, bytes]:
        return {self.figure_file(number): picture.svg for number, picture in enumerate(self.pictures, 1)}

    def rendered(self, folder: str) -> Rendered:
        body = _template("section.html").render(section=self, folder=folder)
        has_explorer = bool(self.explorer)
        return Rendered(self.title, self.paragraphs, self.warnings, self.findings, body, has_explorer, self.limits)


def p_text(p: float, name: str = "p") -> str:
    """Format a p value, or a q value, for a sentence."""
    return f"{name} < 0.001" if p < 0.001 else f"{name} = {p:.3f}"


def _prose(text: str) -> Markup:
    """Escape the text, and mark its options as code so that no line breaks inside one."""
    return Markup(re.sub(r"(?<![\w-])--[a-z][a-z-]{1,24}\b", r"<code>\g<0></code>", str(escape(text))))


def cell_text(value: Any) -> str:
    """Format a value for a table of the page."""
    if isinstance(value, Link):
        return Markup('<a href="{}">{}</a>').format(quote(value.target, safe="/?="), value.text)
    if pd.isna(value):
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"
    return str(value)


def _as_shown(table: pd.DataFrame) -> str:
    """Return the table as TSV, with no more digits than the page shows."""
    return as_tsv(table.astype(object).map(lambda value: value.text if isinstance(value, Link) else cell_text(value)))


def _slug(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def _packed(content: str | bytes) -> str:
    """Compress the content for the page, whose script unpacks it."""
    content = content.encode() if isinstance(content, str) else content
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


@cache
def _packed_library() -> str:
    """Return plotly.js with the explorer's script. Packing them saves nearly 3 MB."""
    return _packed(f"{get_plotlyjs()};\n{_template('explorer.js').render()}")


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bids_manifold.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=cell_text, prose=_prose, base64=lambda png: Markup(base64.b64encode(png).decode()))
    environment.filters.update(as_shown=_as_shown, slug=_slug, packed=_packed)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(name)


type Chapters = Mapping[str, Sequence[Section | Rendered]]


def render(
    title: str, content: Sequence[Section] | Chapters, folder: str = "", lead: str = "", neighbour: str = ""
) -> str:
    """Return the page as HTML. Its links lead to the tables and figures in `folder`, which lies beside it.

    A page with a `lead` opens with that sentence and with the findings. `neighbour` is the relative path of a picture,
    by whose absence the page can tell that it has been taken out of its folder.
    """
    chapters = {
        chapter: [section.rendered(folder) if isinstance(section, Section) else section for section in members]
        for chapter, members in (content if isinstance(content, Mapping) else {"": content}).items()
        if members
    }
    sections = [section for members in chapters.values() for section in members]
    # A stored section's findings come back as plain lists.
    answers = [(section, Finding(*finding)) for section in sections for finding in section.findings]
    questions: dict[str, list[tuple[Rendered, Finding]]] = {}
    for section, finding in sorted(answers, key=lambda answer: rank(answer[1].question)):
        questions.setdefault(finding.question, []).append((section, finding))
    return _template("page.html").render(
        title=title,
        lead=lead,
        questions=questions,
        chapters=chapters,
        sections=sections,
        anchors={section.title: f"section-{number}" for number, section in enumerate(sections, 1)},
        neighbour=neighbour,
        library=_packed_library() if any(section.has_explorer for section in sections) else "",
        version=__version__,
    )


def artefact_at_rest(stimuli: Sequence[str], evidence: str) -> list[str]:
    """Return a warning if any rest runs are in step with each other. `evidence` is the clause that says how."""
    text = (
        f"In {abbreviated(stimuli)}, {evidence}, though people at rest share no stimulus. Unless that is chance, "
        "their runs share an artefact of the scanner or the preprocessing, and the other runs may have it too."
    )
    return [text] if stimuli else []
