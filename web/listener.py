"""Listening on an address, with or without TLS, until told to stop."""

import asyncio
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.web import limits
from sentinode.web.connection import ConnectionMiddleware, Connections, TimedLoop

_CHECK_EVERY_S = 0.2
#: In each turn, uvloop accepts one connection from a socket, but serves all the open ones. So a busy service would
#: leave new clients, and health checks, waiting in the system's queue. Each copy of the socket lets one more in.
_SOCKET_COPIES = 32


class Listener:
    """A bound socket, and the server that will answer on it. `settings` are uvicorn's."""

    def __init__(
        self, app: ASGIApp, host: str, port: int, tls_cert: Path | None, tls_key: Path | None, **settings: Any
    ) -> None:
        _check_tls(tls_cert, tls_key)
        self._connections: Connections = {}
        #: The `time.monotonic` at which it began to stop.
        self.stopping_since: float | None = None
        config = uvicorn.Config(
            ConnectionMiddleware(app, self._connections),
            # httptools, uvicorn's default, skips the body of a request that offers HTTP/2, as Java's client does.
            http="h11",
            ws="none",
            lifespan="off",
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
            h11_max_incomplete_event_size=limits.MAX_HEADER_BYTES,
            timeout_keep_alive=int(limits.MAX_SILENCE_S),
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

    def run(self, stop: threading.Event | None = None, on_stopping: Callable[[], None] = lambda: None) -> None:
        """Answer requests until `stop` is set, the method `stop` is called or, on the main thread, a signal comes.

        `on_stopping` is then called on the event loop, while the requests in hand are being finished.
        """
        is_main_thread = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
        # uvicorn raises the signal again once it has finished, which would make a clean stop look like a kill.
        handlers_before = {number: signal.signal(number, self._server.handle_exit) for number in signals}
        try:
            with self._socket, asyncio.Runner(loop_factory=lambda: TimedLoop(self._connections)) as runner:
                runner.run(self._serve(stop or threading.Event(), on_stopping))
        finally:
            for number, handler in handlers_before.items():
                signal.signal(number, handler)

    def stop(self) -> None:
        """Make `run` return. Any thread may call it."""
        self._server.should_exit = True

    async def _serve(self, stop: threading.Event, on_stopping: Callable[[], None]) -> None:
        # uvicorn closes the sockets when it stops, and the port must close then too.
        sockets = [self._socket, *(self._socket.dup() for _ in range(_SOCKET_COPIES))]
        serving = asyncio.create_task(self._server.serve(sockets))
        while not serving.done():
            await asyncio.wait([serving], timeout=_CHECK_EVERY_S)
            if stop.is_set():
                self.stop()
            if self._server.should_exit and self.stopping_since is None:
                self.stopping_since = time.monotonic()
                on_stopping()
            for connection in list(self._connections.values()):
                if self._server.should_exit:
                    connection.hurry()
                connection.drop_if_late()
        serving.result()


def _bind(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host == "localhost" else host
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another address or port."
        ) from None


def _check_tls(cert: Path | None, key: Path | None) -> None:
    if cert is None:
        if key is not None:
            raise UsageError("A TLS key needs its certificate. Give both.")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InputError(
            f"{cert} and {key or 'the key in it'} cannot be used ({error.strerror}). "
            "Give a PEM certificate chain and its key, with no passphrase."
        ) from None
