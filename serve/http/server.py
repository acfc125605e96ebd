"""Running the service: it listens at once, and starts its engine meanwhile."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sentinode.formats.bundle import Bundle
from sentinode.progress import SILENT, Progress
from sentinode.serve.choice import find_bundle
from sentinode.serve.http.access import Access, is_loopback
from sentinode.serve.http.connection import Connection
from sentinode.serve.http.limits import MAX_SILENCE_S
from sentinode.serve.http.listener import Listener
from sentinode.serve.http.middleware import AuditMiddleware
from sentinode.serve.http.routes import make_app
from sentinode.serve.http.service import Service


def serve(
    bundle: str | Path | Bundle,
    *,
    audit: Callable[[str], None],
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    progress: Progress = SILENT,
    **engine: Any,
) -> None:
    """Answer requests until SIGTERM or SIGINT. `audit` gets the log's lines; `engine` is for `Predictor`."""
    access = Access(host, token, allow_hosts)
    service = Service(find_bundle(bundle), progress)
    app = AuditMiddleware(make_app(service), service, access, audit)
    listener = Listener(app, host, port, tls_cert, tls_key, http=Connection, timeout_keep_alive=int(MAX_SILENCE_S))
    progress.note(f"Listening on {listener.url}")
    if not (tls_cert or is_loopback(host)):
        progress.note("Without TLS, the token and the patches cross the network in the clear. See --tls-cert.")
    failures: list[Exception] = []

    def start() -> None:
        try:
            service.start(**engine)
            progress.note("Ready.")
        except Exception as error:  # noqa: BLE001 - it is raised again on the caller's thread
            failures.append(error)
            listener.stop()

    starting = threading.Thread(target=start, name="sentinode-start")
    starting.start()
    try:
        listener.run()
    finally:
        starting.join()
        service.close()
    if failures:
        raise failures[0]
