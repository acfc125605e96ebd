"""Running the service: it listens at once, and starts its engine meanwhile."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle
from sentinode.progress import SILENT, Progress
from sentinode.serve.choice import find_bundle
from sentinode.serve.http.access import Access, is_loopback
from sentinode.serve.http.audit import Audit
from sentinode.serve.http.listener import Listener
from sentinode.serve.http.middleware import AuditMiddleware
from sentinode.serve.http.routes import make_app
from sentinode.serve.http.service import Service

_WAIT_FOR_BUILD_S = 5.0


class StuckError(UnavailableError):
    """The service has stopped answering, but has left a thread behind that cannot be ended."""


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
    progress: Progress = SILENT,
    **engine: Any,
) -> None:
    """Answer requests until `stop` is set or, on the main thread, until SIGTERM or SIGINT.

    `audit` is an `AuditFile`, or a function that gets each line of the log. `engine` is for `Predictor`.
    """
    access = Access(host, token, allow_hosts)
    service = Service(find_bundle(bundle), progress, audit)
    listener = Listener(AuditMiddleware(make_app(service), service, access), host, port, tls_cert, tls_key)
    progress.note(f"Listening on {listener.url}")
    if not (tls_cert or is_loopback(host)):
        progress.note("Without a TLS certificate, the token and the patches cross the network in the clear.")
    failures: list[Exception] = []

    def start() -> None:
        try:
            service.start(**engine)
            progress.note("Ready.")
        except Exception as error:  # noqa: BLE001 - it is raised again on the caller's thread
            failures.append(error)
            listener.stop()

    starting = threading.Thread(target=start, name="sentinode-start", daemon=True)
    starting.start()
    try:
        listener.run(stop)
    finally:
        starting.join(_WAIT_FOR_BUILD_S)
        why_stuck = "The engine was still being built." if starting.is_alive() else service.close()
    if failures:
        raise failures[0]
    if why_stuck:
        raise StuckError(f"The service did not stop cleanly. {why_stuck}")
