"""The model behind the routes: its start, its readiness, its queue and its stop."""

import asyncio
import threading
import time
import timeit
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from sentinode.arrays import Floats, Pixels
from sentinode.engine_options import EngineOptions
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle
from sentinode.progress import Progress
from sentinode.quality.judging import PATCHES_AT_ONCE, describe
from sentinode.serve.engines.check import check_engine
from sentinode.serve.engines.engine import Engine
from sentinode.serve.http import limits
from sentinode.serve.http.audit import Audit, AuditLog
from sentinode.serve.http.batching import Batcher
from sentinode.serve.http.monitoring import Metrics
from sentinode.serve.predictor import Predictor
from sentinode.web.limits import MAX_BODY_BYTES, Capacity, Rejected

_ENGINE_FACTS = ("runtime", "device", "precision", "engine")
# The check runs several whole batches, so this leaves a slow model room on a busy machine.
_CHECKS_IN_A_HANG = 5
_LOOK_FOR_HANG_EVERY_S = 0.25
_ENGINE_FAILED = "The engine has failed. Restart the service."


class StuckError(UnavailableError):
    """The service has stopped answering, but has left a thread behind that cannot be ended."""

    @classmethod
    def because(cls, cause: str) -> "StuckError":
        """The error for a cause, which is a sentence."""
        return cls(f"The service did not stop cleanly. {cause}")


class Service:
    """It is unready until `start` has returned, and while the engine or the audit log does not work."""

    predictor: Predictor

    def __init__(self, bundle: Bundle, progress: Progress, audit: Audit) -> None:
        self.bundle = bundle
        self.manifest = bundle.manifest
        self._progress = progress
        #: Patches that were accepted and have no score yet.
        self.queue = Capacity(limits.REQUESTS_HELD * limits.max_patches(self.manifest.data.shape))
        #: The bytes of the requests in hand.
        self.bodies = Capacity(limits.REQUESTS_HELD * MAX_BODY_BYTES)
        #: Where and how the model runs, once it does.
        self.engine_facts: dict[str, str] = {}
        self.metrics = Metrics(self.manifest.sha256, lambda: not self.why_unready(), lambda: self.queue.used)
        self.audit = AuditLog(audit, self._tell, self.metrics.audit_lines_lost.inc)
        self._engine_batcher: Batcher | None = None
        self._slowest_check_s = 0.0
        self._is_stopping = False
        self._has_failed = False
        self._was_hung = False
        self._awaited_logits: set[asyncio.Future[Floats]] = set()
        self._next_look: asyncio.TimerHandle | None = None
        self._resources = ExitStack()

    def start(self, options: EngineOptions, batch_size: int | None = None) -> None:
        """Load and check the engine that the options choose."""
        self.predictor = self._checked_predictor(options, batch_size)
        made_with = self.predictor.made_with
        engine = self.predictor.engine
        batch_size = engine.plan.batch_size

        self._engine_for_one = engine
        min_batch_size = 1
        if engine.runtime.pads_batches and batch_size > 1:
            same_engine = replace(
                options, runtime=made_with["runtime"], device=made_with["device"], precision=made_with["precision"]
            )
            self._engine_for_one = self._checked_predictor(same_engine, batch_size=1).engine
            # Fewer patches than this cost less one at a time than with their padding.
            padding_in_patches = _seconds_for_one_patch(engine) / _seconds_for_one_patch(self._engine_for_one)
            min_batch_size = min(batch_size, 1 + int(padding_in_patches))

        self.engine_facts = {name: made_with[name] for name in _ENGINE_FACTS}
        self.metrics.describe_engine(self.engine_facts, gpu_unused=bool(engine.why_gpu_unused))
        if engine.why_gpu_unused:
            self.engine_facts["why_gpu_unused"] = engine.why_gpu_unused

        # One thread keeps up with the reading of forms. More would split its batches, and queue for the GIL.
        self._quality_batcher = Batcher(_describe_batch, PATCHES_AT_ONCE, threads=1)
        self._resources.callback(self._quality_batcher.close)
        self._engine_batcher = Batcher(self._run_batch, batch_size, engine.runtime.lanes, min_batch_size)

    def _checked_predictor(self, options: EngineOptions, batch_size: int | None) -> Predictor:
        predictor = Predictor(self.bundle, batch_size=batch_size, progress=self._progress, **options.keywords())
        self._resources.enter_context(predictor)
        started = time.monotonic()
        # An engine from the cache passed when it was built, but the driver may have changed since.
        check_engine(predictor.engine, self.bundle, predictor.variant)
        self._slowest_check_s = max(self._slowest_check_s, time.monotonic() - started)
        return predictor

    def hurry(self) -> None:
        """The server is stopping. Work that goes on is still finished, but work that stalls is soon given up."""
        self._is_stopping = True
        self.audit.hurry()

    def close(self) -> None:
        """Finish the queue and the audit log, and free the engines. Raises `StuckError` if one of them stalls."""
        if self._engine_batcher is not None and not self._engine_batcher.close(self._max_batch_s()):
            self.audit.close()
            raise StuckError.because("The engine has hung.")
        self._resources.close()
        if not self.audit.close():
            raise StuckError.because("The audit log is blocked, and its last lines are lost.")

    def why_unready(self) -> str | None:
        """None while it is ready."""
        return self._why_engine_unready() or self.audit.why_unwritable()

    def check_ready(self) -> None:
        """Raise unless it is ready."""
        reason = self.why_unready()
        if reason:
            raise Rejected(503, reason)

    def logits(self, pixels: Pixels) -> asyncio.Future[Floats]:
        """Start the engine on one or more patches. The caller holds their room in the queue, and checks the logits."""
        assert self._engine_batcher is not None
        logits = self._engine_batcher.submit(pixels)
        self._awaited_logits.add(logits)
        logits.add_done_callback(self._awaited_logits.remove)
        if self._next_look is None:
            self._look_for_hang()
        return logits

    async def describe(self, pixels: Pixels) -> Floats:
        """`quality.describe` of one or more patches, in a batch with those of other requests."""
        if self.queue.used == 1:
            # A lone patch has nothing to share a batch with, and a thread would only delay it.
            return describe(pixels)
        return await self._quality_batcher.submit(pixels)

    def _look_for_hang(self) -> None:
        """While requests wait for scores, look now and then whether they wait in vain."""
        self._next_look = None
        if not self._awaited_logits:
            return
        reason = self._why_engine_unready()
        for logits in self._awaited_logits:
            if reason and not logits.done():
                logits.set_exception(Rejected(503, reason))
        self._next_look = asyncio.get_running_loop().call_later(_LOOK_FOR_HANG_EVERY_S, self._look_for_hang)

    def _max_batch_s(self) -> float:
        """A batch that takes longer has hung."""
        usual_s = limits.MAX_BATCH_S
        if self._is_stopping:
            usual_s = min(usual_s, limits.MAX_BATCH_AT_STOP_S)
        return max(usual_s, _CHECKS_IN_A_HANG * self._slowest_check_s)

    def _why_engine_unready(self) -> str | None:
        if self._engine_batcher is None:
            return "The engine is being built and checked."
        if self._has_failed:
            return _ENGINE_FAILED
        max_batch_s = self._max_batch_s()
        if self._engine_batcher.longest_running_s() <= max_batch_s:
            self._was_hung = False
            return None
        reason = f"The engine has hung: a batch has taken over {max_batch_s:.0f} s. Restart the service."
        if not self._was_hung:
            self._was_hung = True
            self._tell(reason)
        return reason

    def _run_batch(self, pieces: list[Pixels]) -> Floats:
        if self._has_failed:
            raise Rejected(503, _ENGINE_FAILED)
        count = sum(len(piece) for piece in pieces)
        self.metrics.batch_patches.observe(count)
        engine = self._engine_for_one if count == 1 else self.predictor.engine
        try:
            with engine.lane() as lane:
                np.concatenate(pieces, out=lane.pixels[:count])
                return lane.run(count)
        except Exception as error:  # noqa: BLE001 - after any error, an engine's answers cannot be trusted
            if not self._has_failed:
                self._has_failed = True
                self._tell(f"{_ENGINE_FAILED} The cause: {error!r}")
            raise Rejected(503, _ENGINE_FAILED) from None

    def _tell(self, text: str) -> None:
        """Tell the operator from a thread of its own: standard error may be the very pipe that is blocked."""
        threading.Thread(target=self._progress.note, args=[text], name="sentinode-note", daemon=True).start()


def _describe_batch(pieces: list[Pixels]) -> Floats:
    return describe(np.concatenate(pieces))


def _seconds_for_one_patch(engine: Engine) -> float:
    with engine.lane() as lane:
        return min(timeit.repeat(lambda: lane.run(1), number=1, repeat=5))
