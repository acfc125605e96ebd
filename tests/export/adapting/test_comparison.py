"""The choice among candidates, on made-up scores whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.utils import compute_sample_weight

from sentinode.data import PatchSet
from sentinode.export.adapting.candidates import recalibrated_by_fold
from sentinode.export.adapting.from_patches.comparison import Choice, Comparison, HeldOut
from sentinode.export.fitting import fit_calibration, keeping_hits
from sentinode.logits import probabilities

LABELS = np.arange(400) % 2


def scores(separation, seed=0, labels=LABELS):
    """Calibrated logits of two normal classes, `separation` deviations apart."""
    margin = separation * (np.random.default_rng(seed).normal(size=len(labels)) + separation * (labels - 0.5))
    return np.column_stack([np.zeros(len(labels)), margin])


def compared(unchanged, tuned, labels=LABELS, slides=None):
    patches = replace(PatchSet.from_array(np.zeros((len(labels), 1, 1, 3), np.uint8), labels), slides=slides)
    folds = np.array_split(np.arange(len(labels)), 5)
    candidates = {
        Choice.UNCHANGED: HeldOut(unchanged, unchanged),
        Choice.RECALIBRATED: recalibrated_by_fold(unchanged, labels, folds),
        Choice.FINE_TUNED: recalibrated_by_fold(tuned, labels, folds),
    }
    return Comparison(patches, 1, candidates)


@pytest.mark.parametrize(
    ("unchanged", "tuned", "wanted"),
    [
        (scores(2.3), scores(2.3, seed=1), Choice.UNCHANGED),
        (scores(2.3) + np.array([0, 3]), scores(2.0), Choice.RECALIBRATED),
        (scores(2.3), scores(2.5), Choice.UNCHANGED),
        (scores(1.5), scores(2.3), Choice.FINE_TUNED),
    ],
)
def test_the_least_change_that_really_gains_is_chosen(unchanged, tuned, wanted):
    comparison = compared(unchanged, tuned)
    assert comparison.why_labels_are_doubtful() is None
    assert comparison.best() == wanted


def test_a_gain_on_one_slide_of_four_is_not_real():
    slides = np.repeat(list("abcd"), 100).astype(object)
    unchanged = np.where(slides[:, None] == "a", -scores(1.0), scores(2.3))
    tuned = np.where(slides[:, None] == "a", scores(2.3), scores(2.0))
    assert compared(unchanged, tuned).best() == Choice.FINE_TUNED
    assert compared(unchanged, tuned, slides=slides).best() == Choice.UNCHANGED


def test_shuffled_and_swapped_labels_are_doubted():
    shuffled = np.random.default_rng(0).permutation(LABELS)
    assert "chance" in compared(scores(2.3), scores(2.3, seed=1), shuffled).why_labels_are_doubtful()
    assert "swapped" in compared(-scores(2.3), scores(2.3)).why_labels_are_doubtful()


def test_the_figures_are_scikit_learns():
    labels = (np.arange(400) % 5 == 0).astype(int)
    logits = scores(2, labels=labels)
    comparison = compared(logits, logits, labels)
    balanced = compute_sample_weight("balanced", labels)
    for measure, wanted in (
        (comparison.auc(Choice.UNCHANGED), roc_auc_score(labels, logits[:, 1])),
        (comparison.recall(Choice.UNCHANGED, 0.5), balanced_accuracy_score(labels, logits[:, 1] > 0)),
        (comparison.recall(Choice.UNCHANGED, 0.5, 1), np.mean(logits[labels == 1, 1] > 0)),
        (comparison.loss(Choice.UNCHANGED), log_loss(labels, probabilities(logits), sample_weight=balanced)),
    ):
        value, low, high = comparison.estimate(measure)
        assert value == pytest.approx(wanted)
        assert low < value < high


def test_calibration_ignores_how_many_of_each_class_were_labelled():
    labels = (np.arange(5000) % 10 == 0).astype(int)
    logits = 2 * scores(2, labels=labels) + [0, 1.5]
    regression = LogisticRegression(class_weight="balanced").fit(logits[:, 1:], labels)
    calibrated = fit_calibration(logits, labels)(logits)
    np.testing.assert_allclose(probabilities(calibrated), regression.predict_proba(logits[:, 1:]), atol=0.01)


def test_on_picked_patches_a_candidate_keeps_every_hit_and_wins_only_by_ranking():
    tumour = LABELS == 1
    old, new = scores(2.3)[tumour], scores(1.5, seed=1)[tumour] - [0, 3]
    kept = probabilities(keeping_hits(new, old, 1, [0.5, 0.9])(new))[:, 1]
    for threshold in (0.5, 0.9):
        assert np.sum(kept >= threshold) >= np.sum(probabilities(old)[:, 1] >= threshold)
    leaning = scores(1.5) + np.array([0, 4])
    assert compared(leaning, scores(1.5, seed=1)).best_by_ranking(0.5) == Choice.UNCHANGED
    assert compared(leaning, scores(2.5)).best_by_ranking(0.5) == Choice.FINE_TUNED
