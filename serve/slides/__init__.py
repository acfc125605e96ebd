"""Whole slides: from a scanner's file to window scores, lesions and labelled patches. Needs the `slide` extra."""

from sentinode.serve.slides.batch import scan_slides
from sentinode.serve.slides.extract import extract_patches

__all__ = ["extract_patches", "scan_slides"]
