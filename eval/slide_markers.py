"""Placing the findings' numbers on a slide's map, so that none covers another."""

import numpy as np

from sentinode.arrays import Floats, Mask

_DIRECTIONS = 16
_RINGS = 24


def place_markers(targets: Floats, boxes: Floats, marker_size: Floats, area: Floats) -> Floats:
    """The [N,2] centre of each marker, for the [N,2] places that they point to, or NaN where there is no room.

    `marker_size` is a width and height, and `area` the [2,2] corners that markers stay within. Each takes the nearest
    place that covers no earlier marker and, if it can, none of the [M,2,2] `boxes`.
    """
    # From the top right, round the clock.
    angles = np.linspace(-0.25, 1.75, _DIRECTIONS, endpoint=False) * np.pi
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    radii = 1.3 + 0.5 * np.arange(_RINGS)
    offsets = (radii[:, np.newaxis, np.newaxis] * circle * marker_size).reshape(-1, 2)
    outwards = np.array([-marker_size, marker_size]) / 2
    allowed = (area - outwards)[np.newaxis]
    over_boxes = boxes + 1.3 * outwards
    apart = 1.1 * marker_size

    centres = np.full(targets.shape, np.nan)
    for number, target in enumerate(targets):
        candidates = target + offsets
        free = _inside_any(candidates, allowed)
        free &= ~_inside_any(candidates, np.stack([centres[:number] - apart, centres[:number] + apart], axis=1))
        hides_nothing = free & ~_inside_any(candidates, over_boxes)
        choices = hides_nothing if hides_nothing.any() else free
        if choices.any():
            centres[number] = candidates[choices.argmax()]
    return centres


def _inside_any(points: Floats, boxes: Floats) -> Mask:
    """[N]: whether each of [N,2] points lies in one of [M,2,2] boxes."""
    x, y = points.T[:, :, np.newaxis]
    (left, top), (right, bottom) = boxes.transpose(1, 2, 0)
    return np.asarray(((left <= x) & (x <= right) & (top <= y) & (y <= bottom)).any(axis=1))
