"""Fitting a bundle to a site's labelled patches."""
