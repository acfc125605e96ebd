"""Running the service: it listens at once, and starts its engine meanwhile."""

import asyncio
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from sentinode.engine_options import EngineKeywords, EngineOptions
from sentinode.errors import UsageError
from sentinode.formats.bundle import Bundle
from sentinode.progress import SILENT, Progress
from sentinode.serve.engines.choice import find_bundle
from sentinode.serve.http import limits
from sentinode.serve.http.audit import Audit
from sentinode.serve.http.middleware import AuditMiddleware
from sentinode.serve.http.routes import make_app
from sentinode.serve.http.service import Service, StuckError
from sentinode.web.access import Access, is_loopback
from sentinode.web.listener import Listener

_THREAD_END_S = 0.1


def serve(
    bundle: str | Path | Bundle,
    *,
    audit: Audit,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    stop: threading.Event | None = None,
    batch_size: int | None = None,
    progress: Progress = SILENT,
    **engine: Unpack[EngineKeywords],
) -> None:
    """Answer requests until `stop` is set or, on the main thread, until SIGTERM or SIGINT.

    `audit` is an `AuditFile`, or a function that gets each line of the log.
    `batch_size` and `engine` are as for `Predictor`.
    """
    if _has_running_loop():
        raise UsageError(
            "This thread already runs an event loop, as a notebook's does. Call `serve` on another thread."
        )
    options = EngineOptions(**engine)
    access = Access(host, token, allow_hosts)
    service = Service(find_bundle(bundle), progress, audit)
    listener = Listener(AuditMiddleware(make_app(service), service, access), host, port, tls_cert, tls_key)
    progress.note(f"Listening on {listener.url}")
    if not (tls_cert or is_loopback(host)):
        progress.note("Without a TLS certificate, the token and the patches cross the network in the clear.")
    failures: list[Exception] = []

    def start() -> None:
        try:
            service.start(options, batch_size)
            progress.note("Ready.")
        except Exception as error:  # noqa: BLE001 - it is raised again on the caller's thread
            failures.append(error)
            listener.stop()

    starting = threading.Thread(target=start, name="sentinode-start", daemon=True)
    starting.start()
    try:
        listener.run(stop, on_stopping=service.hurry)
    finally:
        stopping_for_s = time.monotonic() - (listener.stopping_since or time.monotonic())
        starting.join(max(limits.MAX_BUILD_AT_STOP_S - stopping_for_s, _THREAD_END_S))
        if starting.is_alive():
            raise StuckError.because("The engine was still being built.")
        service.close()
    if failures:
        raise failures[0]


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
