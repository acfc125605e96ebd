"""Building engines ahead of use, and rerunning the gate on a site's own patches and hardware."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentinode import gate
from sentinode.arrays import Floats
from sentinode.atomic import write_file
from sentinode.data import PatchSet, open_data
from sentinode.data.matching import with_model_classes
from sentinode.errors import InputError, UnavailableError
from sentinode.formats.bundle import Bundle, GateFigures
from sentinode.progress import SILENT, Progress
from sentinode.serve.cache import check_engine, open_engine, rejection_file
from sentinode.serve.choice import batch_size_for, find_bundle, usable_runtimes, variants_for
from sentinode.serve.engine import Engine
from sentinode.serve.predictor import Predictor
from sentinode.serve.runtimes.interface import Runtime

_CHUNK = 1024


@dataclass(frozen=True)
class Compiled:
    """One engine: why it must not be used, if so, and its figures on the site's patches, if any."""

    runtime: str
    device: str
    variant: str
    failure: str | None = None
    figures: GateFigures | None = None


def compile_bundle(
    bundle: str | Path | Bundle,
    data: str | Path | None = None,
    *,
    positive: str | None = None,
    runtime: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    progress: Progress = SILENT,
) -> list[Compiled]:
    """Build and check the engines that this request could use. One that fails the gate on `data` is barred."""
    bundle = find_bundle(bundle)
    site = None if data is None else _SiteGate(bundle, Path(data), positive, threads, progress)
    results = []
    for candidate in usable_runtimes(runtime, device, threads):
        for variant in variants_for(bundle, candidate, precision):
            size = batch_size_for(bundle, candidate, batch_size)
            try:
                outcome = _compile(bundle, variant, candidate, size, site, progress)
            except UnavailableError as error:
                outcome = str(error)
            failure, figures = (outcome, None) if isinstance(outcome, str) else (None, outcome)
            results.append(Compiled(candidate.name, candidate.device, variant, failure, figures))
        # With data, another runtime must not lift the bar that this one has just set.
        if site or not all(result.failure for result in results):
            break
    return results


def _compile(
    bundle: Bundle, variant: str, runtime: Runtime, batch_size: int, site: "_SiteGate | None", progress: Progress
) -> GateFigures | str | None:
    engine = open_engine(bundle, variant, runtime, batch_size, progress)
    try:
        check_engine(engine, bundle, variant)
        outcome = site.judge(engine, variant) if site else None
    finally:
        engine.close()
    rejection = rejection_file(bundle, variant, runtime)
    if isinstance(outcome, str):
        write_file(rejection, f"The {variant} engine failed `compile --data` on this site's patches: {outcome}.")
    elif site:
        rejection.unlink(missing_ok=True)
    return rejection.read_text() if rejection.exists() else outcome


class _SiteGate:
    """The reference is the FP32 graph on the CPU, which matched the checkpoint at export."""

    def __init__(
        self, bundle: Bundle, path: Path, positive: str | None, threads: int | None, progress: Progress
    ) -> None:
        data, manifest = open_data(path), bundle.manifest
        labelled = [data.splits[name] for name in ("valid", "train", "test") if name in data.splits]
        chosen = next((patches for patches in labelled if patches.labels is not None), None)
        if chosen is None or data.synthetic:
            raise InputError(f"{path} has no real, labelled patches, which the gate needs.")
        patches = with_model_classes(chosen, data, manifest.data, positive).sample(gate.MAX_PATCHES)
        with Predictor(bundle, device="cpu", precision="fp32", threads=threads) as reference:
            scores = reference.predict(patches)
        for refusal in scores.refused:
            progress.note(f"Left out of the gate: {refusal.source} {refusal.reason}")
        self._patches: PatchSet = patches[scores.places]
        self._gate = gate.Gate(scores.logits, self._patches.truth, manifest.data.positive, manifest.threshold)
        if reason := self._gate.cannot_judge():
            raise InputError(f"{path} cannot gate this bundle: {reason}.")

    def judge(self, engine: Engine, variant: str) -> GateFigures | str:
        parts: list[Floats] = [
            engine.logits(self._patches[start : start + _CHUNK].pixels())
            for start in range(0, len(self._patches), _CHUNK)
        ]
        return self._gate.judge(np.concatenate(parts), exact=variant == "fp32")
