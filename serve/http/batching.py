"""Gathering the patches of many requests into batches. A free thread takes whatever waits, so none waits for more."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from sentinode.arrays import Pixels
from sentinode.serve.scores import Scores

_LOOK_FOR_HANG_EVERY_S = 0.1


@dataclass
class _Job:
    """One request's patches, and how far they have got."""

    pixels: Pixels
    result: Future[Scores] = field(default_factory=Future)
    taken: int = 0
    scored: int = 0
    #: The scores so far, by their first patch's place.
    parts: dict[int, Scores] = field(default_factory=dict)


class _Piece(NamedTuple):
    """The patches of a job that are in one batch."""

    job: _Job
    start: int
    stop: int


class Batcher:
    """Calls `score` on `threads` threads, with up to `size` patches at a time, or one while under `least` wait."""

    def __init__(self, score: Callable[[Pixels], Scores], size: int, threads: int, least: int = 1) -> None:
        self._score = score
        self._size = size
        self._least = least
        self._waiting: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        #: When each thread began the batch that it is scoring. It is infinite for an idle one.
        self._began_at = [math.inf] * threads
        self._threads = [
            threading.Thread(target=self._work, args=[number], name="sentinode", daemon=True)
            for number in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, pixels: Pixels) -> Future[Scores]:
        """The scores of uint8 [N,H,W,3], where N is at least 1. The future has `score`'s error if that raises."""
        job = _Job(pixels)
        job.result.set_running_or_notify_cancel()
        with self._changed:
            self._waiting.append(job)
            self._changed.notify(len(pixels))
        return job.result

    def longest_running_s(self) -> float:
        """The age of the oldest batch that is being scored, or 0."""
        return max(0.0, time.monotonic() - min(self._began_at))

    def close(self, max_batch_s: float = math.inf) -> bool:
        """Finish what was submitted, and end the threads. It gives up, with False, at a batch that takes too long."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            while thread.is_alive():
                if self.longest_running_s() > max_batch_s:
                    return False
                thread.join(_LOOK_FOR_HANG_EVERY_S)
        return True

    def _work(self, number: int) -> None:
        while pieces := self._take():
            self._began_at[number] = time.monotonic()
            try:
                scores = self._score(np.concatenate([job.pixels[start:stop] for job, start, stop in pieces]))
            except Exception as error:  # noqa: BLE001 - whatever it is, the requests must not wait for ever
                self._fail(pieces, error)
                continue
            finally:
                self._began_at[number] = math.inf
            offset = 0
            for piece in pieces:
                end = offset + piece.stop - piece.start
                self._deliver(piece, scores.between(offset, end, piece.start))
                offset = end

    def _take(self) -> list[_Piece]:
        """The next batch, or none once closed. A job with patches left goes to the back, so that small ones pass."""
        pieces = []
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            waiting = sum(len(job.pixels) - job.taken for job in islice(self._waiting, self._least))
            free = self._size if waiting >= self._least else 1
            while free and self._waiting:
                job = self._waiting.popleft()
                count = min(free, len(job.pixels) - job.taken)
                pieces.append(_Piece(job, job.taken, job.taken + count))
                job.taken += count
                free -= count
                if job.taken < len(job.pixels):
                    self._waiting.append(job)
        return pieces

    def _deliver(self, piece: _Piece, scores: Scores) -> None:
        job = piece.job
        with self._changed:
            job.parts[piece.start] = scores
            job.scored += piece.stop - piece.start
            if job.scored < len(job.pixels):
                return
        parts = [job.parts[start] for start in sorted(job.parts)]
        job.result.set_result(scores if len(parts) == 1 else Scores.joined(scores.manifest, parts))

    def _fail(self, pieces: list[_Piece], error: Exception) -> None:
        with self._changed:
            for piece in pieces:
                if not piece.job.result.done():
                    piece.job.result.set_exception(error)
