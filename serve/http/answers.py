"""The two kinds of request for scores, from their first byte to their reply."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from fastapi import Request
from starlette.responses import JSONResponse, Response

from sentinode.arrays import Pixels
from sentinode.data import PatchSet
from sentinode.errors import InputError, some
from sentinode.formats.bundle import INPUT
from sentinode.serve.http import protocol
from sentinode.serve.http.body import Body, length_header
from sentinode.serve.http.limits import Rejected
from sentinode.serve.http.service import Service
from sentinode.serve.http.uploads import decode_uploads, read_uploads, results_for

Result = TypeVar("Result")
# Below this, handing work to a thread costs more than it frees the event loop of.
_SMALL_BYTES = 64 << 10


async def answer_tensor(service: Service, request: Request) -> Response:
    """An inference request. Its JSON is judged as soon as it is whole, before the pixels are read."""
    service.check_ready()
    service.queue.check(1)
    shape, json_length = service.manifest.data.shape, length_header(request, protocol.JSON_LENGTH)
    text, binary, gauge, asked = bytearray(), bytearray(), protocol.JsonGauge(), None
    with Body(request, service.bodies) as body:
        async for piece in body:
            cut = len(piece) if json_length is None else json_length - len(text)
            if cut:
                gauge.feed(piece[:cut])
                text += piece[:cut]
            binary += memoryview(piece)[cut:]
            if asked is None and len(text) == json_length:
                asked = await _run(len(text), protocol.parse_request, text, shape)
                service.queue.check(asked.inputs[0].shape[0])
        if asked is None:
            if json_length is not None:
                raise Rejected(400, f"The body is shorter than {protocol.JSON_LENGTH}.")
            asked = await _run(len(text), protocol.parse_request, text, shape)
        with service.queue.holding(asked.inputs[0].shape[0]):
            pixels = await _run(len(text), protocol.pixels_of, asked, binary)
            scores = await service.score(_as_grey(service, pixels) if shape.grey else pixels)
    if scores.refused:
        request.scope["log"].refused = len(pixels)
        places = np.setdiff1d(np.arange(len(pixels)), scores.places)
        raise Rejected(422, f"Patch {places[0]} {scores.refused[0].reason} Leave out: {some(places, len(places))}.")
    request.scope["log"].scored = len(pixels)
    reply = protocol.reply_to(asked, scores)
    if reply.json_length is None:
        return Response(reply.body, media_type="application/json")
    return Response(reply.body, 200, {protocol.JSON_LENGTH: str(reply.json_length)}, "application/octet-stream")


def _as_grey(service: Service, pixels: Pixels) -> Pixels:
    """Three equal channels. It is checked here, since a batch must not fail for one request's sake."""
    patches, shape = PatchSet.from_array(pixels), service.manifest.data.shape
    grey = np.empty((len(pixels), shape.height, shape.width, 3), np.uint8)
    try:
        patches.source.read(patches.rows, grey, shape)
    except InputError:
        raise Rejected(422, f"{INPUT} holds colour patches, but the model takes grey ones.") from None
    return grey


async def answer_files(service: Service, request: Request, preview: bool) -> Response:
    """A request with image files."""
    service.check_ready()
    service.queue.check(1)
    manifest, log = service.manifest, request.scope["log"]
    with Body(request, service.bodies) as body:
        uploads = await read_uploads(body, request.headers.get("content-type", ""), manifest.data.shape)
        with service.queue.holding(len(uploads)):
            size = len(uploads) * manifest.data.height * manifest.data.width * 3
            pixels = await _run(size, decode_uploads, uploads, manifest.data.shape)
            scores = await service.score(pixels)
            results = await _run(size * preview, results_for, uploads, scores, pixels if preview else None)
    log.scored, log.refused = len(scores.ids), len(uploads) - len(scores.ids)
    positive = manifest.data.positive
    decided_by = (
        {} if positive is None else {"positive": manifest.data.classes[positive], "threshold": manifest.threshold}
    )
    return JSONResponse(service.predictor.made_with | decided_by | {"results": results})


async def _run(size: int, work: Callable[..., Result], *arguments: object) -> Result:
    return work(*arguments) if size < _SMALL_BYTES else await asyncio.to_thread(work, *arguments)
