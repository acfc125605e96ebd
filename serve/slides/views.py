"""The eight views of a picture: four turns, each also mirrored. Tissue has no up or down."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sentinode.serve.predictor import Predictor

# Rounding in INT8 moves a logit by about this much.
_SAME_LOGITS = 0.15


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
    probes = predictor.bundle.probes()
    height, width, _ = predictor.manifest.data.shape
    turns = [0, 1, 2, 3] if height == width else [0, 2]
    upright = predictor.engine.logits(probes)

    def changes_nothing(view: View) -> bool:
        logits = predictor.engine.logits(np.stack([view.of(probe) for probe in probes]))
        return bool(np.abs(logits - upright).max() <= min(_SAME_LOGITS, 0.1 * np.ptp(upright, axis=0).max()))

    if changes_nothing(View(turns[1], mirrored=False)):
        turns = [0]
    mirrorings = (False,) if predictor.manifest.views == 8 else (False, True)
    return [View(turn, mirrored) for mirrored in mirrorings for turn in turns]
