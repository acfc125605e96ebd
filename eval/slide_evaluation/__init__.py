"""Scanned slides against pathologists' diagnoses or annotations."""

from sentinode.eval.slide_evaluation.evaluation import evaluate_slides

__all__ = ["evaluate_slides"]
