"""Gathering the patches of many requests into batches. A free thread takes whatever waits, so none waits for more."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from sentinode.arrays import Pixels
from sentinode.serve.scores import Scores


@dataclass
class _Job:
    pixels: Pixels
    result: Future[Scores] = field(default_factory=Future)
    taken: int = 0
    scored: int = 0
    parts: dict[int, Scores] = field(default_factory=dict)


class Batcher:
    """Calls `score` on `threads` threads, with up to `size` patches at a time, or one while under `least` wait."""

    def __init__(self, score: Callable[[Pixels], Scores], size: int, threads: int, least: int = 1) -> None:
        self._score, self._size, self._least = score, size, least
        self._waiting: deque[_Job] = deque()
        self._changed, self._closed = threading.Condition(), False
        self._threads = [threading.Thread(target=self._work, name="sentinode", daemon=True) for _ in range(threads)]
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

    def close(self) -> None:
        """Finish what was submitted, and end the threads."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while pieces := self._take():
            try:
                scores = self._score(np.concatenate([job.pixels[start:stop] for job, start, stop in pieces]))
            except Exception as error:  # noqa: BLE001 - whatever it is, the requests must not wait for ever
                with self._changed:
                    for job, _, _ in pieces:
                        if not job.result.done():
                            job.result.set_exception(error)
                continue
            offset = 0
            for job, start, stop in pieces:
                self._deliver(job, start, stop, scores.between(offset, offset := offset + stop - start, start))

    def _take(self) -> list[tuple[_Job, int, int]]:
        """The next batch, as stretches of jobs. A job with patches left goes to the back, so that small ones pass."""
        pieces = []
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            waiting = sum(len(job.pixels) - job.taken for job in islice(self._waiting, self._least))
            room = self._size if waiting >= self._least else 1
            while room and self._waiting:
                job = self._waiting.popleft()
                start, job.taken = job.taken, min(job.taken + room, len(job.pixels))
                pieces.append((job, start, job.taken))
                room -= job.taken - start
                if job.taken < len(job.pixels):
                    self._waiting.append(job)
        return pieces

    def _deliver(self, job: _Job, start: int, stop: int, scores: Scores) -> None:
        with self._changed:
            job.parts[start] = scores
            job.scored += stop - start
            if job.scored < len(job.pixels):
                return
        parts = [job.parts[start] for start in sorted(job.parts)]
        job.result.set_result(scores if len(parts) == 1 else Scores.joined(scores.manifest, parts))
