"""TIFF and the scanners' formats that are built on it, through tifffile."""
