"""Limits on a connection that uvicorn does not set: a request's headers, and how long a client may take."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sentinode.serve.http import limits

_LOOK_EVERY_S = 1.0
_GRACE_AT_SHUTDOWN_S = 5.0


class Connection(HttpToolsProtocol):
    """It is dropped when the client, not the service, has been waited for too long."""

    _heard_at: float
    _due_at: float
    #: Since the last headers or piece of a body, so the trailers after a chunked body count too.
    _header_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_request()
        self._watch: asyncio.TimerHandle = self.loop.call_later(_LOOK_EVERY_S, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._heard_at = self.loop.time()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > limits.MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {limits.MAX_HEADER_BYTES >> 10} kB.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > limits.MAX_HEADER_BYTES:
            # The parser turns this into a 400.
            raise ValueError
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()

    def shutdown(self) -> None:
        self._due_at = min(self._due_at, self.loop.time() + _GRACE_AT_SHUTDOWN_S)
        super().shutdown()

    def _expect_request(self) -> None:
        self._heard_at = self.loop.time()
        self._due_at = self._heard_at + limits.MAX_REQUEST_S

    def _look(self) -> None:
        now, cycle = self.loop.time(), self.cycle
        being_served = self.pipeline or (cycle is not None and not cycle.more_body and not cycle.response_complete)
        late = now > self._due_at or now - self._heard_at > limits.MAX_SILENCE_S
        if late and (self.flow.write_paused or not being_served):
            self.transport.abort()
        else:
            self._watch = self.loop.call_later(_LOOK_EVERY_S, self._look)
