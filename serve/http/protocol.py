"""The Open Inference Protocol's requests and replies, with the binary tensor extension."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from sentinode.arrays import Pixels
from sentinode.causes import cause_of
from sentinode.data.sources import MemoryArray
from sentinode.errors import InputError, some
from sentinode.formats.bundle import INPUT, MODEL, OUTPUT, VERSION
from sentinode.formats.stored import explain
from sentinode.images import PatchShape
from sentinode.serve.http import limits
from sentinode.serve.scores import Scores
from sentinode.web.limits import MAX_BODY_BYTES, Rejected

JSON_LENGTH = "Inference-Header-Content-Length"
PROBABILITY, QUALITY = "probability", "quality"
DATATYPES = {OUTPUT: "FP32", PROBABILITY: "FP64", QUALITY: "BYTES"}
_NUMPY_TYPES = {"FP32": "<f4", "FP64": "<f8"}
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
# As int8, an opening bracket becomes 1 and a closing one -1.
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class InputParameters(_Strict, extra="forbid"):
    binary_data_size: NonNegativeInt | None = None


class Input(_Strict):
    """RGB patches: in `data`, flat or nested, or as `binary_data_size` bytes after the JSON."""

    name: Literal["image"]
    datatype: Literal["UINT8"]
    shape: list[NonNegativeInt] = Field(min_length=3, max_length=4)
    parameters: InputParameters = InputParameters()
    data: list[Any] | None = None


class OutputParameters(_Strict):
    binary_data: bool | None = None
    classification: Literal[0] = 0
    shared_memory_region: None = None


class Output(_Strict):
    name: Literal["logits", "probability", "quality"]
    parameters: OutputParameters = OutputParameters()


class RequestParameters(_Strict):
    binary_data_output: bool = False


class InferenceRequest(_Strict):
    id: str | None = Field(None, max_length=1024)
    parameters: RequestParameters = RequestParameters()
    inputs: list[Input] = Field(min_length=1, max_length=1)
    outputs: list[Output] = Field([], max_length=len(DATATYPES))

    @property
    def count(self) -> int:
        """The number of patches."""
        return self.inputs[0].shape[0]


class JsonLimits:
    """Measures JSON as it arrives, so that one too large or too deep is never parsed."""

    def __init__(self) -> None:
        self._bytes = 0
        self._depth = 0
        self._containers = 0
        self._in_string = False
        #: A backslash that ended the last piece, and escapes the first byte of the next.
        self._open_escape = b""

    def feed(self, piece: bytes) -> None:
        """Take the next bytes, or raise."""
        self._bytes += len(piece)
        if self._bytes > limits.MAX_JSON_BYTES:
            raise Rejected(413, f"The JSON is over the limit of {limits.MAX_JSON_BYTES >> 20} MB. Send binary tensors.")
        brackets = self._brackets_in(piece)
        opened = brackets.count(b"[") + brackets.count(b"{")
        closed = len(brackets) - opened
        # A short header cannot reach the limit however its brackets are ordered, and is spared the arrays.
        if opened and self._depth + opened > limits.MAX_JSON_DEPTH:
            steps = np.frombuffer(brackets.translate(_DEPTH_STEPS), np.int8)
            if self._depth + steps.cumsum().max() > limits.MAX_JSON_DEPTH:
                raise Rejected(400, f"The JSON nests deeper than the limit of {limits.MAX_JSON_DEPTH}.")
        self._depth += opened - closed
        self._containers += opened
        if self._containers > limits.MAX_JSON_CONTAINERS:
            raise Rejected(413, f"The JSON has over {limits.MAX_JSON_CONTAINERS:,} arrays. Send binary tensors.")

    def _brackets_in(self, piece: bytes) -> bytes:
        """The brackets and braces that lie outside strings."""
        unescaped = _ESCAPE.sub(b"", self._open_escape + piece)
        self._open_escape = b"\\" if unescaped.endswith(b"\\") else b""
        # The stretches between quotes lie outside a string and inside one by turns.
        stretches = unescaped.translate(None, _NOT_STRUCTURE).split(b'"')
        outside = stretches[1::2] if self._in_string else stretches[::2]
        if len(stretches) % 2 == 0:
            self._in_string = not self._in_string
        return b"".join(outside)


def parse_request(text: bytes | bytearray, shape: PatchShape) -> InferenceRequest:
    """A request's JSON, whose input must suit a model made for `shape`."""
    try:
        request = InferenceRequest.model_validate_json(text)
    except ValidationError as error:
        raise Rejected(400, f"The request is not valid. {explain(error)}.") from None
    [image] = request.inputs
    _check_shape(tuple(image.shape), shape)
    return request


# Clients send the same few shapes again and again.
@lru_cache(maxsize=limits.MAX_PATCHES)
def _check_shape(sent: tuple[int, ...], shape: PatchShape) -> None:
    limits.check_count(sent[0], shape)
    lacks_channels = len(sent) == 3 and not shape.grey
    if lacks_channels or not 0 < math.prod(sent) <= MAX_BODY_BYTES:
        raise Rejected(400, f"{INPUT} must have the shape [N,{shape.height},{shape.width},3], with N from 1.")
    try:
        MemoryArray(np.broadcast_to(np.uint8(0), sent), INPUT).check(shape)
    except InputError as error:
        raise Rejected(400, cause_of(error).for_page()) from None


def pixels_of(request: InferenceRequest, binary: bytes | bytearray) -> Pixels:
    """The input tensor, from the request's JSON or from the bytes after it."""
    [image] = request.inputs
    size = math.prod(image.shape)
    declared = image.parameters.binary_data_size
    if (image.data is None) == (declared is None):
        raise Rejected(400, f"{INPUT} needs either data, or parameters.binary_data_size.")
    if len(binary) != (declared or 0):
        raise Rejected(400, f"{len(binary):,} bytes follow the JSON, and binary_data_size is {declared or 0:,}.")
    flat = binary if image.data is None else _flattened(image.data, image.shape)
    if len(flat) != size:
        raise Rejected(400, f"{INPUT} has {len(flat):,} values, and its shape needs {size:,}.")
    return np.frombuffer(flat, np.uint8).reshape(image.shape)


def _flattened(data: list[Any], shape: list[int]) -> bytes:
    if data and isinstance(data[0], list):
        for length in shape[1:]:
            if not all(isinstance(row, list) and len(row) == length for row in data):
                raise Rejected(400, f"The data of {INPUT} must be flat, or nested as its shape is.")
            data = [value for row in data for value in row]
    # `bytes` would take true for 1.
    has_booleans = bool in set(map(type, data))
    if not has_booleans:
        with suppress(TypeError, ValueError):
            return bytes(data)
    raise Rejected(400, f"The data of {INPUT} must be whole numbers from 0 to 255.")


@dataclass(frozen=True)
class Reply:
    """A reply's body, and the length of its JSON where tensors follow it."""

    body: bytes
    json_length: int | None


def reply_to(request: InferenceRequest, scores: Scores) -> Reply:
    """The outputs that were asked for, each in the form that was asked for."""
    qualities = scores.quality
    tensors = {OUTPUT: scores.logits, PROBABILITY: scores.probability, QUALITY: np.array(qualities)}
    outputs = []
    binaries = []
    for name, is_binary in _wanted_outputs(request).items():
        tensor = tensors[name]
        output: dict[str, Any] = {"name": name, "datatype": DATATYPES[name], "shape": tensor.shape}
        if is_binary:
            binary = _as_bytes(tensor, DATATYPES[name])
            binaries.append(binary)
            output["parameters"] = {"binary_data_size": len(binary)}
        else:
            output["data"] = tensor.ravel().tolist()
        outputs.append(output)
    content: dict[str, Any] = {"model_name": MODEL, "model_version": VERSION}
    if request.id is not None:
        content["id"] = request.id
    content["parameters"] = {"model_sha256": scores.manifest.sha256} | _warning(qualities)
    content["outputs"] = outputs
    text = json.dumps(content).encode()
    return Reply(b"".join([text, *binaries]), len(text) if binaries else None)


def _as_bytes(tensor: NDArray[Any], datatype: str) -> bytes:
    if datatype == "BYTES":
        words = [word.encode() for word in tensor.tolist()]
        return b"".join(len(word).to_bytes(4, "little") + word for word in words)
    return tensor.astype(_NUMPY_TYPES[datatype]).tobytes()


def _warning(qualities: list[str]) -> dict[str, str]:
    """It goes with every reply that needs it, since a client may ask for the scores alone."""
    unjudged = [f"{place} ({kind})" for place, kind in enumerate(qualities) if kind not in ("ok", "background")]
    if not unjudged:
        return {}
    return {"warning": f"The model cannot judge these patches, so do not trust their scores: {some(unjudged)}."}


def _wanted_outputs(request: InferenceRequest) -> dict[str, bool]:
    """Each output's name, and whether it goes as bytes. A request that names none gets them all."""
    by_default = request.parameters.binary_data_output
    wanted: dict[str, bool] = {}
    for output in request.outputs:
        is_binary = output.parameters.binary_data
        wanted[output.name] = by_default if is_binary is None else is_binary
    return wanted or dict.fromkeys(DATATYPES, by_default)
