"""Bundles of earlier releases, as today's. Reading one changes no file, and so leaves its hash as it is.

Release 0.1.0 wrote format version 1. Release 0.2.0 wrote version 2, with some of version 1's fields still in it.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.arrays import Ints
from sentinode.quality import judging
from sentinode.quality.appearance import EOSIN_AXIS

_OLD_LIMITS = ("min_tissue", "min_sharpness", "min_purple")
# Version 1 kept only this many digests of a split: the smallest.
_SKETCH_LENGTH = 2048


def quality_limits(stored: dict[str, Any]) -> dict[str, Any]:
    """A manifest's `quality`. Version 1's limits give way to the defaults that suit its training patches."""
    limits = {name: value for name, value in stored.items() if name not in _OLD_LIMITS}
    if stored.get("min_focus") is not None:
        return limits
    # Its sharpness is 0.25 for a smooth picture, and its limit 0.39 for patches as crisp as PCam's.
    above_smooth = (stored.get("min_sharpness") or 0) - 0.25
    crispness = min(max(above_smooth / 0.13, 0), 1)
    red_hue, blue_hue, _ = stored["colour_mean"]
    green = (1 - red_hue - blue_hue) / 3
    mean_eosin = EOSIN_AXIS @ (green + red_hue, green, green + blue_hue)
    has_eosin = not stored["knows_grey"] and mean_eosin > 0.015
    return limits | {
        "min_focus": judging.DEFAULT_MIN_FOCUS * crispness**2,
        "min_directional_focus": judging.DEFAULT_MIN_DIRECTIONAL_FOCUS * crispness**2,
        "min_contrast": judging.DEFAULT_MIN_CONTRAST if has_eosin else 0,
        "min_eosin": judging.DEFAULT_MIN_EOSIN if has_eosin else None,
        "max_colour_distance": max(stored["max_colour_distance"], judging.DEFAULT_COLOUR_DISTANCE),
    }


def seen_digests(manifest_file: Path, split: str) -> tuple[Ints, bool]:
    """The digests of a split's patches that version 1 kept in its manifest, and whether those are all of them."""
    sketch = json.loads(manifest_file.read_bytes()).get("sketches", {}).get(split, ())
    digests = np.array([int(digest, 16) for digest in sketch], np.uint64)
    return digests.view(np.int64), len(sketch) < _SKETCH_LENGTH
