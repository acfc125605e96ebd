"""Figures from compiled engines: test metrics, Kaggle submissions, benchmarks and reports."""

from sentinode.eval.evaluation import Evaluation, evaluate
from sentinode.eval.submission import submit

__all__ = ["Evaluation", "evaluate", "submit"]
