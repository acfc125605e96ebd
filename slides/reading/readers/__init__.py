"""One reader for each family of slide formats. A file's suffix and first bytes choose it."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import Pyramid

#: Formats that are spread over several files, or that only OpenSlide puts together rightly.
OPENSLIDE_SUFFIXES = (".mrxs", ".vms", ".vmu", ".svslide", ".avs")
TIFF_SUFFIXES = (".svs", ".ndpi", ".scn", ".bif", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".qptiff")
PYRAMID_SUFFIXES = (*OPENSLIDE_SUFFIXES, *TIFF_SUFFIXES, ".czi")
DICOM_SUFFIXES = (".dcm", ".dicom")
FLAT_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp")
PACKED_SUFFIXES = (".gz", ".zip", ".7z")
_ISYNTAX_SUFFIXES = (".isyntax", ".i2syntax")
#: These count as slides, so that each gets a refused row and is not passed over.
UNSUPPORTED_FORMATS = {
    **dict.fromkeys(_ISYNTAX_SUFFIXES, "Philips iSyntax"),
    ".vsi": "Olympus VSI",
    ".kfb": "KFBIO",
    ".sdpc": "Sqray SDPC",
    ".mds": "Motic",
    ".mdsx": "Motic",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
    ".tmap": "UNIC TMAP",
    ".ims": "Imaris",
    ".oir": "Olympus OIR",
    ".zarr": "Zarr",
    ".jp2": "plain JPEG 2000",
    ".jxl": "JPEG XL",
    ".avif": "AVIF",
    ".heic": "HEIC",
}
HEAD_BYTES = 132
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CZI_START = b"ZISRAWFILE"
_FLAT_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"RIFF")


def is_dicom(head: bytes) -> bool:
    """Whether a file's first bytes are DICOM's. Some DICOM files start as a TIFF too."""
    return head[128:HEAD_BYTES] == b"DICM"


def is_tiff(head: bytes) -> bool:
    """Whether a file's first bytes are a TIFF's."""
    return head.startswith(_TIFF_STARTS)


def check_supported(path: Path) -> None:
    """Raise if the suffix is that of an archive, or of a format that no reader here takes."""
    suffix = path.suffix.lower()
    if suffix in PACKED_SUFFIXES:
        raise FileError("packed")
    if suffix in _ISYNTAX_SUFFIXES:
        raise FileError("isyntax")
    if suffix in UNSUPPORTED_FORMATS:
        raise FileError("unsupported_format", format=UNSUPPORTED_FORMATS[suffix])


def reader_for(path: Path, head: bytes) -> Callable[[Path, ExitStack], Pyramid]:
    """The function that opens this file. Only its library is imported."""
    if not head:
        raise FileError("empty")
    check_supported(path)
    if path.suffix.lower() in OPENSLIDE_SUFFIXES:
        from sentinode.slides.reading.readers.vendors import open_with_openslide

        return open_with_openslide
    if is_dicom(head):
        from sentinode.slides.reading.readers.dicom.pyramid import open_dicom

        return open_dicom
    if is_tiff(head):
        from sentinode.slides.reading.readers.tiff.opening import open_tiff

        return open_tiff
    if head.startswith(_CZI_START):
        from sentinode.slides.reading.readers.czi import open_czi

        return open_czi
    if head.startswith(_FLAT_STARTS):
        from sentinode.slides.reading.readers.flat import open_flat

        return open_flat
    raise FileError("unknown_format")
