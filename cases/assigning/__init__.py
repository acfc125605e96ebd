"""Giving slides their cases: from a table, a pattern of file names, DICOM, or what an earlier release stored."""
