"""The group level's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_manifold.derivatives.columns import latent_columns
from bids_manifold.derivatives.dataset import group_report
from bids_manifold.derivatives.tables import write_series, write_table
from bids_manifold.files import published_folder, remove_file, write_file

_STAGE_OF_TABLE = {"mean": "frames", "dimensionality": "frames"}


class MeanSeries(NamedTuple):
    tr: float
    participants: np.ndarray
    mean: np.ndarray
    speed: np.ndarray


@dataclass
class GroupResults:
    means: dict[str, MeanSeries] = field(default_factory=dict)  # by stimulus
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def group_table(output: Path, kind: str) -> Path:
    return output / "group" / f"desc-{kind}_stats.tsv"


def mean_table(output: Path, stimulus: str) -> Path:
    return output / "group" / f"{stimulus}_desc-mean_timeseries.tsv"


def write_group(
    output: Path, results: GroupResults, report: str, model_ids: Mapping[str, str], metadata: Mapping[str, Any]
) -> None:
    """Replace the group's folder whole, and then its report."""

    def sidecar(kind: str) -> dict[str, Any]:
        return {"ModelID": model_ids.get(_STAGE_OF_TABLE.get(kind, "context")) or model_ids["frames"], **metadata}

    with published_folder(output / "group", replace=True) as folder:
        for stimulus, series in results.means.items():
            write_series(
                folder / mean_table(output, stimulus).name,
                "mean",
                np.arange(len(series.mean)) * series.tr,
                ["n_participants", "speed", *latent_columns(series.mean.shape[1])],
                np.column_stack([series.participants, series.speed, series.mean]),
                sidecar("mean") | {"RepetitionTime": series.tr, "SamplingFrequency": 1 / series.tr},
            )
        for kind, table in results.tables.items():
            write_table(folder / group_table(output, kind).name, kind, table, sidecar(kind))
        remove_file(group_report(output))
    write_file(group_report(output), report)
