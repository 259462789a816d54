"""A participant's report learns of its place in the cohort from a script that the group level leaves in its folder.

The page loads the script when it is opened, which is the only way to read another file from file://. So neither level
writes the other's files, and a page that is sent alone holds nothing of the cohort. templates/standing.js shows it.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import TypedDict

from bids_manifold.derivatives.ownership import STANDING_CALL
from bids_manifold.derivatives.runs import Record


class RunStanding(TypedDict):
    """`measures` has a value and a comparison with the task's other runs, for each of the script's headings."""

    digest: str
    flags: str
    measures: list[tuple[str, str]]


class Standing(TypedDict):
    """This is what the group level knows of one participant. `left_out` has a sentence for each exclusion."""

    runs: dict[str, RunStanding]
    left_out: list[str]


def run_digest(record: Record) -> str:
    """Identify a run's results, so that a page can tell whether the group level analysed the ones that it shows."""
    hashes = [source["sha256"] for source in record.sources.values()]
    state = [hashes, record.tr, record.settings, record.model_ids, record.version]
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:16]


def standing_script(guide: str, headings: list[str], participants: Mapping[str, Standing]) -> str:
    """Return the script. It is ASCII, so that it reads the same whichever encoding a server declares."""
    content = {"guide": guide, "headings": headings, "participants": participants}
    return f"{STANDING_CALL}{json.dumps(content, separators=(',', ':'))});\n"
