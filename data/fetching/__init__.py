"""Downloading public data sets and slides."""
