"""Scoring the windows of a region on a predictor's runtime, in whichever way is quickest for how they lie."""

import math
from typing import Any, Self

import numpy as np

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.causes import FileError
from sentinode.errors import UnavailableError
from sentinode.serve.engines.regions import REGION_STEP_PX, dense_sides, quarter_span
from sentinode.serve.predictor import Predictor
from sentinode.serve.slides.scoring.dense import DenseEngine
from sentinode.system.machine import usable_cores

_MAX_SPAN = 64
# A dense run costs about as much as separate windows with this many times its pixels.
_DENSE_COST = 1.5
# Threads beyond the engine's lanes. With fewer, a core idles while they all wait for the GIL or for a shared tile.
_READING_THREADS = 3


class WindowScorer:
    """A predictor and, for a dense graph, engines for a whole region and for a quarter of one.

    They are all opened at once, since an engine that is built beside other work on its GPU gets poor kernels.
    """

    def __init__(self, predictor: Predictor, stride: int, *, dense: bool, threads: int | None = None) -> None:
        self.predictor = predictor
        self.stride = stride
        self.shape = predictor.manifest.data.shape
        #: How many regions are worked on at once.
        self.threads = max(predictor.engine.runtime.lanes + _READING_THREADS, threads or usable_cores())
        #: The windows along a region's side. A multiple of eight fills the engine's batches.
        self.span = min(_MAX_SPAN, 8 * math.ceil(REGION_STEP_PX / stride / 8))
        sides = dense_sides(predictor.manifest, stride) if dense else None
        self._quarter = self._open_dense(sides.quarter) if sides else None
        self._whole = self._open_dense(sides.whole) if sides and self._quarter else None
        if self._quarter is not None:
            self.span = 2 * quarter_span(stride)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for dense in (self._quarter, self._whole):
            if dense is not None:
                dense.engine.close()

    @property
    def is_dense(self) -> bool:
        """Whether it scores overlapping windows together."""
        return self._quarter is not None

    @property
    def made_with(self) -> dict[str, Any]:
        """What a result records of the engine."""
        return self.predictor.made_with | {"dense": self.is_dense}

    def logits(self, region: Pixels, tops: Ints, lefts: Ints) -> Floats:
        """float32 [N,classes] for the windows with these top-left corners in the uint8 [H,W,3] region."""
        if self._quarter is None:
            logits = self._one_by_one(region, tops, lefts)
        else:
            logits = self._densely(self._quarter, region, tops, lefts)
        return self._checked(logits)

    def logits_of_patches(self, patches: Pixels) -> Floats:
        """float32 [N,classes] for uint8 [N,H,W,3] windows that lie far apart."""
        count, height, width, _ = patches.shape
        one_under_another = patches.reshape(count * height, width, 3)
        return self._checked(self._one_by_one(one_under_another, np.arange(count) * height, np.zeros(count, int)))

    def _checked(self, logits: Floats) -> Floats:
        if not np.isfinite(logits).all():
            raise FileError("scores_not_finite", precision=self.predictor.variant)
        return logits

    def _densely(self, quarter: DenseEngine, region: Pixels, tops: Ints, lefts: Ints) -> Floats:
        """By the whole region, or by those quarters that are worth a run and the other windows one by one."""
        quarter_px = self.span // 2 * self.stride
        # Quarters are numbered row by row, from 0 to 3.
        quarter_numbers = 2 * (tops >= quarter_px) + (lefts >= quarter_px)
        window_counts = np.bincount(quarter_numbers, minlength=4)
        cost_in_parts = np.minimum(window_counts, self._cost_in_windows(quarter)).sum()
        whole = self._whole
        if whole is not None and self._cost_in_windows(whole) < cost_in_parts and whole.fits(region, tops, lefts):
            return whole.logits(region, tops, lefts)

        logits = np.empty((len(tops), len(self.predictor.manifest.data.classes)), np.float32)
        is_left = np.ones(len(tops), bool)
        for number in np.flatnonzero(window_counts > self._cost_in_windows(quarter)):
            chosen = quarter_numbers == number
            part = self._cut_out(region, tops[chosen], lefts[chosen])
            if quarter.fits(*part):
                logits[chosen] = quarter.logits(*part)
                is_left[chosen] = False
        if is_left.any():
            logits[is_left] = self._one_by_one(region, tops[is_left], lefts[is_left])
        return logits

    def _cost_in_windows(self, dense: DenseEngine) -> float:
        return _DENSE_COST * dense.side**2 / (self.shape.height * self.shape.width)

    def _cut_out(self, region: Pixels, tops: Ints, lefts: Ints) -> tuple[Pixels, Ints, Ints]:
        """The part of the region that these windows cover, and their corners in it."""
        top, left = tops.min(), lefts.min()
        pixels = region[top : tops.max() + self.shape.height, left : lefts.max() + self.shape.width]
        return pixels, tops - top, lefts - left

    def _one_by_one(self, region: Pixels, tops: Ints, lefts: Ints) -> Floats:
        engine = self.predictor.engine
        height, width, _ = self.shape
        corners = list(zip(tops.tolist(), lefts.tolist(), strict=True))
        parts = []
        with engine.lane() as lane:
            for start in range(0, len(corners), engine.plan.batch_size):
                batch = corners[start : start + engine.plan.batch_size]
                for slot, (top, left) in enumerate(batch):
                    lane.pixels[slot] = region[top : top + height, left : left + width]
                parts.append(lane.run(len(batch)))
        return np.concatenate(parts)

    def _open_dense(self, side: int) -> DenseEngine | None:
        try:
            return DenseEngine(self.predictor, side)
        except UnavailableError as error:
            self.predictor.progress.note(f"{error} Scanning in smaller pieces, which is slower.")
            return None
