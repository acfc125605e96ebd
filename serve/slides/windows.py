"""Scoring the windows of a region on a predictor's runtime: densely where the graph allows, or else one by one."""

from typing import Any, Self

import numpy as np

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Manifest
from sentinode.serve.cache import dense_shape, open_engine
from sentinode.serve.engine import Engine
from sentinode.serve.predictor import Predictor

# How far one region lies from the next.
_REGION_STEP_PX = 1024
_DENSE_STEP_PX = 512
# A dense run costs about as much as separate windows with this many times its pixels.
_DENSE_COST = 2


def can_run_densely(manifest: Manifest, stride: int) -> bool:
    """Whether the graph gives windows at this stride, and they overlap, so that there is work to share."""
    overlap = stride < min(manifest.data.height, manifest.data.width)
    return manifest.dense_stride is not None and stride % manifest.dense_stride == 0 and overlap


class WindowScorer:
    """A predictor, and for a dense graph a second engine of the same variant that takes whole regions."""

    def __init__(self, predictor: Predictor, stride: int, *, dense: bool) -> None:
        self.predictor, self.stride, self.shape = predictor, stride, predictor.manifest.data.shape
        self._dense: Engine | None = None
        #: The windows along a region's side. A multiple of eight fills the engine's batches.
        self.span = min(64, 8 * -(-_REGION_STEP_PX // (8 * stride)))
        if dense:
            span = max(2, _DENSE_STEP_PX // stride)
            side = (span - 1) * stride + max(self.shape[:2])
            try:
                runtime = predictor.engine.runtime
                self._dense = open_engine(predictor.bundle, predictor.variant, runtime, 1, predictor.progress, side)
                self.span = span
            except UnavailableError as error:
                predictor.progress.note(f"{error} Scanning window by window, on the engine for patches.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._dense is not None:
            self._dense.close()

    @property
    def made_with(self) -> dict[str, Any]:
        """What a result records of the engine."""
        return self.predictor.made_with | {"dense": self._dense is not None}

    def logits(self, region: Pixels, rows: Ints, columns: Ints) -> Floats:
        """float32 [N,classes] for the windows at these multiples of the stride in the uint8 [H,W,3] region."""
        tops, lefts = rows * self.stride, columns * self.stride
        pixels = len(rows) * self.shape.height * self.shape.width
        # At the tissue's edge, a few windows are quicker one by one.
        if self._dense is not None and pixels >= _DENSE_COST * self._dense.plan.height**2:
            return self._at_once(self._dense, region, tops, lefts)
        return self._one_by_one(region, list(zip(tops.tolist(), lefts.tolist(), strict=True)))

    def _at_once(self, engine: Engine, region: Pixels, tops: Ints, lefts: Ints) -> Floats:
        bundle, (height, width, _) = self.predictor.bundle, region.shape
        with engine.lane() as lane:
            lane.pixels[0, :height, :width] = region
            lane.pixels[0, height:] = lane.pixels[0, :, width:] = 255
            logits = lane.run(1).reshape(*dense_shape(bundle, engine.plan.height), -1)
        step = bundle.manifest.dense_stride
        assert step is not None
        return logits[tops // step, lefts // step]

    def _one_by_one(self, region: Pixels, corners: list[tuple[int, int]]) -> Floats:
        engine, (height, width, _) = self.predictor.engine, self.shape
        parts = []
        with engine.lane() as lane:
            for start in range(0, len(corners), engine.plan.batch_size):
                batch = corners[start : start + engine.plan.batch_size]
                for place, (top, left) in enumerate(batch):
                    lane.pixels[place] = region[top : top + height, left : left + width]
                parts.append(lane.run(len(batch)))
        return np.concatenate(parts)
