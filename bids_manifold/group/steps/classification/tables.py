"""The classification step writes these tables."""

from bids_manifold.analyses.connectivity import COMPONENTS
from bids_manifold.group.step import Table

_FEATURES = {
    "target": "What was classified.",
    "features": "dsvae, or another variant: context embeddings. wfnc_pca: window correlations, reduced to the same "
    "size. tangent: each run's tangent-space connectivity. nuisance: the nuisance columns alone.",
    "size": "Number of features.",
}
_SCORES = {
    "window_balanced_accuracy": "Out of fold, each participant weighing the same; over runs for tangent and nuisance.",
    "participant_auc": "Area under the ROC curve, over pairs in one test fold; each class against the rest, "
    "averaged. For trial_type the pairs are of blocks. It is not adjusted, and not tested.",
    "heldout_accuracy": "A linear SVM's accuracy over the windows or runs of the model's test participants.",
}

CLASSIFICATION = Table(
    "classification",
    "Repeated, stratified cross-validation by participant or family, with a linear discriminant.",
    _FEATURES
    | _SCORES
    | {
        "auc_adjusted": "participant_auc with the nuisance regressed out inside each fold. n/a for the nuisance "
        "itself, and where it, or being trained on, cannot be told from the target.",
        "ci_low": "Lower end of auc_adjusted's 95% interval.",
        "ci_high": "Upper end of that interval.",
        "null_mean": "Mean auc_adjusted with permuted labels.",
        "p": "Permutation p of auc_adjusted. The permutations keep the labels' relation to the nuisance, or "
        "relabel whole blocks.",
        "auc_new_site": "AUC over pairs within a site, when trained on the other sites. Each is centred on its mean, "
        "and the nuisance is regressed out.",
        "source": "The fit that was classified. For wfnc_pca, the better input: the regions, or their "
        f"{COMPONENTS} leading components.",
        "part": "For dsvae, states if the target varies within most participants, and otherwise states and traits.",
        "accuracy_over_seeds": "window_balanced_accuracy averaged over all the seeds' fits.",
    },
)
PREDICTIONS = Table(
    "predictions",
    "Each participant's score from classifiers that had not seen them.",
    _FEATURES
    | {
        "truth": "The participant's label.",
        "predicted": "The likeliest label, all being equally likely beforehand.",
        "score_for": "The label that score speaks for: the case or last of two labels; of more, the true one.",
        "score": "Log odds of score_for against the rest, averaged over the repeats.",
        "seen_before": "Whether the participant, or a relative, took part in the analysis that --apply names.",
    },
)
SEEDS = Table(
    "seeds",
    "The classification figures of each seed's fit.",
    _FEATURES | _SCORES | {"fit": "The fit, as in its files' names."},
)
