"""These are the works that the methods may cite. A sentence cites one by putting its label in parentheses."""

import re
from typing import NamedTuple


def _dotted(initials: re.Match[str]) -> str:
    return f", {'. '.join(initials[1])}."


class Reference(NamedTuple):
    """`authors` are written as Surname AB, with commas between them. `link` is a DOI or a web address."""

    authors: str
    year: str
    title: str
    journal: str = ""
    volume: str = ""
    pages: str = ""
    link: str = ""
    kind: str = "article"

    @property
    def _surnames(self) -> list[str]:
        return [author.rpartition(" ")[0] for author in self.authors.split(", ")] if self.authors else []

    @property
    def label(self) -> str:
        """Return the words that cite it. A work without authors is cited by its title."""
        if not (names := self._surnames):
            return f"“{self.title}”"
        return f"{' and '.join(names) if len(names) < 3 else f'{names[0]} et al.'}, {self.year}"

    @property
    def key(self) -> str:
        return (self._surnames[0] + self.year if self.authors else "".join(self.title.split()[1:3])).lower()

    def as_text(self) -> str:
        who = f"{self.authors.replace(', others', ', et al.')} ({self.year})" if self.authors else ""
        where = ": ".join(filter(None, [f"{self.journal} {self.volume}".strip(), self.pages]))
        link = f"doi:{self.link}" if self.link.startswith("10.") else self.link and f"Code: {self.link}"
        return ". ".join(filter(None, [who, self.title, where, link])) + "." * (not link)

    def as_bibtex(self) -> str:
        authors = re.sub(r" ([A-Z]+)(?= and |$)", _dotted, self.authors.replace(", ", " and "))
        fields = {
            "author": authors,
            "title": f"{{{self.title}}}",  # The braces keep its capitals.
            "booktitle" if self.kind == "inproceedings" else "journal": self.journal,
            "volume": self.volume,
            "pages": self.pages.replace("–", "--"),
            "year": self.year,
            "doi" if self.link.startswith("10.") else "url": self.link,
        }
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
        return f"@{self.kind}{{{self.key},\n{lines}}}\n"


INTRINSIC_MANIFOLD = Reference(
    "",
    "",
    "The Intrinsic Manifold of Spontaneous Activity Constrains Cortical Responses to Naturalistic Stimuli",
    link="https://github.com/libilab/rsfMRI-VAE",
    kind="misc",
)
_OF_METHODS = (
    INTRINSIC_MANIFOLD,
    Reference(
        "Benjamini Y, Hochberg Y",
        "1995",
        "Controlling the false discovery rate: a practical and powerful approach to multiple testing",
        "Journal of the Royal Statistical Society: Series B",
        "57",
        "289–300",
    ),
    Reference(
        "Geenjaar E, Kim D, Calhoun V",
        "2025",
        "Providing context: Extracting non-linear and dynamic temporal motifs from brain activity",
        "PLoS One",
        "20",
        "e0324066",
        "10.1371/journal.pone.0324066",
    ),
    Reference(
        "Haufe S, Meinecke F, Görgen K, Dähne S, Haynes JD, Blankertz B, Bießmann F",
        "2014",
        "On the interpretation of weight vectors of linear models in multivariate neuroimaging",
        "NeuroImage",
        "87",
        "96–110",
    ),
    Reference(
        "Kim JH, Zhang Y, Han K, Wen Z, Choi M, Liu Z",
        "2021",
        "Representation learning of resting state fMRI with variational autoencoder",
        "NeuroImage",
        "241",
        "118423",
    ),
    Reference(
        "Li Y, Mandt S",
        "2018",
        "Disentangled sequential autoencoder",
        "Proceedings of the International Conference on Machine Learning",
        pages="5670–5679",
        kind="inproceedings",
    ),
)
# Each key matches the start of the names by which pipelines know the atlas.
_OF_ATLASES = {
    r"schaefer": Reference(
        "Schaefer A, Kong R, Gordon EM, Laumann TO, Zuo XN, Holmes AJ, Eickhoff SB, Yeo BTT",
        "2018",
        "Local-global parcellation of the human cerebral cortex from intrinsic functional connectivity MRI",
        "Cerebral Cortex",
        "28",
        "3095–3114",
        "10.1093/cercor/bhx179",
    ),
    r"glasser|hcp-?mmp": Reference(
        "Glasser MF, Coalson TS, Robinson EC, Hacker CD, Harwell J, Yacoub E, Ugurbil K, Andersson J, Beckmann CF, "
        "Jenkinson M, Smith SM, Van Essen DC",
        "2016",
        "A multi-modal parcellation of human cerebral cortex",
        "Nature",
        "536",
        "171–178",
        "10.1038/nature18933",
    ),
    r"gordon": Reference(
        "Gordon EM, Laumann TO, Adeyemo B, Huckins JF, Kelley WM, Petersen SE",
        "2016",
        "Generation and evaluation of a cortical area parcellation from resting-state correlations",
        "Cerebral Cortex",
        "26",
        "288–303",
        "10.1093/cercor/bhu239",
    ),
    r"craddock|cc[24]00": Reference(
        "Craddock RC, James GA, Holtzheimer PE, Hu XP, Mayberg HS",
        "2012",
        "A whole brain fMRI atlas generated via spatially constrained spectral clustering",
        "Human Brain Mapping",
        "33",
        "1914–1928",
    ),
    r"shen(\d|$)": Reference(
        "Shen X, Tokoglu F, Papademetris X, Constable RT",
        "2013",
        "Groupwise whole-brain parcellation from resting-state fMRI data for network node identification",
        "NeuroImage",
        "82",
        "403–415",
        "10.1016/j.neuroimage.2013.05.081",
    ),
    r"difumo": Reference(
        "Dadi K, Varoquaux G, Machlouzarides-Shalit A, Gorgolewski KJ, Wassermann D, Thirion B, Mensch A",
        "2020",
        "Fine-grain atlases of functional modes for fMRI analysis",
        "NeuroImage",
        "221",
        "117126",
        "10.1016/j.neuroimage.2020.117126",
    ),
    r"neuromark": Reference(
        "Du Y, Fu Z, Sui J, Gao S, Xing Y, Lin D, others",
        "2020",
        "NeuroMark: an automated and adaptive ICA based pipeline to identify reproducible fMRI markers of brain "
        "disorders",
        "NeuroImage: Clinical",
        "28",
        "102375",
    ),
}
REFERENCES = {reference.label: reference for reference in (*_OF_METHODS, *_OF_ATLASES.values())}


def atlas_citation(name: str) -> str:
    """Return the citation of the atlas, with a space before it, or nothing if the name is not known."""
    known = (reference for pattern, reference in _OF_ATLASES.items() if re.match(pattern, name, re.IGNORECASE))
    return next((f" ({reference.label})" for reference in known), "")
