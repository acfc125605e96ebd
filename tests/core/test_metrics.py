import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn import metrics as reference

from sentinode import metrics
from sentinode.gate import Gate, is_exact
from sentinode.logits import decisions, probabilities


def sample(count, classes=2, seed=0, strength=1.5):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    return (rng.normal(size=(count, classes)) + strength * np.eye(classes)[labels]).astype(np.float32), labels


@pytest.mark.parametrize("seed", range(3))
def test_auc_with_ties_and_weights_is_scikit_learns(seed):
    logits, labels = sample(300, seed=seed)
    logits, weights = logits.round(), np.random.default_rng(seed).integers(4, size=300)
    margin = logits[:, 1] - logits[:, 0]
    assert metrics.auc(logits, labels) == pytest.approx(reference.roc_auc_score(labels, margin))
    assert metrics.Auc(logits, labels)(weights) == pytest.approx(
        reference.roc_auc_score(labels, margin, sample_weight=weights)
    )


@pytest.mark.parametrize("seed", range(20))
def test_auc_is_the_share_of_pairs_in_order_whatever_the_rows_order_or_scale(seed):
    rng = np.random.default_rng(seed)
    logits, labels = sample(rng.integers(20, 80), seed=seed, strength=rng.uniform(-2, 2))
    logits = (logits * rng.choice([1, 4, 64])).round()
    margin = logits[:, 1] - logits[:, 0]
    pairs = np.mean(np.sign(margin[labels == 1, None] - margin[labels == 0]) + 1) / 2
    order = rng.permutation(len(labels))
    assert metrics.auc(8 * logits[order] + rng.integers(-99, 99), labels[order]) == pytest.approx(pairs)
    assert metrics.auc(logits, 1 - labels) == pytest.approx(1 - pairs)


def test_figures_for_many_classes_are_scikit_learns():
    logits, labels = sample(300, classes=5)
    chances, decided = softmax(logits.astype(float), axis=1), decisions(logits, None)
    assert metrics.auc(logits, labels) == pytest.approx(reference.roc_auc_score(labels, chances, multi_class="ovr"))
    assert metrics.recall(labels, decided) == pytest.approx(reference.balanced_accuracy_score(labels, decided))
    assert metrics.log_loss(logits, labels) == pytest.approx(reference.log_loss(labels, chances))
    np.testing.assert_array_equal(metrics.confusion(labels, decided, 5), reference.confusion_matrix(labels, decided))


def test_huge_logits_keep_their_order():
    logits = np.array([[0, 100], [0, 101], [0, 99], [0, 102]], np.float32)
    assert metrics.auc(logits, np.array([0, 1, 0, 1])) == 1
    assert len(set(probabilities(logits / 4)[:, 1])) == 4


def test_one_class_has_no_auc():
    logits, labels = sample(20)
    assert metrics.auc(logits, labels * 0) is None
    assert metrics.auc_interval(logits, labels * 0) is None


def test_the_interval_has_the_textbook_width_and_widens_by_slide():
    logits, labels = sample(400)
    area, ones, zeros = metrics.auc(logits, labels), labels.sum(), 400 - labels.sum()
    # Hanley and McNeil's standard error.
    spread = (
        area * (1 - area)
        + (ones - 1) * (area / (2 - area) - area**2)
        + (zeros - 1) * (2 * area**2 / (1 + area) - area**2)
    )
    width = np.ptp(metrics.auc_interval(logits, labels))
    assert width == pytest.approx(3.92 * np.sqrt(spread / (ones * zeros)), rel=0.2)
    copies = np.repeat(np.arange(400), 9)
    assert np.ptp(metrics.auc_interval(logits[copies], labels[copies], copies)) == pytest.approx(width, rel=0.15)


def test_a_paired_interval_sees_a_small_steady_lead():
    logits, labels = sample(500)
    better = logits + 0.1 * np.eye(2)[labels]
    assert metrics.auc_interval(better, labels, minus=logits)[0] > 0
    assert metrics.auc_interval(better, labels)[0] < metrics.auc(logits, labels)


def test_calibration_error():
    margin = np.random.default_rng(0).normal(0, 2, 50000)
    labels = (np.random.default_rng(1).random(50000) < expit(margin)).astype(int)
    logits = np.column_stack([margin * 0, margin])
    assert metrics.calibration_error(logits, labels, 1) < 0.01
    overconfidence = np.abs(expit(3 * margin) - expit(margin)).mean()
    assert metrics.calibration_error(3 * logits, labels, 1) == pytest.approx(overconfidence, abs=0.01)


def test_the_gate_holds_each_limit():
    logits, labels = sample(4000)
    gate, positive = Gate(logits, labels, 1, 0.5), np.array([0, 1], np.float32)
    assert gate.cannot_judge() is None
    passed = gate.judge(logits + 0.005 * positive)
    assert passed.failure is None and passed.figures.agreement > 0.99
    assert "logits are off" in gate.judge(logits + 0.002, exact=True).failure
    assert is_exact(np.array([[0, -9.902]]), np.array([[0, -9.9]]))
    assert not is_exact(np.array([[0, -3]]), np.array([[0, -30]]))
    assert "not finite for 1 of" in gate.judge(np.where(np.arange(4000)[:, None] == 7, np.inf, logits)).failure
    assert "of AUC" in gate.judge(logits + np.random.default_rng(1).normal(0, 0.3, logits.shape)).failure
    assert "of sensitivity" in gate.judge(logits - 0.1 * positive).failure
    assert "of the decisions" in gate.judge(logits + 0.3 * positive).failure


def test_the_gate_knows_when_it_cannot_judge():
    logits, labels = sample(400)
    assert "too few" in Gate(logits[:199], labels[:199], 1, 0.5).cannot_judge()
    assert "decisions fall" in Gate(logits + np.array([0, 50]), labels, 1, 0.5).cannot_judge()
    assert "labels fall" in Gate(logits, labels * 0, 1, 0.5).cannot_judge()


@pytest.mark.parametrize(("hits", "total"), [(0, 7), (1, 2), (47, 49), (80, 80)])
def test_a_shares_interval_is_wilsons(hits, total):
    expected = binomtest(hits, total).proportion_ci(method="wilson")
    assert metrics.share_interval(hits, total) == pytest.approx(tuple(expected), abs=1e-6)


def test_kappa_is_scikit_learns_even_where_a_grade_is_absent():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 3, 4], 100)
    decided = np.where(rng.random(100) < 0.7, labels, rng.choice([0, 3, 4], 100))
    expected = reference.cohen_kappa_score(labels, decided, labels=range(5), weights="quadratic")
    assert metrics.quadratic_kappa(labels, decided) == pytest.approx(expected)
    low, high = metrics.kappa_interval(labels, decided)
    assert expected - 0.25 < low < expected < high < expected + 0.25
    assert metrics.quadratic_kappa(np.array([2, 2]), np.array([2, 2])) is None
