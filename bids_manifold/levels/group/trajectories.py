"""Each stimulus's mean trajectory and dimensionality."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bids_manifold.analyses import dimensionality
from bids_manifold.analyses.multiplicity import q_values
from bids_manifold.analyses.trajectories import mean_trajectory
from bids_manifold.console import tracked
from bids_manifold.derivatives.group import GroupResults, MeanSeries
from bids_manifold.inputs.run import is_rest
from bids_manifold.levels.group.cohort import Cohort, noting
from bids_manifold.levels.group.stimuli import ANALYSIS, by_stimulus, in_step
from bids_manifold.reports.page import Section
from bids_manifold.reports.trajectories import Spectrum, dimensionality_section, mean_section

_COLUMNS = ["stimulus", "kind", "n_participants", "n_components", "fraction_of_rest", "null_mean", "p"]


def trajectories(cohort: Cohort, results: GroupResults) -> list[Section]:
    stimuli = by_stimulus(cohort, cohort.having("frames", ANALYSIS))
    rows: list[dict[str, Any]] = []
    spectra: dict[str, Spectrum] = {}
    events, rest_covariances, mean_notes, notes = {}, [], [], list[str]()
    for stimulus in tracked(list(stimuli), "Averaging stimuli"):
        members = stimuli[stimulus]
        tr, latents = members[0].record.tr, {member: member.outputs.read("latent")[1] for member in members}
        with noting(notes, f"The individual dimensionality of {stimulus}"):
            covariance, counted = dimensionality.individual_covariance(list(latents.values()), tr)
            cohort.exclude(compress(members, ~counted), "dimensionality", "too short, without the run's ends")
            curve = dimensionality.variance_curve(covariance)
            spectra[stimulus] = Spectrum(curve)
            rows.append(_row(stimulus, "individual", counted.sum(), curve))
            if is_rest(members[0].run.task):
                rest_covariances.append(covariance * counted.sum())

        averaged, events[stimulus] = in_step(cohort, members)
        if len(averaged) < 2:
            mean_notes.append(f"{stimulus} is left out. It needs two participants with the same TR and events.")
            continue
        aligned = [latents[member] for member in averaged]
        results.means[stimulus] = MeanSeries(tr, *mean_trajectory(aligned, tr))
        with noting(notes, f"The dimensionality of the mean of {stimulus}"):
            average = dimensionality.average_dimensionality(aligned, tr, np.random.default_rng(cohort.settings.seed))
            spectra[stimulus] = Spectrum(spectra[stimulus].individual, average.curve, average.null)
            test = {"null_mean": average.null.mean(), "p": average.p}
            rows.append(_row(stimulus, "average", average.participants, average.curve) | test)

    table = pd.DataFrame(rows, columns=_COLUMNS)
    if rest_covariances:
        at_rest = dimensionality.components(dimensionality.variance_curve(np.sum(rest_covariances, axis=0)))
        table["fraction_of_rest"] = table["n_components"] / at_rest
    table["q"] = q_values(table["p"].to_numpy(float))
    if rows:
        results.tables["dimensionality"] = table
    return [mean_section(results.means, events, mean_notes), dimensionality_section(table, spectra, notes)]


def _row(stimulus: str, kind: str, participants: int, curve: np.ndarray) -> dict[str, Any]:
    count = dimensionality.components(curve)
    return {"stimulus": stimulus, "kind": kind, "n_participants": participants, "n_components": count}
