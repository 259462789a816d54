"""The methods are shown in the report, and saved as Markdown with a BibTeX file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bids_manifold.derivatives.ownership import METHODS_NOTICE
from bids_manifold.reports.page import Section
from bids_manifold.reports.references import REFERENCES, Reference

_LABEL = "|".join(map(re.escape, REFERENCES))
_CITATION = re.compile(rf"\(((?:{_LABEL})(?:; (?:{_LABEL}))*)\)")
# Pandoc gives these a meaning. An underscore has none inside a word.
_MARKUP = re.compile(r"[\\`*\[\]<>$@~^&|{}]|(?<![^\W_])_|_(?![^\W_])")


def _as_markdown(paragraph: str) -> str:
    """Escape the text, which holds users' labels, and write its citations as Pandoc reads them."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(paragraph.split()))
    return _CITATION.sub(
        lambda citation: "[" + "; ".join(f"@{REFERENCES[label].key}" for label in citation[1].split("; ")) + "]",
        escaped,
    )


@dataclass(frozen=True)
class Manuscript:
    paragraphs: Sequence[str]

    @property
    def _cited(self) -> list[Reference]:
        labels = {label for labels in _CITATION.findall(" ".join(self.paragraphs)) for label in labels.split("; ")}
        return [REFERENCES[label] for label in sorted(labels)]

    def files(self) -> dict[str, str]:
        header = f"---\n# {METHODS_NOTICE}\nbibliography: methods.bib\n---\n\n# Methods"
        return {
            "methods.md": "\n\n".join([header, *map(_as_markdown, self.paragraphs)]) + "\n",
            "methods.bib": "\n".join([f"% {METHODS_NOTICE}\n", *(reference.as_bibtex() for reference in self._cited)]),
        }

    def sections(self) -> list[Section]:
        references = [reference.as_text() for reference in self._cited]
        methods = Section(self.paragraphs, downloads=self.files(), title="Methods")
        return [methods, Section(references, title="References")] if references else [methods]
