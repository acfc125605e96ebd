"""A request's body: decompressed, and refused as soon as it passes its limit."""

import re
import zlib
from collections.abc import AsyncIterator
from typing import Self

from fastapi import Request
from starlette.requests import ClientDisconnect

from sentinode.web.limits import MAX_BODY_BYTES, Capacity, Rejected

# zlib then tells gzip from deflate by the header.
_EITHER_WRAPPER = 32 + zlib.MAX_WBITS
_INFLATE_STEP_BYTES = 1 << 20


def length_header(request: Request, name: str) -> int | None:
    """A header that counts bytes."""
    value = request.headers.get(name)
    if value is None:
        return None
    if not re.fullmatch(r"[0-9]{1,20}", value):
        raise Rejected(400, f"{name} must be a number of bytes.")
    return int(value)


class Body:
    """What has arrived counts against `capacity` until the block ends. What is only promised does not."""

    def __init__(self, request: Request, capacity: Capacity) -> None:
        self._request = request
        self._capacity = capacity
        self._taken_bytes = 0
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise Rejected(415, "Content-Encoding must be gzip or deflate, or be left out.")
        self._inflater = None if encoding == "identity" else zlib.decompressobj(_EITHER_WRAPPER)
        promised_bytes = length_header(request, "Content-Length") or 0
        _check_size(promised_bytes)
        capacity.check(promised_bytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._capacity.give_back(self._taken_bytes)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        received_bytes = 0
        try:
            async for chunk in self._request.stream():
                received_bytes += len(chunk)
                _check_size(received_bytes)
                if self._inflater is None:
                    yield self._counted(chunk)
                    continue
                while chunk and not self._inflater.eof:
                    yield self._counted(self._inflater.decompress(chunk, _INFLATE_STEP_BYTES))
                    chunk = self._inflater.unconsumed_tail
                if chunk or self._inflater.unused_data:
                    raise Rejected(400, "The body goes on after its compressed stream has ended.")
        except ClientDisconnect:
            raise Rejected(400, "The connection closed before the body was whole.") from None
        except zlib.error:
            raise Rejected(400, "The body is not the gzip or deflate stream that Content-Encoding names.") from None
        if self._inflater is not None and not self._inflater.eof:
            raise Rejected(400, "The compressed body is cut short.")

    def _counted(self, piece: bytes) -> bytes:
        _check_size(self._taken_bytes + len(piece))
        self._capacity.take(len(piece))
        self._taken_bytes += len(piece)
        return piece


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Rejected(413, f"The body is over the limit of {MAX_BODY_BYTES >> 20} MB. Send fewer patches at a time.")
