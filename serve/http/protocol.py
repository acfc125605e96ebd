"""The Open Inference Protocol's requests and replies, with the binary tensor extension."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from sentinode.arrays import Pixels
from sentinode.data.sources import MemoryArray
from sentinode.errors import InputError
from sentinode.formats.bundle import INPUT, MODEL, OUTPUT, VERSION, Manifest
from sentinode.formats.stored import explain
from sentinode.images import PatchShape
from sentinode.serve.http import limits
from sentinode.serve.http.limits import Rejected
from sentinode.serve.scores import Scores

JSON_LENGTH = "Inference-Header-Content-Length"
PROBABILITY = "probability"
_DATATYPES = {OUTPUT: ("FP32", "<f4"), PROBABILITY: ("FP64", "<f8")}
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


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
    name: Literal["logits", "probability"]
    parameters: OutputParameters = OutputParameters()


class RequestParameters(_Strict):
    binary_data_output: bool = False


class InferenceRequest(_Strict):
    id: str | None = Field(None, max_length=1024)
    parameters: RequestParameters = RequestParameters()
    inputs: list[Input] = Field(min_length=1, max_length=1)
    outputs: list[Output] = Field([], max_length=len(_DATATYPES))


class JsonGauge:
    """Measures JSON as it arrives, so that one too large or too deep is never parsed."""

    def __init__(self) -> None:
        self._bytes = self._depth = self._containers = self._quotes = 0
        self._held = b""

    def feed(self, piece: bytes) -> None:
        """Take the next bytes, or raise."""
        self._bytes += len(piece)
        if self._bytes > limits.MAX_JSON_BYTES:
            raise Rejected(413, f"The JSON is over the limit of {limits.MAX_JSON_BYTES >> 20} MB. Send binary tensors.")
        plain = _ESCAPE.sub(b"", self._held + piece)
        self._held = b"\\" if plain.endswith(b"\\") else b""
        marks = np.frombuffer(plain.translate(None, _NOT_STRUCTURE), np.uint8)
        if not len(marks):
            return
        is_quote = marks == ord('"')
        quotes = self._quotes + is_quote.cumsum()
        brackets = marks[~is_quote & (quotes % 2 == 0)]
        opens = (brackets == ord("[")) | (brackets == ord("{"))
        depths = self._depth + np.where(opens, 1, -1).cumsum()
        self._quotes, self._containers = int(quotes[-1]), self._containers + int(opens.sum())
        self._depth = int(depths[-1]) if len(depths) else self._depth
        if depths.max(initial=0) > limits.MAX_JSON_DEPTH:
            raise Rejected(400, f"The JSON nests deeper than the limit of {limits.MAX_JSON_DEPTH}.")
        if self._containers > limits.MAX_JSON_CONTAINERS:
            raise Rejected(413, f"The JSON has over {limits.MAX_JSON_CONTAINERS:,} arrays. Send binary tensors.")


def parse_request(text: bytes | bytearray, shape: PatchShape) -> InferenceRequest:
    """A request's JSON, whose input must suit a model made for `shape`."""
    try:
        request = InferenceRequest.model_validate_json(text)
    except ValidationError as error:
        raise Rejected(400, f"The request is not valid. {explain(error)}.") from None
    [image] = request.inputs
    limits.check_count(image.shape[0], shape)
    if not 0 < math.prod(image.shape) <= limits.MAX_BODY_BYTES or (len(image.shape) == 3 and not shape.grey):
        raise Rejected(400, f"{INPUT} must have the shape [N,{shape.height},{shape.width},3], with N from 1.")
    try:
        MemoryArray(np.broadcast_to(np.uint8(0), image.shape), INPUT).check(shape)
    except InputError as error:
        raise Rejected(400, str(error)) from None
    return request


def pixels_of(request: InferenceRequest, binary: bytes | bytearray) -> Pixels:
    """The input tensor, from the request's JSON or from the bytes after it."""
    [image] = request.inputs
    size, declared = math.prod(image.shape), image.parameters.binary_data_size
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
    try:
        if bool not in set(map(type, data)):
            return bytes(data)
    except (TypeError, ValueError):
        pass
    raise Rejected(400, f"The data of {INPUT} must be whole numbers from 0 to 255.")


@dataclass(frozen=True)
class Reply:
    """A reply's body, and the length of its JSON where tensors follow it."""

    body: bytes
    json_length: int | None


def reply_to(request: InferenceRequest, scores: Scores) -> Reply:
    """The outputs that were asked for, each in the form that was asked for."""
    tensors = {OUTPUT: scores.logits, PROBABILITY: scores.probability}
    wanted: dict[str, bool | None] = {output.name: output.parameters.binary_data for output in request.outputs}
    outputs, binaries = [], []
    for name, binary in (wanted or dict.fromkeys(tensors)).items():
        tensor, (datatype, dtype) = tensors[name], _DATATYPES[name]
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": tensor.shape}
        if request.parameters.binary_data_output if binary is None else binary:
            binaries.append(tensor.astype(dtype).tobytes())
            output["parameters"] = {"binary_data_size": len(binaries[-1])}
        else:
            output["data"] = tensor.ravel().tolist()
        outputs.append(output)
    content = {"model_name": MODEL, "model_version": VERSION} | ({} if request.id is None else {"id": request.id})
    text = json.dumps(content | {"parameters": {"model_sha256": scores.manifest.sha256}, "outputs": outputs}).encode()
    return Reply(b"".join([text, *binaries]), len(text) if binaries else None)


def model_metadata(manifest: Manifest, engine_facts: dict[str, str]) -> dict[str, Any]:
    """The model's tensors, what a caller needs to turn them into decisions, and where it runs."""
    facts = manifest.data
    shapes = {
        OUTPUT: [-1, len(facts.classes)],
        PROBABILITY: [-1, len(facts.classes)] if facts.positive is None else [-1],
    }
    return {
        "name": MODEL,
        "versions": [VERSION],
        "platform": "sentinode",
        "inputs": [{"name": INPUT, "datatype": "UINT8", "shape": [-1, facts.height, facts.width, 3]}],
        "outputs": [{"name": name, "datatype": _DATATYPES[name][0], "shape": shape} for name, shape in shapes.items()],
        "parameters": manifest.parameters | engine_facts | {"max_patches": str(limits.max_patches(facts.shape))},
    }
