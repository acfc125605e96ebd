"""Timing one engine: alone, from files to a CSV, and for one patch at a time."""

import math
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from sentinode.data import PatchSet
from sentinode.engine_options import EngineOptions
from sentinode.errors import InputError
from sentinode.formats.stored import Frozen
from sentinode.progress import SILENT, Progress
from sentinode.serve import Predictor
from sentinode.serve.inputs import open_inputs
from sentinode.serve.scores import score_columns
from sentinode.system.isolation import call_isolated
from sentinode.system.ordered import in_order
from sentinode.tables import stream_table

_WARM_UP_PATCHES = 10
_MIN_LATENCY_SAMPLES = 100


@dataclass(frozen=True)
class Trial:
    """What to time, and for how long."""

    bundle: Path
    engine: EngineOptions
    batch_size: int
    data: Path
    seconds: float
    repeats: int

    def predictor(self) -> Predictor:
        """The predictor to time."""
        return Predictor(self.bundle, batch_size=self.batch_size, **self.engine.keywords())


class Rate(Frozen):
    """Patches a second, over the repeats."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, rates: list[float]) -> "Rate":
        """From each repeat's rate."""
        return cls(median=median(rates), low=min(rates), high=max(rates))

    def __str__(self) -> str:
        return f"{self.median:,.0f} ± {(self.high - self.low) / 2:,.0f}"


class Rates(Frozen):
    """One batch size. Memory is the host's."""

    batch_size: int
    engine: Rate
    end_to_end: Rate
    peak_memory_mb: float


def time_latency(trial: Trial, progress: Progress) -> tuple[float, float]:
    """The median and 99th percentile, in milliseconds, of `Predictor.predict` on one patch in memory."""
    with trial.predictor() as predictor:
        patch = predictor.bundle.probes()[:1]
        times: list[float] = []
        while len(times) < _WARM_UP_PATCHES + _MIN_LATENCY_SAMPLES or sum(times) < trial.seconds:
            started = time.perf_counter()
            predictor.predict(patch)
            times.append(time.perf_counter() - started)
    p50, p99 = np.percentile(times[_WARM_UP_PATCHES:], [50, 99]) * 1000
    return float(p50), float(p99)


def time_rates(trial: Trial) -> Rates:
    """The engine is built first, so that building does not count towards the timed process's memory."""
    with trial.predictor():
        pass
    return call_isolated(_time_rates, trial, SILENT)


def _time_rates(trial: Trial, progress: Progress) -> Rates:
    with trial.predictor() as predictor, tempfile.TemporaryDirectory() as scratch:
        patch_sets, _ = open_inputs([trial.data], predictor.manifest.data.shape)
        table = Path(scratch) / "scores.csv"
        engine_alone = partial(_run_engine, predictor, trial.batch_size)
        end_to_end = partial(_score_to_table, predictor, patch_sets[0], table, trial.batch_size)

        def rate_of(work: Callable[[int], None], batches: int) -> float:
            started = time.perf_counter()
            work(batches)
            return batches * trial.batch_size / (time.perf_counter() - started)

        # The warm-up also leaves real pixels in the lanes, and says how many batches fill a repeat.
        warm_up_batches = 2 * predictor.engine.runtime.lanes
        end_to_end(warm_up_batches)
        patches_in_a_repeat = rate_of(engine_alone, warm_up_batches) * trial.seconds
        batches = max(warm_up_batches, math.ceil(patches_in_a_repeat / trial.batch_size))

        engine_rates, end_to_end_rates = [], []
        for _repeat in range(trial.repeats):
            engine_rates.append(rate_of(engine_alone, batches))
            end_to_end_rates.append(rate_of(end_to_end, batches))
    return Rates(
        batch_size=trial.batch_size,
        engine=Rate.of(engine_rates),
        end_to_end=Rate.of(end_to_end_rates),
        peak_memory_mb=_peak_memory_mb(),
    )


def _run_engine(predictor: Predictor, batch_size: int, batches: int) -> None:
    """Keep all the engine's lanes busy, on whatever pixels they hold."""
    engine = predictor.engine

    def run_batch(_: int) -> None:
        with engine.lane() as lane:
            lane.run(batch_size)

    for _ in in_order(run_batch, range(batches), engine.runtime.lanes):
        pass


def _score_to_table(predictor: Predictor, patches: PatchSet, table: Path, batch_size: int, batches: int) -> None:
    """Read, score and write as `predict` does. The patches repeat if there are too few."""
    repeated = patches[np.arange(batches * batch_size) % len(patches)]

    def rows() -> Iterator[tuple[object, ...]]:
        for scores in predictor.stream([repeated]):
            if scores.refused:
                raise InputError(f"{scores.refused[0].source} {scores.refused[0].reason}")
            yield from scores.rows()

    stream_table(table, score_columns(predictor.manifest), rows())


def _peak_memory_mb() -> float:
    # Linux's `ru_maxrss` would include the parent's peak from before this process began.
    if sys.platform == "linux":
        [peak_kb] = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return int(peak_kb) / 1024
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
