"""This step compares the boundaries that were found in each mean trajectory with those that the events mark."""

import numpy as np
import pandas as pd

from bids_manifold.analyses.boundaries import MATCH_SECONDS, Match, match_boundaries
from bids_manifold.analyses.tables import with_q
from bids_manifold.group.cohort import Stimuli, Stimulus
from bids_manifold.group.cohort.stimuli import NEEDS_EVENTS
from bids_manifold.group.step import Arrays, Finding, Output, Result, Section, Table, UnsupportedAnalysisError, step
from bids_manifold.inputs.events import SHORTEST_CLIP
from bids_manifold.reports.findings import DRIVERS, share_of
from bids_manifold.reports.page import ALPHA, p_text

_WINDOW = f"from {-MATCH_SECONDS[0]} s before it to {MATCH_SECONDS[1]} s after"
_METHODS = f"An annotated boundary was matched by one that we found {_WINDOW}, and tested against circular shifts."

BOUNDARY_MATCH = Table(
    "boundarymatch",
    "Whether a mean trajectory's boundaries follow those that the events mark.",
    {
        "n_found": "Number of boundaries that were found.",
        "n_annotated": f"Number of onsets, and of ends of events of {SHORTEST_CLIP} s or more, without the run's ends.",
        "n_matched": f"Annotated boundaries that have a found one {_WINDOW}.",
        "null_mean": "Mean n_matched when the annotated ones are shifted circularly in time.",
        "median_lag": "Median delay of a match. | s",
        "p": "Share of the shifts that match as many.",
    },
)


def _marked(stimulus: Stimulus) -> list[float]:
    ends = (event.end for event in stimulus.events if event.duration >= SHORTEST_CLIP)
    return [*(event.onset for event in stimulus.events), *ends]


@step("Event boundaries", "frames", BOUNDARY_MATCH)
def boundary_match(stimuli: Stimuli, trajectories: Arrays) -> Result:
    """Find whether the mean trajectory changes abruptly where a scene or an event does."""
    matches = {
        each.name: match_boundaries(
            trajectories[each.name] * each.tr, _marked(each), ~np.isnan(each.mean.even_speed), each.tr
        )
        for each in stimuli.averaged
    }
    if not (rows := [(name, *match) for name, match in matches.items() if match.n_annotated]):
        raise UnsupportedAnalysisError(f"It needs events away from the run's ends, {NEEDS_EVENTS}.")
    table = with_q(pd.DataFrame(rows, columns=["stimulus", *Match._fields]))
    sentences = {
        row.Index: (
            f"In {row.stimulus}, the mean trajectory changes abruptly at"
            f" {share_of(row.n_matched, row.n_annotated, 'annotated boundary', 'annotated boundaries')}. That is"
            f" {'' if row.q <= ALPHA else 'not reliably '}more than the {row.null_mean:.1f} of chance"
            f" ({p_text(row.q, 'q')})."
        )
        for row in table.dropna(subset="q").itertuples()
    }
    unfound = [
        f"No boundary was found in {name}, so there is none to compare."
        for name in table.loc[table["q"].isna(), "stimulus"]
    ]
    findings = [Finding(DRIVERS, sentences[row]) for row in table.dropna(subset="q").nsmallest(1, "q").index]
    section = Section([*sentences.values(), *unfound], table=table, findings=findings)
    return Result(section, [Output(BOUNDARY_MATCH, table)], [_METHODS], results=list(sentences.values()))
