"""A slide in any format: its spacing, its bounds and its levels. `Plane` reads its pixels."""

import math
import os
import stat
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sentinode.causes import Cause, FileError
from sentinode.errors import UsageError
from sentinode.formats.slide import MAX_SPACING_UM, MIN_SPACING_UM
from sentinode.settings import Setting
from sentinode.slides.reading.focus import in_sharpest_plane
from sentinode.slides.reading.pacs.server import is_on_pacs
from sentinode.slides.reading.readers import HEAD_BYTES, check_supported, reader_for
from sentinode.slides.reading.readers.dicom.series import identifiers_of
from sentinode.slides.reading.readers.interface import Box, Pyramid, Spacing

if TYPE_CHECKING:
    from sentinode.slides.reading.profiles import ToSrgb

__all__ = ["LEVEL_TOLERANCE", "Box", "Slide", "check_spacing"]

#: A level this much too coarse still serves: a 0.25 um scan has one at 1.0 um, and the next is 16x the work.
LEVEL_TOLERANCE = 1.15
_SAME_SPACING = 0.05
# Coarser figures are a printer's: 1,200 dots per inch is 21 um.
_MAX_RECORDED_UM = 20


def check_spacing(keyword: str, spacing_um: float | None) -> None:
    """Raise unless the spacing that the user gave for this setting could be a scanner's."""
    if spacing_um is not None and not MIN_SPACING_UM <= spacing_um <= MAX_SPACING_UM:
        raise UsageError(f"{Setting(keyword)} is in microns per pixel, from {MIN_SPACING_UM} to {MAX_SPACING_UM:g}.")


class Slide:
    """An open slide that threads may share. One that cannot be read raises `FileError`.

    `spacing_um`, one figure or x and y, fills in where the file records none that is plausible. With `force_spacing`
    it overrides any.
    """

    def __init__(self, path: Path, spacing_um: float | Spacing | None = None, *, force_spacing: bool = False) -> None:
        self.path = path
        given = (spacing_um, spacing_um) if isinstance(spacing_um, int | float) else spacing_um
        with ExitStack() as resources:
            pyramid = _open(path, resources)
            #: Of level 0, in x and y.
            self.spacing_um, spacing_warnings = _choose_spacing(pyramid.spacing_um, given, force_spacing)
            #: Of the sharpest focal plane, finest first.
            self.levels, focus_warnings = in_sharpest_plane(pyramid.stacks, max(self.spacing_um))
            self._resources = resources.pop_all()
        self.sizes = tuple(level.size for level in self.levels)
        self.downsamples = tuple(level.downsample for level in self.levels)
        #: The part that was scanned, at level 0. Its corner may be negative.
        self.bounds = pyramid.bounds or Box(0, 0, *self.sizes[0])
        self.warnings: tuple[Cause, ...] = tuple(dict.fromkeys(pyramid.warnings + focus_warnings + spacing_warnings))
        #: The finest level's header, if the slide is DICOM.
        self.dicom_header = pyramid.dicom_header
        self.identifiers = identifiers_of(path)
        self._icc_profile = pyramid.icc_profile

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release its files and its decoded tiles."""
        self._resources.close()

    @cached_property
    def to_srgb(self) -> "ToSrgb | None":
        """What turns the file's colours into sRGB, or None if they need no turning."""
        if not self._icc_profile:
            return None
        from sentinode.slides.reading.profiles import to_srgb

        return to_srgb(self._icc_profile)

    def check_resolves(self, spacing_um: float) -> None:
        """Raise unless the scan is fine enough to be read at `spacing_um`."""
        if max(self.spacing_um) > spacing_um * LEVEL_TOLERANCE:
            raise FileError("too_coarse", has_um=max(self.spacing_um), needs_um=spacing_um)

    def level_for(self, spacing_um: float) -> int:
        """The coarsest level that has the detail of `spacing_um`, or else level 0."""
        max_downsample = spacing_um * LEVEL_TOLERANCE / max(self.spacing_um)
        fine_enough = [level for level, downsample in enumerate(self.downsamples) if downsample <= max_downsample]
        return max(fine_enough, default=0)


def _open(path: Path, resources: ExitStack) -> Pyramid:
    if is_on_pacs(path):
        from sentinode.slides.reading.pacs.frames import open_series

        return open_series(path, resources)
    try:
        open_pyramid = reader_for(path, _first_bytes(path))
        return open_pyramid(path, resources)
    except FileNotFoundError:
        raise FileError("broken_link" if path.is_symlink() else "missing") from None
    except OSError as error:
        raise FileError("unreadable", detail=error.strerror or error) from None


def _first_bytes(path: Path) -> bytes:
    """The start of a file, which tells its format. Raises if `path` is no file."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        check_supported(path)
        # `find_slides` hands on a folder only if it cannot be listed. This raises the reason.
        os.scandir(path).close()
        raise FileError("folder")
    if not stat.S_ISREG(mode):
        raise FileError("not_a_file")
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _choose_spacing(recorded: Spacing | None, given: Spacing | None, force: bool) -> tuple[Spacing, tuple[Cause, ...]]:
    """The spacing to use, and any warning about it."""
    if recorded is None or not all(MIN_SPACING_UM <= side <= _MAX_RECORDED_UM for side in recorded):
        if given is not None:
            return given, ()
        if recorded is None or not math.isfinite(recorded[0]):
            raise FileError("no_spacing")
        raise FileError("implausible_spacing", recorded_um=recorded[0])
    if given is None or not force:
        return recorded, ()
    if all(math.isclose(*sides, rel_tol=_SAME_SPACING) for sides in zip(recorded, given, strict=True)):
        return given, ()
    return given, (Cause.of("spacing_forced", recorded_um=recorded[0], given_um=given[0]),)
