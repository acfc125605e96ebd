"""Whole slides: from a scanner's file to window scores, lesions and labelled patches. Needs the `slide` extra."""

from sentinode.serve.slides.batch import scan_slides
from sentinode.serve.slides.watch import Watch
from sentinode.slides.annotations.extract import extract_patches
from sentinode.slides.results.stored import read_results

__all__ = ["Watch", "extract_patches", "read_results", "scan_slides"]
