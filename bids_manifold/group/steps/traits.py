"""This step says how much of each trait belongs to the person, and how much to their site and their motion."""

import numpy as np
import pandas as pd

from bids_manifold.analyses.shares import share_between
from bids_manifold.console import abbreviated
from bids_manifold.derivatives.columns import context_columns
from bids_manifold.group.cohort import Exclusions, Phenotypes, WindowFeatures
from bids_manifold.group.step import Output, Result, Section, Table, step

_MOST_SITE_SHARE = 0.25
_LEAST_UNSEEN_SD = 0.8
_METHODS = "Each trait was described by the shares of its variance that lie between people and between sites."

TRAITS = Table(
    "traits",
    "What each trait of the primary fit reflects. A site is a combination of site and TR.",
    {
        "trait": "The trait, from the most important.",
        "sd": "Its SD over participants' means.",
        "sd_unseen": "That SD in participants whom the model was not fitted to.",
        "person_share": "Share of its variance over windows that lies between participants.",
        "site_share": "Share of its variance over participants that lies between sites, less what chance gives.",
        "site_share_unseen": "That share in participants whom the model was not fitted to.",
        "motion_r": "Spearman's correlation with participants' mean framewise displacement.",
    },
)


@step("Traits", "context", TRAITS)
def traits(windows: WindowFeatures, phenotypes: Phenotypes, exclusions: Exclusions) -> Result:
    """Find the shares of each trait's variance that lie between people and between sites."""
    members, values, run = windows.members_for("traits", exclusions), windows.traits, windows.run_of_window
    sites = phenotypes.sites_if_readable(members)
    people = np.array([member.participant for member in members])
    places = np.array([f"{site} {member.tr:.3g}" for site, member in zip(sites, members, strict=True)])
    is_unseen = np.array([not member.was_fitted_to("context") for member in members])
    by_window = pd.DataFrame(values).assign(motion=phenotypes.motion(members)[run])
    means = by_window.groupby([people[run], places[run], is_unseen[run]]).mean()
    motion, unseen = means.pop("motion"), means[means.index.get_level_values(2)]
    table = pd.DataFrame(
        {
            "trait": context_columns(0, values.shape[1]),
            "sd": means.std().to_numpy(),
            "sd_unseen": unseen.std().to_numpy(),
            "person_share": share_between(values, people[run]),
            "site_share": share_between(means.to_numpy(), means.index.get_level_values(1).to_numpy()),
            "site_share_unseen": share_between(unseen.to_numpy(), unseen.index.get_level_values(1).to_numpy()),
            "motion_r": means.assign(motion=motion).corr("spearman")["motion"].to_numpy()[:-1],
        }
    )
    return Result(_section(table), [Output(TRAITS, table)], [_METHODS])


def _section(table: pd.DataFrame) -> Section:
    paragraphs, warnings = ["Traits are what lasts of a person's connectivity from one window to another."], []
    for column, who in (
        ("site_share", "all participants"),
        ("site_share_unseen", "those whom the model was not fitted to"),
    ):
        if table[column].notna().any():
            shares = (
                f"{table[column].mean():.0%} of a trait's variance on average, and at most {table[column].max():.0%}"
            )
            paragraphs.append(f"Among {who}, the site and TR explain {shares}.")
    if (ratio := (table["sd_unseen"] / table["sd"]).median()) < _LEAST_UNSEEN_SD:
        paragraphs.append(
            f"In participants whom the model was not fitted to, a trait's SD is typically {ratio:.0%} of that in all. "
            "The model has learnt some of what is particular to each of the others, so compare the two sets with care."
        )
    if sited := abbreviated(table.loc[table["site_share"] > _MOST_SITE_SHARE, "trait"]):
        warnings.append(
            f"The site and TR explain over {_MOST_SITE_SHARE:.0%} of the variance of {sited}, so subtypes may be "
            "sites. A model that is trained on these sites leaves them out of its traits."
        )
    return Section(paragraphs, warnings, folded_tables={"The table": table})
