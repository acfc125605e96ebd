"""The health and the Prometheus metrics of the workstation, and of the watcher that shares its results."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import get_args

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from starlette.responses import JSONResponse, Response

from sentinode.cases.reviewed_case import STATES
from sentinode.cases.sending.courier import waiting_parcels
from sentinode.cases.sending.outbox import Receiver
from sentinode.review.workstation import Workstation
from sentinode.slides.results.pulse import read_pulse
from sentinode.web.access import HEALTH_PATHS


def monitoring_routes(workstation: Workstation) -> APIRouter:
    """The paths are the service's, so that the image's health check serves both."""
    routes = APIRouter()
    live_path, ready_path = HEALTH_PATHS

    @routes.get(live_path)
    async def live() -> Response:
        return JSONResponse({"ready": True})

    @routes.get(ready_path)
    async def ready() -> Response:
        is_ready = workstation.problem is None
        return JSONResponse({"ready": is_ready}, 200 if is_ready else 503)

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(_Figures(workstation)), media_type=CONTENT_TYPE_LATEST)

    return routes


class _Figures:
    """Counted afresh for each scrape. None names a case."""

    def __init__(self, workstation: Workstation) -> None:
        self._workstation = workstation

    def collect(self) -> Iterator[Metric]:
        rows = self._workstation.worklist()
        states = Counter(row.for_browser["state"] for row in rows)
        yield _by("state", "cases", "Cases, by the state of their review.", {name: states[name] for name in STATES})
        yield _gauge("held_cases", "Cases that are held, and not signed.", sum("held" in row.tabs for row in rows))
        yield _gauge(
            "pending_cases", "Cases whose slides all await a scan.", sum("pending" in row.tabs for row in rows)
        )

        parcels = waiting_parcels(self._workstation)
        unsent = {name: sum(parcel.receiver == name for parcel in parcels) for name in get_args(Receiver)}
        yield _by("receiver", "unsent", "Reports and annotations that are still to be sent.", unsent)
        oldest = datetime.fromisoformat(parcels[0].queued_at).timestamp() if parcels else time.time()
        yield _gauge("unsent_age_seconds", "How long the oldest of them has waited.", round(time.time() - oldest))

        pulse = read_pulse(self._workstation.folder)
        if pulse is not None:
            yield _gauge("watcher_age_seconds", "Since the watcher last looked, or ended a scan.", pulse.age_s)
            yield _gauge("watcher_failing", "1 if the watcher's last look failed.", pulse.is_failing)
            yield _by("status", "watcher_slides", "Slides that the watcher has done since it started.", pulse.slides)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"sentinode_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, values: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(f"sentinode_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
