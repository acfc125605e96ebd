"""DICOM whole-slide series through pydicom. Any file of a series opens all of it."""

from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pydicom
from pydicom.errors import BytesLengthException, InvalidDicomError

from sentinode.causes import FileError
from sentinode.slides.reading.readers.dicom.levels import DicomFile, DicomLevel
from sentinode.slides.reading.readers.dicom.series import BAD_HEADER, read_instance, series_of
from sentinode.slides.reading.readers.interface import Pyramid, Spacing, damaged, one_focal_plane, several_regions
from sentinode.slides.reading.readers.scales import scaled_levels
from sentinode.slides.reading.readers.stored_bytes import StoredBytes
from sentinode.slides.reading.readers.tiles import TileCache

_SAME_SPACING = 1.02


def open_dicom(path: Path, resources: ExitStack) -> Pyramid:
    """The slide that `path` is a file of."""
    instance = read_instance(path)
    if instance is None:
        raise damaged("its DICOM header cannot be read")
    if not instance.is_microscopy:
        raise FileError("other_dicom")
    volumes = [file for file in series_of(path) if _is_level_of(file, instance.series)]
    if not volumes:
        raise FileError("dicom_without_scan")
    try:
        return _pyramid([_open(file, resources) for file in volumes], resources)
    except (*BAD_HEADER, BytesLengthException, InvalidDicomError) as error:
        raise damaged(error) from None


def _is_level_of(path: Path, series: str) -> bool:
    instance = read_instance(path)
    return instance is not None and instance.series == series and instance.volume_width > 0


def _open(path: Path, resources: ExitStack) -> DicomFile:
    with path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True)
        return DicomFile(path, header, resources.enter_context(closing(StoredBytes(path))), file.tell())


def _pyramid(files: list[DicomFile], resources: ExitStack) -> Pyramid:
    concatenations = defaultdict(list)
    for file in files:
        concatenations[file.header.get("ConcatenationUID") or file.path].append(file)
    cache = TileCache()
    resources.callback(cache.clear)
    paths_by_level = {}
    for parts in concatenations.values():
        paths_by_level[DicomLevel(parts, cache)] = [part.path for part in parts]
    levels = sorted(paths_by_level, key=_finest_first)
    base = levels[0]
    kept = scaled_levels(levels, [_spacing(level) for level in levels])
    # These are other regions or other focal planes, if there is more than the base.
    at_full_size = [level for level in levels if level not in kept[1:] and _is_as_fine(level, base)]
    regions = {_origin(level) for level in at_full_size}
    depths = {_depth(level) for level in at_full_size}
    if len(regions) > 1:
        raise several_regions(len(regions))
    if base.header.BitsAllocated == 16:
        base.check_16_bit_range()
    optical_paths = base.header.get("OpticalPathSequence")
    return Pyramid(
        kept,
        _spacing(base),
        icc_profile=optical_paths[0].get("ICCProfile") if optical_paths else None,
        warnings=one_focal_plane(base.focal_planes * len(depths)),
        dicom_files=tuple(path for level in kept for path in paths_by_level[level]),
    )


def _finest_first(level: DicomLevel) -> tuple[int, int, Spacing]:
    """Padding can make two coarse levels the same size, so the spacing breaks a tie."""
    width, height = level.size
    return -width, -height, _spacing(level) or (0, 0)


def _spacing(level: DicomLevel) -> Spacing | None:
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        with suppress(AttributeError, IndexError, TypeError, ValueError):
            # DICOM gives the distance between rows first.
            down_mm, across_mm = getattr(level.header, name)[0].PixelMeasuresSequence[0].PixelSpacing
            if down_mm > 0 and across_mm > 0:
                return float(across_mm) * 1000, float(down_mm) * 1000
    return None


def _is_as_fine(level: DicomLevel, base: DicomLevel) -> bool:
    spacing, base_spacing = _spacing(level), _spacing(base)
    if spacing and base_spacing:
        return spacing[0] < base_spacing[0] * _SAME_SPACING
    return level.size == base.size


def _origin(level: DicomLevel) -> tuple[object, object]:
    """Where the image starts on the glass."""
    origin = _origin_item(level)
    return origin.get("XOffsetInSlideCoordinateSystem"), origin.get("YOffsetInSlideCoordinateSystem")


def _depth(level: DicomLevel) -> object:
    return _origin_item(level).get("ZOffsetInSlideCoordinateSystem")


def _origin_item(level: DicomLevel) -> pydicom.Dataset:
    items = level.header.get("TotalPixelMatrixOriginSequence")
    return items[0] if items else pydicom.Dataset()
