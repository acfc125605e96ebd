"""Ventana BIF: a TIFF whose tiles overlap, by amounts that its XML lists. Places are OpenSlide's.

A coarse level is the stored image shrunk, overlaps and all, so it is cut up and joined just as level 0 is.
"""

import math
import re
from xml.etree.ElementTree import Element, fromstring

import numpy as np
from tifffile import TiffFile, TiffPage

from sentinode.arrays import Floats, Ints
from sentinode.slides.reading.readers.interface import Level, Pyramid, Spacing
from sentinode.slides.reading.readers.mosaic import MosaicLevel, Pieces
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiff.levels import planes_of
from sentinode.slides.reading.readers.tiff.pages import all_pages
from sentinode.slides.reading.readers.tiles import TileCache

_XMP = 700
_LEVEL = re.compile(r"\blevel=\d+ mag=([\d.]+)")
# The two names for each direction say only from which tile the overlap was measured.
_JOINTS = {"OverlapX": ("LEFT", "RIGHT"), "OverlapY": ("UP", "DOWN")}
# Smaller pieces than this cannot be placed to the pixel.
_MIN_PIECE_PX = 8


def is_ventana(tiff: TiffFile) -> bool:
    """Whether a Ventana scanner or its software wrote the file."""
    return b"<iScan" in _xml(tiff.pages.first)


def open_ventana(tiff: TiffFile, file: StoredBytes, cache: TileCache) -> Pyramid:
    """The slide in a BIF file, or in a TIFF that Ventana's software has joined."""
    pages = {float(match[1]): page for page in all_pages(tiff) if (match := _LEVEL.search(page.description))}
    if not pages:
        raise ValueError("it has no level of a scan")
    base = pages[max(pages)]
    tile = np.array([base.tilewidth, base.tilelength])
    places = _tile_places(fromstring(_xml(base)), tile) if b"<ImageInfo" in _xml(base) else None
    stacks = []
    for magnification in sorted(pages, reverse=True):
        downsample = round(max(pages) / magnification)
        planes: list[Level] = list(planes_of([pages[magnification]], file, cache))
        for plane in planes:
            plane.downsample = downsample
        if places is None:
            stacks.append(planes)
        elif tile.min() / downsample >= _MIN_PIECE_PX:
            stacks.append([_joined(plane, *places, tile) for plane in planes])
    return Pyramid(stacks, _spacing(tiff.pages.first), icc_profile=base.iccprofile)


def _xml(page: TiffPage) -> bytes:
    value = page.tags.valueof(_XMP, b"")
    return (value.encode() if isinstance(value, str) else bytes(value)).rstrip(b"\0")


def _spacing(first: TiffPage) -> Spacing | None:
    microns = next(fromstring(_xml(first)).iter("iScan")).get("ScanRes")
    return (float(microns),) * 2 if microns else None


def _tile_places(root: Element, tile: Ints) -> tuple[Ints, Floats]:
    """The [N,2] corners of the scanned tiles at level 0: as they are stored, and once they are joined."""
    listed = zip(root.findall("SlideStitchInfo/ImageInfo"), root.findall("AoiOrigin/*"), strict=True)
    areas = [(area, origin) for area, origin in listed if area.get("AOIScanned") != "0"]
    joints = [joint for area, _ in areas for joint in area.findall("TileJointInfo")]
    step = tile - np.array([_mean_overlap(joints, name) for name in _JOINTS])
    stored, joined, highest = [], [], -math.inf
    for area, origin in areas:
        columns, rows = _pair(area, "NumCols", "NumRows")
        cells = np.indices((rows, columns)).reshape(2, -1).T[:, ::-1]
        # An area's position is that of its bottom left corner, and counts upwards.
        left, bottom = _pair(area, "Pos-X", "Pos-Y")
        top = bottom + int((rows - 1) * step[1] + tile[1])
        highest = max(highest, top)
        stored.append(_pair(origin, "OriginX", "OriginY") + cells * tile)
        joined.append(np.array([left, -top]) + cells * step)
    return np.concatenate(stored), np.concatenate(joined) + np.array([0, highest])


def _pair(element: Element, across: str, down: str) -> Ints:
    return np.array([int(float(element.attrib[name])) for name in (across, down)])


def _mean_overlap(joints: list[Element], name: str) -> float:
    measured = [joint for joint in joints if joint.get("Direction") in _JOINTS[name]]
    weights = [float(joint.attrib["Confidence"]) for joint in measured]
    if not any(weights):
        return 0
    return float(np.average([float(joint.attrib[name]) for joint in measured], weights=weights))


def _joined(level: Level, stored: Ints, joined: Floats, tile: Ints) -> MosaicLevel:
    downsample = int(level.downsample)
    sizes = np.broadcast_to(np.ceil(tile / downsample).astype(int), stored.shape)
    boxes = np.hstack([stored // downsample, sizes])
    corners = np.floor(joined / downsample + 0.5).astype(int)
    width, height = np.ceil((joined.max(axis=0) + tile) / downsample).astype(int).tolist()
    return MosaicLevel((width, height), downsample, [level], Pieces(np.zeros(len(boxes), int), boxes, corners))
