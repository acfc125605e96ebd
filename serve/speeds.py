"""Timing a bundle's variants on this machine, so that `auto` can take the fastest."""

import time
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from sentinode.arrays import Pixels
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle
from sentinode.formats.stored import Frozen
from sentinode.progress import Progress
from sentinode.serve.cache import ENGINES, entry_for, open_engine
from sentinode.serve.engine import Engine
from sentinode.serve.runtimes.interface import Lane, Runtime
from sentinode.system.atomic import write_file
from sentinode.system.machine import writing_to_cache
from sentinode.system.ordered import in_order

# The best round counts, since other work on the machine can only slow one down.
_ROUNDS = 3
_ROUND_S = 0.1
# A variant may have failed only because another program held the device's memory.
_RETRY_AFTER_S = 3600


class Speeds(Frozen):
    """How a bundle's variants ran on one runtime, at one batch size."""

    patches_per_s: dict[str, float]
    #: Why the others did not run.
    failures: dict[str, str]

    @property
    def fastest_first(self) -> list[str]:
        """The variants that ran."""
        return sorted(self.patches_per_s, key=self.patches_per_s.__getitem__, reverse=True)


def time_engine(engine: Engine, probes: Pixels) -> float:
    """Patches a second, with every lane running full batches. Copies to and from the device count."""
    size = engine.plan.batch_size

    def settle(lane: Lane) -> None:
        lane.pixels[:] = probes[np.arange(size) % len(probes)]
        for _ in range(engine.runtime.settling_runs + 1):
            lane.run(size)

    def run_for_a_round(lane: Lane) -> int:
        patches = 0
        until = time.perf_counter() + _ROUND_S
        while not patches or time.perf_counter() < until:
            lane.run(size)
            patches += size
        return patches

    rates = []
    with engine.every_lane() as lanes:
        list(in_order(settle, lanes, len(lanes)))
        for _ in range(_ROUNDS):
            started = time.perf_counter()
            patches = sum(in_order(run_for_a_round, lanes, len(lanes)))
            rates.append(patches / (time.perf_counter() - started))
    return max(rates)


def time_variants(bundle: Bundle, variants: list[str], runtime: Runtime, batch_size: int, progress: Progress) -> Speeds:
    """Build, check and time each variant. One at a time, so that the device need hold only one."""
    rates = {}
    failures = {}
    for variant in variants:
        try:
            with open_engine(bundle, variant, runtime, batch_size, progress) as engine:
                rates[variant] = time_engine(engine, bundle.probes())
        except UnavailableError as error:
            failures[variant] = str(error)
    return Speeds(patches_per_s=rates, failures=failures)


def stored_speeds(bundle: Bundle, runtime: Runtime, batch_size: int) -> Speeds | None:
    """What an earlier timing found, unless it is time to try its failures again."""
    path = _speeds_file(bundle, runtime, batch_size)
    try:
        speeds = Speeds.model_validate_json(path.read_bytes())
        age_s = time.time() - path.stat().st_mtime
    except (OSError, ValidationError):
        return None
    return None if speeds.failures and age_s > _RETRY_AFTER_S else speeds


def store_speeds(bundle: Bundle, runtime: Runtime, batch_size: int, speeds: Speeds) -> None:
    """Keep a timing of all the variants. If none ran, the fault may pass, so nothing is kept."""
    if speeds.patches_per_s:
        with writing_to_cache(ENGINES):
            write_file(_speeds_file(bundle, runtime, batch_size), speeds.model_dump_json())


def _speeds_file(bundle: Bundle, runtime: Runtime, batch_size: int) -> Path:
    return entry_for(bundle, runtime, "speeds", batch_size, "json")
