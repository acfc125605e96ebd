"""Slides on a DICOMweb server. Each is known by its series' address, as a file is by its path."""
