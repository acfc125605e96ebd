"""Which scanner wrote a TIFF, and the slide in one of Aperio's, Philips's, OME's or a plain one."""

import logging
import re
import struct
from contextlib import ExitStack, closing
from pathlib import Path
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPage

from sentinode.slides.reading.readers.interface import Pyramid, Spacing, damaged, not_understood, several_regions
from sentinode.slides.reading.readers.scales import is_smaller_copy, scaled_stacks
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiff.hamamatsu import open_hamamatsu
from sentinode.slides.reading.readers.tiff.leica import open_leica
from sentinode.slides.reading.readers.tiff.levels import TiffLevel, planes_of
from sentinode.slides.reading.readers.tiff.ome import Contents, imagej_contents, ome_contents
from sentinode.slides.reading.readers.tiff.pages import all_pages, by_size, tagged_spacing
from sentinode.slides.reading.readers.tiff.ventana import is_ventana, open_ventana
from sentinode.slides.reading.readers.tiles import TileCache

# What tifffile would print of a damaged file reaches the user as a refusal, or as an unreadable area.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_BAD_STRUCTURE = (ValueError, LookupError, TypeError, RuntimeError, ArithmeticError, SyntaxError, struct.error)
_PHOTOGRAPH = re.compile(r"^(label|macro|thumbnail)\b|<ImageType>(label|overview|thumbnail)", re.I | re.MULTILINE)
_ARGOS_METADATA = 65000
_PHILIPS_SPACING = "/*[@Name='DICOM_PIXEL_SPACING']"


def open_tiff(path: Path, resources: ExitStack) -> Pyramid:
    """The slide in a TIFF."""
    file = resources.enter_context(closing(StoredBytes(path)))
    cache = TileCache()
    resources.callback(cache.clear)
    try:
        # An OME-XML can name other files. Only this one is read.
        tiff = resources.enter_context(TiffFile(path, _multifile=False))
        if not tiff.pages or not tiff.pages.first.shape:
            raise damaged("it has no image")
        if _needs_openslide(tiff):
            from sentinode.slides.reading.readers.vendors import open_with_openslide

            return open_with_openslide(path, resources)
        if tiff.is_ndpi:
            return open_hamamatsu(tiff, file, cache)
        if tiff.is_scn:
            return open_leica(tiff, file, cache)
        if is_ventana(tiff):
            return open_ventana(tiff, file, cache)
        return _pyramid(tiff, file, cache)
    except _BAD_STRUCTURE as error:
        raise (damaged("it ends in zeros") if file.is_lost(file.size) else not_understood(error)) from None


def _needs_openslide(tiff: TiffFile) -> bool:
    """Whether a scanner wrote it whose tiles overlap, or are placed or scaled by its own metadata."""
    first = tiff.pages.first
    if first.is_svs and not first.is_ome:
        # Aperio can leave tiles out of a coarse level. OpenSlide fills them from the level below, in one focal plane.
        base, *coarser = by_size(page for page in all_pages(tiff) if page.is_tiled) or [[first]]
        has_one_plane = len(base) == 1 and first.imagedepth == 1
        return has_one_plane and any(0 in pages[0].databytecounts for pages in coarser)
    return (
        first.software.startswith("MedScan")
        or "Argos" in str(first.tags.valueof(_ARGOS_METADATA))
        or "Huron" in str(first.tags.valueof("Make"))
    )


def _pyramid(tiff: TiffFile, file: StoredBytes, cache: TileCache) -> Pyramid:
    first = tiff.pages.first
    if first.is_ome:
        contents = ome_contents(tiff)
    elif first.is_imagej and not first.is_tiled:
        contents = imagej_contents(tiff)
    else:
        contents = _plain_contents(tiff)
    base = contents.stacks[0][0][0]
    if _tile_list_is_lost(base, file):
        raise damaged("it ends in zeros")
    stacks: list[list[TiffLevel]] = []
    spacings = []
    for pictures in contents.stacks:
        if not stacks or all(_is_like(pages[0], base, file) for pages in pictures):
            stacks.append([level for pages in pictures for level in planes_of(pages, file, cache)])
            spacings.append(tagged_spacing(pictures[0][0]))
    spacing = contents.spacing_um or spacings[0]
    if first.is_philips:
        own, listed = _philips_spacings(first.description)
        spacings = [listed[number] if number < len(listed) else None for number in range(len(stacks))]
        spacing = own or spacings[0] or spacing
    if base.bitspersample == 16:
        stacks[0][0].check_16_bit_range()
    return Pyramid(scaled_stacks(stacks, spacings), spacing, icc_profile=base.iccprofile)


def _plain_contents(tiff: TiffFile) -> Contents:
    first, *others = all_pages(tiff)
    scans = [first]
    scans += [page for page in others if not _PHOTOGRAPH.search(page.description) and not page.is_mask]
    groups = by_size([page for page in scans if page.is_tiled] or scans)
    if first.is_svs:
        return Contents([[[page] for page in pages] for pages in groups], _aperio_spacing(first.description))
    base, *others = (page for pages in groups for page in pages)
    copies = [page for page in groups[0][1:] if not page.is_reduced]
    smaller = [page for page in others if page not in copies]
    regions = 1 + len(copies) + sum(_is_another_region(page, base) for page in smaller)
    # Several grey pages are channels, and are refused as such.
    if regions > 1 and base.samplesperpixel > 1:
        raise several_regions(regions)
    return Contents([[[page]] for page in (base, *smaller)])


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


def _philips_spacings(description: str) -> tuple[Spacing | None, list[Spacing]]:
    """The image's own spacing, and each level's. The levels' are rounded, and serve only as scales."""
    root = ElementTree.fromstring(description)
    scan = ".//*[@Name='PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE']/.."
    own = [_philips_spacing(value) for value in root.iterfind(scan + _PHILIPS_SPACING)]
    levels = root.iterfind(".//*[@ObjectType='PixelDataRepresentation']" + _PHILIPS_SPACING)
    return own[0] if own else None, [_philips_spacing(value) for value in levels]


def _philips_spacing(value: ElementTree.Element) -> Spacing:
    down_mm, across_mm = (float(side.strip('"')) for side in (value.text or "").split())
    return across_mm * 1000, down_mm * 1000
