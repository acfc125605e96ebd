"""Gathering the patches of many requests into batches. A free thread takes whatever waits, so none waits for more."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from sentinode.arrays import Floats, Pixels

_LOOK_FOR_HANG_EVERY_S = 0.1


@dataclass
class _Job:
    """One request's patches, and how far they have got."""

    pixels: Pixels
    result: asyncio.Future[Floats]
    #: How many of its patches have gone into batches, and how many have come back.
    taken: int = 0
    finished: int = 0
    #: The rows so far, by their first patch's place.
    rows: dict[int, Floats] = field(default_factory=dict)

    @property
    def untaken(self) -> int:
        return len(self.pixels) - self.taken


class _Piece(NamedTuple):
    """The patches of a job that are in one batch."""

    job: _Job
    start: int
    pixels: Pixels


class Batcher:
    """Runs `work` on `threads` threads, for the requests of one event loop.

    `work` takes a batch of up to `size` patches as a list of arrays, and gives one row for each patch.
    While fewer than `min_size` patches wait, they go one at a time.
    """

    def __init__(self, work: Callable[[list[Pixels]], Floats], size: int, threads: int, min_size: int = 1) -> None:
        self._work = work
        self._size = size
        self._min_size = min_size
        self._waiting: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        #: When each thread began the batch that it is working on. It is infinite for an idle one.
        self._began_at = [math.inf] * threads
        self._threads = [
            threading.Thread(target=self._run_batches, args=[number], name="sentinode", daemon=True)
            for number in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, pixels: Pixels) -> asyncio.Future[Floats]:
        """The N rows for uint8 [N,H,W,3], where N is at least 1. The future has `work`'s error if that raises."""
        job = _Job(pixels, asyncio.get_running_loop().create_future())
        with self._changed:
            self._waiting.append(job)
            self._changed.notify(len(pixels))
        return job.result

    def longest_running_s(self) -> float:
        """The age of the oldest batch that is being worked on, or 0."""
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

    def _run_batches(self, thread_number: int) -> None:
        while True:
            pieces = self._take()
            if not pieces:
                return
            self._began_at[thread_number] = time.monotonic()
            try:
                rows = self._work([piece.pixels for piece in pieces])
            except Exception as error:  # noqa: BLE001 - whatever it is, the requests must not wait for ever
                _call_on_loop(_fail, pieces, error)
            else:
                _call_on_loop(_deliver, pieces, rows)
            self._began_at[thread_number] = math.inf

    def _take(self) -> list[_Piece]:
        """The next batch, or none once closed. A job with patches left goes to the back, so that small ones pass."""
        pieces = []
        with self._changed:
            while not (self._waiting or self._closed):
                self._changed.wait()
            waiting_patches = sum(job.untaken for job in islice(self._waiting, self._min_size))
            room = self._size if waiting_patches >= self._min_size else 1
            while room and self._waiting:
                job = self._waiting.popleft()
                count = min(room, job.untaken)
                pieces.append(_Piece(job, job.taken, job.pixels[job.taken : job.taken + count]))
                job.taken += count
                room -= count
                if job.untaken:
                    self._waiting.append(job)
        return pieces


def _call_on_loop(callback: Callable[..., None], pieces: list[_Piece], outcome: Floats | Exception) -> None:
    """One call serves the whole batch, since waking the loop costs far more than a request's share of the work."""
    loop = pieces[0].job.result.get_loop()
    # The loop may have closed while the batch hung.
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, pieces, outcome)


def _deliver(pieces: list[_Piece], rows: Floats) -> None:
    offset = 0
    for job, start, pixels in pieces:
        end = offset + len(pixels)
        job.rows[start] = rows[offset:end]
        job.finished += len(pixels)
        if job.finished == len(job.pixels) and not job.result.done():
            job.result.set_result(np.concatenate([job.rows[place] for place in sorted(job.rows)]))
        offset = end


def _fail(pieces: list[_Piece], error: Exception) -> None:
    for piece in pieces:
        if not piece.job.result.done():
            piece.job.result.set_exception(error)
