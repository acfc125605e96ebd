"""Listening, starting the engine meanwhile, and stopping."""

import signal
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import uvicorn

from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.formats.bundle import Bundle
from sentinode.progress import SILENT, Progress
from sentinode.serve.choice import find_bundle
from sentinode.serve.http import limits
from sentinode.serve.http.access import Access, is_loopback
from sentinode.serve.http.connection import Connection
from sentinode.serve.http.doorway import Doorway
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
    _check_tls(tls_cert, tls_key)
    service = Service(find_bundle(bundle), progress)
    config = uvicorn.Config(
        Doorway(make_app(service), service, access, audit),
        loop="uvloop",
        http=Connection,
        ws="none",
        lifespan="off",
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
        timeout_keep_alive=int(limits.MAX_SILENCE_S),
        # Its access log would hold paths, which are the client's text. So would a forwarded address.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        log_level="error",
    )
    server = uvicorn.Server(config)
    listener = _listen(host, port)
    name, port = listener.getsockname()[:2]
    url = f"{'https' if tls_cert else 'http'}://{f'[{name}]' if ':' in name else name}:{port}"
    progress.note(f"Listening on {url}")
    if not (tls_cert or is_loopback(host)):
        progress.note("Without TLS, the token and the patches cross the network in the clear. See --tls-cert.")
    failures: list[Exception] = []

    def start() -> None:
        try:
            service.start(**engine)
            progress.note("Ready.")
        except Exception as error:  # noqa: BLE001 - it is raised again on the caller's thread
            failures.append(error)
            server.should_exit = True

    # uvicorn raises the signal again once it has finished, which would make a clean stop look like a kill.
    before = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGTERM, signal.SIGINT)}
    starting = threading.Thread(target=start, name="sentinode-start")
    starting.start()
    try:
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        starting.join()
        service.close()
    if failures:
        raise failures[0]


def _listen(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host == "localhost" else host
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None


def _check_tls(cert: Path | None, key: Path | None) -> None:
    if cert is None:
        if key is not None:
            raise UsageError("--tls-key needs --tls-cert.")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InputError(
            f"{cert} and {key or 'the key in it'} cannot be used ({error.strerror}). "
            "Give a PEM certificate chain and its key, with no passphrase."
        ) from None
