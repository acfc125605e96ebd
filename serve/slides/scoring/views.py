"""The eight views of a picture: four turns, each also mirrored. Tissue has no up or down."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sentinode.serve.predictor import Predictor


class View(NamedTuple):
    """Quarter turns, after a mirroring or none."""

    turns: int
    mirrored: bool

    def of(self, picture: NDArray[Any]) -> NDArray[Any]:
        """The [H,W,...] picture in this view."""
        return np.rot90(picture[:, ::-1] if self.mirrored else picture, self.turns)

    def undo(self, picture: NDArray[Any]) -> NDArray[Any]:
        """The [H,W,...] picture that this view was made from."""
        upright = np.rot90(picture, -self.turns)
        return upright[:, ::-1] if self.mirrored else upright


def distinct_views(predictor: Predictor) -> list[View]:
    """The views whose mean is that of all eight.

    A network with tied filters gives one answer for all four turns, and a bundle may average the views itself.
    """
    if predictor.manifest.views == 8:
        return [View(0, mirrored=False)]
    height, width, _ = predictor.manifest.data.shape
    turns = [0, 1, 2, 3] if height == width else [0, 2]
    probes = predictor.bundle.probes()
    tried = [View(0, mirrored=False), View(turns[1], mirrored=False), View(0, mirrored=True)]
    logits = predictor.engine.logits(np.stack([view.of(probe) for view in tried for probe in probes]))
    upright, turned, mirrored = np.split(logits, len(tried))
    # To other networks a turn matters as much as a mirroring. To a tied one it only changes the rounding.
    if np.abs(turned - upright).mean() <= np.abs(mirrored - upright).mean() / 2:
        turns = [0]
    return [View(turn, is_mirrored) for is_mirrored in (False, True) for turn in turns]
