"""Long-lived processes, here or on a cluster, that each do one job at a time. One that dies costs only that job."""

import os
import signal
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from sentinode.settings import Setting
from sentinode.system.isolation import Job, JobFailed, Result, describe_failure

#: How often a job is given out before the deaths of its workers are put down to the job.
TRIES = 3
_PARENT_CHECK_S = 0.2


class Worker(ABC):
    """A process. Its futures raise only if it has died."""

    #: Done once it can take a job. On a busy cluster, that may be never.
    ready: Future[Any]

    @abstractmethod
    def submit(self, call: Callable[[], Result]) -> Future[Result]:
        """Start a call in the process."""

    @abstractmethod
    def stop(self) -> None:
        """End the process at once."""


class LocalWorker(Worker):
    """A process on this machine. Unlike one of multiprocessing's, it never runs the caller's script again."""

    def __init__(self) -> None:
        from loky import ProcessPoolExecutor

        # loky replaces a process whose memory has grown much, which is nothing that a user need hear of.
        warnings.filterwarnings("ignore", category=UserWarning, module="loky")
        # A death breaks a whole executor, so each process has its own.
        self._executor = ProcessPoolExecutor(1, initializer=_serve_parent, initargs=[os.getpid()])
        self.ready = Future()
        self.ready.set_result(None)

    def submit(self, call: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        try:
            future = self._executor.submit(call)
        except RuntimeError as died_while_idle:
            future.set_exception(died_while_idle)
        return future

    def stop(self) -> None:
        self._executor.shutdown(kill_workers=True)


def _serve_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it ends."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


@dataclass
class _Task(Generic[Job]):
    job: Job
    deaths: int = 0


class WorkerPool:
    """Workers that are started as they are needed, and kept from one `map` to the next."""

    def __init__(self, start_worker: Callable[[], Worker]) -> None:
        self._start_worker = start_worker
        self._workers: list[Worker] = []

    def close(self) -> None:
        """Stop the workers. The next `map` starts new ones."""
        while self._workers:
            self._workers.pop().stop()

    def map(
        self, work: Callable[[Job], Result], jobs: Sequence[Job], at_once: Callable[[], int]
    ) -> Iterator[tuple[Job, Result | JobFailed]]:
        """Each job with its result or failure, as they end. `at_once` is asked anew, since a cluster may grow."""
        waiting = deque(_Task(job) for job in jobs)
        in_hand: dict[Future[Result | JobFailed], tuple[Worker, _Task[Job]]] = {}
        try:
            while waiting or in_hand:
                while len(self._workers) < min(at_once(), len(waiting) + len(in_hand)):
                    self._workers.append(self._start_worker())
                busy = {worker for worker, _ in in_hand.values()}
                starting = []
                for worker in self._workers:
                    if worker in busy or not waiting:
                        continue
                    if worker.ready.done():
                        task = waiting.popleft()
                        in_hand[worker.submit(partial(_do, work, task.job, Setting.spelled_as_flags))] = worker, task
                    else:
                        starting.append(worker.ready)

                ended, _ = wait([*in_hand, *starting], return_when=FIRST_COMPLETED)
                for future in ended & in_hand.keys():
                    worker, task = in_hand.pop(future)
                    death = future.exception()
                    if death is None:
                        yield task.job, future.result()
                        continue
                    self._remove(worker)
                    task.deaths += 1
                    if task.deaths < TRIES:
                        waiting.append(task)
                    else:
                        yield task.job, JobFailed(f"its process died {TRIES} times ({describe_failure(death)})")
        finally:
            # If the caller has given up, nothing may go on behind its back.
            for worker, _ in in_hand.values():
                self._remove(worker)

    def _remove(self, worker: Worker) -> None:
        # A `map` that was abandoned may be cleaned up after `close`.
        if worker in self._workers:
            self._workers.remove(worker)
            worker.stop()


def _do(work: Callable[[Job], Result], job: Job, spelled_as_flags: bool) -> Result | JobFailed:
    Setting.spelled_as_flags = spelled_as_flags
    try:
        return work(job)
    except Exception as error:  # noqa: BLE001 - the caller reports it
        return JobFailed(describe_failure(error))
