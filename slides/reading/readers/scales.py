"""How much smaller each level is than level 0.

The ratio of their sizes is wrong for a level that was padded to whole tiles: 5,120 px at a sixteenth is stored as 512.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from sentinode.slides.reading.readers.interface import Size, Spacing
from sentinode.slides.reading.readers.tiles import TiledLevel

_ROUNDING_PX = 1.5
# Spacings are recorded to a few digits.
_SPACING_TOLERANCE = 0.02
_POWERS_OF_TWO = [2**power for power in range(1, 13)]

AnyLevel = TypeVar("AnyLevel", bound=TiledLevel)


def scaled_stacks(stacks: Sequence[Sequence[AnyLevel]], spacings: Sequence[Spacing | None]) -> list[Sequence[AnyLevel]]:
    """The first stack, and those after it whose scale is certain. Their levels get a `downsample` and unpadded `size`.

    Leaving a level out costs only time, since a finer one is read in its place.
    """
    base = stacks[0][0]
    base_spacing = spacings[0]
    kept = [stacks[0]]
    for stack, spacing in zip(stacks[1:], spacings[1:], strict=True):
        recorded = spacing[0] / base_spacing[0] if spacing and base_spacing else None
        factor = _from_spacing(base, stack[0], recorded) or _from_size(base, stack[0])
        if factor is None or factor <= kept[-1][0].downsample:
            continue
        for level in stack:
            level.downsample = factor
            if not _is_scaled_by(base.size, level.size, factor):
                width, height = (math.ceil(side / factor) for side in base.size)
                level.size = min(width, level.size[0]), min(height, level.size[1])
        kept.append(stack)
    return kept


def is_smaller_copy(base: Size, size: Size) -> bool:
    """Whether an image of `size` has the proportions of `base`, and is smaller."""
    factor = max(base) / max(size)
    return factor > 1 and _is_scaled_by(base, size, factor)


def _from_spacing(base: TiledLevel, level: TiledLevel, factor: float | None) -> float | None:
    """The level's downsample, if its size bears out the `factor` that the recorded spacings give."""
    # Some writers repeat level 0's spacing on every level.
    if factor is None or factor < 1 + _SPACING_TOLERANCE:
        return None
    if math.isclose(factor, round(factor), rel_tol=_SPACING_TOLERANCE):
        factor = float(round(factor))
    by_size = _ratio(base.size, level.size)
    if _is_scaled_by(base.size, level.size, factor):
        return by_size
    may_be_padded = _fills_its_tiles(base) or _fills_its_tiles(level)
    if not may_be_padded and math.isclose(factor, by_size, rel_tol=_SPACING_TOLERANCE):
        return by_size
    for base_side, side, tile in zip(base.size, level.size, level.tile, strict=True):
        if not -tile <= side - base_side / factor <= 2 * tile:
            return None
    return factor


def _from_size(base: TiledLevel, level: TiledLevel) -> float | None:
    """The level's downsample from its size alone, or None if padding leaves that in doubt."""
    by_size = _ratio(base.size, level.size)
    is_whole = _is_scaled_by(base.size, level.size, round(by_size) or 1)
    if _fills_its_tiles(level):
        # The level may be padded, and these factors would all give its count of tiles.
        possible = [factor for factor in _POWERS_OF_TWO if _pads_to(base.size, factor, level)]
        if len(possible) > 1:
            return None
        if possible and not is_whole:
            return float(possible[0])
        if possible and possible[0] != round(by_size):
            return None
    return by_size if is_whole or is_smaller_copy(base.size, level.size) else None


def _ratio(base: Size, size: Size) -> float:
    """As OpenSlide works it out, so that coordinates agree with other programs'."""
    across, down = (base_side / side for base_side, side in zip(base, size, strict=True))
    return (across + down) / 2


def _is_scaled_by(base: Size, size: Size, factor: float) -> bool:
    return all(abs(base_side / factor - side) <= _ROUNDING_PX for base_side, side in zip(base, size, strict=True))


def _fills_its_tiles(level: TiledLevel) -> bool:
    return level.size == (level.columns * level.tile[0], level.rows * level.tile[1])


def _pads_to(base: Size, factor: int, level: TiledLevel) -> bool:
    columns, rows = (math.ceil(side / factor / tile) for side, tile in zip(base, level.tile, strict=True))
    return (columns, rows) == (level.columns, level.rows)
