"""The report's section on contrasts says which measures differ, and by how much."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.console import counted
from bids_manifold.group.step import Finding, Section
from bids_manifold.reports.figures import panels, pictured, shortened
from bids_manifold.reports.findings import about, clearest, in_words, nuisance_columns, nuisance_in_words, share_of
from bids_manifold.reports.page import ALPHA, p_text
from bids_manifold.reports.result_figures import plot_effects

_MOST_DRAWN = 6
_MOST_DESCRIBED = 5
_MOST_LIMITS = 20
_NAMES = {
    "occupancy": "occupancy",
    "dwell": "dwell time",
    "switching": "switching",
    "speed": "speed",
    "trait": "the traits",
}
_KINDS = {
    "between": "between the levels of",
    "within": "within people between the levels of",
    "interaction": "in the interaction",
}


def listed(measures: Iterable[str], conjunction: str = "or") -> str:
    return in_words((_NAMES[name] for name in dict.fromkeys(measures)), conjunction)


def adjustment(rows: pd.DataFrame) -> str:
    """List all that any of these rows was adjusted for."""
    return nuisance_in_words(nuisance_columns(rows["adjusted_for"].dropna()))


def _name(row: pd.Series) -> str:
    if row["measure"] == "trait":
        return f"trait {row['trait']}"
    return _NAMES[row["measure"]] + (f" in cluster {row['cluster']}" if pd.notna(row["cluster"]) else "")


def _title(row: pd.Series) -> str:
    return row["contrast"] + (f" in {row['task']}" if pd.notna(row["task"]) else "")


def _effect(row: pd.Series, is_brief: bool) -> str:
    if is_brief and pd.notna(row["d"]):
        return f"{_name(row)} ({_title(row)}: d = {row['d']:.2f}, {p_text(row['q'], 'q')})"
    unit = {"dwell": " s", "switching": " a minute"}.get(row["measure"], "")
    size = f"d = {row['d']:.2f}, 95% interval {row['d_low']:.2f} to {row['d_high']:.2f}, " * pd.notna(row["d"])
    return (
        f"{_name(row)} ({_title(row)}: {row['estimate']:+.3g}{unit}, {size}t = {row['t']:.1f}, {p_text(row['q'], 'q')})"
    )


def _summary(target: str, rows: pd.DataFrame, most: int) -> str:
    """Say how many of a target's tests are reliable, and give up to `most` of them."""
    tested, first = rows.dropna(subset="q"), rows.iloc[0]
    subject = f"{_KINDS[first['kind']]} {target}"
    if tested.empty:
        return f"No measure could be tested {subject}: too few participants are left beside the nuisance."
    people = f"{'up to ' * (len(rows.groupby(['contrast', 'task'], dropna=False)) > 1)}{tested['n'].max()} participants"
    context = f"{people}; adjusted for {adjustment(rows)}" if adjustment(rows) else people
    reliable = tested[tested["q"] <= ALPHA].sort_values("t", key=np.abs, ascending=False)
    if reliable.empty:
        measures, tests = listed(tested["measure"]), counted(len(tested), "test")
        return f"No reliable difference {subject} was found in {measures} ({tests}; {context})."
    named = "; ".join(_effect(row, most == 1) for _, row in reliable[:most].iterrows())
    sentence = (
        f"A reliable difference {subject} ({context}) was found in {share_of(len(reliable), len(tested), 'test')}"
        f"{clearest(len(reliable), most)} {named}."
    )
    if len(absent := tested.loc[~tested["measure"].isin(reliable["measure"]), "measure"]):
        sentence += f" None was found in {listed(absent)}."
    return sentence


@pictured(
    "Each measure's effect in residual SDs, with its 95% interval, which is not corrected for their number. A filled "
    f"dot has q ≤ {ALPHA}."
)
def _picture(rows: pd.DataFrame) -> Figure:
    is_trait = rows["measure"] == "trait"
    parts = [part for part in (rows[~is_trait], rows[is_trait]) if len(part)]
    figure, all_axes = panels(
        len(parts), len(parts), 1.1 + max(0.22 * (~is_trait).sum(), 0.11 * is_trait.sum(), 1), sharex=True
    )
    for axes, part in zip(all_axes, parts, strict=True):
        plot_effects(axes, part, [_name(row) for _, row in part.iterrows()])
    figure.suptitle(shortened(_title(rows.iloc[0]), 110), fontsize=10)
    return figure


def _paragraphs(table: pd.DataFrame, agreement: float, contrasts: int) -> Iterator[str]:
    if agreement < 1:
        yield (
            "The cases shaped the clusters, which alone would make them seem to switch less. So dwell time and "
            "switching are measured in matching clusters of everyone's windows, which put "
            f"{agreement:.0%} of the windows where the cases' clusters do."
        )
    if untested := int(table["p"].isna().sum()):
        yield (
            f"There is no test in {counted(untested, 'row')}: too few participants have the measure, or it does not"
            " vary."
        )
    if contrasts > _MOST_DRAWN:
        yield f"Of {contrasts} contrasts, the {_MOST_DRAWN} with the smallest p are drawn."


def contrasts_section(
    table: pd.DataFrame, agreement: float, limits: Sequence[str], notes: Sequence[str]
) -> tuple[Section, list[str]]:
    """Return the section, and its sentences for the paragraph of results."""
    by_target = list(table.groupby("target", sort=False))
    results = [_summary(target, rows, _MOST_DESCRIBED) for target, rows in by_target]
    groups = table.groupby(["target", "contrast", "task"], sort=False, dropna=False)
    tested = [rows for _, rows in groups if rows["p"].notna().any()]
    drawn = sorted(sorted(tested, key=lambda rows: rows["p"].min())[:_MOST_DRAWN], key=lambda rows: rows.index[0])
    picture_of = {rows["target"].iloc[0]: number for number, rows in reversed(list(enumerate(drawn, 1)))}
    findings = [Finding(about(name), _summary(name, rows, 1), picture_of.get(name, 0)) for name, rows in by_target]
    leading, further = list(limits[:_MOST_LIMITS]), limits[_MOST_LIMITS:]
    if further:
        leading.append(f"The section on contrasts lists {counted(len(further), 'more limit')}.")
    paragraphs = list(dict.fromkeys([*results, *further, *notes, *_paragraphs(table, agreement, len(tested))]))
    pictures, shown = list(map(_picture, drawn)), table.drop(columns=["kind", "df", "adjusted_for"])
    return Section(paragraphs, (), pictures, None, {"All the tests": shown}, findings, leading), results
