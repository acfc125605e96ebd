"""Scoring the windows of a region on a predictor's runtime: densely where the graph allows, or else one by one."""

import math
from typing import Any, Self

import numpy as np

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.errors import InputError, UnavailableError
from sentinode.formats.bundle import Manifest
from sentinode.machine import usable_cores
from sentinode.serve.cache import dense_shape, open_engine
from sentinode.serve.engine import Engine
from sentinode.serve.predictor import Predictor

# How far one region lies from the next.
_REGION_STEP_PX = 1024
_DENSE_STEP_PX = 512
_MAX_SPAN = 64
# A dense run costs about as much as separate windows with this many times its pixels.
_DENSE_COST = 2


def can_run_densely(manifest: Manifest, stride: int) -> bool:
    """Whether the graph gives windows at this stride, and they overlap, so that there is work to share."""
    overlap = stride < min(manifest.data.height, manifest.data.width)
    return manifest.dense_stride is not None and stride % manifest.dense_stride == 0 and overlap


class WindowScorer:
    """A predictor, and for a dense graph a second engine of the same variant that takes whole regions."""

    def __init__(self, predictor: Predictor, stride: int, *, dense: bool, threads: int | None = None) -> None:
        self.predictor = predictor
        self.stride = stride
        self.shape = predictor.manifest.data.shape
        #: How many regions are in hand at once. A GPU needs more readers than it has lanes.
        self.threads = max(predictor.engine.runtime.lanes, threads or usable_cores())
        #: The windows along a region's side. A multiple of eight fills the engine's batches.
        self.span = min(_MAX_SPAN, 8 * math.ceil(_REGION_STEP_PX / stride / 8))
        self._dense: Engine | None = None
        self._dense_side = 0
        if dense:
            span = max(2, _DENSE_STEP_PX // stride)
            side = (span - 1) * stride + max(self.shape[:2])
            try:
                runtime = predictor.engine.runtime
                self._dense = open_engine(predictor.bundle, predictor.variant, runtime, 1, predictor.progress, side)
                self._dense_side = side
                self.span = span
            except UnavailableError as error:
                predictor.progress.note(f"{error} Scanning window by window, on the engine for patches.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._dense is not None:
            self._dense.close()

    @property
    def is_dense(self) -> bool:
        """Whether it has the engine for regions."""
        return self._dense is not None

    @property
    def made_with(self) -> dict[str, Any]:
        """What a result records of the engine."""
        return self.predictor.made_with | {"dense": self.is_dense}

    def logits(self, region: Pixels, tops: Ints, lefts: Ints) -> Floats:
        """float32 [N,classes] for the windows with these top-left corners in the uint8 [H,W,3] region."""
        if self._dense is not None and self._suits(self._dense, region, tops, lefts):
            logits = self._at_once(self._dense, region, tops, lefts)
        else:
            logits = self._one_by_one(region, list(zip(tops.tolist(), lefts.tolist(), strict=True)))
        if not np.isfinite(logits).all():
            raise InputError(f"gets scores that are not finite in {self.predictor.variant}. Try --precision fp32.")
        return logits

    def _suits(self, dense: Engine, region: Pixels, tops: Ints, lefts: Ints) -> bool:
        """Whether the dense engine gives these windows, and sooner. At the tissue's edge, a few are quicker singly."""
        step = self.predictor.manifest.dense_stride
        assert step is not None
        height, width, _ = region.shape
        if height > dense.plan.height or width > dense.plan.width or (tops % step).any() or (lefts % step).any():
            return False
        return len(tops) * self.shape.height * self.shape.width >= _DENSE_COST * self._dense_side**2

    def _at_once(self, engine: Engine, region: Pixels, tops: Ints, lefts: Ints) -> Floats:
        bundle = self.predictor.bundle
        height, width, _ = region.shape
        with engine.lane() as lane:
            lane.pixels[0, :height, :width] = region
            lane.pixels[0, height:] = 255
            lane.pixels[0, :, width:] = 255
            logits = lane.run(1).reshape(*dense_shape(bundle, self._dense_side), -1)
        step = bundle.manifest.dense_stride
        assert step is not None
        return logits[tops // step, lefts // step]

    def _one_by_one(self, region: Pixels, corners: list[tuple[int, int]]) -> Floats:
        engine = self.predictor.engine
        height, width, _ = self.shape
        parts = []
        with engine.lane() as lane:
            for start in range(0, len(corners), engine.plan.batch_size):
                batch = corners[start : start + engine.plan.batch_size]
                for place, (top, left) in enumerate(batch):
                    lane.pixels[place] = region[top : top + height, left : left + width]
                parts.append(lane.run(len(batch)))
        return np.concatenate(parts)
