"""The model behind the routes: its start, its readiness and its queue."""

import asyncio
import timeit
from contextlib import ExitStack
from typing import Any

import numpy as np

from sentinode.arrays import Pixels
from sentinode.data import PatchSet
from sentinode.formats.bundle import Bundle
from sentinode.progress import Progress
from sentinode.serve.check import check_engine
from sentinode.serve.http import limits
from sentinode.serve.http.batching import Batcher
from sentinode.serve.http.limits import Capacity, Rejected
from sentinode.serve.http.monitoring import Metrics
from sentinode.serve.predictor import Predictor
from sentinode.serve.scores import Scores

_ENGINE_FACTS = ("runtime", "device", "precision", "engine")


class Service:
    """It is unready until `start` has returned, and again after `fail`."""

    predictor: Predictor

    def __init__(self, bundle: Bundle, progress: Progress) -> None:
        self.bundle, self.manifest, self._progress = bundle, bundle.manifest, progress
        largest = limits.max_patches(self.manifest.data.shape)
        #: Patches that were accepted and have no score yet, and the bytes of the requests in hand.
        self.queue = Capacity(limits.REQUESTS_HELD * largest)
        self.bodies = Capacity(limits.REQUESTS_HELD * limits.MAX_BODY_BYTES)
        #: Where and how the model runs, once it does.
        self.engine_facts: dict[str, str] = {}
        self._started, self._failure = False, ""
        self._opened = ExitStack()
        self.metrics = Metrics(self.manifest.sha256, lambda: not self.why_unready, lambda: self.queue.used)

    def start(self, **engine: Any) -> None:
        """Load and check the engine that `Predictor`'s arguments choose."""
        self.predictor = self._for_one = self._checked(**engine)
        least = 1
        runtime, size = self.predictor.engine.runtime, self.predictor.engine.plan.batch_size
        if runtime.pads_batches and size > 1:
            same = {name: self.predictor.made_with[name] for name in ("runtime", "device", "precision")}
            self._for_one = self._checked(**engine | same | {"batch_size": 1})
            # Fewer patches than this cost less one at a time than padded out to a whole batch.
            least = min(size, 1 + int(_seconds_a_batch(self.predictor) / _seconds_a_batch(self._for_one)))
        self._batcher = Batcher(self._score, size, runtime.lanes, least)
        self._opened.callback(self._batcher.close)
        self.engine_facts = {name: self.predictor.made_with[name] for name in _ENGINE_FACTS}
        why_gpu_unused = self.predictor.engine.why_gpu_unused
        self.metrics.describe_engine(self.engine_facts, gpu_unused=bool(why_gpu_unused))
        if why_gpu_unused:
            self.engine_facts["why_gpu_unused"] = why_gpu_unused
        self._started = True

    def _checked(self, **engine: Any) -> Predictor:
        predictor = self._opened.enter_context(Predictor(self.bundle, progress=self._progress, **engine))
        # An engine from the cache passed when it was built, but the driver may have changed since.
        check_engine(predictor.engine, self.bundle, predictor.variant)
        return predictor

    def close(self) -> None:
        """Finish the queue, and free the engines."""
        self._opened.close()

    @property
    def why_unready(self) -> str:
        """Empty while it is ready."""
        return self._failure or ("" if self._started else "The engine is being built and checked.")

    def check_ready(self) -> None:
        """Raise unless it is ready."""
        if self.why_unready:
            raise Rejected(503, self.why_unready)

    def fail(self, what: str, error: Exception) -> None:
        """Take no more work."""
        if not self._failure:
            self._failure = f"{what} Restart the service."
            self._progress.note(f"{self._failure} The cause: {error!r}")

    async def score(self, pixels: Pixels) -> Scores:
        """The scores of uint8 [N,H,W,3], for which the caller holds room in the queue."""
        if not len(pixels):
            return Scores.joined(self.manifest, [])
        return await asyncio.wrap_future(self._batcher.submit(pixels))

    def _score(self, pixels: Pixels) -> Scores:
        self.check_ready()
        self.metrics.batch_patches.observe(len(pixels))
        try:
            return (self._for_one if len(pixels) == 1 else self.predictor).score_batch(PatchSet.from_array(pixels))
        except Exception as error:  # noqa: BLE001 - after any error, an engine's answers cannot be trusted
            self.fail("The engine has failed.", error)
            raise Rejected(503, self._failure) from None


def _seconds_a_batch(predictor: Predictor) -> float:
    patches = PatchSet.from_array(np.zeros(predictor.engine.plan.input_shape, np.uint8))
    return min(timeit.repeat(lambda: predictor.score_batch(patches), number=1, repeat=3))
