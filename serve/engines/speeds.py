"""Timing a bundle's variants on this machine, so that `auto` can take the fastest."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from sentinode.arrays import Pixels
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle
from sentinode.formats.stored import Frozen
from sentinode.progress import Progress
from sentinode.serve.engines.cache import entry_for, one_builder, open_engine
from sentinode.serve.engines.engine import Engine
from sentinode.serve.runtimes.interface import ENGINES, Lane, Runtime
from sentinode.system.atomic import write_file
from sentinode.system.machine import writing_to_cache
from sentinode.system.ordered import in_order

# The best round counts, since other work on the machine can only slow one down.
_ROUNDS = 3
_ROUND_S = 0.1
# So short a timing is noisy, and the choice changes the scores. It takes this lead to displace the preferred variant.
_CLEARLY_FASTER = 1.25
# A variant may have failed only because another program held the device's memory.
_RETRY_AFTER_S = 3600


class Shape(NamedTuple):
    """What an engine is given at once: a batch of patches, or one square region of a dense graph."""

    batch_size: int
    region_side: int | None = None


class Speeds(Frozen):
    """How a bundle's variants ran on one runtime, in one shape."""

    #: Patches or windows a second, in the order in which the runtime prefers the variants.
    rates: dict[str, float]
    #: Why the others did not run.
    failures: dict[str, str]


def best_first(rates: Mapping[str, float]) -> list[str]:
    """The variants by their speed. The first in `rates` keeps its place unless another is clearly faster."""
    preferred = next(iter(rates), None)

    def merit(variant: str) -> float:
        return rates[variant] * (_CLEARLY_FASTER if variant == preferred else 1)

    return sorted(rates, key=merit, reverse=True)


def time_engine(engine: Engine, probes: Pixels) -> float:
    """Patches or windows a second, with every lane running full batches. Copies to and from the device count."""
    size = engine.plan.batch_size

    def settle(lane: Lane) -> None:
        lane.pixels[:] = np.resize(probes, lane.pixels.shape)
        for _ in range(engine.runtime.settling_runs + 1):
            lane.run(size)

    def run_for_a_round(lane: Lane) -> int:
        scored = 0
        until = time.perf_counter() + _ROUND_S
        while not scored or time.perf_counter() < until:
            scored += len(lane.run(size))
        return scored

    rates = []
    with one_builder(), engine.every_lane() as lanes:
        list(in_order(settle, lanes, len(lanes)))
        for _ in range(_ROUNDS):
            started = time.perf_counter()
            scored = sum(in_order(run_for_a_round, lanes, len(lanes)))
            rates.append(scored / (time.perf_counter() - started))
    return max(rates)


def time_variants(bundle: Bundle, variants: list[str], runtime: Runtime, shape: Shape, progress: Progress) -> Speeds:
    """Build, check and time each variant. One at a time, so that the device need hold only one."""
    rates = {}
    failures = {}
    for variant in variants:
        try:
            with open_engine(bundle, variant, runtime, shape.batch_size, progress, shape.region_side) as engine:
                rates[variant] = time_engine(engine, bundle.probes())
        except UnavailableError as error:
            failures[variant] = str(error)
    return Speeds(rates=rates, failures=failures)


def stored_speeds(bundle: Bundle, runtime: Runtime, shape: Shape) -> Speeds | None:
    """What an earlier timing found, unless it is time to try its failures again."""
    path = _speeds_file(bundle, runtime, shape)
    try:
        speeds = Speeds.model_validate_json(path.read_bytes())
        age_s = time.time() - path.stat().st_mtime
    except (OSError, ValidationError):
        return None
    return None if speeds.failures and age_s > _RETRY_AFTER_S else speeds


def store_speeds(bundle: Bundle, runtime: Runtime, shape: Shape, speeds: Speeds) -> None:
    """Keep a timing of all the variants. If none ran, the fault may pass, so nothing is kept."""
    if speeds.rates:
        with writing_to_cache(ENGINES):
            write_file(_speeds_file(bundle, runtime, shape), speeds.model_dump_json())


def _speeds_file(bundle: Bundle, runtime: Runtime, shape: Shape) -> Path:
    return entry_for(bundle, runtime, "speeds", shape, "json")
