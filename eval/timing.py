"""Timing one engine: alone, from files to a CSV, and for one patch at a time."""

import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from sentinode.engine_options import EngineOptions
from sentinode.errors import InputError
from sentinode.formats.stored import Frozen
from sentinode.isolation import call_isolated
from sentinode.ordered import in_order
from sentinode.progress import SILENT, Progress
from sentinode.serve import Predictor
from sentinode.serve.inputs import open_inputs
from sentinode.serve.scores import score_columns
from sentinode.tables import stream_table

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
        warm_up = 10
        while len(times) < warm_up + _MIN_LATENCY_SAMPLES or sum(times) < trial.seconds:
            started = time.perf_counter()
            predictor.predict(patch)
            times.append(time.perf_counter() - started)
    p50, p99 = np.percentile(times[warm_up:], [50, 99]) * 1000
    return float(p50), float(p99)


def time_rates(trial: Trial) -> Rates:
    """The engine is built first, so that building does not count towards the timed process's memory."""
    with trial.predictor():
        pass
    return call_isolated(_time_rates, trial, SILENT)


def _time_rates(trial: Trial, progress: Progress) -> Rates:
    with trial.predictor() as predictor, tempfile.TemporaryDirectory() as scratch:
        engine, size = predictor.engine, trial.batch_size
        [patches, *_], _ = open_inputs([trial.data], predictor.manifest.data.shape)

        def run_batch(_: int) -> None:
            with engine.lane() as lane:
                lane.run(size)

        def alone(batches: int) -> None:
            for _ in in_order(run_batch, range(batches), engine.runtime.lanes):
                pass

        def end_to_end(batches: int) -> None:
            def rows() -> Iterator[tuple[object, ...]]:
                for scores in predictor.stream([patches[np.arange(batches * size) % len(patches)]]):
                    for source, reason in scores.refused:
                        raise InputError(f"{source} {reason}")
                    yield from scores.rows()

            stream_table(Path(scratch) / "scores.csv", score_columns(predictor.manifest), rows())

        def seconds_of(work: Callable[[int], None], batches: int) -> float:
            started = time.perf_counter()
            work(batches)
            return time.perf_counter() - started

        # The warm-up also leaves real pixels in the lanes, and says how many batches fill a repeat.
        least = 2 * engine.runtime.lanes
        end_to_end(least)
        batches = max(least, math.ceil(least * trial.seconds / seconds_of(alone, least)))
        timed = [
            [batches * size / seconds_of(work, batches) for work in (alone, end_to_end)] for _ in range(trial.repeats)
        ]
    first, second = (Rate(median=median(rates), low=min(rates), high=max(rates)) for rates in zip(*timed, strict=True))
    return Rates(batch_size=size, engine=first, end_to_end=second, peak_memory_mb=_peak_memory_mb())


def _peak_memory_mb() -> float:
    # Linux's `ru_maxrss` would include the parent's peak from before this process began.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
