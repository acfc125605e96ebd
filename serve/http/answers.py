"""The two kinds of request for scores, from their first byte to their reply."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from fastapi import Request
from starlette.responses import JSONResponse, Response

from sentinode.arrays import Pixels
from sentinode.data import PatchSet
from sentinode.errors import InputError, Refusal
from sentinode.formats.bundle import INPUT
from sentinode.quality.judging import MIN_PATCHES_FOR_DRIFT, ColourDrift
from sentinode.serve.http import protocol
from sentinode.serve.http.monitoring import RequestLog
from sentinode.serve.http.service import Service
from sentinode.serve.http.uploads import decode_uploads, read_uploads, results_for
from sentinode.serve.scores import Scores
from sentinode.web.body import Body, length_header
from sentinode.web.limits import Rejected

Result = TypeVar("Result")
# Below this, handing work to a thread costs more than it frees the event loop of.
_SMALL_BYTES = 64 << 10


class _Inference(NamedTuple):
    """The body of an inference request."""

    request: protocol.InferenceRequest
    json_length: int
    #: What follows the JSON.
    binary: bytes


async def answer_tensor(service: Service, request: Request) -> Response:
    """An inference request. If any patch is refused, the request is."""
    log: RequestLog = request.scope["log"]
    service.check_ready()
    service.queue.check(1)
    with Body(request, service.bodies) as body:
        inference, json_length, binary = await _read_inference(service, request, body)
        with service.queue.holding(inference.count):
            pixels = await _off_loop_if_large(json_length, protocol.pixels_of, inference, binary)
            if service.manifest.data.shape.grey:
                pixels = _as_grey(service, pixels)
            scores = await _score(service, pixels)
    if scores.refused:
        log.refused = len(pixels)
        first = scores.refused[0]
        places = ", ".join(refusal.source for refusal in scores.refused)
        raise Rejected(422, f"Patch {first.source} {first.reason} Leave out: {places}.")
    log.scored = len(pixels)
    reply = protocol.reply_to(inference, scores)
    if reply.json_length is None:
        return Response(reply.body, media_type="application/json")
    return Response(reply.body, 200, {protocol.JSON_LENGTH: str(reply.json_length)}, "application/octet-stream")


async def _read_inference(service: Service, request: Request, body: Body) -> _Inference:
    """The JSON is checked before the pixels are waited for."""
    shape = service.manifest.data.shape
    json_length = length_header(request, protocol.JSON_LENGTH)
    json_limits = protocol.JsonLimits()
    text = bytearray()
    binary_pieces = []
    inference = None
    async for piece in body:
        json_end = len(piece) if json_length is None else json_length - len(text)
        if json_end:
            json_limits.feed(piece[:json_end])
            text += piece[:json_end]
        if json_end < len(piece):
            binary_pieces.append(piece[json_end:])
        if inference is None and len(text) == json_length:
            inference = await _off_loop_if_large(len(text), protocol.parse_request, text, shape)
            service.queue.check(inference.count)
    if inference is None:
        if json_length is not None:
            raise Rejected(400, f"The body is shorter than {protocol.JSON_LENGTH}.")
        inference = await _off_loop_if_large(len(text), protocol.parse_request, text, shape)
    return _Inference(inference, len(text), b"".join(binary_pieces))


def _as_grey(service: Service, pixels: Pixels) -> Pixels:
    """Three equal channels. It is checked here, since a batch must not fail for one request's sake."""
    patches = PatchSet.from_array(pixels)
    shape = service.manifest.data.shape
    grey = np.empty((len(pixels), shape.height, shape.width, 3), np.uint8)
    try:
        patches.source.read(patches.rows, grey, shape)
    except InputError:
        raise Rejected(422, f"{INPUT} holds colour patches, but the model takes grey ones.") from None
    return grey


async def answer_files(service: Service, request: Request, preview: bool) -> Response:
    """A request with image files. With `preview`, each scored file comes back as a PNG too."""
    log: RequestLog = request.scope["log"]
    service.check_ready()
    service.queue.check(1)
    shape = service.manifest.data.shape
    with Body(request, service.bodies) as body:
        uploads = await read_uploads(body, request.headers.get("content-type", ""), shape)
        with service.queue.holding(len(uploads)):
            pixel_bytes = len(uploads) * shape.height * shape.width * 3
            pixels = await _off_loop_if_large(pixel_bytes, decode_uploads, uploads, shape)
            scores = await _score(service, pixels)
            if preview:
                results = await _off_loop_if_large(pixel_bytes, results_for, uploads, scores, pixels)
            else:
                results = results_for(uploads, scores, None)
    log.scored = len(scores.ids)
    log.refused = len(uploads) - log.scored
    return JSONResponse(service.predictor.made_with | _how_to_read(scores) | {"results": results})


async def _score(service: Service, pixels: Pixels) -> Scores:
    """Each patch's id is its place."""
    if not len(pixels):
        return Scores.joined(service.manifest, [])
    # The quality is measured while the engine runs.
    awaited_logits = service.logits(pixels)
    described = await service.describe(pixels)
    logits = await awaited_logits
    reasons = service.predictor.reasons_to_refuse(logits, described)
    refused = {place: Refusal(str(place), reason) for place, reason in reasons.items()}
    return Scores.of_batch(service.manifest, np.arange(len(pixels)), logits, described, refused)


def _how_to_read(scores: Scores) -> dict[str, Any]:
    """The classes' names for people, the threshold that decided, and any warning about the patches as a whole."""
    manifest = scores.manifest
    facts = manifest.data
    notes: dict[str, Any] = {"shown_classes": dict(zip(facts.classes, facts.shown_classes, strict=True))}
    if facts.positive is not None:
        notes["positive"] = facts.classes[facts.positive]
        notes["threshold"] = manifest.threshold
    if len(scores) < MIN_PATCHES_FOR_DRIFT:
        return notes
    drift = ColourDrift(manifest.quality)
    drift.add(scores.described)
    warning = drift.warning()
    if warning:
        notes["warning"] = str(warning)
    return notes


async def _off_loop_if_large(size_bytes: int, work: Callable[..., Result], *arguments: object) -> Result:
    if size_bytes < _SMALL_BYTES:
        return work(*arguments)
    return await asyncio.to_thread(work, *arguments)
