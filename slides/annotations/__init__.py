"""Pathologists' outlines on slides, and the labelled patches that are cut by them."""
