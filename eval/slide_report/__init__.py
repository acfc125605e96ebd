"""The static pages: a slide's report, and the index of a folder of results."""

from sentinode.eval.slide_report.index import write_index
from sentinode.eval.slide_report.report import write_report

__all__ = ["write_index", "write_report"]
