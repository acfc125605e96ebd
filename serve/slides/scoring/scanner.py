"""The step from pixels to scores: find the tissue, score it, and look again at what matters."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.causes import Cause, FileError
from sentinode.errors import InputError
from sentinode.formats.slide import OVERVIEW, SCAN, Grid, ScanSettings, ScreenSettings
from sentinode.progress import Progress
from sentinode.serve.engines.choice import Workload, find_bundle, is_barred
from sentinode.serve.engines.regions import can_run_densely, dense_sides
from sentinode.serve.predictor import Predictor
from sentinode.serve.slides.scoring.filling import fill_in
from sentinode.serve.slides.scoring.first_look import colour_warning, scan_windows
from sentinode.serve.slides.scoring.inference import WindowScorer
from sentinode.serve.slides.scoring.screening import LargeModel, Screened, judge_behind_screen
from sentinode.serve.slides.scoring.second_look import SecondLooker
from sentinode.serve.slides.settings import ScanRequest
from sentinode.slides.findings.heat_map import MEASURING_STRIDE
from sentinode.slides.findings.tissue import Thumbnail
from sentinode.slides.findings.window_scores import Scan, SecondLook
from sentinode.slides.reading.pacs.server import connect
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Slide
from sentinode.slides.results.overview import write_overview
from sentinode.slides.results.stored import StoredSlide

#: The scores so far of a scan that has not ended, and those of its screen.
UNFINISHED_SCAN = ".scanning.npz"
UNFINISHED_SCREEN = ".screening.npz"
UNFINISHED_FILES = (UNFINISHED_SCAN, UNFINISHED_SCREEN)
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

    def __init__(self, request: ScanRequest, progress: Progress, stack: ExitStack) -> None:
        """`stack` closes the engines."""
        self.progress = progress
        self._request = request
        self._settings = settings = request.settings
        self._stack = stack
        self._predictor = self._open_predictor(request.bundle, settings, request.usual_precision)
        self._scorer = self._open_scorer(self._predictor, settings.stride)
        self._screen: WindowScorer | None = None
        if request.screen is not None and settings.screen is not None:
            screen = self._open_predictor(request.screen, settings.screen, usual_precision=None)
            self._screen = self._open_scorer(screen, settings.screen.stride)
        # No engine is built once a scan has begun, since other work on its GPU would spoil its choice of kernels.
        self._measuring_scorer = self._scorer
        if settings.stride != MEASURING_STRIDE:
            self._measuring_scorer = self._open_scorer(self._predictor, MEASURING_STRIDE)

    @property
    def engine(self) -> dict[str, Any]:
        """What a result records of the engine."""
        if self._screen is None:
            return self._scorer.made_with
        return self._scorer.made_with | {"screen": self._screen.made_with}

    def accepts(self, precision: str) -> bool:
        """Whether a stored result in this precision will do. `auto` takes any that `compile` has not barred."""
        if self._settings.precision != "auto":
            return precision == self._settings.precision
        return not is_barred(self._predictor.bundle, precision, self._predictor.engine.runtime)

    def score(self, slide: Slide, stamp: str, stored: StoredSlide, folder: Path) -> Scored:
        """Write `scan.npz` and `overview.jpg` into `folder`.

        A scan in the `stored` slide's folder is continued if its settings and its slide's `stamp` were the same.
        """
        slide.check_resolves(self._settings.model_spacing_um)
        plane = Plane(slide, self._settings.model_spacing_um)
        grid = plane.grid(self._scorer.shape, self._settings.stride)
        thumbnail = Thumbnail(plane, self._scorer.threads, self.progress)
        plane = thumbnail.detail
        made_with = [stamp, slide.spacing_um, self._settings.model_dump(exclude={"rule"}), self.engine]
        key = json.dumps(made_with, sort_keys=True)
        if self._screen is None:
            earlier = [stored.folder / UNFINISHED_SCAN, stored.folder / SCAN]
            scan = scan_windows(self._scorer, plane, thumbnail.windows_on_tissue(grid), key, earlier, stored.name)
        else:
            scan = self._scan_behind(self._screen, plane, thumbnail, grid, key, stored)
        if len(scan.cells) and scan.unread.all():
            raise FileError("no_tissue_read")

        second_look, size_warning = self._look_again(plane, scan, grid)
        warnings = [*slide.warnings, *thumbnail.warnings, *scan.warnings]
        for warning in (colour_warning(self._scorer, plane, scan, grid), size_warning):
            if warning is not None:
                warnings.append(warning)
        if plane.is_uncompressed and scan.unread.any():
            warnings.append(Cause("black_or_lost"))
        if any(scorer.predictor.manifest.data.synthetic for scorer in (self._scorer, self._screen) if scorer):
            warnings.append(Cause("synthetic_model"))
        replace(scan, second_look=second_look, warnings=tuple(warnings)).write(folder / SCAN)
        return Scored(self.engine, grid, plane.level, write_overview(folder / OVERVIEW, thumbnail, plane))

    def _scan_behind(
        self, screen: WindowScorer, plane: Plane, thumbnail: Thumbnail, grid: Grid, key: str, stored: StoredSlide
    ) -> Scan:
        """The screen scans on a plane and a grid of its own, and the result is on the large model's."""
        settings = self._settings.screen
        assert settings is not None
        own_plane = plane
        if settings.model_spacing_um != plane.spacing_um:
            plane.slide.check_resolves(settings.model_spacing_um)
            own_plane = Thumbnail(Plane(plane.slide, settings.model_spacing_um), screen.threads, self.progress).detail
        own_grid = own_plane.grid(screen.shape, screen.stride)
        saved = stored.folder / UNFINISHED_SCREEN
        own_scan = scan_windows(screen, own_plane, thumbnail.windows_on_tissue(own_grid), key, [saved], stored.name)
        own_scan.write(saved)

        screened = Screened(own_scan, own_grid, settings.positive, grid, thumbnail.windows_on_tissue(grid))
        model = LargeModel(self._scorer, plane, screened, key, stored.folder / UNFINISHED_SCAN)
        return judge_behind_screen(model, screened, grid, self._settings.positive, stored.name)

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
        windows_scored = scan.judged_by.get("model", len(scan.cells))
        changed = np.union1d(changed, self._second_looker.look(plane, scores, windows_scored))
        return SecondLook(measuring_grid, changed, scores.odds.flat[changed]), warning

    @cached_property
    def _second_looker(self) -> SecondLooker:
        return SecondLooker(self._measuring_scorer, self._settings.positive)

    def _open_predictor(
        self, name: str, settings: ScanSettings | ScreenSettings, usual_precision: str | None
    ) -> Predictor:
        bundle = find_bundle(name)
        if bundle.manifest.sha256 != settings.model_sha256:
            raise InputError(f"On this machine, {name} is not the model that the scan was started with.")
        is_dense = self._request.allow_dense and can_run_densely(bundle.manifest, settings.stride)
        sides = dense_sides(bundle.manifest) if is_dense else None
        workload = Workload(sides.whole if sides else None, usual_precision)
        predictor = Predictor(bundle, workload=workload, progress=self.progress, **self._request.engine.keywords())
        return self._stack.enter_context(predictor)

    def _open_scorer(self, predictor: Predictor, stride: int) -> WindowScorer:
        scorer = WindowScorer(predictor, stride, dense=self._request.allow_dense, threads=self._request.engine.threads)
        return self._stack.enter_context(scorer)


@contextmanager
def open_scanner(request: ScanRequest, progress: Progress) -> Iterator[Scanner]:
    """Start the engines, and let this process read from the request's PACS."""
    if request.pacs is not None:
        connect(request.pacs)
    with ExitStack() as stack:
        yield Scanner(request, progress, stack)
