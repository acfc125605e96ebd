"""The hand-off to Ray, which does the scheduling and reruns the jobs of a worker that dies."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sentinode.errors import UnavailableError, require
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.isolation import Job, JobFailed, Result, describe_failure

_RETRIES = 2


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


class Cluster:
    """A connection to Ray. `local` starts a cluster on this machine."""

    def __init__(self, address: str, *, use_gpus: bool, threads: int | None) -> None:
        require("cluster", "ray")
        self._address = address
        self._use_gpus = use_gpus
        self._threads = threads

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
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        gpu_nodes = [node for node in nodes if self._use_gpus and node.get("GPU")]
        cores_per_gpu = [node["CPU"] // node["GPU"] for node in gpu_nodes]
        cores_per_job = cores_per_gpu or [node["CPU"] for node in nodes]
        #: The cores that each job gets: a GPU's share of its machine or, with no GPU, a whole machine.
        self.threads = self._threads or max(1, int(min(cores_per_job, default=1)))
        self._resources: dict[str, Any] = {"num_cpus": self.threads, "num_gpus": 1 if gpu_nodes else 0}
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        ray.shutdown()

    def map(
        self, work: Callable[[Job, Progress], Result], jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, Result | JobFailed]]:
        """Each job with its result or failure, as they end."""
        import ray

        # A fresh worker for each job gives its GPU memory back.
        remote: Any = ray.remote(max_retries=_RETRIES, max_calls=1, **self._resources)(_do)
        pending = {remote.remote(work, job, Setting.spelled_as_flags): job for job in jobs}
        while pending:
            [ended], _ = ray.wait(list(pending))
            try:
                result = ray.get(ended)
            except ray.exceptions.RayError as error:
                result = JobFailed(describe_failure(getattr(error, "cause", error)))
            yield pending.pop(ended), result
