"""Fitting a bundle to a site's scanned slides and their diagnoses."""
