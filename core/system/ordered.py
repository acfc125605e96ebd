"""A threaded map that keeps its order and never runs far ahead of its reader."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def in_order(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> Iterator[Result]:
    """Yield `work(job)` for each job. `Executor.map` would take all the jobs, and hold all the results."""
    if threads <= 1:
        yield from map(work, jobs)
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, "sentinode")
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
