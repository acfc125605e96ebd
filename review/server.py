"""Running the workstation."""

import secrets
import threading
from collections.abc import Sequence
from pathlib import Path

from sentinode.cases.ledger.whereabouts import warn_of_a_share
from sentinode.cases.sending.courier import Courier, Send, to_lis, to_pacs
from sentinode.cases.sending.outbox import Receiver
from sentinode.cases.views import WriteIndex, WriteReport
from sentinode.progress import SILENT, Progress
from sentinode.review.routes import make_app
from sentinode.review.sessions import AccessMiddleware
from sentinode.review.signing_in.accounts import OpenId
from sentinode.review.signing_in.people import People
from sentinode.review.signing_in.token import own_token
from sentinode.review.workstation import Workstation
from sentinode.settings import Setting
from sentinode.slides.reading.pacs.server import connect
from sentinode.system.remote import Remote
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
    oidc: OpenId | None = None,
    pacs: str | None = None,
    pacs_login: str | None = None,
    lis: str | None = None,
    lis_login: str | None = None,
    index: WriteIndex | None = None,
    report: WriteReport | None = None,
    progress: Progress = SILENT,
) -> None:
    """Serve the workstation for a folder of slide results until SIGTERM or SIGINT.

    With neither `token` nor `oidc`, it makes a token, and tells `progress` its link. Signed cases go to `lis`, and
    their annotations to `pacs`. `index` and `report` draw the static pages again when a case changes.
    """
    folder = Path(results)
    senders = _senders(pacs, pacs_login, lis, lis_login)
    warn_of_a_share(folder, progress)
    workstation = Workstation(folder, index, report)
    workstation.receivers = senders.keys()

    has_own_token = not token and oidc is None
    # With a provider and no token, no program is let in, since nobody learns this one.
    token = own_token(folder) if has_own_token else token or secrets.token_urlsafe()
    access = Access(host, token, allow_hosts)
    people = None if oidc is None else _people(oidc, folder)
    app = AccessMiddleware(make_app(workstation, access, people), access, people)
    listener = Listener(app, host, port, tls_cert, tls_key, timeout_graceful_shutdown=_GRACE_AT_SHUTDOWN_S)
    if has_own_token:
        progress.note(f"Open {listener.url}/#token={token}")
    progress.note(f"Listening on {listener.url}")
    if not (tls_cert or is_loopback(host)):
        progress.note(
            f"Without TLS, the token and the slides cross the network in the clear. Give {Setting('tls_cert')}."
        )

    stopping = threading.Event()
    couriers = [Courier(workstation, receiver, send) for receiver, send in senders.items()]
    for work in (workstation.follow, *(courier.keep_delivering for courier in couriers)):
        threading.Thread(target=work, args=[stopping], name="sentinode-follow", daemon=True).start()
    try:
        listener.run()
    finally:
        stopping.set()
        workstation.keep_up()


def _people(oidc: OpenId, results: Path) -> People:
    # Its libraries would slow the start of every workstation.
    from sentinode.review.signing_in.provider import Provider

    return People(Provider(oidc), results)


def _senders(pacs: str | None, pacs_login: str | None, lis: str | None, lis_login: str | None) -> dict[Receiver, Send]:
    senders: dict[Receiver, Send] = {}
    if pacs:
        connect(Remote.at(pacs, pacs_login, "PACS"))
        senders["PACS"] = to_pacs
    if lis:
        senders["LIS"] = to_lis(Remote.at(lis, lis_login, "LIS"))
    return senders
