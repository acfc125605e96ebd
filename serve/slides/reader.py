"""A slide file through OpenSlide: its spacing, its bounds, and pixels that outlive a corrupt tile."""

import math
import queue
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple, Self

import openslide
from PIL import Image

from sentinode.data.sources import ImageFiles
from sentinode.errors import InputError, UsageError
from sentinode.formats.slide import MAX_SPACING_UM, MIN_SPACING_UM

#: A level this much too coarse still serves: a 0.25 um scan has one at 1.0 um, and the next is 16x the work.
LEVEL_TOLERANCE = 1.15
_SAME_SPACING = 0.05
_TILE_CACHE_BYTES = 128 << 20
_USUAL_TILE_PX = 256


class Box(NamedTuple):
    """A rectangle of pixels."""

    x: int
    y: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Its rows and columns in an array."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def tiles(self, width: int, height: int) -> Iterator["Box"]:
        """Its pieces, cut at multiples of `width` and `height`."""
        across, down = (
            pairwise([start, *range((start // step + 1) * step, start + size, step), start + size])
            for start, size, step in ((self.x, self.width, width), (self.y, self.height, height))
        )
        return (Box(left, top, right - left, bottom - top) for (top, bottom), (left, right) in product(down, across))


def check_spacing(option: str, spacing_um: float | None) -> None:
    """Raise unless a spacing that the user gave could be a scanner's."""
    if spacing_um is not None and not MIN_SPACING_UM <= spacing_um <= MAX_SPACING_UM:
        raise UsageError(f"{option} is in microns per pixel, from {MIN_SPACING_UM} to {MAX_SPACING_UM:g}.")


class Slide:
    """An open slide that threads may share. Its `InputError`s are the rest of a sentence about the file."""

    def __init__(self, path: Path, spacing_um: float | None = None, *, force_spacing: bool = False) -> None:
        self.path = path
        self._tiles = openslide.OpenSlideCache(_TILE_CACHE_BYTES)
        # A bad tile spoils the handle that read it, so each thread borrows one of its own.
        self._idle: queue.LifoQueue[openslide.OpenSlide] = queue.LifoQueue()
        handle = self._open()
        self._idle.put(handle)
        self._properties = dict(handle.properties)
        self.sizes, self.downsamples = handle.level_dimensions, handle.level_downsamples
        self.warnings: tuple[str, ...] = ()
        #: Of level 0, in x and y.
        self.spacing_um = self._choose_spacing(spacing_um, force_spacing)
        #: The volume levels' files, finest first. Empty unless the slide is DICOM.
        self.dicom_files: tuple[Path, ...] = (path,) if self._properties.get("openslide.vendor") == "dicom" else ()
        whole = Box(0, 0, *self.sizes[0])._asdict().items()
        #: The part that was scanned, at level 0.
        self.bounds = Box(*(int(self._properties.get(f"openslide.bounds-{key}") or side) for key, side in whole))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while not self._idle.empty():
            self._idle.get_nowait().close()

    def _open(self) -> openslide.OpenSlide:
        if not self.path.is_file():
            raise InputError("is not a regular file." if self.path.exists() else "does not exist.")
        try:
            self.path.open("rb").close()
            handle = openslide.OpenSlide(self.path)
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise InputError("has a name that is not UTF-8, which OpenSlide cannot open. Rename it.") from None
        except openslide.OpenSlideUnsupportedFormatError:
            raise InputError(
                "is not a slide that OpenSlide reads, or is cut short. Copy it again with any files that belong to "
                "it, or convert it to a tiled TIFF. For a patch, use `sentinode predict`."
            ) from None
        except openslide.OpenSlideError as error:
            raise InputError(f"is damaged or cut short ({error}). Copy it again.") from None
        handle.set_cache(self._tiles)
        return handle

    def _recorded_spacing(self) -> tuple[float, float]:
        remedy = "Give the scanner's figure with --mpp."
        try:
            x, y = (float(self._properties[f"openslide.mpp-{axis}"]) for axis in "xy")
        except (KeyError, ValueError):
            raise InputError(f"does not record its microns per pixel. {remedy}") from None
        for spacing in (x, y):
            if not MIN_SPACING_UM <= spacing <= MAX_SPACING_UM:
                raise InputError(f"records {spacing:.4g} um per pixel, which is no scanner's. {remedy}")
        return x, y

    def _choose_spacing(self, given: float | None, force: bool) -> tuple[float, float]:
        try:
            recorded = self._recorded_spacing()
        except InputError:
            if given is None:
                raise
            return given, given
        if given is None or not force:
            return recorded
        if not all(math.isclose(side, given, rel_tol=_SAME_SPACING) for side in recorded):
            self.warnings += (f"The file records {recorded[0]:.4g} um per pixel, and was read as {given:g}.",)
        return given, given

    def check_resolves(self, spacing_um: float) -> None:
        """Raise unless the scan is fine enough to be read at `spacing_um`."""
        if max(self.spacing_um) > spacing_um * LEVEL_TOLERANCE:
            raise InputError(
                f"is too coarse: it has {max(self.spacing_um):.4g} um per pixel, and {spacing_um:g} is needed. "
                "Scan it at a higher magnification or, if that figure is wrong, give the right one with --mpp."
            )

    def level_for(self, spacing_um: float) -> int:
        """The coarsest level that has the detail of `spacing_um`, or else level 0."""
        limit = spacing_um * LEVEL_TOLERANCE / max(self.spacing_um)
        return max((level for level, factor in enumerate(self.downsamples) if factor <= limit), default=0)

    def identity(self) -> dict[str, object]:
        """What changes when the slide does. Hashing its gigabytes could take longer than scanning them."""
        parts = [self.path]
        if self._properties.get("openslide.vendor") == "mirax":
            parts += sorted(part for part in self.path.with_suffix("").glob("*") if part.suffix in (".dat", ".ini"))
        return {
            "signature": ImageFiles([str(part.resolve()) for part in parts]).signature(),
            "quickhash": self._properties.get("openslide.quickhash-1"),
            "levels": [list(size) for size in self.sizes],
            "spacing_um": list(self.spacing_um),
        }

    def read(self, level: int, box: Box) -> tuple[Image.Image, list[Box]]:
        """An RGB image of `box`, in the level's own pixels, and the parts that are unreadable and left white."""
        with suppress(openslide.OpenSlideError):
            return self._read(level, box), []
        image, missed = Image.new("RGB", box[2:], "white"), []
        sides = (self._properties.get(f"openslide.level[{level}].tile-{side}") for side in ("width", "height"))
        for tile in box.tiles(*(max(64, math.ceil(float(side or _USUAL_TILE_PX))) for side in sides)):
            try:
                image.paste(self._read(level, tile), (tile.x - box.x, tile.y - box.y))
            except openslide.OpenSlideError:
                missed.append(tile)
        return image, missed

    def _read(self, level: int, box: Box) -> Image.Image:
        try:
            handle = self._idle.get_nowait()
        except queue.Empty:
            handle = self._open()
        factor = self.downsamples[level]
        try:
            image = handle.read_region((round(box.x * factor), round(box.y * factor)), level, (box.width, box.height))
        except openslide.OpenSlideError:
            handle.close()
            raise
        self._idle.put(handle)
        # What was never scanned is transparent. It is glass, and dropping the alpha would make it black.
        glass = Image.new("RGB", image.size, "white")
        glass.paste(image, mask=image)
        return glass
