"""The group report's section on classification."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.reports.figures import COLOURS, GREY, panels, pictured
from bids_manifold.reports.page import ALPHA, Section

_NAMES = {
    "dsvae": "DSVAE context",
    "wfnc_pca": "wFNC + PCA",
    "tangent": "tangent connectivity",
    "nuisance": "nuisance alone",
}
_FEW_PARTICIPANTS = 30


@pictured(
    "Performance in participants whom the classifier had not seen. Labels are permuted within sites, so a feature that "
    "only knows the site has a null above 0.5. Tangent connectivity and nuisance use whole runs, not windows."
)
def _picture(target: str, rows: pd.DataFrame, classes: int) -> Figure:
    figure, (auc, accuracy) = panels(2, 2, 2.6, sharey=True)
    heights = np.arange(len(rows))
    auc.hlines(heights, rows["ci_low"], rows["ci_high"], color=COLOURS[0])
    auc.scatter(rows["participant_auc"], heights, color=COLOURS[0], label="with 95% interval", zorder=3)
    auc.scatter(rows["null_mean"], heights, color=GREY, marker="|", s=120, label="null")
    if rows["auc_adjusted"].notna().any():
        auc.scatter(rows["auc_adjusted"], heights + 0.2, color=COLOURS[1], marker="^", label="nuisance regressed out")
    auc.set(title=target, xlabel="participant AUC", xlim=(min(0.3, rows["ci_low"].min() - 0.02), 1.02))
    auc.set_yticks(heights, [f"{_NAMES[row.features]} ({row.size})" for row in rows.itertuples()])
    auc.set_ylim(len(rows) - 0.4, -0.6)
    accuracy.barh(heights, rows["window_balanced_accuracy"], 0.5, color=COLOURS[0])
    accuracy.axvline(1 / classes, color="black", linestyle=":", label="chance")
    accuracy.set(xlabel="balanced accuracy over windows", xlim=(0, 1))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def _findings(target: str, rows: pd.DataFrame, classes: Sequence[str]) -> str:
    results = "; ".join(
        f"{_NAMES[row.features]} {row.participant_auc:.2f} ({row.ci_low:.2f} to {row.ci_high:.2f}), "
        f"{'above' if row.q <= ALPHA else 'not reliably above'} its null (q = {row.q:.3f})"
        for row in rows.itertuples()
    )
    return f"{target} ({', '.join(classes)}), in {rows['n_participants'].iloc[0]} participants. AUC: {results}."


def _warnings(target: str, rows: pd.DataFrame) -> Iterator[str]:
    rows = rows.set_index("features")
    auc = rows["participant_auc"]
    if better := [_NAMES[name] for name in auc.index[auc > auc["dsvae"]]]:
        yield f"For {target}, the DSVAE's AUC is below that of: {', '.join(better)}."
    if "nuisance" in rows.index and rows.loc["nuisance", "ci_low"] > 0.5:
        yield f"The nuisance columns alone predict {target}. Rely on auc_adjusted, from which they are regressed out."
    if rows["n_participants"].iloc[0] < _FEW_PARTICIPANTS:
        yield f"With fewer than {_FEW_PARTICIPANTS} participants, {target}'s intervals may be too narrow. Rely on q."


def classification_section(table: pd.DataFrame, classes: Mapping[str, Sequence[str]], notes: Sequence[str]) -> Section:
    by_target = {target: table[table["target"] == target] for target in classes}
    return Section(
        "Classification",
        [*(_findings(target, rows, classes[target]) for target, rows in by_target.items()), *notes],
        [warning for target, rows in by_target.items() for warning in _warnings(target, rows)],
        [_picture(target, rows, len(classes[target])) for target, rows in by_target.items()],
        folded_tables={"All the figures": table},
    )
