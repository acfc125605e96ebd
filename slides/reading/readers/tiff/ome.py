"""OME-TIFF and ImageJ stacks: which pages are the slide, in which colours, and at what spacing."""

import re
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import Size, Spacing, several_regions
from sentinode.slides.reading.readers.scales import is_smaller_copy

# Both signs for micro are in use, and ImageJ writes one of them as an escape.
_NAMES_OF_MICRON = ("\u00b5m", "\u03bcm", "\\u00B5m", "um", "micron", "microns")
MICRONS_IN = {"pm": 1e-6, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(_NAMES_OF_MICRON, 1.0)
_NOT_THE_SLIDE = re.compile(r"(label|macro|overview|thumbnail|preview)( image)?$", re.IGNORECASE)
_DYES = re.compile(r"dapi|hoechst|fitc|tritc|gfp|rfp|\bcy ?\d|alexa|\baf ?\d{3}|opal|texas ?red", re.IGNORECASE)
_COLOUR_NAMES = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
# OME's colours are RGBA in one integer. These are without the alpha.
_COLOUR_CODES = {0xFF0000: 0, 0x00FF00: 1, 0x0000FF: 2}
# An image that is this many times coarser than the scan is a photograph.
_PHOTOGRAPH_COARSENESS = 4


#: One page in colour, or the red, green and blue ones.
Picture = list[TiffPage]


@dataclass(frozen=True)
class Contents:
    """The slide's pages in a TIFF."""

    #: For each level, finest first: the picture of each focal plane.
    stacks: list[list[Picture]]
    #: From the file's description, which outranks its resolution tags.
    spacing_um: Spacing | None = None


class _OmeImage(NamedTuple):
    series: TiffPageSeries
    description: ElementTree.Element


def ome_contents(tiff: TiffFile) -> Contents:
    """The one scanned image among those that the OME-XML lists."""
    images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")
    if len(images) != len(tiff.series) or tiff.series[0].kind != "ome":
        raise FileError("missing_images")
    scans = []
    for series, image in zip(tiff.series, images, strict=True):
        is_photograph = len(images) > 1 and _NOT_THE_SLIDE.search(image.get("Name", ""))
        if not is_photograph:
            scans.append(_OmeImage(series, image))
    if not scans:
        raise FileError("only_label")
    scans.sort(key=lambda scan: _size(scan.series), reverse=True)
    largest, *others = scans
    main, description = largest
    spacing = _spacing(description)
    levels = list(main.levels)
    regions = 1
    for series, image in others:
        if _is_another_region(series, _spacing(image), main, spacing):
            regions += 1
        elif len(main.levels) == 1 and is_smaller_copy(_size(main), _size(series)):
            # Bio-Formats can write each level as an image of its own.
            levels.append(series)
    if regions > 1:
        raise several_regions(regions)
    order = _colour_order(description.findall("{*}Pixels/{*}Channel"))
    return Contents([_planes(level, order) for level in levels], spacing)


def imagej_contents(tiff: TiffFile) -> Contents:
    """ImageJ counts its resolution tags in a unit that only its description names."""
    series = tiff.series[0]
    unit_um = MICRONS_IN.get((tiff.imagej_metadata or {}).get("unit", ""))
    across, down = series.keyframe.resolution
    spacing = (unit_um / across, unit_um / down) if unit_um and across and down else None
    return Contents([_planes(series, [0, 1, 2])], spacing)


def _size(series: TiffPageSeries) -> Size:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def _spacing(image: ElementTree.Element) -> Spacing | None:
    pixels = image.findall("{*}Pixels")[0]
    sides = []
    for name in ("PhysicalSizeX", "PhysicalSizeY"):
        unit_um = MICRONS_IN.get(pixels.get(f"{name}Unit", "um"))
        if unit_um is None or name not in pixels.attrib:
            return None
        sides.append(float(pixels.attrib[name]) * unit_um)
    across, down = sides
    return across, down


def _is_another_region(
    series: TiffPageSeries, spacing: Spacing | None, main: TiffPageSeries, main_spacing: Spacing | None
) -> bool:
    """False for a level of the main image, and for a photograph of the glass."""
    if len(series.levels) == len(main.levels) == 1 and is_smaller_copy(_size(main), _size(series)):
        factor = _size(main)[0] / _size(series)[0]
        is_whole_fraction = round(factor) > 1 and abs(factor - round(factor)) < 0.05 * factor
        if is_whole_fraction and (spacing is None or spacing != main_spacing):
            return False
    if spacing and main_spacing:
        return spacing[0] < _PHOTOGRAPH_COARSENESS * main_spacing[0]
    return series.keyframe.is_tiled and not main_spacing


def _colour_order(channels: list[ElementTree.Element]) -> list[int]:
    """The numbers of the red, green and blue channels. Raises if they are fluorescence."""
    for channel in channels:
        method = f"{channel.get('IlluminationType')} {channel.get('ContrastMethod')}".lower()
        dye = _DYES.search(f"{channel.get('Name')} {channel.get('Fluor')}")
        if "fluorescence" in method or dye:
            raise FileError("fluorescence")
    by_name = [_COLOUR_NAMES.get(channel.get("Name", "").lower(), -1) for channel in channels]
    by_code = [_COLOUR_CODES.get(_colour_code(channel), -1) for channel in channels]
    for colours in (by_name, by_code):
        if sorted(colours) == [0, 1, 2]:
            return [colours.index(colour) for colour in range(3)]
    return [0, 1, 2]


def _colour_code(channel: ElementTree.Element) -> int:
    rgba = int(channel.get("Color", 0))
    return (rgba >> 8) & 0xFFFFFF


def _planes(series: TiffPageSeries, colour_order: list[int]) -> list[Picture]:
    """The picture of each focal plane."""
    counts = {axis: count for axis, count in zip(series.axes, series.shape, strict=True) if axis not in "YXS"}
    channels = counts.get("C", 1)
    if channels not in (1, 3):
        raise FileError("channels", count=channels)
    for axis, count in counts.items():
        if axis not in "CZ" and count > 1:
            raise several_regions(count)
    # The three channels may also be the samples of one page.
    if series.keyframe.samplesperpixel == channels:
        counts.pop("C", None)
    page_numbers = np.arange(len(series)).reshape(list(counts.values()))
    pictures = []
    for depth in range(counts.get("Z", 1)):
        chosen: dict[str, int | list[int]] = {"C": colour_order, "Z": depth}
        index = tuple(chosen.get(axis, 0) for axis in counts)
        pictures.append(_picture(series, np.atleast_1d(page_numbers[index]).tolist()))
    return pictures


def _picture(series: TiffPageSeries, page_numbers: list[int]) -> Picture:
    pages = [series[number] for number in page_numbers]
    if any(page is None for page in pages):
        raise FileError("missing_pages")
    # A frame borrows the first page's JPEG tables, which need not be its own.
    return [page.aspage() for page in pages if page is not None]
