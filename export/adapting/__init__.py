"""Fitting a bundle to one site."""
