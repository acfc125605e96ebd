"""Building engines ahead of use, and rerunning the gate on a site's own patches and hardware."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from sentinode import gate
from sentinode.arrays import Floats
from sentinode.data import PatchSet, open_data
from sentinode.data.splitting.labelled import with_model_classes
from sentinode.engine_options import EngineKeywords, EngineOptions
from sentinode.errors import InputError, UnavailableError
from sentinode.formats.bundle import Bundle, GateFigures
from sentinode.progress import SILENT, Progress
from sentinode.serve.engines.cache import open_engine, rejection_file, why_barred
from sentinode.serve.engines.check import check_engine
from sentinode.serve.engines.choice import RuntimeSearch, batch_size_for, find_bundle, variants_for
from sentinode.serve.engines.engine import Engine
from sentinode.serve.engines.regions import DenseSides, dense_sides
from sentinode.serve.engines.speeds import Shape, Speeds, store_speeds, time_engine, time_variants
from sentinode.serve.predictor import Predictor
from sentinode.serve.runtimes.interface import ENGINES, Runtime
from sentinode.system.atomic import write_file
from sentinode.system.machine import writing_to_cache

_PATCHES_IN_MEMORY = 1024


@dataclass(frozen=True)
class Compiled:
    """One engine: why it must not be used, if so, and its figures on the site's patches, if any."""

    runtime: str
    device: str
    variant: str
    failure: str | None = None
    figures: GateFigures | None = None
    #: Of the engine alone. None if it did not run.
    patches_per_s: float | None = None
    #: Of the dense engine, with which slides are scanned. None if there is none.
    windows_per_s: float | None = None


def compile_bundle(
    bundle: str | Path | Bundle,
    data: str | Path | None = None,
    *,
    positive: str | None = None,
    batch_size: int | None = None,
    progress: Progress = SILENT,
    **engine: Unpack[EngineKeywords],
) -> list[Compiled]:
    """Build, check and time the engines that this request could use. One that fails the gate on `data` is barred.

    From then on, `auto` goes by these timings.
    """
    bundle = find_bundle(bundle)
    options = EngineOptions(**engine)
    site = None if data is None else _SiteGate(bundle, Path(data), positive, options.threads, progress)
    search = RuntimeSearch(options)
    results: list[Compiled] = []
    for candidate in search:
        size = batch_size_for(bundle, candidate, batch_size)
        variants = variants_for(bundle, candidate, options.precision)
        compiled = [_compile(bundle, variant, candidate, size, site, progress) for variant in variants]
        speeds = {Shape(size): _speeds_of(compiled)}
        sides = dense_sides(bundle.manifest)
        if sides is not None:
            running = [each.variant for each in compiled if each.patches_per_s]
            dense = _compile_dense(bundle, running, candidate, sides, progress)
            speeds[Shape(1, sides.whole)] = dense
            compiled = [replace(each, windows_per_s=dense.rates.get(each.variant)) for each in compiled]
        results += compiled
        if options.precision == "auto":
            for shape, timed in speeds.items():
                store_speeds(bundle, candidate, shape, timed)
        failures = [each.failure for each in compiled if each.failure]
        any_is_usable = len(failures) < len(compiled)
        any_has_run = any(each.patches_per_s for each in compiled)
        # With data, another runtime must not lift the bar that this one has just set.
        if any_is_usable or (site and any_has_run):
            search.explain(candidate, progress)
            break
        search.pass_over(candidate, failures)
    else:
        progress.note(search.reasons())
    return results


def _compile(
    bundle: Bundle, variant: str, runtime: Runtime, batch_size: int, site: "_SiteGate | None", progress: Progress
) -> Compiled:
    try:
        with open_engine(bundle, variant, runtime, batch_size, progress, must_keep=True) as engine:
            # An engine from the cache passed when it was built, but the driver may have changed since.
            check_engine(engine, bundle, variant)
            rate = time_engine(engine, bundle.probes())
            judgement = site.judge(engine, variant) if site else None
    except UnavailableError as error:
        return Compiled(runtime.name, runtime.device, variant, failure=str(error))
    if judgement is not None:
        _record(judgement, variant, rejection_file(bundle, variant, runtime))
    bar = why_barred(bundle, variant, runtime)
    figures = judgement.figures if judgement and not bar else None
    return Compiled(runtime.name, runtime.device, variant, bar, figures, rate)


def _compile_dense(
    bundle: Bundle, variants: list[str], runtime: Runtime, sides: DenseSides, progress: Progress
) -> Speeds:
    """Build the engines that slides use, and time those for whole regions, which do most of the work."""
    speeds = time_variants(bundle, variants, runtime, Shape(1, sides.whole), progress)
    failures = list(speeds.failures.values())
    for variant in speeds.rates:
        try:
            for side in sides:
                open_engine(bundle, variant, runtime, 1, progress, side, must_keep=True).close()
        except UnavailableError as error:
            failures.append(str(error))
    for failure in failures:
        progress.note(f"Slides cannot use one of the dense engines. {failure}")
    return speeds


def _record(judgement: gate.Judgement, variant: str, rejection: Path) -> None:
    """Bar a variant that failed on the site's patches, and lift the bar from one that passed."""
    with writing_to_cache(ENGINES):
        if judgement.failure:
            cause = f"The {variant} engine failed `sentinode compile` on this site's patches: {judgement.failure}."
            write_file(rejection, cause)
        else:
            rejection.unlink(missing_ok=True)


def _speeds_of(compiled: list[Compiled]) -> Speeds:
    """A barred variant keeps its speed, for when the bar is lifted."""
    return Speeds(
        rates={each.variant: each.patches_per_s for each in compiled if each.patches_per_s},
        failures={each.variant: str(each.failure) for each in compiled if not each.patches_per_s},
    )


class _SiteGate:
    """The reference is the FP32 graph on the CPU, which matched the checkpoint at export."""

    def __init__(
        self, bundle: Bundle, path: Path, positive: str | None, threads: int | None, progress: Progress
    ) -> None:
        data = open_data(path)
        manifest = bundle.manifest
        splits = [data.splits[name] for name in ("valid", "train", "test") if name in data.splits]
        labelled = [patches for patches in splits if patches.labels is not None]
        if not labelled or data.synthetic:
            raise InputError(f"{path} has no real, labelled patches, which the gate needs.")
        patches = with_model_classes(labelled[0], data, manifest.data, positive).sample(gate.MAX_PATCHES)
        with Predictor(bundle, device="cpu", precision="fp32", threads=threads) as reference:
            scores = reference.predict(patches)
        for refusal in scores.refused:
            progress.note(f"Left out of the gate: {refusal.source} {refusal.reason}")
        self._patches: PatchSet = patches[scores.places]
        self._gate = gate.Gate(scores.logits, self._patches.truth, manifest.data.positive, manifest.threshold)
        reason = self._gate.cannot_judge()
        if reason:
            raise InputError(f"{path} cannot gate this bundle: {reason}.")

    def judge(self, engine: Engine, variant: str) -> gate.Judgement:
        parts: list[Floats] = [
            engine.logits(self._patches[start : start + _PATCHES_IN_MEMORY].pixels())
            for start in range(0, len(self._patches), _PATCHES_IN_MEMORY)
        ]
        return self._gate.judge(np.concatenate(parts), exact=variant == "fp32")
