"""Figures from compiled engines: test metrics, Kaggle submissions, benchmarks and reports."""

from sentinode.eval.patches.evaluation import Evaluation, evaluate
from sentinode.eval.patches.submission import submit

__all__ = ["Evaluation", "evaluate", "submit"]
