"""From the instances of a series to its levels. Any file of a series opens all of it."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError

from sentinode.causes import Cause, FileError
from sentinode.slides.reading.readers.dicom.files import DicomFile, FrameSource
from sentinode.slides.reading.readers.dicom.levels import DicomLevel
from sentinode.slides.reading.readers.dicom.placing import Placement, declared_planes, depth_of, is_sparse, origin_of
from sentinode.slides.reading.readers.dicom.series import BAD_HEADER, read_instance, series_of
from sentinode.slides.reading.readers.interface import Pyramid, Spacing, not_understood, several_regions
from sentinode.slides.reading.readers.scales import scaled_stacks
from sentinode.slides.reading.readers.tiles import TileCache

_SAME_SPACING = 1.02
# Instances are parts or focal planes of one level if they agree in these.
_LAYOUT = ("TotalPixelMatrixColumns", "TotalPixelMatrixRows", "Columns", "Rows", "PhotometricInterpretation")


def open_dicom(path: Path, resources: ExitStack) -> Pyramid:
    """The slide that `path` is a file of."""
    instance = read_instance(path)
    if instance is None:
        raise not_understood("its DICOM header cannot be read")
    if not instance.is_microscopy:
        raise FileError("other_dicom")
    volumes = tuple(file for file in series_of(path) if _is_level_of(file, instance.series))
    if not volumes:
        raise FileError("dicom_without_scan")
    try:
        files = [resources.enter_context(closing(DicomFile(volume))) for volume in volumes]
        return pyramid_of(files, resources)
    except (*BAD_HEADER, BytesLengthException, InvalidDicomError) as error:
        raise not_understood(error) from None


def _is_level_of(path: Path, series: str) -> bool:
    instance = read_instance(path)
    return instance is not None and instance.series == series and instance.volume_width > 0


def pyramid_of(sources: Sequence[FrameSource], resources: ExitStack) -> Pyramid:
    """The slide that a series' instances of type VOLUME make up. Frames are fetched only as they are read."""
    by_layout = defaultdict(list)
    for source in sources:
        by_layout[_layout(source)].append(source)
    placements = sorted(map(Placement, by_layout.values()), key=_finest_first)
    base = placements[0]
    regions = 1 + sum(_is_another_region(placement, base) for placement in placements[1:])
    if regions > 1:
        raise several_regions(regions)

    cache = TileCache()
    resources.callback(cache.clear)
    stacks = [[DicomLevel(each, plane, cache) for plane in range(each.plane_count)] for each in placements]
    if base.header.BitsAllocated == 16:
        stacks[0][0].check_16_bit_range()
    declared, found = declared_planes(base.header), len(stacks[0])
    optical_paths = base.header.get("OpticalPathSequence")
    return Pyramid(
        scaled_stacks(stacks, [_spacing(placement.header) for placement in placements]),
        _spacing(base.header),
        icc_profile=optical_paths[0].get("ICCProfile") if optical_paths else None,
        warnings=(Cause.of("focal_planes_missing", count=declared, found=found),) if declared > found else (),
        dicom_header=base.header,
    )


def _layout(source: FrameSource) -> Hashable:
    header = source.header
    return source.syntax, is_sparse(header), origin_of(header), _spacing(header), *map(header.get, _LAYOUT)


def _finest_first(placement: Placement) -> tuple[int, int, Spacing]:
    """Padding can make two coarse levels the same size, so the spacing breaks a tie."""
    width, height = placement.size
    return -width, -height, _spacing(placement.header) or (0, 0)


def _spacing(header: Dataset) -> Spacing | None:
    for name in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        with suppress(AttributeError, IndexError, TypeError, ValueError):
            # DICOM gives the distance between rows first.
            down_mm, across_mm = getattr(header, name)[0].PixelMeasuresSequence[0].PixelSpacing
            if down_mm > 0 and across_mm > 0:
                return _with_sides_unmixed((float(across_mm) * 1000, float(down_mm) * 1000), header)
    return None


def _with_sides_unmixed(spacing: Spacing, header: Dataset) -> Spacing:
    """Orthanc's converter 1.1 divides the image's width by its rows, and its height by its columns."""
    width_um, height_um = (1000 * float(header.get(name) or 0) for name in ("ImagedVolumeWidth", "ImagedVolumeHeight"))
    columns, rows = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
    is_mixed = np.allclose(spacing, (height_um / columns, width_um / rows), rtol=1e-4)
    unmixed = (width_um / columns, height_um / rows)
    # A writer may only have swapped the image's sides, so the squarer pixel is believed.
    return unmixed if is_mixed and max(unmixed) / min(unmixed) < max(spacing) / min(spacing) else spacing


def _is_another_region(other: Placement, base: Placement) -> bool:
    """Whether it is as fine as the base, and could show what that does not. A copy in another compression could not."""
    spacing, base_spacing = _spacing(other.header), _spacing(base.header)
    if spacing and base_spacing and spacing[0] > base_spacing[0] * _SAME_SPACING:
        return False
    if origin_of(other.header) != origin_of(base.header):
        return other.size == base.size or bool(spacing and base_spacing)
    # A smaller image in the same place is a level, whose writer repeated the base's spacing.
    return other.size == base.size and (base.is_sparse or depth_of(other.header) != depth_of(base.header))
