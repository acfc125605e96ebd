"""The step from pixels to scores: find the tissue, score it, and look again at what matters."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.causes import Cause, FileError
from sentinode.errors import InputError
from sentinode.formats.slide import OVERVIEW, SCAN, Grid, ScanSettings
from sentinode.progress import Progress
from sentinode.serve.choice import Workload, find_bundle, is_barred
from sentinode.serve.predictor import Predictor
from sentinode.serve.regions import can_run_densely, dense_sides
from sentinode.serve.slides.filling import fill_in
from sentinode.serve.slides.first_look import colour_warning, scan_windows
from sentinode.serve.slides.inference import WindowScorer
from sentinode.serve.slides.second_look import SecondLooker
from sentinode.serve.slides.settings import ScanRequest
from sentinode.slides.findings.heat_map import MEASURING_STRIDE
from sentinode.slides.findings.tissue import Thumbnail
from sentinode.slides.findings.window_scores import Scan, SecondLook
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Slide
from sentinode.slides.results.overview import write_overview

_APPROXIMATE_SIZES = Cause("approximate_sizes")


@dataclass(frozen=True)
class Scored:
    """What the record says of a `scan.npz` and an `overview.jpg`."""

    engine: dict[str, Any]
    grid: Grid
    level: int | None
    overview_level0: tuple[float, float, float, float] | None


class Scanner:
    """The engines, kept open from slide to slide."""

    def __init__(self, predictor: Predictor, request: ScanRequest, stack: ExitStack) -> None:
        self.progress = predictor.progress
        self._predictor = predictor
        self._request = request
        self._settings: ScanSettings = request.settings
        self._stack = stack
        self._scorer = self._open_scorer(self._settings.stride, self._settings.dense)

    @property
    def engine(self) -> dict[str, Any]:
        """What a result records of the engine."""
        return self._scorer.made_with

    def accepts(self, precision: str) -> bool:
        """Whether a stored result in this precision will do. `auto` takes any that `compile` has not barred."""
        if self._settings.precision != "auto":
            return precision == self._settings.precision
        return not is_barred(self._predictor.bundle, precision, self._predictor.engine.runtime)

    def score(self, slide: Slide, stamp: str, name: str, folder: Path, earlier: Sequence[Path]) -> Scored:
        """Write `scan.npz` and `overview.jpg` into `folder`.

        One of the `earlier` scans is continued if it has the same settings, and its slide had the same `stamp`.
        """
        slide.check_resolves(self._settings.model_spacing_um)
        plane = Plane(slide, self._settings.model_spacing_um)
        grid = plane.grid(self._scorer.shape, self._settings.stride)
        thumbnail = Thumbnail(plane, self._scorer.threads, self.progress)
        plane = thumbnail.detail
        made_with = [stamp, slide.spacing_um, self._settings.model_dump(exclude={"rule"}), self.engine]
        key = json.dumps(made_with, sort_keys=True)
        scan = scan_windows(self._scorer, plane, thumbnail.windows_on_tissue(grid), key, earlier, name)
        if len(scan.cells) and scan.unread.all():
            raise FileError("no_tissue_read")

        second_look, size_warning = self._look_again(plane, scan, grid)
        warnings = [*slide.warnings, *thumbnail.warnings]
        for warning in (colour_warning(self._scorer, plane, scan, grid), size_warning):
            if warning is not None:
                warnings.append(warning)
        if plane.is_uncompressed and scan.unread.any():
            warnings.append(Cause("black_or_lost"))
        if self._predictor.manifest.data.synthetic:
            warnings.append(Cause("synthetic_model"))
        replace(scan, second_look=second_look, warnings=tuple(warnings)).write(folder / SCAN)
        return Scored(self.engine, grid, plane.level, write_overview(folder / OVERVIEW, thumbnail, plane))

    def _look_again(self, plane: Plane, scan: Scan, grid: Grid) -> tuple[SecondLook | None, Cause | None]:
        """The second look, and a warning if sizes are in doubt."""
        if not scan.judged.any():
            return None, None
        positive = self._settings.positive
        stride = self._settings.stride
        try:
            measuring_grid = plane.grid(self._scorer.shape, MEASURING_STRIDE)
        except InputError:
            # The slide has room for too many windows at that stride.
            return None, _APPROXIMATE_SIZES
        scores = scan.first_look(grid, positive).resampled(measuring_grid)
        changed = np.empty(0, np.int64)
        warning = None
        if stride > MEASURING_STRIDE:
            filled, all_measured = fill_in(self._measuring_scorer, plane, scores, positive, stride, len(scan.cells))
            changed = np.flatnonzero(filled)
            if not all_measured:
                warning = _APPROXIMATE_SIZES
        changed = np.union1d(changed, self._second_looker.look(plane, scores, len(scan.cells)))
        return SecondLook(measuring_grid, changed, scores.odds.flat[changed]), warning

    @cached_property
    def _measuring_scorer(self) -> WindowScorer:
        if self._settings.stride == MEASURING_STRIDE:
            return self._scorer
        dense = self._request.allow_dense and can_run_densely(self._predictor.manifest, MEASURING_STRIDE)
        return self._open_scorer(MEASURING_STRIDE, dense)

    @cached_property
    def _second_looker(self) -> SecondLooker:
        return SecondLooker(self._measuring_scorer, self._settings.positive)

    def _open_scorer(self, stride: int, dense: bool) -> WindowScorer:
        scorer = WindowScorer(self._predictor, stride, dense=dense, threads=self._request.engine.threads)
        return self._stack.enter_context(scorer)


@contextmanager
def open_scanner(request: ScanRequest, progress: Progress) -> Iterator[Scanner]:
    """Start the engines."""
    settings = request.settings
    bundle = find_bundle(request.bundle)
    if bundle.manifest.sha256 != settings.model_sha256:
        raise InputError(f"On this machine, {request.bundle} is not the model that the scan was started with.")
    sides = dense_sides(bundle.manifest) if settings.dense else None
    workload = Workload(sides.whole if sides else None, request.usual_precision)
    with ExitStack() as stack:
        predictor = Predictor(bundle, workload=workload, progress=progress, **request.engine.keywords())
        stack.enter_context(predictor)
        yield Scanner(predictor, request, stack)
