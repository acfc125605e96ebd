"""Running the workstation."""

import threading
from collections.abc import Sequence
from pathlib import Path

from sentinode.cases.views import WriteIndex, WriteReport
from sentinode.progress import SILENT, Progress
from sentinode.review.routes import make_app
from sentinode.review.sessions import AccessMiddleware
from sentinode.review.workstation import Workstation
from sentinode.settings import Setting
from sentinode.web.access import Access, is_loopback
from sentinode.web.listener import Listener

_GRACE_AT_SHUTDOWN_S = 10


def review(
    results: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    index: WriteIndex | None = None,
    report: WriteReport | None = None,
    progress: Progress = SILENT,
) -> None:
    """Serve the workstation for a folder of slide results until SIGTERM or SIGINT.

    `index` and `report` draw the static pages again when a case changes.
    """
    access = Access(host, token, allow_hosts)
    workstation = Workstation(Path(results), index, report)
    app = AccessMiddleware(make_app(workstation, access), access)
    listener = Listener(app, host, port, tls_cert, tls_key, timeout_graceful_shutdown=_GRACE_AT_SHUTDOWN_S)
    progress.note(f"Listening on {listener.url}")
    if not (tls_cert or is_loopback(host)):
        progress.note(
            f"Without TLS, the token and the slides cross the network in the clear. Give {Setting('tls_cert')}."
        )

    stopping = threading.Event()
    following = threading.Thread(target=workstation.follow, args=[stopping], name="sentinode-follow", daemon=True)
    following.start()
    try:
        listener.run()
    finally:
        stopping.set()
        workstation.keep_up()
