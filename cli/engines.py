"""`sentinode export`, `compile`, `bench` and `doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sentinode.cli import options
from sentinode.cli.terminal import TERMINAL
from sentinode.engine_options import FASTEST_ENGINE, EngineOptions
from sentinode.errors import SentinodeError, UsageError
from sentinode.wording import count, figure

if TYPE_CHECKING:
    from sentinode.serve.compile import Compiled


def export(
    runs: Annotated[list[Path], Argument(help="A run, or a sweep for its winner. Several are averaged.")],
    out: Annotated[Path | None, Option(help="The bundle's folder.")] = None,
    triton: Annotated[
        Path | None, Option(help="Also write a Triton model repository here. Without --out, name a bundle.")
    ] = None,
    data: options.MovedData = None,
    groups: options.Groups = None,
    views: Annotated[int, Option(help="1, or 8 to average the flips and turns of each patch.")] = 1,
    sensitivity: options.Sensitivity = None,
    spacing_um: options.Spacing = None,
    best_per: Annotated[str | None, Option(help="One bundle for each value of this setting in a sweep.")] = None,
    precision: options.Precisions = None,
    notes: options.Notes = "",
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a bundle: the ONNX graphs that pass the gate."""
    if out is None:
        asks_for_new_bundle = len(runs) > 1 or views != 1 or any((sensitivity, spacing_um, best_per, precision))
        if triton is None or asks_for_new_bundle:
            raise UsageError("Name the bundle's folder with --out. Only `export BUNDLE --triton DIR` needs none.")
        _export_to_triton(runs[0], triton, overwrite)
        return
    from sentinode.export import export, export_each

    settings: dict[str, Any] = {
        "data": data,
        "groups": groups,
        "views": views,
        "sensitivity": sensitivity,
        "spacing_um": spacing_um,
        "notes": notes,
        "device": device,
        "threads": threads,
        "overwrite": overwrite,
        "progress": TERMINAL,
    }
    if precision and precision != ["auto"]:
        settings["precisions"] = precision
    if best_per and (len(runs) > 1 or triton):
        raise UsageError("--best-per takes one sweep, and no --triton.")
    bundles = export_each(runs[0], out, best_per, **settings) if best_per else [export(runs, out, **settings)]
    for bundle in bundles:
        TERMINAL.say(f"{bundle.folder} holds: {', '.join(bundle.manifest.variants)}.")
    if triton:
        _export_to_triton(out, triton, overwrite)


def _export_to_triton(bundle: Path, repository: Path, overwrite: bool) -> None:
    from sentinode.serve.triton import write_repository

    TERMINAL.say(f"{write_repository(bundle, repository, overwrite=overwrite)} is the model for Triton.")


def compile_engines(
    bundle: options.Bundle,
    data: Annotated[Path | None, Option(help="Labelled patches on which to rerun the gate.")] = None,
    positive: options.Positive = None,
    engine: EngineOptions = FASTEST_ENGINE,
    batch_size: options.EngineBatch = None,
) -> None:
    """Build, check and time this machine's engines ahead of use."""
    from sentinode.serve import compile_bundle
    from sentinode.serve.engines.speeds import best_first

    results = compile_bundle(
        bundle, data, positive=positive, batch_size=batch_size, progress=TERMINAL, **engine.keywords()
    )
    for result in results:
        TERMINAL.say(f"{result.variant} on {result.runtime} ({result.device}): {_outcome(result)}")
    usable = [result for result in results if not result.failure]
    if not usable:
        raise SentinodeError("No engine is usable. Try another --runtime or --precision.")
    patch_rates = {result.variant: result.patches_per_s or 0 for result in usable}
    window_rates = {result.variant: result.windows_per_s for result in usable if result.windows_per_s}
    TERMINAL.table(["Variant", "Runtime", "Patches a second", "Dense windows a second"], map(_speed_cells, usable))
    if engine.precision == "auto":
        for_patches, for_slides = best_first(patch_rates)[0], best_first(window_rates or patch_rates)[0]
        TERMINAL.say(f"--precision auto takes {for_patches} for patches, and {for_slides} for slides.")


def _speed_cells(result: "Compiled") -> list[str | None]:
    rates = [f"{rate:,.0f}" if rate else None for rate in (result.patches_per_s, result.windows_per_s)]
    return [result.variant, f"{result.runtime} ({result.device})", *rates]


def _outcome(result: "Compiled") -> str:
    if result.failure:
        return f"not usable: {result.failure}"
    if result.figures is None:
        return "ready"
    return (
        f"passed the gate on {result.figures.patches:,} patches, with AUC change "
        f"{figure(result.figures.auc_change, '+.4f')} and {result.figures.agreement:.2%} of decisions matched"
    )


def bench(
    bundle: options.Bundle,
    out: Annotated[Path | None, Option(help="A JSON file to write. The plot goes beside it, as a PNG.")] = None,
    data: Annotated[
        Path | None, Option(help="A folder of patches or an HDF5 file. [default: drawn TIFF files]")
    ] = None,
    batch_size: Annotated[list[int] | None, Option(help="May be repeated. [default: around the runtime's own]")] = None,
    seconds: Annotated[float, Option(min=0.01, max=600, help="The length of each timed repeat.")] = 1.0,
    repeats: Annotated[int, Option(min=1, max=100, help="Timed repeats, after a warm-up.")] = 3,
    engine: EngineOptions = FASTEST_ENGINE,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure speed, latency and memory for each runtime and precision."""
    from sentinode.eval.bench import bench

    measured = bench(
        bundle,
        out,
        data=data,
        batch_sizes=batch_size or (),
        seconds=seconds,
        repeats=repeats,
        overwrite=overwrite,
        progress=TERMINAL,
        **engine.keywords(),
    )
    TERMINAL.table(
        [
            "Runtime",
            "Variant",
            "Batch",
            "Engine /s",
            "End to end /s",
            "p50 ms",
            "p99 ms",
            "Peak MB",
            "Start s",
            "AUC change",
        ],
        (
            [
                f"{row.runtime} ({row.device})",
                row.variant,
                rates.batch_size,
                rates.engine,
                rates.end_to_end,
                f"{row.latency_p50_ms:.2f}",
                f"{row.latency_p99_ms:.2f}",
                f"{rates.peak_memory_mb:.0f}",
                f"{row.start_up_s:.2f}",
                figure(row.auc_change, "+.4f"),
            ]
            for row in measured.rows
            for rates in row.batches
        ),
    )
    TERMINAL.say(f"Medians of {repeats}, with half the range; {measured.input}; {count(measured.threads, 'thread')}.")
    for identity in dict.fromkeys(row.engine for row in measured.rows):
        TERMINAL.say(identity)


def doctor() -> None:
    """Show what is installed and what can run, with advice."""
    from sentinode.serve.doctor import diagnose

    def why_no_gpu_training() -> str | None:
        from sentinode.train.loop.hardware import why_gpu_unusable

        return why_gpu_unusable(0)

    diagnosis = diagnose(why_no_gpu_training, TERMINAL)
    TERMINAL.table(["", ""], diagnosis.facts.items())
    for line in diagnosis.advice or ["No mismatch was found."]:
        TERMINAL.say(line)
