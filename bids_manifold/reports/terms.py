"""A report explains those of these terms that it uses."""

import re

_TERMS = {
    "frame encoder": (
        "The model that turns each frame into a few numbers, its latents. It is a β-VAE, or a linear "
        "model where that reconstructs the frames as well."
    ),
    "trajectory": "A run's latents over time. The mean trajectory averages them over the people who saw one stimulus.",
    "speed": "How far the latents move in a second.",
    "boundary": "A moment at which the participants' trajectories change abruptly together.",
    "context embedding": (
        "The numbers that the context model gives each window of a run. By default they are its "
        "states and its traits. Tables name it after the model's variant, such as dsvae."
    ),
    "states": "The part of the context embedding (c1, c2…) that follows how a person's connectivity changes over time.",
    "traits": (
        "The part of the context embedding (t1, t2…) that lasts from window to window, and differs between people."
    ),
    "cluster": (
        "A group of windows with like states. A person's occupancy is their share of windows in it, and their "
        "dwell time is the length of a visit."
    ),
    "subtype": "A group of people with like traits.",
    "stability": "How much of a cluster or subtype is found again when the participants are resampled, from 0 to 1.",
    "silhouette": "How well clusters or subtypes are separated, from −1 to 1. Under 0.5 is weak.",
    "windowed connectivity": (
        "The correlations between the regions within one window. As a baseline, it is reduced by "
        "PCA to as many features as the context embedding has. Tables call that wfnc_pca."
    ),
    "tangent connectivity": (
        "A baseline that describes a whole run by the covariance of the regions' leading "
        "components, in the tangent space at the cohort's mean. It has one feature for each pair of components."
    ),
    "nuisance": "What is adjusted for because it could set people apart, such as the site, the TR and head motion.",
    "AUC": "The chance that a classifier ranks someone of one level above someone of another. Guessing gives 0.5.",
    "q": "A p value that is corrected for the false discovery rate. A result is called reliable if q is at most 0.05.",
}


def terms_in(text: str) -> dict[str, str]:
    """Return the terms that occur in the text, with their meanings."""
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if re.search(rf"(?i)\b{term.removesuffix('y')}(y|ies|s)?\b", text)
    }
