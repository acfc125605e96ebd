"""From a user's request to a bundle, a runtime, a variant and an engine."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sentinode.engine_options import EngineOptions
from sentinode.errors import UnavailableError, UsageError, check_choice
from sentinode.formats.bundle import Bundle, bundle_folder
from sentinode.progress import Progress
from sentinode.serve.engines.cache import one_builder, open_engine, why_barred
from sentinode.serve.engines.engine import Engine
from sentinode.serve.engines.speeds import Shape, Speeds, best_first, store_speeds, stored_speeds, time_variants
from sentinode.serve.runtimes import Attempt, try_runtimes
from sentinode.serve.runtimes.interface import Runtime
from sentinode.settings import Setting
from sentinode.system.machine import CacheError, usable_cores
from sentinode.system.nvidia import gpu_is_present

PRECISIONS = ("fp32", "fp16", "int8")
MAX_BATCH_SIZE = 4096
#: The work for each patch that a runtime's own batch size suits.
_USUAL_MULTIPLY_ADDS = 1e9
_MAX_DOUBLINGS = 2


@dataclass(frozen=True)
class Workload:
    """What an engine is wanted for, which decides among the precisions that `auto` may take."""

    #: The side of the squares in which a dense graph will do most of the work. None for patches.
    region_side: int | None = None
    #: That of the results which the new ones will join.
    usual_precision: str | None = None


PATCHES = Workload()


def precision_of(variant: str) -> str:
    """The one of `PRECISIONS` that a variant computes in."""
    return variant.partition("-")[0]


def find_bundle(bundle: str | Path | Bundle) -> Bundle:
    """Open a bundle folder or, where there is none of that name, the shipped bundle of that name."""
    return bundle if isinstance(bundle, Bundle) else Bundle.open(bundle_folder(bundle))


class RuntimeSearch:
    """Goes through the runtimes that fit a request, fastest first, and remembers why each was passed over."""

    def __init__(self, options: EngineOptions) -> None:
        if options.threads is not None and options.threads < 1:
            raise UsageError(f"{Setting('threads')} must be at least 1.")
        self._attempts = try_runtimes(options.runtime, options.device, options.threads or usable_cores())
        self._failed: list[Attempt] = []

    def __iter__(self) -> Iterator[Runtime]:
        """Those that start. Raises if there is none."""
        started = False
        for attempt in self._attempts:
            if attempt.runtime is None:
                self._failed.append(attempt)
            else:
                started = True
                yield attempt.runtime
        if not started:
            raise UnavailableError(self.reasons())

    def pass_over(self, runtime: Runtime, failures: list[str]) -> None:
        """Remember that a runtime started, and then had no engine that works."""
        distinct_causes = dict.fromkeys([*failures, runtime.caveat])
        kind, _, _ = runtime.device.partition(":")
        self._failed.append(Attempt(runtime.name, kind, failure=" ".join(distinct_causes).strip()))

    def reasons(self, kind: str | None = None) -> str:
        """Why each runtime, or each on this kind of device, was passed over. Those with one cause share a sentence."""
        names_by_cause: dict[tuple[str, str], list[str]] = defaultdict(list)
        for attempt in self._failed:
            if kind in (None, attempt.kind):
                names_by_cause[attempt.kind, attempt.failure].append(attempt.name)
        sentences = []
        for (device_kind, failure), names in names_by_cause.items():
            runtimes = " and ".join(names)
            sentences.append(f"{runtimes} cannot run on {device_kind}: {failure.removesuffix('.')}.")
        return " ".join(sentences)

    def explain(self, chosen: Runtime, progress: Progress) -> str:
        """Tell the user what keeps `chosen` from the GPU's full speed. Returns why the GPU is unused, if it is."""
        reasons = self.reasons("cuda")
        if chosen.caveat:
            progress.note(chosen.caveat)
        if not reasons or not gpu_is_present():
            return ""
        if chosen.device != "cpu":
            progress.note(reasons)
            return ""
        progress.note(f"This machine's GPU is not used. {reasons}")
        return reasons


def usable_runtimes(options: EngineOptions) -> Iterator[Runtime]:
    """The runtimes that fit the request and start, fastest first. Raises if there is none."""
    return iter(RuntimeSearch(options))


def variants_for(bundle: Bundle, runtime: Runtime, precision: str) -> list[str]:
    """The bundle's variants that a precision stands for on `runtime`, in the order that it prefers."""
    check_choice("precision", precision, ("auto", *PRECISIONS))
    if precision == "auto":
        return [variant for variant in runtime.preferred if variant in bundle.manifest.variants]
    variant = runtime.int8 if precision == "int8" else precision
    if variant not in bundle.manifest.variants:
        reason = bundle.manifest.left_out.get(variant, "it was not exported")
        raise UnavailableError(f"{bundle.folder} has no {variant} graph: {reason}. Leave out {Setting('precision')}.")
    return [variant]


def is_barred(bundle: Bundle, precision: str, runtime: Runtime) -> bool:
    """Whether `compile` has barred a variant of this precision."""
    variants = [variant for variant in bundle.manifest.variants if precision_of(variant) == precision]
    return any(why_barred(bundle, variant, runtime) for variant in variants)


def batch_size_for(bundle: Bundle, runtime: Runtime, asked: int | None) -> int:
    """The runtime's own size, scaled to this bundle's work for each patch."""
    if asked is not None and not 1 <= asked <= MAX_BATCH_SIZE:
        raise UsageError(f"{Setting('batch_size')} must be from 1 to {MAX_BATCH_SIZE}.")
    # A light network needs large batches to hide Python's cost for each; a heavy one, small ones to stay in cache.
    times_lighter = _USUAL_MULTIPLY_ADDS / bundle.manifest.multiply_adds
    # The batch doubles for every quartering of the work.
    doublings = min(_MAX_DOUBLINGS, round(math.log2(times_lighter) / 2))
    return asked or max(1, int(runtime.batch_size * 2.0**doublings))


def choose_engine(
    bundle: Bundle, options: EngineOptions, batch_size: int | None, workload: Workload, progress: Progress
) -> tuple[str, Engine]:
    """The fastest variant and engine that work. It falls back to another only where the option is `auto`."""
    search = RuntimeSearch(options)
    for candidate in search:
        size = batch_size_for(bundle, candidate, batch_size)
        variants = variants_for(bundle, candidate, options.precision)
        failures: list[str] = []
        if options.precision == "auto":
            variants, failures = _in_order_of_choice(bundle, variants, candidate, size, workload, progress)
        for variant in variants:
            try:
                engine = _open_unless_barred(bundle, variant, candidate, size, progress)
            except UnavailableError as error:
                failures.append(str(error))
                continue
            for failure in [search.reasons("cpu"), *failures]:
                if failure:
                    progress.note(f"{failure} Taking the next choice.")
            engine.why_gpu_unused = search.explain(candidate, progress)
            return variant, engine
        search.pass_over(candidate, failures)
    raise UnavailableError(f"{search.reasons()} Try another {Setting('precision')} or {Setting('runtime')}.")


def _in_order_of_choice(
    bundle: Bundle, variants: list[str], runtime: Runtime, batch_size: int, workload: Workload, progress: Progress
) -> tuple[list[str], list[str]]:
    """The variants that `auto` tries, and why any others did not run when they were timed."""
    usual = [variant for variant in variants if precision_of(variant) == workload.usual_precision]
    if usual:
        return list(dict.fromkeys(usual + variants)), []
    speeds = None
    if workload.region_side is not None:
        speeds = _speeds(bundle, variants, runtime, Shape(1, workload.region_side), progress)
    # Where no dense engine runs, slides are scored as patches.
    if speeds is None or not speeds.rates:
        speeds = _speeds(bundle, variants, runtime, Shape(batch_size), progress)
    if speeds is None:
        return variants, []
    remedy = "That was when it was timed; `sentinode compile` tries it again."
    return best_first(speeds.rates), [f"{failure} {remedy}" for failure in speeds.failures.values()]


def _speeds(bundle: Bundle, variants: list[str], runtime: Runtime, shape: Shape, progress: Progress) -> Speeds | None:
    """The variants' speeds, if they are known or needed."""
    speeds = stored_speeds(bundle, runtime, shape)
    if speeds is not None or not runtime.needs_timing or len(variants) == 1:
        return speeds
    with one_builder():
        # Another process may have timed them meanwhile, and the two must choose alike.
        speeds = stored_speeds(bundle, runtime, shape)
        if speeds is None:
            progress.note(f"Timing {', '.join(variants)} on {runtime.identity}. This happens once.")
            speeds = time_variants(bundle, variants, runtime, shape, progress)
            # Building the engines has already said that the cache cannot be written.
            with suppress(CacheError):
                store_speeds(bundle, runtime, shape, speeds)
    return speeds


def _open_unless_barred(bundle: Bundle, variant: str, runtime: Runtime, batch_size: int, progress: Progress) -> Engine:
    bar = why_barred(bundle, variant, runtime)
    if bar is not None:
        raise UnavailableError(bar)
    return open_engine(bundle, variant, runtime, batch_size, progress)
