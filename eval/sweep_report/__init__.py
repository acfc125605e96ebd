"""The report of a sweep, with the papers' findings that it bears out."""

from sentinode.eval.sweep_report.report import write_sweep_report

__all__ = ["write_sweep_report"]
