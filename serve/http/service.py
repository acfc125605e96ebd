"""The model behind the routes: its start, its readiness and its queue."""

import asyncio
import threading
import time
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
from sentinode.serve.http.audit import Audit, AuditLog
from sentinode.serve.http.batching import Batcher
from sentinode.serve.http.limits import Capacity, Rejected
from sentinode.serve.http.monitoring import Metrics
from sentinode.serve.predictor import Predictor
from sentinode.serve.scores import Scores

_ENGINE_FACTS = ("runtime", "device", "precision", "engine")
# The check runs several whole batches, so this leaves a slow model room on a busy machine.
_CHECKS_IN_A_HANG = 5
_LOOK_FOR_HANG_EVERY_S = 0.5


class Service:
    """It is unready until `start` has returned, and while the engine or the audit log does not work."""

    predictor: Predictor

    def __init__(self, bundle: Bundle, progress: Progress, audit: Audit = lambda line: None) -> None:
        self.bundle = bundle
        self.manifest = bundle.manifest
        self._progress = progress
        #: Patches that were accepted and have no score yet.
        self.queue = Capacity(limits.REQUESTS_HELD * limits.max_patches(self.manifest.data.shape))
        #: The bytes of the requests in hand.
        self.bodies = Capacity(limits.REQUESTS_HELD * limits.MAX_BODY_BYTES)
        #: Where and how the model runs, once it does.
        self.engine_facts: dict[str, str] = {}
        self.metrics = Metrics(self.manifest.sha256, lambda: not self.why_unready(), lambda: self.queue.used)
        self.audit = AuditLog(audit, self._tell, self.metrics.audit_lines_lost.inc)
        self._batcher: Batcher | None = None
        self._max_batch_s = limits.MAX_BATCH_S
        self._failure = ""
        self._was_hung = False
        self._awaited: set[asyncio.Future[Scores]] = set()
        self._next_look: asyncio.TimerHandle | None = None
        self._engines = ExitStack()

    def start(self, **engine: Any) -> None:
        """Load and check the engine that `Predictor`'s arguments choose."""
        self.predictor = self._checked_predictor(**engine)
        self._predictor_for_one = self.predictor
        runtime = self.predictor.engine.runtime
        size = self.predictor.engine.plan.batch_size
        least = 1
        if runtime.pads_batches and size > 1:
            same = {name: self.predictor.made_with[name] for name in ("runtime", "device", "precision")}
            self._predictor_for_one = self._checked_predictor(**engine | same | {"batch_size": 1})
            # Fewer patches than this cost less one at a time than padded out to a whole batch.
            singles_in_a_batch = _seconds_a_batch(self.predictor) / _seconds_a_batch(self._predictor_for_one)
            least = min(size, 1 + int(singles_in_a_batch))
        self.engine_facts = {name: self.predictor.made_with[name] for name in _ENGINE_FACTS}
        why_gpu_unused = self.predictor.engine.why_gpu_unused
        self.metrics.describe_engine(self.engine_facts, gpu_unused=bool(why_gpu_unused))
        if why_gpu_unused:
            self.engine_facts["why_gpu_unused"] = why_gpu_unused
        self._batcher = Batcher(self._score, size, runtime.lanes, least)

    def _checked_predictor(self, **engine: Any) -> Predictor:
        predictor = self._engines.enter_context(Predictor(self.bundle, progress=self._progress, **engine))
        started = time.monotonic()
        # An engine from the cache passed when it was built, but the driver may have changed since.
        check_engine(predictor.engine, self.bundle, predictor.variant)
        self._max_batch_s = max(self._max_batch_s, _CHECKS_IN_A_HANG * (time.monotonic() - started))
        return predictor

    def close(self) -> str:
        """Finish the queue and the audit log, and free the engines. Returns why that could not be done, if so."""
        if self._batcher is not None and not self._batcher.close(self._max_batch_s):
            self.audit.close()
            return "The engine has hung."
        self._engines.close()
        return "" if self.audit.close() else "The audit log is blocked, and its last lines are lost."

    def why_unready(self) -> str:
        """Empty while it is ready."""
        return self._why_engine_unready() or self.audit.why_unwritable()

    def check_ready(self) -> None:
        """Raise unless it is ready."""
        reason = self.why_unready()
        if reason:
            raise Rejected(503, reason)

    async def score(self, pixels: Pixels) -> Scores:
        """The scores of uint8 [N,H,W,3], for which the caller holds room in the queue."""
        if not len(pixels):
            return Scores.joined(self.manifest, [])
        assert self._batcher is not None
        scores = asyncio.wrap_future(self._batcher.submit(pixels))
        self._awaited.add(scores)
        if self._next_look is None:
            self._look_for_hang()
        try:
            return await scores
        except asyncio.CancelledError as error:
            if not error.args:
                raise
            raise Rejected(503, error.args[0]) from None
        finally:
            self._awaited.remove(scores)

    def _look_for_hang(self) -> None:
        """While requests wait for scores, look now and then whether they wait in vain."""
        reason = self._why_engine_unready()
        if reason:
            for scores in self._awaited:
                # The batcher's answer, if it ever comes, is dropped only by a future that is cancelled.
                scores.cancel(reason)
        loop = asyncio.get_running_loop()
        self._next_look = loop.call_later(_LOOK_FOR_HANG_EVERY_S, self._look_for_hang) if self._awaited else None

    def _why_engine_unready(self) -> str:
        if self._batcher is None:
            return "The engine is being built and checked."
        if self._failure:
            return self._failure
        if self._batcher.longest_running_s() <= self._max_batch_s:
            self._was_hung = False
            return ""
        reason = f"The engine has hung: a batch has taken over {self._max_batch_s:.0f} s. Restart the service."
        if not self._was_hung:
            self._was_hung = True
            self._tell(reason)
        return reason

    def _score(self, pixels: Pixels) -> Scores:
        if self._failure:
            raise Rejected(503, self._failure)
        self.metrics.batch_patches.observe(len(pixels))
        predictor = self._predictor_for_one if len(pixels) == 1 else self.predictor
        try:
            return predictor.score_batch(PatchSet.from_array(pixels))
        except Exception as error:  # noqa: BLE001 - after any error, an engine's answers cannot be trusted
            if not self._failure:
                self._failure = "The engine has failed. Restart the service."
                self._tell(f"{self._failure} The cause: {error!r}")
            raise Rejected(503, self._failure) from None

    def _tell(self, text: str) -> None:
        """Tell the operator from a thread of its own: standard error may be the very pipe that is blocked."""
        threading.Thread(target=self._progress.note, args=[text], name="sentinode-note", daemon=True).start()


def _seconds_a_batch(predictor: Predictor) -> float:
    patches = PatchSet.from_array(np.zeros(predictor.engine.plan.input_shape, np.uint8))
    return min(timeit.repeat(lambda: predictor.score_batch(patches), number=1, repeat=3))
