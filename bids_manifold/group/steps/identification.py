"""This step identifies participants from one run to another."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.identification import accuracy, signature
from bids_manifold.analyses.trajectories import MIN_FRAMES
from bids_manifold.console import tracked
from bids_manifold.group.cohort import Cohort, Exclusions, Stimuli
from bids_manifold.group.step import Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.inputs.discovery import Dataset
from bids_manifold.inputs.run import natural_order, stimulus_names
from bids_manifold.reports.figures import pictured, plot_pairs

_MOST_PARTICIPANTS = 200
_FEWEST_SAMPLED = 20
_MOST_VALUES = 2**28  # Fewer participants are sampled if their correlation matrices would hold more values.
_FEATURES = {"latent": "Correlations between latents", "connectivity": "Correlations between regions"}

IDENTIFICATION = Table(
    "identification",
    "Matching each participant's run to their other run, among everyone's.",
    {
        "features": "latent: correlations between the latents. connectivity: between the regions.",
        "accuracy": "Share that is right, each participant weighing the same.",
        "chance": "The accuracy of guessing.",
    },
)


@step("Identification", "frames", IDENTIFICATION)
def identification(cohort: Cohort, dataset: Dataset, stimuli: Stimuli, exclusions: Exclusions, *, seed: int) -> Result:
    """Find how often a participant's run is more like their other run than anyone else's is.

    Runs are named by all their entities here, even if --stimulus-by merges some of them.
    """
    names = stimulus_names(dataset.runs)
    members = cohort.alike_in_regions(list(stimuli.events), "identification", exclusions)
    runs = {(names[member.run], member.participant): member for member in members}
    repeated = sorted(label for label, count in Counter(label for _, label in runs).items() if count > 1)
    values_a_participant = max(len({name for name, _ in runs}), 1) * len(cohort.description.space.regions) ** 2
    limit = max(min(_MOST_PARTICIPANTS, _MOST_VALUES // values_a_participant), _FEWEST_SAMPLED)
    sampled = set(np.random.default_rng(seed).permutation(repeated)[:limit])

    signatures: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = defaultdict(dict)
    for name, label in tracked([(name, label) for name, label in runs if label in sampled], "Identification, runs"):
        track = stimuli.latents[runs[name, label]]
        if track.inner.sum() >= MIN_FRAMES:
            regions = cohort.recoder.regions(runs[name, label])
            signatures[name][label] = signature(track.values[track.inner]), signature(regions[track.inner])

    rows = []
    for pair in combinations(sorted(signatures, key=natural_order), 2):
        labels = sorted(signatures[pair[0]].keys() & signatures[pair[1]].keys())
        for number, features in enumerate(_FEATURES if len(labels) > 1 else ()):
            first, second = (np.array([signatures[name][label][number] for label in labels]) for name in pair)
            rows.append((*pair, features, accuracy(first, second), 1 / len(labels), len(labels)))
    if not rows:
        raise UnsupportedAnalysisError("It needs two participants who each have the same two runs.")
    table = pd.DataFrame(rows, columns=["stimulus_a", "stimulus_b", "features", "accuracy", "chance", "n_participants"])
    methods = (
        f"In {len(sampled)} participants, each run was matched to the most similar of everyone's other runs, by the "
        "correlations between the latents and by those between the regions."
    )
    return Result(_section(table), [Output(IDENTIFICATION, table)], [methods])


@pictured(
    "For each pair of runs, the share of participants whose one run is more like their other than anyone else's is."
)
def _picture(table: pd.DataFrame) -> Figure:
    tables = {title: (table[table["features"] == name], "accuracy") for name, title in _FEATURES.items()}
    return plot_pairs(tables, "accuracy")


def _section(table: pd.DataFrame) -> Section:
    means = table.groupby("features")["accuracy"].mean()
    scope = "Over all pairs of runs" if len(table) > len(_FEATURES) else "From one run to the other"
    text = (
        f"{scope}, the latents identify {means['latent']:.0%} of the participants and connectivity "
        f"{means['connectivity']:.0%}. Chance is {table['chance'].mean():.1%}."
    )
    return Section([text], pictures=[_picture(table)], folded_tables={"The table": table})
