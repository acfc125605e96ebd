import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from sentinode.eval.curves import threshold_curves


def test_the_curves_are_scikit_learns_with_ties_too():
    rng = np.random.default_rng(0)
    is_positive = rng.random(300) < 0.3
    scores = (rng.normal(size=300) + is_positive).round(1)
    curves = threshold_curves(scores, is_positive)

    false_alarm_rate, sensitivity, _ = roc_curve(is_positive, scores, drop_intermediate=False)
    precision, _, _ = precision_recall_curve(is_positive, scores)
    np.testing.assert_allclose(curves.false_alarm_rate, false_alarm_rate)
    np.testing.assert_allclose(curves.sensitivity, sensitivity)
    np.testing.assert_allclose(curves.precision, precision[::-1])
