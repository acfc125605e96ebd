"""TIFF slides through tifffile: Aperio, Philips, OME-TIFF, plain pyramids, and regions in strips."""

import logging
import re
import struct
from contextlib import ExitStack, closing
from pathlib import Path
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile, TiffPage

from sentinode.slides.reading.readers.interface import Pyramid, Spacing, damaged, one_focal_plane, several_regions
from sentinode.slides.reading.readers.scales import is_smaller_copy, scaled_levels
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiff.levels import TiffLevel
from sentinode.slides.reading.readers.tiff.ome import Stack, imagej_stack, ome_stack
from sentinode.slides.reading.readers.tiles import TileCache

# What tifffile would print of a damaged file reaches the user as a refusal, or as an unreadable area.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MICRONS_IN = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000, RESUNIT.MILLIMETER: 1000, RESUNIT.MICROMETER: 1}
_BAD_STRUCTURE = (ValueError, LookupError, TypeError, RuntimeError, ArithmeticError, SyntaxError, struct.error)
_PHOTOGRAPH = re.compile(r"^(label|macro|thumbnail)\b|<ImageType>(label|overview|thumbnail)", re.I | re.MULTILINE)
_XMP = 700
_ARGOS_METADATA = 65000


def open_tiff(path: Path, resources: ExitStack) -> Pyramid:
    """The slide in a TIFF."""
    file = resources.enter_context(closing(StoredBytes(path)))
    try:
        # An OME-XML can name other files. Only this one is read.
        tiff = resources.enter_context(TiffFile(path, _multifile=False))
        if not tiff.pages or not tiff.pages.first.shape:
            raise ValueError("it has no image")
        if _needs_openslide(tiff):
            from sentinode.slides.reading.readers.vendors import open_with_openslide

            return open_with_openslide(path, resources)
        return _pyramid(tiff, file, resources)
    except _BAD_STRUCTURE as error:
        raise damaged(error) from None


def _needs_openslide(tiff: TiffFile) -> bool:
    """Whether a scanner wrote it whose tiles overlap, or are placed or scaled by its own metadata."""
    first = tiff.pages.first
    if first.is_svs and not first.is_ome:
        # Aperio can leave tiles out of a coarse level. OpenSlide fills them from the level below.
        return any(0 in page.databytecounts for page in _pages(tiff)[1:] if page.is_tiled)
    return (
        first.is_ndpi
        or first.is_scn
        or first.software.startswith("MedScan")
        or "iScan" in str(first.tags.valueof(_XMP))
        or "Argos" in str(first.tags.valueof(_ARGOS_METADATA))
        or "Huron" in str(first.tags.valueof("Make"))
    )


def _pyramid(tiff: TiffFile, file: StoredBytes, resources: ExitStack) -> Pyramid:
    first = tiff.pages.first
    if first.is_ome:
        stack = ome_stack(tiff)
    elif first.is_imagej and not first.is_tiled:
        stack = imagej_stack(tiff)
    else:
        stack = _plain_stack(tiff)
    cache = TileCache()
    resources.callback(cache.clear)
    base = stack.levels[0][0]
    if _tile_list_is_lost(base, file):
        raise ValueError("it ends in zeros")
    stored = [pages for pages in stack.levels if _is_like(pages[0], base, file)]
    levels = [TiffLevel(pages, file, cache) for pages in stored]
    spacings = [_tagged_spacing(pages[0]) for pages in stored]
    spacing = stack.spacing_um or spacings[0]
    if first.is_philips:
        listed = dict(enumerate(_philips_spacings(first.description)))
        spacings = [listed.get(number) for number in range(len(levels))]
        spacing = spacings[0] or spacing
    if base.bitspersample == 16:
        levels[0].check_16_bit_range()
    return Pyramid(
        scaled_levels(levels, spacings),
        spacing,
        icc_profile=base.iccprofile,
        warnings=one_focal_plane(stack.focal_planes),
    )


def _pages(tiff: TiffFile) -> list[TiffPage]:
    """Every page that has an image, with those in the first one's sub-directories."""
    pages = [page.aspage() for page in (*tiff.pages, *(tiff.pages.first.pages or ()))]
    return [page for page in pages if page.shape]


def _plain_stack(tiff: TiffFile) -> Stack:
    first, *others = _pages(tiff)
    scans = [first]
    scans += [page for page in others if not _PHOTOGRAPH.search(page.description) and not page.is_mask]
    tiled = [page for page in scans if page.is_tiled]
    scans = sorted(tiled or scans, key=lambda page: page.imagewidth * page.imagelength, reverse=True)
    base = scans[0]
    size = (base.imagewidth, base.imagelength)
    copies = [page for page in scans if (page.imagewidth, page.imagelength) == size and not page.is_reduced]
    smaller = [page for page in scans[1:] if page not in copies]
    levels = [[page] for page in (base, *smaller)]
    if first.is_svs:
        return Stack(levels, _aperio_spacing(first.description), focal_planes=len(copies))
    regions = len(copies) + sum(_is_another_region(page, base) for page in smaller)
    # Several grey pages are channels, and are refused as such.
    if regions > 1 and base.samplesperpixel > 1:
        raise several_regions(regions)
    return Stack(levels)


def _aperio_spacing(description: str) -> Spacing | None:
    match = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", description)
    if match is None:
        return None
    microns = float(match[1].replace(",", "."))
    return (microns, microns) if microns else None


def _is_another_region(page: TiffPage, base: TiffPage) -> bool:
    """A page at full resolution that is neither marked nor shaped as a level."""
    if page.is_reduced or page.resolution != base.resolution or not page.is_tiled:
        return False
    may_be_padded = page.imagewidth % page.tilewidth == 0 and page.imagelength % page.tilelength == 0
    is_copy = is_smaller_copy((base.imagewidth, base.imagelength), (page.imagewidth, page.imagelength))
    return not may_be_padded and not is_copy


def _is_like(page: TiffPage, base: TiffPage, file: StoredBytes) -> bool:
    """Whether a page can serve as a level of `base`."""
    same_samples = (page.samplesperpixel, page.bitspersample) == (base.samplesperpixel, base.bitspersample)
    return same_samples and not _tile_list_is_lost(page, file)


def _tile_list_is_lost(page: TiffPage, file: StoredBytes) -> bool:
    """Zeros in the list of tiles would say that they were never scanned."""
    if not any(page.databytecounts):
        return file.is_lost(file.size)
    lengths = page.tags.get("TileByteCounts")
    return lengths is not None and file.is_lost(min(file.size, lengths.valueoffset + lengths.valuebytecount))


def _tagged_spacing(page: TiffPage) -> Spacing | None:
    across, down = page.resolution
    unit_um = _MICRONS_IN.get(RESUNIT(page.resolutionunit))
    if unit_um is None or not across or not down:
        return None
    # Writers put 1 where they have no figure. Only in microns could that be a real one.
    if unit_um != 1 and min(across, down) <= 1:
        return None
    return unit_um / across, unit_um / down


def _philips_spacings(description: str) -> list[Spacing]:
    """Each level's spacing. Philips pads its levels, and gives their true scales only in its XML."""
    root = ElementTree.fromstring(description)
    spacings = []
    for value in root.iterfind(".//*[@ObjectType='PixelDataRepresentation']/*[@Name='DICOM_PIXEL_SPACING']"):
        down_mm, across_mm = (float(side.strip('"')) for side in (value.text or "").split())
        spacings.append((across_mm * 1000, down_mm * 1000))
    return spacings
