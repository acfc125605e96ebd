"""The engine cache. Only an engine that has passed its check goes in."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from sentinode.atomic import replacing
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle, graph_file
from sentinode.machine import cache_folder
from sentinode.progress import Progress
from sentinode.serve.engine import Engine
from sentinode.serve.runtimes.interface import Plan, Runtime

_DIGEST_BYTES = 32


def _entry(bundle: Bundle, variant: str, runtime: Runtime, suffix: str, *also: object) -> Path:
    key = json.dumps([bundle.manifest.sha256, variant, runtime.identity, *also])
    name = f"{bundle.manifest.sha256[:12]}-{variant}-{runtime.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return cache_folder("engines") / f"{name}.{suffix}"


def rejection_file(bundle: Bundle, variant: str, runtime: Runtime) -> Path:
    """Where `compile --data` notes that a variant failed the gate on this site's patches."""
    return _entry(bundle, variant, runtime, "rejected")


def open_engine(bundle: Bundle, variant: str, runtime: Runtime, batch_size: int, progress: Progress) -> Engine:
    """The cached engine, or a newly built and checked one."""
    facts = bundle.manifest.data
    plan = Plan(bundle.folder / graph_file(variant), batch_size, facts.height, facts.width, len(facts.classes))
    path = _entry(bundle, variant, runtime, "engine", plan.input_shape)
    with suppress(FileNotFoundError, UnavailableError), path.open("rb") as file:
        # A runtime's own validation can pass a cut-off engine.
        digest, built = file.read(_DIGEST_BYTES), file.read()
        if digest == _digest(path, built):
            return Engine(runtime, plan, built)
    progress.note(f"Building the {variant} engine for {runtime.name}. This happens once.")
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
    error = np.abs(engine.logits(bundle.probes()) - stored.probe_logits).max()
    if not error <= stored.probe_tolerance:
        raise UnavailableError(
            f"The {variant} engine for {engine.runtime.name} gives wrong answers on this machine: its logits are "
            f"off by {error:.3g} (limit {stored.probe_tolerance:.3g})."
        )
