"""Write the pages that are made from the code: python docs/generate.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import bids_manifold
from bids_manifold.api.embeddings import Clustering
from bids_manifold.api.model import Embedding
from bids_manifold.api.trajectory_results import Annotated, Compared
from bids_manifold.derivatives.columns import COMMON_COLUMNS, RUN_TABLES
from bids_manifold.group.report.data import EXCLUDED, RUNS
from bids_manifold.group.step import TESTS
from bids_manifold.group.step_list import STEPS
from bids_manifold.options import as_typed, flag
from bids_manifold.settings import OPTIONS, Settings

# The examples run in this order, so each may use the names that an earlier one made.
_TOPICS = {
    "Training": ("FrameEncoder", "ContextEncoder", "Run"),
    "A trained model": ("load_model", "TrainedModel", "Embedding"),
    "An output folder": ("load_outputs", "Outputs"),
    "Analyses": ("Trajectories", "Annotated", "Compared", "WindowEmbeddings", "Clustering", "contrast"),
    "Figures and errors": ("plot", "ManifoldError"),
}
_RESULTS = {result.__name__: result for result in (Embedding, Annotated, Compared, Clustering)}
_ONLY_RETURNED = {"TrainedModel", "Outputs", "ManifoldError", *_RESULTS}


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("<", "&lt;").replace("|", "&#124;") for cell in cells) + " |"


def settings() -> list[str]:
    lines = ["# Settings", "", "Each is an option, and a key for `--config`. `…` marks a list."]
    for group, names in groupby(OPTIONS, lambda name: OPTIONS[name].group):
        lines += ["", f"## {group}", "", _row("Option", "Takes", "Meaning", "Default"), "|---|---|---|---|"]
        for name in names:
            option, default = OPTIONS[name], getattr(Settings(), name)
            takes = (option.metavar or " or ".join(option.choices)) + "…" * option.many
            takes += " ({:g} to {:,.0f})".format(*option.limits) if option.limits else ""
            lines.append(_row(f"`{flag(name)}`", takes, option.help, as_typed(default) if default else ""))
    return lines


def _columns(described: Mapping[str, str]) -> list[str]:
    rows = (_row(f"`{column}`", *text.partition(" | ")[::2]) for column, text in described.items())
    return ["", _row("Column", "Meaning", "Units"), "|---|---|---|", *rows] if described else []


def columns() -> list[str]:
    intro = (
        "Every table of the [outputs](outputs.md), as its sidecar describes it. `z001…` are latents, `c1…` context "
        "dimensions, `pc01…` components and `*` regions. These columns are common to many tables:"
    )
    lines = ["# Columns", "", intro, *_columns(COMMON_COLUMNS)]
    of_steps = (table for step in STEPS.values() for table in step.tables if table is not TESTS)
    for table in (*RUN_TABLES.values(), RUNS, EXCLUDED, *of_steps, TESTS):
        lines += ["", f"## {table.name}", "", table.description, *_columns(table.columns)]
    return lines


def public_calls() -> Iterator[tuple[str, Any]]:
    """Yield each public class and function by name, and after a class, its methods that were not yielded before."""
    seen = set()
    for name in (name for names in _TOPICS.values() for name in names):
        public = _RESULTS.get(name) or getattr(bids_manifold, name)
        yield name, public
        for base in public.__mro__ if inspect.isclass(public) else ():
            for key in vars(base) if base.__module__.startswith("bids_manifold") else ():
                method = inspect.unwrap(getattr(public, key, None))
                is_ours = inspect.isfunction(method) and method.__module__.startswith("bids_manifold")
                if is_ours and not key.startswith("_") and method not in seen:
                    seen.add(method)
                    yield f"{name}.{key}", method


def arguments(name: str, public: Any) -> list[inspect.Parameter]:
    """Return the parameters that a user passes, of which a class that is only returned has none."""
    parameters = () if name in _ONLY_RETURNED else inspect.signature(public).parameters.values()
    return [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]


def sections(public: Any) -> dict[str, str]:
    """Split a docstring in NumPy's style by its headings. The text above the first is under ""."""
    parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(public), flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], map(str.strip, parts[::2]), strict=True))


def entries(section: str) -> Iterator[tuple[list[str], str, str]]:
    """Yield the names, the type and the meaning of each entry in a section such as Parameters."""
    for head, meaning in re.findall(r"^(\S.*)\n((?: +.*\n?)+)", section, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        yield names.split(", "), kind, " ".join(meaning.split())


def _described(name: str, public: Any) -> Iterator[str]:
    yield from ("", f"{'####' if '.' in name else '###'} {name}")
    if name not in _ONLY_RETURNED:
        call = f"{name}{inspect.Signature(arguments(name, public))}"
        yield from ("", "```text", textwrap.fill(call, 100, subsequent_indent="    "), "```")
    for heading, text in sections(public).items():
        yield ""
        if heading in ("Parameters", "Attributes"):
            yield from (_row(heading[:-1], "Type", "Meaning"), "|---|---|---|")
            yield from (_row(f"`{'`, `'.join(names)}`", *rest) for names, *rest in entries(text))
        elif heading == "Returns":
            yield from (f"Returns {', '.join(kinds)}. {meaning}" for kinds, _, meaning in entries(text))
        else:
            yield f"```pycon\n{text}\n```" if heading == "Examples" else text


def reference() -> list[str]:
    intro = (
        "This page lists every public name of the [Python API](api.md). An example may use the names of those above "
        "it, and `out` is an output folder. All begin with:"
    )
    imports = ">>> import numpy as np", ">>> import pandas as pd", ">>> import bids_manifold"
    lines = ["# Python reference", "", intro, "", "```pycon", *imports, "```"]
    topic_of = {names[0]: topic for topic, names in _TOPICS.items()}
    for name, public in public_calls():
        lines += ["", f"## {topic_of[name]}"] if name in topic_of else []
        lines += _described(name, public)
    return lines


def pages() -> dict[Path, str]:
    note = "<!-- Made by docs/generate.py. -->"
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n".join([note, "", *page(), ""])
        for page in (settings, columns, reference)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
