"""Whole slides: from a scanner's file to window scores, lesions and labelled patches. Needs the `slide` extra."""

from sentinode.serve.slides.batch import scan_slides
from sentinode.serve.slides.extract import extract_patches
from sentinode.serve.slides.stored import read_results
from sentinode.serve.slides.watch import Watch

__all__ = ["Watch", "extract_patches", "read_results", "scan_slides"]
