"""DICOM whole-slide series, through pydicom."""
