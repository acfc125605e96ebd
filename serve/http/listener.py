"""Listening on an address, with or without TLS, until a signal says to stop."""

import signal
import socket
import ssl
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sentinode.errors import InputError, UnavailableError, UsageError


class Listener:
    """A bound socket, and the server that will answer on it. `settings` are uvicorn's."""

    def __init__(
        self, app: ASGIApp, host: str, port: int, tls_cert: Path | None, tls_key: Path | None, **settings: Any
    ) -> None:
        _check_tls(tls_cert, tls_key)
        config = uvicorn.Config(
            app,
            loop="uvloop",
            ws="none",
            lifespan="off",
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
            # Its access log would hold paths, which are the client's text. So would a forwarded address.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            log_level="error",
            **settings,
        )
        self._server = uvicorn.Server(config)
        self._socket = _bind(host, port)
        address, port = self._socket.getsockname()[:2]
        scheme = "https" if tls_cert else "http"
        self.url = f"{scheme}://[{address}]:{port}" if ":" in address else f"{scheme}://{address}:{port}"

    def run(self) -> None:
        """Answer requests until SIGTERM, SIGINT or `stop`."""
        # uvicorn raises the signal again once it has finished, which would make a clean stop look like a kill.
        before = {number: signal.signal(number, self._server.handle_exit) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            self._server.run([self._socket])
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def stop(self) -> None:
        """Make `run` return. Any thread may call it."""
        self._server.should_exit = True


def _bind(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host == "localhost" else host
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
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
