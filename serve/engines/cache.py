"""The engine cache. Only an engine that has passed its check goes in."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle, graph_file
from sentinode.progress import Progress
from sentinode.serve.engines.check import check_engine
from sentinode.serve.engines.engine import Engine
from sentinode.serve.runtimes.interface import ENGINES, EnginePlan, Runtime
from sentinode.system.atomic import replacing
from sentinode.system.machine import CacheError, cache_path, writing_to_cache

# An entry is a SHA-256, the engine's length, the engine, and the kernels that it compiled during its check.
_LAYOUT_VERSION = 3
_DIGEST_BYTES = 32
_LENGTH_BYTES = 8


def entry_for(bundle: Bundle, runtime: Runtime, name: str, plan_shape: object, suffix: str) -> Path:
    """The cache's file for something that holds only for this model, library, hardware and shape."""
    model = bundle.manifest.sha256
    key = json.dumps([_LAYOUT_VERSION, model, name, runtime.identity, plan_shape])
    digest = hashlib.sha256(key.encode()).hexdigest()
    return cache_path(ENGINES) / f"{model[:12]}-{name}-{runtime.name}-{digest[:16]}.{suffix}"


def rejection_file(bundle: Bundle, variant: str, runtime: Runtime) -> Path:
    """Where `compile_bundle` notes that a variant failed the gate on this site's patches.

    A reduced precision is barred on every runtime. FP32 is the reference, so only its runtime can be at fault.
    """
    name = f"{bundle.manifest.sha256}-{variant}"
    if variant == "fp32":
        device = runtime.device.replace(":", "")
        name += f"-{runtime.name}-{device}"
    return cache_path(ENGINES) / f"{name}.rejected"


def why_barred(bundle: Bundle, variant: str, runtime: Runtime) -> str | None:
    """What `compile_bundle` noted against the variant, if anything."""
    try:
        return rejection_file(bundle, variant, runtime).read_text()
    except OSError:
        return None


def plan_for(bundle: Bundle, variant: str, batch_size: int, region_side: int | None = None) -> EnginePlan:
    """The plan for patches or, with `region_side`, for the windows of a dense graph that fit in such a square."""
    facts = bundle.manifest.data
    stride = bundle.manifest.dense_stride
    height, width = facts.height, facts.width
    windows = 1
    if region_side is not None:
        assert stride is not None
        rows, columns = dense_shape(bundle, region_side)
        # The input ends where its last windows do. Given a margin, some graphs add a row or a column.
        height += (rows - 1) * stride
        width += (columns - 1) * stride
        windows = rows * columns
    graph = bundle.folder / graph_file(variant)
    return EnginePlan(graph, batch_size, height, width, len(facts.classes), windows, exact=variant == "fp32")


def dense_shape(bundle: Bundle, region_side: int) -> tuple[int, int]:
    """The rows and columns of windows that the dense graph scores in a square region."""
    facts = bundle.manifest.data
    stride = bundle.manifest.dense_stride
    assert stride is not None
    rows = (region_side - facts.height) // stride + 1
    columns = (region_side - facts.width) // stride + 1
    return rows, columns


@contextmanager
def one_builder() -> Iterator[None]:
    """Wait until no other process is building or timing an engine, since each would spoil the other's timings."""
    with ExitStack() as stack:
        # With no cache, processes have nothing to share.
        with suppress(CacheError), writing_to_cache(ENGINES) as folder:
            stack.enter_context(FileLock(folder / ".lock", is_singleton=True))
        yield


def open_engine(
    bundle: Bundle,
    variant: str,
    runtime: Runtime,
    batch_size: int,
    progress: Progress,
    region_side: int | None = None,
    *,
    must_keep: bool = False,
) -> Engine:
    """The cached engine, or a newly built and checked one. Only with `must_keep` is an unwritable cache an error."""
    plan = plan_for(bundle, variant, batch_size, region_side)
    path = _engine_file(bundle, variant, runtime, plan)
    with suppress(OSError, UnavailableError):
        return Engine(runtime, plan, *_read(path))
    with one_builder():
        # Another process may have built it meanwhile.
        with suppress(OSError, UnavailableError):
            return Engine(runtime, plan, *_read(path))
        kind = variant if region_side is None else f"dense {variant}"
        progress.note(f"Building the {kind} engine for {runtime.name}. This happens once.")
        return _build(bundle, variant, runtime, plan, progress, must_keep=must_keep)


def _build(
    bundle: Bundle, variant: str, runtime: Runtime, plan: EnginePlan, progress: Progress, *, must_keep: bool
) -> Engine:
    built = runtime.build(plan)
    engine = Engine(runtime, plan, built)
    try:
        check_engine(engine, bundle, variant)
        _write(_engine_file(bundle, variant, runtime, plan), built, engine.kernels())
    except UnavailableError:
        engine.close()
        raise
    except CacheError as error:
        if must_keep:
            raise
        progress.note(f"{error} Until then, the engine is built for every command.")
    return engine


def _engine_file(bundle: Bundle, variant: str, runtime: Runtime, plan: EnginePlan) -> Path:
    return entry_for(bundle, runtime, variant, plan.input_shape, "engine")


def _read(path: Path) -> tuple[bytes, bytes]:
    """The engine and its kernels."""
    with path.open("rb") as file:
        digest = file.read(_DIGEST_BYTES)
        length = int.from_bytes(file.read(_LENGTH_BYTES))
        built = file.read(min(length, path.stat().st_size))
        kernels = file.read()
    # A runtime's own validation can pass a cut-off engine.
    if digest != _digest(path, built, kernels):
        raise UnavailableError(f"{path} is damaged.")
    return built, kernels


def _write(path: Path, built: bytes, kernels: bytes) -> None:
    with writing_to_cache(ENGINES), replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([_digest(path, built, kernels), len(built).to_bytes(_LENGTH_BYTES), built, kernels])


def _digest(path: Path, built: bytes, kernels: bytes) -> bytes:
    """It covers the name too, so another machine's engine cannot pass under this one's key."""
    digest = hashlib.sha256(f"{path.name} {len(built)}".encode())
    digest.update(built)
    digest.update(kernels)
    return digest.digest()
