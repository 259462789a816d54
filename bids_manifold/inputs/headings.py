"""These are the usual headings of the columns that are used without being asked for.

A pattern must match the whole of a `column_key`, since lesion_site is no place of scanning and movie_rating names no
stimulus.
"""

import re
from collections.abc import Mapping

from bids_manifold.inputs.tables import column_key

_SCANNING = (
    "(mri|mr|fmri|info|scan|scanning|scanner|imaging|acq|acquisition|study|data|collection|recruitment|research)*"
)
_NAMING = "(id|name|code|label|number|num|no|model|type|serial|location|version|s|l)*"
SITE = re.compile(rf"{_SCANNING}(assessment|clinical|test|testing)?(site|centre|center|institution|hospital){_NAMING}")
SCANNER = re.compile(
    rf"{_SCANNING}(scanner|manufacturer|vendor|magnet|machine|station|(device|system)serial|(head|receive)?coil"
    rf"|(magnetic)?fieldstrength|(?<=mri)(device|system)|(?<=mr)(device|system)){_NAMING}"
)
MOTION = re.compile(
    r"(func|rest|bold)?(mean|avg|average)?(fd|framewisedisplacement|(head)?motion)(mean|avg|average|power|jenkinson|mm)*"
)
FAMILY = re.compile(r"(rel)?(family|fam|pedigree|twinpair|sibship)(id|code|number|num|no)?|fid|(twin|pair)id")
AGE_OR_SEX = re.compile(r"(interview)?age(inyrs|inyears|years|yrs|months|atscan)?|(biological)?sex(atbirth)?|gender")

# These columns of an events table say what was shown.
_SHOWN = "(stim|stimulus|stimuli|movie|film|video|clip|scene|episode|story|audio|sound|song|music)"
FILE_HEADING = re.compile(rf"{_SHOWN}?(file|filename|title)")
KIND_HEADING = re.compile(
    rf"({_SHOWN}|block|event|trial|task)?(type|category|cond|condition)(name|label)?|(block|event|trial)(name|label)"
)
ITEM_HEADING = re.compile(rf"{_SHOWN}(name|label|id|version)?|name|version")


def is_scanning_place(name: str) -> bool:
    """Tell whether a column names a site or a scanner."""
    return bool(SITE.fullmatch(column_key(name)) or SCANNER.fullmatch(column_key(name)))


def is_measured(name: str) -> bool:
    """Tell whether the runs themselves give this column."""
    return column_key(name) in ("meanfd", "censoredshare", "task")


def matching(pattern: re.Pattern[str], headings: Mapping[str, str]) -> list[str]:
    """Return the headings that a pattern matches. `headings` maps each `column_key` to its heading."""
    return [name for key, name in headings.items() if pattern.fullmatch(key)]


def scanning_places(headings: Mapping[str, str]) -> list[str]:
    """Return the headings of sites, and then those of scanners."""
    return matching(SITE, headings) + matching(SCANNER, headings)


def family_column(named: str | None, headings: Mapping[str, str]) -> str | None:
    """Return the column that --family names, or else the first with a usual heading for families."""
    return named or next(iter(matching(FAMILY, headings)), None)
