"""From a user's request to a bundle, a runtime, a variant and an engine."""

import math
from collections.abc import Iterator
from pathlib import Path

from sentinode.errors import UnavailableError, UsageError, check_choice
from sentinode.formats.bundle import Bundle
from sentinode.machine import usable_cores
from sentinode.progress import Progress
from sentinode.serve.cache import open_engine, rejection_file
from sentinode.serve.engine import Engine
from sentinode.serve.runtimes import try_runtimes
from sentinode.serve.runtimes.interface import Runtime

PRECISIONS = ("fp32", "fp16", "int8")
MAX_BATCH_SIZE = 4096
_USUAL_MULTIPLY_ADDS = 1e9
_SHIPPED = Path(__file__).parent / "bundles"


def find_bundle(bundle: str | Path | Bundle) -> Bundle:
    """Open a bundle folder or, where there is none of that name, the shipped bundle of that name."""
    if isinstance(bundle, Bundle):
        return bundle
    shipped = [folder for folder in _SHIPPED.glob("*") if folder.name == str(bundle) and not Path(bundle).exists()]
    return Bundle.open(shipped[0] if shipped else Path(bundle))


def usable_runtimes(runtime: str, device: str, threads: int | None) -> Iterator[Runtime]:
    """The runtimes that fit the request and start, fastest first. Raises if there is none."""
    if threads is not None and threads < 1:
        raise UsageError("--threads must be at least 1.")
    reasons, started = [], False
    for name, kind, found in try_runtimes(runtime, device, threads or usable_cores()):
        if isinstance(found, str):
            reasons.append(f"{name} cannot run on {kind}: {found}")
        else:
            started = True
            yield found
    if not started:
        raise UnavailableError(reasons[-1])


def variants_for(bundle: Bundle, runtime: Runtime, precision: str) -> list[str]:
    """The bundle's variants that a precision stands for on `runtime`, fastest first."""
    check_choice("precision", precision, ("auto", *PRECISIONS))
    if precision == "auto":
        return [variant for variant in runtime.preferred if variant in bundle.manifest.variants]
    variant = runtime.int8 if precision == "int8" else precision
    if variant not in bundle.manifest.variants:
        reason = bundle.manifest.left_out.get(variant, "it was not exported")
        raise UnavailableError(f"{bundle.folder} has no {variant} graph: {reason}. Leave out --precision.")
    return [variant]


def batch_size_for(bundle: Bundle, runtime: Runtime, asked: int | None) -> int:
    """The runtime's own size, scaled to this bundle's work for each patch."""
    if asked is not None and not 1 <= asked <= MAX_BATCH_SIZE:
        raise UsageError(f"--batch-size must be from 1 to {MAX_BATCH_SIZE}.")
    # A light network needs large batches to hide Python's cost for each; a heavy one, small ones to stay in cache.
    doublings = min(2, round(math.log2(_USUAL_MULTIPLY_ADDS / bundle.manifest.multiply_adds) / 2))
    return asked or max(1, int(runtime.batch_size * 2.0**doublings))


def choose_engine(
    bundle: Bundle,
    runtime: str,
    device: str,
    precision: str,
    threads: int | None,
    batch_size: int | None,
    progress: Progress,
) -> tuple[str, Engine]:
    """The fastest variant and engine that work. Only what was left to `auto` may give way."""
    failure = ""
    for candidate in usable_runtimes(runtime, device, threads):
        for variant in variants_for(bundle, candidate, precision):
            if failure:
                progress.note(f"{failure} Trying the next choice.")
            if (rejection := rejection_file(bundle, variant, candidate)).exists():
                failure = rejection.read_text()
                continue
            try:
                size = batch_size_for(bundle, candidate, batch_size)
                return variant, open_engine(bundle, variant, candidate, size, progress)
            except UnavailableError as error:
                failure = str(error)
    raise UnavailableError(f"{failure} Try another --precision or --runtime.")
