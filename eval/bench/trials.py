"""Speed, latency, memory and start-up of each runtime and precision, each measured in a fresh process."""

import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any, Unpack

import numpy as np
from PIL import Image

from sentinode import __version__
from sentinode.engine_options import EngineKeywords, EngineOptions
from sentinode.errors import UnavailableError, UsageError
from sentinode.eval.bench.timing import Rates, Trial, time_latency, time_rates
from sentinode.formats.bundle import Bundle
from sentinode.formats.stored import Frozen
from sentinode.progress import SILENT, Progress
from sentinode.serve.engines.choice import PRECISIONS, batch_size_for, find_bundle, usable_runtimes, variants_for
from sentinode.serve.runtimes.interface import Runtime
from sentinode.settings import Setting
from sentinode.system.isolation import JobFailed, call_isolated
from sentinode.system.machine import cpu_name, usable_cores
from sentinode.system.outputs import recorded_files

_DRAWN_FILES = 512


class Row(Frozen):
    """One variant on one runtime."""

    runtime: str
    device: str
    engine: str
    variant: str
    #: Against the checkpoint, from the gate at export.
    auc_change: float | None
    latency_p50_ms: float
    latency_p99_ms: float
    #: A whole `sentinode predict` of one patch, with its engine cached.
    start_up_s: float
    batches: tuple[Rates, ...]


class Bench(Frozen):
    """`bench.json`."""

    made_with: dict[str, Any]
    machine: str
    threads: int
    input: str
    rows: tuple[Row, ...]


def bench(
    bundle: str | Path,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    batch_sizes: Sequence[int] = (),
    seconds: float = 1.0,
    repeats: int = 3,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **engine: Unpack[EngineKeywords],
) -> Bench:
    """Measure everything that `auto` leaves open. With `out`, write the JSON there and a PNG beside it."""
    opened = find_bundle(bundle)
    options = EngineOptions(**engine)
    made_with = asdict(options) | {
        "model_sha256": opened.manifest.sha256,
        "batch_sizes": list(batch_sizes),
        "data": str(data) if data else None,
    }

    def measure() -> Bench:
        return Bench(
            made_with=made_with,
            machine=f"{cpu_name()}; {platform.platform()}; Python {platform.python_version()}; Sentinode {__version__}",
            threads=options.threads or usable_cores(),
            input=Path(data).resolve().name if data else "drawn TIFF files",
            rows=_measure_all(opened, options, data, batch_sizes, seconds, repeats, progress),
        )

    if out is None:
        return measure()
    plot = Path(out).with_suffix(".png")
    if plot == Path(out):
        raise UsageError(f"{Setting('out')} names the JSON file. The plot goes beside it.")
    with recorded_files(Path(out), [plot.name], made_with, overwrite) as (scratches, record):
        result = measure()
        record.update(result.model_dump())
        scratches[plot.name].write_bytes(_plot(result))
    return result


def _measure_all(
    bundle: Bundle,
    options: EngineOptions,
    data: str | Path | None,
    batch_sizes: Sequence[int],
    seconds: float,
    repeats: int,
    progress: Progress,
) -> tuple[Row, ...]:
    candidates = []
    for runtime in usable_runtimes(options):
        candidates += [(runtime, variant) for variant in _variants(bundle, runtime, options.precision)]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        drawn = _draw_files(bundle, Path(scratch) / "patches")
        source = Path(data) if data else drawn
        for number, (runtime, variant) in enumerate(candidates):
            progress.update("Measuring", number, len(candidates))
            sizes = _batch_sizes(bundle, runtime, batch_sizes)
            precision, _, _ = variant.partition("-")
            engine = EngineOptions(runtime.name, runtime.device, precision, options.threads)
            trial = Trial(bundle.folder, engine, batch_size=1, data=source, seconds=seconds, repeats=repeats)
            try:
                p50_ms, p99_ms = call_isolated(time_latency, trial, SILENT)
                row = Row(
                    runtime=runtime.name,
                    device=runtime.device,
                    engine=runtime.identity,
                    variant=variant,
                    auc_change=bundle.manifest.variants[variant].gate.auc_change,
                    latency_p50_ms=p50_ms,
                    latency_p99_ms=p99_ms,
                    start_up_s=_time_start_up(trial, drawn / "0.tif", Path(scratch) / "one.csv"),
                    batches=tuple(time_rates(replace(trial, batch_size=size)) for size in sizes),
                )
            except JobFailed as failure:
                progress.note(f"{variant} on {runtime.name} was not measured: {failure}")
                continue
            rows.append(row)
    if not rows:
        raise UnavailableError("Nothing could be measured.")
    return tuple(rows)


def _batch_sizes(bundle: Bundle, runtime: Runtime, asked: Sequence[int]) -> list[int]:
    """Those that were asked for, or else the default and one on each side of it."""
    if asked:
        return [batch_size_for(bundle, runtime, size) for size in asked]
    default = batch_size_for(bundle, runtime, None)
    return sorted({max(1, default // 4), default, default * 4})


def _variants(bundle: Bundle, runtime: Runtime, precision: str) -> list[str]:
    if precision != "auto":
        return variants_for(bundle, runtime, precision)
    variants = [runtime.int8 if each == "int8" else each for each in PRECISIONS]
    return [variant for variant in variants if variant in bundle.manifest.variants]


def _draw_files(bundle: Bundle, folder: Path) -> Path:
    """TIFF files of the bundle's probe patches, shifted for variety."""
    folder.mkdir()
    probes = bundle.probes()
    for number in range(_DRAWN_FILES):
        shifted = np.roll(probes[number % len(probes)], number, axis=0)
        Image.fromarray(shifted).save(folder / f"{number}.tif")
    return folder


def _time_start_up(trial: Trial, patch: Path, table: Path) -> float:
    """The median seconds of the whole `predict` command on one patch, after one run to warm the caches."""
    command = [sys.executable, "-P", "-m", "sentinode.cli", "predict", str(trial.bundle), str(patch)]
    command += [Setting("overwrite").as_flag(), Setting("out").as_flag(), str(table)]
    for keyword, value in trial.engine.keywords().items():
        if value is not None:
            command += [Setting(keyword).as_flag(), str(value)]

    def seconds_of_a_run() -> float:
        started = time.perf_counter()
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        if ended.returncode:
            raise JobFailed(ended.stderr.strip())
        return time.perf_counter() - started

    seconds_of_a_run()
    return median(seconds_of_a_run() for _ in range(trial.repeats))


def _plot(result: Bench) -> bytes:
    from sentinode.eval.plots import plot_bytes, plotting

    with plotting(8, 4) as axes:
        for number, row in enumerate(result.rows):
            colour = f"C{number}"
            label = f"{row.runtime} ({row.device}), {row.variant}"
            sizes = [rates.batch_size for rates in row.batches]
            end_to_end = [rates.end_to_end for rates in row.batches]
            medians = [rate.median for rate in end_to_end]
            below = [rate.median - rate.low for rate in end_to_end]
            above = [rate.high - rate.median for rate in end_to_end]
            axes.errorbar(sizes, medians, [below, above], marker="o", color=colour, label=label)
            axes.plot(sizes, [rates.engine.median for rates in row.batches], ":", marker="x", color=colour)
        axes.set_xscale("log", base=2)
        ticks = sorted({rates.batch_size for row in result.rows for rates in row.batches})
        axes.set_xticks(ticks, [str(tick) for tick in ticks])
        axes.set(
            xlabel="Batch size",
            ylabel="Patches a second",
            ylim=(0, None),
            title="End to end (solid) and the engine alone (dotted)",
        )
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        return plot_bytes(axes, "png")
