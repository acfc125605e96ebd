"""Patch sets: recognising a data layout, reading its pixels, and splitting it."""

from sentinode.data.layouts import DataSet, open_data
from sentinode.data.patches import PatchSet

__all__ = ["DataSet", "PatchSet", "open_data"]
