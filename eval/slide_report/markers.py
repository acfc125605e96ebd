"""Placing the findings' numbers on a slide's map, so that none covers another."""

import numpy as np

from sentinode.arrays import Floats, Mask

#: A marker is tried in this many directions from its target, on each of this many rings.
_DIRECTIONS = 16
_RINGS = 24
#: In markers' widths and heights.
_FIRST_RING = 1.3
_BETWEEN_RINGS = 0.5
_BETWEEN_MARKERS = 1.1
_BESIDE_BOXES = 0.65


def place_markers(targets: Floats, boxes: Floats, marker_size: Floats, area: Floats) -> Floats:
    """The [N,2] centre of each marker, for the [N,2] points that they name, or NaN where there is no room.

    `marker_size` is a width and height, and `area` the [2,2] corners that markers stay within. Each takes the nearest
    position that covers no earlier marker and, if it can, none of the [M,2,2] `boxes`.
    """
    offsets = _offsets_nearest_first() * marker_size
    outwards = np.array([-marker_size, marker_size])
    allowed = area - outwards / 2
    covering_boxes = boxes + _BESIDE_BOXES * outwards

    centres = np.full(targets.shape, np.nan)
    for number, target in enumerate(targets):
        candidates = target + offsets
        covering_markers = centres[:number, np.newaxis] + _BETWEEN_MARKERS * outwards
        is_free = _inside_any(candidates, allowed[np.newaxis]) & ~_inside_any(candidates, covering_markers)
        hides_nothing = is_free & ~_inside_any(candidates, covering_boxes)
        if hides_nothing.any():
            centres[number] = candidates[hides_nothing][0]
        elif is_free.any():
            centres[number] = candidates[is_free][0]
    return centres


def _offsets_nearest_first() -> Floats:
    """[N,2] points on rings. Each ring starts at the top right, and runs clockwise."""
    angles = np.radians(np.linspace(-45, 315, _DIRECTIONS, endpoint=False))
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.concatenate([(_FIRST_RING + _BETWEEN_RINGS * ring) * circle for ring in range(_RINGS)])


def _inside_any(points: Floats, boxes: Floats) -> Mask:
    """[N]: whether each of [N,2] points lies in one of [M,2,2] boxes."""
    x, y = np.hsplit(points, 2)
    left, top, right, bottom = boxes.reshape(-1, 4).T
    return np.asarray(((left <= x) & (x <= right) & (top <= y) & (y <= bottom)).any(axis=1))
