"""The hand-off to Ray, which finds room for jobs and for long-lived workers."""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from sentinode.errors import UnavailableError, require
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.isolation import Job, JobFailed, Result, describe_failure
from sentinode.system.machine import Share
from sentinode.system.workers import TRIES, Worker


@contextmanager
def private_head() -> Iterator[None]:
    """A Ray head started in this block listens on loopback, wants a token, and contacts nothing."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    # Ray reads those variables when it is imported.
    from ray._private.node import Node

    # Its API server asks three clouds' metadata services where it is, even with the dashboard and usage reporting
    # off, and no setting leaves that server out. Jobs do not need it. If a release of Ray renames the method that
    # starts it, the next line raises, before anything has started.
    start_api_server = Node.start_api_server
    Node.start_api_server = _start_nothing  # type: ignore[method-assign]
    try:
        yield
    finally:
        Node.start_api_server = start_api_server  # type: ignore[method-assign]


def _start_nothing(*_: object, **__: object) -> None:
    pass


def _do(work: Callable[[Job, Progress], Result], job: Job, spelled_as_flags: bool) -> Result:
    """Ray wraps only plain functions, and `work` may be any callable."""
    Setting.spelled_as_flags = spelled_as_flags
    return work(job, SILENT)


class _Caller:
    def call(self, function: Callable[[], Result]) -> Result:
        return function()


class _RayWorker(Worker):
    """An actor, which keeps its cores and its part of a GPU for as long as it lives."""

    def __init__(self, resources: dict[str, Any]) -> None:
        import ray

        self._actor: Any = ray.remote(**resources)(_Caller).remote()
        self.ready = self.submit(os.getpid)

    def submit(self, call: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = self._actor.call.remote(call).future()
        return future

    def stop(self) -> None:
        import ray

        ray.kill(self._actor)


class Cluster:
    """A connection to Ray. `local` starts a cluster on this machine."""

    def __init__(self, address: str, *, use_gpus: bool, threads: int | None) -> None:
        require("cluster", "ray")
        self._address = address
        self._use_gpus = use_gpus
        self._threads = threads
        #: How many jobs divide a machine, or a GPU's share of one.
        self.parts = 1

    def __enter__(self) -> "Cluster":
        try:
            if self._address == "local":
                with private_head():
                    import ray

                    ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
            else:
                import ray

                ray.init(self._address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise UnavailableError(f"No Ray cluster answers at {self._address}: {describe_failure(error)}") from None
        #: The smallest of the cluster's. Every job is made to fit it.
        self.share = min(self._shares(), default=Share(cores=1, memory_bytes=0, has_gpu=False))
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        ray.shutdown()

    @property
    def threads(self) -> int:
        """The cores that each job gets."""
        return self._threads or max(1, self.share.cores // self.parts)

    def share_count(self) -> int:
        """How many machines or GPUs there are now, or 1 while there is none."""
        return max(1, len(self._shares()))

    def room_for_workers(self) -> int:
        """How many workers to ask for. One that does not fit tells a cluster that it should grow."""
        one_more = 0 if self._address == "local" else 1
        # A machine that is twice the smallest has room for twice the jobs.
        shares = sum(1 if share.has_gpu else share.cores // self.share.cores for share in self._shares())
        return shares * self.parts + one_more

    def start_worker(self) -> Worker:
        """A long-lived process, wherever there is room for one."""
        return _RayWorker(self._resources)

    @property
    def _resources(self) -> dict[str, Any]:
        # Ray counts in ten-thousandths, and parts that it rounded up would not all fit.
        gpus = math.floor(10_000 / self.parts) / 10_000 if self.share.has_gpu else 0
        return {"num_cpus": self.threads, "num_gpus": gpus}

    def _shares(self) -> list[Share]:
        """A share for each GPU or, if none is to be used, for each machine."""
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        gpu_nodes = [node for node in nodes if self._use_gpus and node.get("GPU")]
        shares = []
        for node in gpu_nodes or nodes:
            count = int(node["GPU"]) if gpu_nodes else 1
            share = Share(max(1, int(node["CPU"] // count)), int(node.get("memory", 0) // count), bool(gpu_nodes))
            shares += [share] * count
        return shares

    def map(
        self, work: Callable[[Job, Progress], Result], jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, Result | JobFailed]]:
        """Each job with its result or failure, as they end. Each has a fresh process, which frees its GPU memory."""
        import ray

        remote: Any = ray.remote(max_retries=TRIES - 1, max_calls=1, **self._resources)(_do)
        pending = {remote.remote(work, job, Setting.spelled_as_flags): job for job in jobs}
        while pending:
            [ended], _ = ray.wait(list(pending))
            try:
                result = ray.get(ended)
            except ray.exceptions.RayError as error:
                result = JobFailed(describe_failure(getattr(error, "cause", error)))
            yield pending.pop(ended), result
