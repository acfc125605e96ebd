"""Leica SCN: scanned regions, each a pyramid with its own place on the glass. Places are OpenSlide's."""

import math
from collections import defaultdict
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring

from tifffile import TiffFile, TiffPage

from sentinode.causes import FileError
from sentinode.slides.reading.readers.interface import Box, Pyramid, box_around, several_regions
from sentinode.slides.reading.readers.mosaic import MosaicLevel, Pieces
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiff.levels import TiffLevel
from sentinode.slides.reading.readers.tiff.pages import tagged_spacing
from sentinode.slides.reading.readers.tiles import TileCache

_SAME_SPACING = 0.02


class Region(NamedTuple):
    """One scanned image."""

    view_nm: Box
    #: For each level, finest first, the page of each focal plane.
    stacks: list[list[TiffPage]]

    def spacing_nm(self, level: int) -> float:
        """The length of one of a level's pixels."""
        return self.view_nm.width / self.stacks[level][0].imagewidth


def open_leica(tiff: TiffFile, file: StoredBytes, cache: TileCache) -> Pyramid:
    """The slide in an SCN file."""
    collection = fromstring(tiff.pages.first.description).findall("{*}collection")[0]
    glass_nm = _box(collection)
    scans = [image for image in collection.findall("{*}image") if _view(image) != glass_nm]
    if not scans:
        raise FileError("only_label")
    regions = [_region(image, tiff) for image in scans if _is_brightfield(image)]
    if not regions:
        raise FileError("fluorescence")
    if not _are_alike(regions, 0):
        raise several_regions(len(regions))

    base_nm = min(region.spacing_nm(0) for region in regions)
    boxes = [
        Box(int(view.x / base_nm), int(view.y / base_nm), stacks[0][0].imagewidth, stacks[0][0].imagelength)
        for view, stacks in regions
    ]
    stacks = []
    for level in range(min(len(region.stacks) for region in regions)):
        if not _are_alike(regions, level):
            continue
        spacing_nm = min(region.spacing_nm(level) for region in regions)
        downsample = spacing_nm / base_nm
        size = (math.ceil(glass_nm.width / spacing_nm), math.ceil(glass_nm.height / spacing_nm))
        corners = [(round(box.x / downsample), round(box.y / downsample)) for box in boxes]
        planes = []
        for pages in zip(*(region.stacks[level] for region in regions), strict=True):
            images = [TiffLevel([page], file, cache) for page in pages]
            planes.append(MosaicLevel(size, downsample, images, Pieces.whole(images, corners)))
        stacks.append(planes)
    base = regions[0].stacks[0][0]
    return Pyramid(stacks, tagged_spacing(base) or (base_nm / 1000,) * 2, box_around(boxes), base.iccprofile)


def _box(element: Element) -> Box:
    return Box(*(int(element.get(name, 0)) for name in ("offsetX", "offsetY", "sizeX", "sizeY")))


def _view(image: Element) -> Box:
    return _box(image.findall("{*}view")[0])


def _is_brightfield(image: Element) -> bool:
    return image.findtext(".//{*}illuminationSource", "brightfield") == "brightfield"


def _region(image: Element, tiff: TiffFile) -> Region:
    stacks = defaultdict(list)
    for listed in sorted(image.findall("{*}pixels/{*}dimension"), key=lambda listed: int(listed.get("z", 0))):
        number = int(listed.attrib["ifd"])
        if number >= len(tiff.pages):
            raise FileError("missing_pages")
        stacks[int(listed.get("r", 0))].append(tiff.pages[number].aspage())
    return Region(_view(image), [stacks[level] for level in sorted(stacks)])


def _are_alike(regions: list[Region], level: int) -> bool:
    """Whether the regions have the same spacing and the same focal planes at this level."""
    spacings = [region.spacing_nm(level) for region in regions]
    plane_counts = {len(region.stacks[level]) for region in regions}
    return math.isclose(min(spacings), max(spacings), rel_tol=_SAME_SPACING) and len(plane_counts) == 1
