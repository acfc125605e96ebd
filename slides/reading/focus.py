"""Choosing the sharpest of a slide's focal planes."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from sentinode.arrays import Floats
from sentinode.causes import Cause
from sentinode.slides.reading.readers.interface import Box, Level, likely_tissue

# Planes are compared at about this spacing. Finer detail is mostly noise.
_COMPARED_UM = 1.2
# A few microns of defocus do not show at this spacing, so such a level serves for any plane.
_FOCUS_FREE_UM = 3
_PLACE_PX = 128
_MAX_PLACES_TRIED = 512
_ENOUGH_PLACES = 48
# Tissue varies by at least this many grey levels, however blurred.
_MIN_SPREAD = 10


def in_sharpest_plane(stacks: Sequence[Sequence[Level]], spacing_um: float) -> tuple[list[Level], tuple[Cause, ...]]:
    """One level for each magnification, finest first, and any warnings. `spacing_um` is that of level 0."""
    count = len(stacks[0])
    warnings = []
    # Two coarse images of one size may be a level and a thumbnail.
    most = max((len(stack) for stack in stacks if _shows_focus(stack[0], spacing_um)), default=count)
    if most > count:
        warnings.append(Cause.of("focal_planes_missing", count=most, found=count))
    chosen = count // 2
    if count > 1:
        whole = [stack for stack in stacks if len(stack) == count]
        fine_enough = [stack for stack in whole if stack[0].downsample * spacing_um <= _COMPARED_UM]
        sharpness = _sharpness((fine_enough or whole[:1])[-1], spacing_um)
        if sharpness is None:
            warnings.append(Cause.of("one_focal_plane", count=count))
        else:
            chosen = int(np.nanargmax(sharpness))
            warnings.append(Cause.of("sharpest_focal_plane", count=count, number=chosen + 1))
            if np.isnan(sharpness).any():
                warnings.append(Cause.of("focal_planes_missing", count=count, found=np.isfinite(sharpness).sum()))
    levels = []
    for stack in stacks:
        if len(stack) == count:
            levels.append(stack[chosen])
        elif not _shows_focus(stack[0], spacing_um):
            levels.append(stack[len(stack) // 2])
    return levels, tuple(warnings)


def _shows_focus(level: Level, spacing_um: float) -> bool:
    return level.downsample * spacing_um < _FOCUS_FREE_UM


def _sharpness(planes: Sequence[Level], spacing_um: float) -> Floats | None:
    """Each plane's mean share of the best detail at a place, or NaN if it lacks all the tissue. None if all do."""
    level_um = spacing_um * planes[0].downsample
    reduction = max(factor for factor in planes[0].reductions if factor == 1 or factor * level_um <= _COMPARED_UM)
    shares = []
    for place in _places(planes, reduction):
        detail = _detail(planes, place, reduction)
        if detail is not None:
            shares.append(detail / np.nanmax(detail))
        if len(shares) == _ENOUGH_PLACES:
            break
    if not shares:
        return None
    means: Floats = np.ma.masked_invalid(shares).mean(axis=0).filled(np.nan)
    return means


def _places(planes: Sequence[Level], reduction: int) -> Iterator[Box]:
    """Squares from all over the slide, where any plane is likely to show tissue."""
    side = _PLACE_PX * reduction
    width, height = planes[0].size
    xs, ys = (np.arange(min(side, length) // 2, length, side) for length in (width, height))
    room = np.fmax.reduce([plane.bytes_per_pixel(xs, ys) for plane in planes])
    # Not every source tells its tiles' sizes.
    is_likely = likely_tissue(room) if likely_tissue(room).any() else room > 0
    image = Box(0, 0, max(1, width // reduction), max(1, height // reduction))
    for row, column in np.random.default_rng(0).permutation(np.argwhere(is_likely))[:_MAX_PLACES_TRIED].tolist():
        if place := Box(column * _PLACE_PX, row * _PLACE_PX, _PLACE_PX, _PLACE_PX).overlap(image):
            yield place


def _detail(planes: Sequence[Level], place: Box, reduction: int) -> Floats | None:
    """Each plane's fine detail, with NaN for one that has lost its data here. None if there is no tissue."""
    reads = [plane.read(place, reduction) for plane in planes]
    greens = np.stack([pixels[..., 1] for pixels, _ in reads]).astype(np.float32)
    spreads = greens.std(axis=(1, 2))
    has_data = (spreads > 0) & [not holes for _, holes in reads]
    if spreads[has_data].max(initial=0) < _MIN_SPREAD:
        return None
    detail = [np.abs(ndimage.laplace(ndimage.uniform_filter(green, 2))).mean() for green in greens]
    return np.where(has_data, detail, np.nan)
