"""Scoring all the overlapping windows of a square in one pass, where the graph allows it."""

import numpy as np

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.serve.engines.cache import dense_shape, open_engine
from sentinode.serve.predictor import Predictor
from sentinode.slides.reading.readers.interface import WHITE


class DenseEngine:
    """An engine of the predictor's variant, for squares of `side` pixels."""

    def __init__(self, predictor: Predictor, side: int) -> None:
        manifest = predictor.manifest
        assert manifest.dense_stride is not None
        self.side = side
        runtime = predictor.engine.runtime
        self.engine = open_engine(predictor.bundle, predictor.variant, runtime, 1, predictor.progress, side)
        self._step = manifest.dense_stride
        self._map_shape = dense_shape(predictor.bundle, self.side)

    def fits(self, region: Pixels, tops: Ints, lefts: Ints) -> bool:
        """Whether one run gives the windows with these top-left corners in the uint8 [H,W,3] region."""
        height, width, _ = region.shape
        if height > self.engine.plan.height or width > self.engine.plan.width:
            return False
        return not (tops % self._step).any() and not (lefts % self._step).any()

    def logits(self, region: Pixels, tops: Ints, lefts: Ints) -> Floats:
        """float32 [N,classes] for windows that it `fits`."""
        height, width, _ = region.shape
        with self.engine.lane() as lane:
            lane.pixels[0, :height, :width] = region
            lane.pixels[0, height:] = WHITE
            lane.pixels[0, :, width:] = WHITE
            logits = lane.run(1).reshape(*self._map_shape, -1)
        return np.asarray(logits[tops // self._step, lefts // self._step])
