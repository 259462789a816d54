"""A report is a list of sections in one self-contained page."""

import base64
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

ALPHA = 0.05  # The reports call a result reliable at this false discovery rate.


class Picture(NamedTuple):
    """A figure has a PNG for the page, and may have an SVG for a paper."""

    png: bytes
    caption: str
    svg: bytes = b""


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
    findings: Sequence[str]
    body: str
    has_explorer: bool


@dataclass(frozen=True)
class Section:
    """A section is one heading of a report, with its text, figures and tables.

    The page opens with every section's `findings`, and then with their `warnings`. A row of a table is highlighted if
    it has text in a `flags` column. The paths in `files` are relative to the page's folder. The runner sets the `title`
    and the `files` of a step's section.
    """

    paragraphs: Sequence[str] = ()
    warnings: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    table: pd.DataFrame | None = None
    folded_tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    findings: Sequence[str] = ()
    files: Sequence[str] = ()
    explorer: Mapping[str, Any] | None = None
    title: str = ""

    def figure_file(self, number: int) -> str:
        return f"figures/{self.title.lower().replace(' ', '-')}-{number}.svg"

    def figure_files(self) -> dict[str, bytes]:
        return {self.figure_file(number): picture.svg for number, picture in enumerate(self.pictures, 1)}

    def rendered(self, folder: str) -> Rendered:
        body = _template("section.html").render(section=self, folder=folder)
        return Rendered(self.title, self.paragraphs, self.warnings, self.findings, body, bool(self.explorer))


def p_text(p: float, name: str = "p") -> str:
    """Format a p value, or a q value, for a sentence."""
    return f"{name} < 0.001" if p < 0.001 else f"{name} = {p:.3f}"


def _prose(text: str) -> Markup:
    """Escape the text, and mark its options as code so that no line breaks inside one."""
    return Markup(re.sub(r"(?<![\w-])--[a-z][a-z-]{1,24}\b", r"<code>\g<0></code>", str(escape(text))))


def _cell(value: Any) -> str:
    """Format a value for a table of the page."""
    if isinstance(value, Link):
        return Markup('<a href="{}">{}</a>').format(quote(value.target), value.text)
    if pd.isna(value):
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"
    return str(value)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bids_manifold.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=_cell, prose=_prose, base64=lambda png: Markup(base64.b64encode(png).decode()))
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(name)


def render(title: str, sections: Sequence[Section | Rendered], folder: str = "") -> str:
    """Return the page as HTML. Its links lead to the tables and figures in `folder`, which lies beside it."""
    rendered = [section.rendered(folder) if isinstance(section, Section) else section for section in sections]
    library = ""
    if any(section.has_explorer for section in rendered):
        library = get_plotlyjs()
    return _template("page.html").render(title=title, sections=rendered, library=library, version=__version__)


def artefact_at_rest(stimuli: Sequence[str], evidence: str) -> list[str]:
    """Return a warning if any rest runs are in step with each other. `evidence` is the clause that says how."""
    text = (
        f"In {abbreviated(stimuli)}, {evidence}, though people at rest share no stimulus. Unless that is chance, "
        "their runs share an artefact of the scanner or the preprocessing, and the other runs may have it too."
    )
    return [text] if stimuli else []
