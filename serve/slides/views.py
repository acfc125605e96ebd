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
    upright = predictor.engine.logits(probes)

    def change_by(view: View) -> float:
        logits = predictor.engine.logits(np.stack([view.of(probe) for probe in probes]))
        return float(np.abs(logits - upright).mean())

    # To other networks a turn matters as much as a mirroring. To a tied one it only changes the rounding.
    if change_by(View(turns[1], mirrored=False)) <= change_by(View(0, mirrored=True)) / 2:
        turns = [0]
    return [View(turn, mirrored) for mirrored in (False, True) for turn in turns]
