"""The engine cache. Only an engine that has passed its check goes in."""

import hashlib
import json
import math
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from sentinode.arrays import Floats
from sentinode.atomic import replacing
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle, graph_file
from sentinode.machine import cache_folder
from sentinode.progress import Progress
from sentinode.serve.engine import Engine
from sentinode.serve.runtimes.interface import Plan, Runtime

_DIGEST_BYTES = 32


def _entry(bundle: Bundle, variant: str, runtime: Runtime, *also: object) -> Path:
    key = json.dumps([bundle.manifest.sha256, variant, runtime.identity, *also])
    name = f"{bundle.manifest.sha256[:12]}-{variant}-{runtime.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return cache_folder("engines") / f"{name}.engine"


def rejection_file(bundle: Bundle, variant: str, runtime: Runtime) -> Path:
    """Where `compile --data` notes that a variant failed the gate on this site's patches.

    A reduced precision is barred on every runtime. FP32 is the reference, so only its runtime can be at fault.
    """
    where = f"-{runtime.name}-{runtime.device.replace(':', '')}" if variant == "fp32" else ""
    return cache_folder("engines") / f"{bundle.manifest.sha256}-{variant}{where}.rejected"


def plan_for(bundle: Bundle, variant: str, batch_size: int, region_side: int | None = None) -> Plan:
    """The plan for patches or, with `region_side`, for square regions of a dense graph."""
    facts, graph = bundle.manifest.data, bundle.folder / graph_file(variant)
    if region_side is None:
        return Plan(graph, batch_size, facts.height, facts.width, len(facts.classes))
    rows, columns = dense_shape(bundle, region_side)
    stride = bundle.manifest.dense_stride
    assert stride is not None
    # The input ends where its last windows do. Given a margin, release 0.1.0's graphs can add a row or a column.
    height = (rows - 1) * stride + facts.height
    width = (columns - 1) * stride + facts.width
    return Plan(graph, batch_size, height, width, len(facts.classes), rows * columns)


def dense_shape(bundle: Bundle, region_side: int) -> tuple[int, int]:
    """The rows and columns of windows that the dense graph scores in a square region."""
    facts, stride = bundle.manifest.data, bundle.manifest.dense_stride
    assert stride is not None
    return (region_side - facts.height) // stride + 1, (region_side - facts.width) // stride + 1


def open_engine(
    bundle: Bundle, variant: str, runtime: Runtime, batch_size: int, progress: Progress, region_side: int | None = None
) -> Engine:
    """The cached engine, or a newly built and checked one."""
    plan = plan_for(bundle, variant, batch_size, region_side)
    path = _entry(bundle, variant, runtime, plan.input_shape)
    with suppress(FileNotFoundError, UnavailableError), path.open("rb") as file:
        # A runtime's own validation can pass a cut-off engine.
        digest, built = file.read(_DIGEST_BYTES), file.read()
        if digest == _digest(path, built):
            return Engine(runtime, plan, built)
    kind = variant if region_side is None else f"dense {variant}"
    progress.note(f"Building the {kind} engine for {runtime.name}. This happens once.")
    built = runtime.build(plan)
    engine = Engine(runtime, plan, built)
    try:
        check_engine(engine, bundle, variant)
    except UnavailableError:
        engine.close()
        raise
    with replacing(path) as scratch, scratch.open("wb") as new:
        new.writelines([_digest(path, built), built])
    return engine


def _digest(path: Path, built: bytes) -> bytes:
    """It covers the name too, so another machine's engine cannot pass under this one's key."""
    digest = hashlib.sha256(path.name.encode())
    digest.update(built)
    return digest.digest()


def check_engine(engine: Engine, bundle: Bundle, variant: str) -> None:
    """Raise unless the engine gives the logits that the variant gave at export."""
    stored = bundle.manifest.variants[variant]
    logits = engine.logits(bundle.probes()) if engine.plan.windows == 1 else _dense_probe_logits(engine, bundle)
    error = np.abs(logits - stored.probe_logits).max()
    if not error <= stored.probe_tolerance:
        raise UnavailableError(
            f"The {variant} engine for {engine.runtime.name} gives wrong answers on this machine: its logits are "
            f"off by {error:.3g} (limit {stored.probe_tolerance:.3g})."
        )


def _dense_probe_logits(engine: Engine, bundle: Bundle) -> Floats:
    """The probes' logits [N,classes], from regions that have them spread from corner to corner."""
    probes, stride = bundle.probes(), bundle.manifest.dense_stride
    assert stride is not None
    height, width = probes.shape[1:3]
    shape = (engine.plan.height - height) // stride + 1, (engine.plan.width - width) // stride + 1
    rows, columns = (
        np.linspace(0, count - 1, min(4, (count - 1) // math.ceil(size / stride) + 1)).astype(int).tolist()
        for count, size in zip(shape, (height, width), strict=True)
    )
    count = math.ceil(len(probes) / (len(rows) * len(columns)))
    places = list(product(range(count), rows, columns))[: len(probes)]
    regions = np.full((count, *engine.plan.input_shape[1:]), 255, np.uint8)
    for probe, (region, row, column) in zip(probes, places, strict=True):
        regions[region, row * stride :, column * stride :][:height, :width] = probe
    maps = engine.logits(regions).reshape(count, *shape, -1)
    return np.stack([maps[place] for place in places])
