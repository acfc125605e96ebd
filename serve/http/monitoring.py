"""What the service tells its operators: metrics, and the audit log's lines. Neither holds text from a request."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector


def is_for_scores(route: str) -> bool:
    """Whether a route is one of those that score patches."""
    return route.endswith(("/infer", "/predict"))


@dataclass
class RequestLog:
    """One request, as it is counted and logged."""

    client: str
    request_id: str = field(default_factory=lambda: os.urandom(16).hex())
    started: float = field(default_factory=time.perf_counter)
    #: The route's pattern, since a path could hold anything.
    route: str = "other"
    status: int = 0
    scored: int = 0
    refused: int = 0

    def audit_line(self, model_sha256: str) -> str:
        """One line of JSON."""
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "model_sha256": model_sha256,
            "client": self.client,
            "request_id": self.request_id,
            "route": self.route,
            "status": self.status,
            "scored": self.scored,
            "refused": self.refused,
            "duration_ms": round(1000 * (time.perf_counter() - self.started), 2),
        }
        return json.dumps(line)


@dataclass
class Durations:
    """A number of requests, and their time in all."""

    count: int = 0
    ns: int = 0


class Metrics:
    """Prometheus metrics, in a registry of this service's own."""

    def __init__(self, model_sha256: str, ready: Callable[[], bool], queued: Callable[[], int]) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        Info("sentinode_model", "The model.", registry=registry).info({"sha256": model_sha256})
        self._engine = Info("sentinode_engine", "The runtime, device and precision.", registry=registry)
        self._gpu_unused = Gauge("sentinode_gpu_unused", "Whether it fell back from a GPU.", registry=registry)
        Gauge("sentinode_ready", "Whether requests are taken.", registry=registry).set_function(ready)
        Gauge("sentinode_queue_patches", "Patches that wait for a score.", registry=registry).set_function(queued)
        self._requests = Counter("sentinode_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("sentinode_request_seconds", "Time to answer.", ["route"], registry=registry)
        patches = Counter("sentinode_patches", "Patches answered.", ["outcome"], registry=registry)
        self._scored = patches.labels("scored")
        self._refused = patches.labels("refused")
        self.audit_lines_lost = Counter("sentinode_audit_lines_lost", "Lines not written.", registry=registry)
        sizes = [2**power for power in range(11)]
        self.batch_patches = Histogram("sentinode_batch_patches", "Batch sizes.", buckets=sizes, registry=registry)
        #: The requests for scores that got them, and those that did not.
        self.succeeded = Durations()
        self.failed = Durations()
        self.last_scored_at = 0.0

    def describe_engine(self, facts: dict[str, str], *, gpu_unused: bool) -> None:
        """Say where the model runs."""
        self._engine.info(facts)
        self._gpu_unused.set(gpu_unused)

    def count(self, log: RequestLog) -> None:
        """Take in a request that has been answered."""
        seconds = time.perf_counter() - log.started
        self._requests.labels(log.route, log.status).inc()
        self._seconds.labels(log.route).observe(seconds)
        if log.scored:
            self._scored.inc(log.scored)
            self.last_scored_at = time.time()
        if log.refused:
            self._refused.inc(log.refused)
        if is_for_scores(log.route):
            durations = self.succeeded if log.status == 200 else self.failed
            durations.count += 1
            durations.ns += round(seconds * 1e9)

    def patches_scored(self) -> int:
        """The patches whose scores were sent."""
        return int(self.registry.get_sample_value("sentinode_patches_total", {"outcome": "scored"}) or 0)

    def batches_run(self) -> int:
        """The batches that went to the engine."""
        return int(self.registry.get_sample_value("sentinode_batch_patches_count") or 0)
