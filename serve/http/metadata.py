"""What the service says about its model, in the forms that clients of KServe and Triton ask for."""

import json
from dataclasses import asdict
from typing import Any

from sentinode.formats.bundle import INPUT, MODEL, OUTPUT, VERSION, Manifest
from sentinode.serve.http import limits
from sentinode.serve.http.monitoring import Metrics
from sentinode.serve.http.protocol import DATATYPES, PROBABILITY, QUALITY

_PLATFORM = "sentinode"


def model_metadata(manifest: Manifest, engine_facts: dict[str, str]) -> dict[str, Any]:
    """The model's tensors, what a caller needs to turn them into decisions, and where it runs."""
    facts = manifest.data
    class_count = len(facts.classes)
    probability_shape = [-1, class_count] if facts.positive is None else [-1]
    shapes = {OUTPUT: [-1, class_count], PROBABILITY: probability_shape, QUALITY: [-1]}
    for_clients = {
        "max_patches": str(limits.max_patches(facts.shape)),
        "shown_classes": json.dumps(facts.shown_classes),
    }
    return {
        "name": MODEL,
        "versions": [VERSION],
        "platform": _PLATFORM,
        "inputs": [{"name": INPUT, "datatype": "UINT8", "shape": [-1, facts.height, facts.width, 3]}],
        "outputs": [{"name": name, "datatype": DATATYPES[name], "shape": shape} for name, shape in shapes.items()],
        "parameters": manifest.parameters | engine_facts | for_clients,
    }


def model_config(manifest: Manifest, engine_facts: dict[str, str]) -> dict[str, Any]:
    """The same, as Triton's `ModelConfig`."""
    metadata = model_metadata(manifest, engine_facts)
    [image] = metadata["inputs"]
    return {
        "name": MODEL,
        "platform": _PLATFORM,
        "max_batch_size": limits.max_patches(manifest.data.shape),
        "input": [_tensor_config(image) | {"format": "FORMAT_NHWC"}],
        "output": [_tensor_config(tensor) for tensor in metadata["outputs"]],
        "dynamic_batching": {},
        "parameters": {name: {"string_value": value} for name, value in metadata["parameters"].items()},
    }


def _tensor_config(tensor: dict[str, Any]) -> dict[str, Any]:
    data_type = "STRING" if tensor["datatype"] == "BYTES" else tensor["datatype"]
    # `dims` leaves the batch out.
    return {"name": tensor["name"], "data_type": f"TYPE_{data_type}", "dims": tensor["shape"][1:]}


def model_statistics(metrics: Metrics) -> dict[str, Any]:
    """Those of Triton's statistics that the service measures."""
    statistics = {
        "name": MODEL,
        "version": VERSION,
        "last_inference": round(1000 * metrics.last_scored_at),
        "inference_count": metrics.patches_scored(),
        "execution_count": metrics.batches_run(),
        "inference_stats": {"success": asdict(metrics.succeeded), "fail": asdict(metrics.failed)},
    }
    return {"model_stats": [statistics]}


def repository_index(why_unready: str | None) -> list[dict[str, str]]:
    """The list of models, which has one."""
    state = "UNAVAILABLE" if why_unready else "READY"
    return [{"name": MODEL, "version": VERSION, "state": state, "reason": why_unready or ""}]
