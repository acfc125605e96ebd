"""The parts of /openapi.json that FastAPI cannot work out, because the routes read their own bodies."""

from typing import Any

from sentinode.serve.http.protocol import JSON_LENGTH, InferenceRequest
from sentinode.web.access import OPEN_PATHS

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _operation(takes: dict[str, Any], gives: dict[str, Any]) -> dict[str, Any]:
    """`takes` and `gives` hold a schema for each media type."""
    request_content = {media_type: {"schema": schema} for media_type, schema in takes.items()}
    reply_content = {media_type: {"schema": schema} for media_type, schema in gives.items()}
    return {
        "requestBody": {"required": True, "content": request_content},
        "responses": {"200": {"content": reply_content}},
    }


_VALUES = _array({"type": ["number", "string"]})
_TENSOR = _object(name=_TEXT, datatype=_TEXT, shape=_array({"type": "integer"}), data=_VALUES)
_PARAMETERS = _object(model_sha256=_TEXT, warning=_TEXT)
_JSON_LENGTH_HEADER = {
    "name": JSON_LENGTH,
    "in": "header",
    "description": "The length of the JSON, where binary tensors follow it.",
    "schema": {"type": "integer", "minimum": 0},
}
INFER = _operation(
    {"application/json": {"$ref": f"{_SCHEMAS}InferenceRequest"}, "application/octet-stream": _FILE},
    {
        "application/json": _object(
            model_name=_TEXT, model_version=_TEXT, id=_TEXT, parameters=_PARAMETERS, outputs=_array(_TENSOR)
        ),
        "application/octet-stream": _FILE,
    },
)
INFER["parameters"] = [_JSON_LENGTH_HEADER]

_RESULT = _object(
    file=_TEXT, id=_TEXT, probability={"type": "number"}, prediction=_TEXT, quality=_TEXT, preview=_TEXT, refused=_TEXT
)
PREDICT = _operation(
    {"multipart/form-data": _object(files=_array(_FILE)), "application/octet-stream": _FILE},
    {
        "application/json": _object(
            model_sha256=_TEXT, runtime=_TEXT, precision=_TEXT, warning=_TEXT, results=_array(_RESULT)
        )
    },
)


def completed(document: dict[str, Any]) -> dict[str, Any]:
    """FastAPI's document, with the request's schemas, the token, and errors in the protocol's form."""
    request = InferenceRequest.model_json_schema(ref_template=_SCHEMAS + "{model}")
    document["components"] = {
        "schemas": request.pop("$defs") | {"InferenceRequest": request},
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    error = {
        "description": "The cause of the error.",
        "content": {"application/json": {"schema": _object(error=_TEXT)}},
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["responses"] = {"200": operation["responses"]["200"], "4XX": error, "503": error}
            operation["security"] = [] if path in OPEN_PATHS else [{"token": []}]
    return document
