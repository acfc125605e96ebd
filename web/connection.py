"""Limits that uvicorn does not set: how long a client may take, and the size of headers that arrive in one piece.

They rest on asyncio's `Protocol` and on ASGI alone, so they hold whatever uvicorn's own classes look like.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import h11
import uvloop
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sentinode.web import limits

#: The open connections, by the client's address and port and the server's.
Connections = dict[tuple[Any, ...], "TimedConnection"]
_HEADERS_TOO_LONG = JSONResponse(
    {"error": f"The headers are over the limit of {limits.MAX_HEADER_BYTES >> 10} kB."}, 400, {"Connection": "close"}
)


class TimedConnection(asyncio.Protocol):
    """Passes a connection's events on to the HTTP server's `protocol`, and keeps the client's deadlines."""

    def __init__(self, protocol: asyncio.Protocol, connections: Connections) -> None:
        self._protocol = protocol
        self._connections = connections
        #: The requests that wait for the server. While there is none, the server waits for the client.
        self.requests_in_hand = 0
        self._unsent_bytes = 0
        self.restart_clock()

    def restart_clock(self) -> None:
        """Give the client its whole time again, to take a reply and send the next request."""
        self._heard_at = time.monotonic()
        self._due_at = self._heard_at + limits.MAX_REQUEST_S

    def hurry(self) -> None:
        """Leave the client only the time that it gets while the server stops."""
        self._due_at = min(self._due_at, time.monotonic() + limits.MAX_CLIENT_AT_STOP_S)

    def drop_if_late(self) -> None:
        """Close the connection if the client, and not the server, has been waited for too long."""
        now = time.monotonic()
        unsent_bytes = self.transport.get_write_buffer_size()
        waits_for_server = self.requests_in_hand > 0 and unsent_bytes == 0
        if waits_for_server or unsent_bytes != self._unsent_bytes:
            self._heard_at = now
        self._unsent_bytes = unsent_bytes
        is_late = now > self._due_at or now - self._heard_at > limits.MAX_SILENCE_S
        if is_late and not waits_for_server:
            self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        self._key = _key(transport.get_extra_info("peername"), transport.get_extra_info("sockname"))
        self._connections[self._key] = self
        self._protocol.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        if self._connections.get(self._key) is self:
            del self._connections[self._key]
        self._protocol.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        try:
            self._protocol.data_received(data)
        except h11.LocalProtocolError:
            # A body turned out malformed after its reply had gone, so there is no way left to say 400.
            self.transport.close()

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()


def _key(client: Any, server: Any) -> tuple[Any, ...]:
    return _host_and_port(client), _host_and_port(server)


def _host_and_port(address: Any) -> tuple[Any, ...]:
    """An IPv6 address has two more parts, and a client that has already gone has none."""
    return tuple(address[:2]) if address else ()


class TimedLoop(uvloop.Loop):
    """An event loop that puts a `TimedConnection` around each connection that it accepts."""

    def __init__(self, connections: Connections) -> None:
        super().__init__()
        self._timed = connections

    async def create_server(self, make_protocol: Callable[[], Any], **settings: Any) -> Any:  # type: ignore[override]
        if settings.get("ssl"):
            settings["ssl_handshake_timeout"] = limits.MAX_SILENCE_S
        return await super().create_server(lambda: TimedConnection(make_protocol(), self._timed), **settings)


class ConnectionMiddleware:
    """Tells a request's connection who is waiting for whom, and refuses headers that are too long."""

    def __init__(self, app: ASGIApp, connections: Connections) -> None:
        self._app = app
        self._connections = connections

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = self._connections.get(_key(scope["client"], scope["server"]))
        if connection is None:
            await _wait_until_closed(receive)
            return
        exchange = _Exchange(connection, scope, receive, send)
        app = self._app if _header_bytes(scope) <= limits.MAX_HEADER_BYTES else _HEADERS_TOO_LONG
        connection.requests_in_hand += 1
        try:
            await app(scope, exchange.receive, exchange.send)
            await exchange.finish()
        finally:
            connection.requests_in_hand -= 1


class _Exchange:
    """The `receive` and `send` of one request and its reply."""

    def __init__(self, connection: TimedConnection, scope: Scope, receive: Receive, send: Send) -> None:
        self._connection = connection
        self._receive = receive
        self._send = send
        has_body = any(name in (b"content-length", b"transfer-encoding") for name, _ in scope["headers"])
        self._is_body_whole = not has_body
        self._is_reply_open = False

    async def receive(self) -> Message:
        """Until the body is whole, the time that this takes is the client's."""
        if self._is_body_whole:
            return await self._receive()
        self._connection.requests_in_hand -= 1
        try:
            message = await self._receive()
        finally:
            self._connection.requests_in_hand += 1
        self._is_body_whole = not message.get("more_body")
        return message

    async def send(self, message: Message) -> None:
        """A reply that comes before the body's end goes at once, but stays open until `finish`."""
        if self._is_body_whole:
            self._connection.restart_clock()
        elif message["type"] == "http.response.body" and not message.get("more_body"):
            message = {**message, "more_body": True}
            self._is_reply_open = True
        await self._send_if_connected(message)

    async def finish(self) -> None:
        """Read and drop the rest of a refused body.

        A connection that closes with unread bytes is reset, and its client or proxy would never see the refusal.
        """
        if self._is_reply_open:
            while not self._is_body_whole:
                await self.receive()
            await self.send({"type": "http.response.body"})

    async def _send_if_connected(self, message: Message) -> None:
        if self._connection.transport.is_closing():
            # The server has said 400 to a malformed body, and would raise at a second reply.
            await _wait_until_closed(self._receive)
        else:
            await self._send(message)


async def _wait_until_closed(receive: Receive) -> None:
    """uvicorn logs an error for a request that ends with no reply, unless it has seen the connection close."""
    while (await receive())["type"] != "http.disconnect":
        pass


def _header_bytes(scope: Scope) -> int:
    target_bytes = len(scope["raw_path"]) + len(scope["query_string"])
    return target_bytes + sum(len(name) + len(value) for name, value in scope["headers"])
