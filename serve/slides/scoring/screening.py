"""Scanning behind a screen: a small model scores all the tissue, and the large one only what an `Inquiry` asks."""

import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sentinode.arrays import Floats, Ints, Mask, Pixels
from sentinode.causes import Cause
from sentinode.formats.slide import Grid
from sentinode.logits import log_odds
from sentinode.progress import Pace
from sentinode.quality.appearance import Appearance
from sentinode.quality.judging import Quality, describe
from sentinode.serve.slides.scoring.first_look import mark_beside_blur, read_windows, resumed, unscored
from sentinode.serve.slides.scoring.inference import WindowScorer
from sentinode.serve.slides.scoring.inquiry import Inquiry
from sentinode.serve.slides.scoring.window_quality import ONLY_HAEMATOXYLIN
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.window_scores import UNREADABLE, Judge, Scan
from sentinode.slides.reading.plane import Plane
from sentinode.system.ordered import in_order

# Windows whose corners lie in one square of this side are read together.
_READ_TOGETHER_PX = 192
# The squares are taken region by region, so that the tiles which they share are decoded once.
_REGION_PX = 6 * _READ_TOGETHER_PX
# Whole batches for any engine on a CPU, and few enough that every thread gets some.
_WINDOWS_A_TASK = 128


class Screened:
    """What the screen said of each of the large model's windows, as [rows,columns]. Its own windows may differ."""

    def __init__(self, scan: Scan, own_grid: Grid, positive: int, grid: Grid, tissue: Mask) -> None:
        self.tissue = tissue
        self.odds = np.full(tissue.shape, np.nan, np.float32)
        self.quality = np.full(tissue.shape, UNREADABLE, np.uint8)
        if len(scan.cells):
            own_odds = np.full((own_grid.rows, own_grid.columns), np.nan, np.float32)
            own_quality = np.full(own_odds.shape, UNREADABLE, np.uint8)
            own_odds.flat[scan.cells[~scan.unread]] = log_odds(scan.logits[~scan.unread], positive)
            own_quality.flat[scan.cells] = scan.quality
            nearest = _nearest_windows(own_grid, grid)
            self.odds, self.quality = own_odds[nearest], own_quality[nearest]
        self.quality[~tissue] = Quality.BACKGROUND


def _nearest_windows(own: Grid, grid: Grid) -> tuple[Ints, ...]:
    """An index into a map on `own`, that gives the window nearest to each of `grid`'s."""
    places = []
    for axis, count, own_count in ((1, grid.rows, own.rows), (0, grid.columns, own.columns)):
        centres = grid.first_centre_level0[axis] + np.arange(count) * grid.step_level0[axis]
        steps = (centres - own.first_centre_level0[axis]) / own.step_level0[axis]
        places.append(steps.round().astype(int).clip(0, own_count - 1))
    return np.ix_(*places)


class LargeModel:
    """Its answers about one slide. They are saved as they come, so that a killed scan can continue."""

    def __init__(self, scorer: WindowScorer, plane: Plane, screened: Screened, key: str, unfinished_file: Path) -> None:
        cells = np.flatnonzero(screened.tissue).astype(np.int32)
        self.answers = resumed([unfinished_file], cells, key) or unscored(cells, scorer, key)
        self.scorer = scorer
        self._plane = plane
        self._columns = screened.tissue.shape[1]
        self._screen_passed = screened.quality.flat[cells] == Quality.OK
        self._save = partial(self.answers.write, unfinished_file)
        self._saving = Pace()

    def ask(self, windows: Mask, task: str) -> Ints:
        """Score those of the windows that have no answer yet. Returns the places of them all in `answers`."""
        answers = self.answers
        places = np.searchsorted(answers.cells, np.flatnonzero(windows))
        new = places[answers.unread[places]]
        tops, lefts = self._corners(new)
        squares = [side // size for size in (_READ_TOGETHER_PX, _REGION_PX) for side in (lefts, tops)]
        new = new[np.lexsort(squares)]
        tasks = [new[start : start + _WINDOWS_A_TASK] for start in range(0, len(new), _WINDOWS_A_TASK)]
        scored = in_order(self._score, tasks, min(len(tasks), self.scorer.threads))
        for done, (part, (logits, quality)) in enumerate(zip(tasks, scored, strict=True), 1):
            answers.logits[part] = logits
            answers.quality[part] = quality
            self._saving.now_and_then(self._save)
            self.scorer.predictor.progress.update(task, done, len(tasks))
        return places

    def _corners(self, places: Ints) -> tuple[Ints, Ints]:
        rows, columns = np.divmod(self.answers.cells[places], self._columns)
        return rows * self.scorer.stride, columns * self.scorer.stride

    def _score(self, places: Ints) -> tuple[Floats, NDArray[np.uint8]]:
        """The windows' logits and qualities. The model is spared those that it could not judge."""
        patches, unreadable = self._read(places)
        limits = self.scorer.predictor.manifest.quality
        quality = limits.qualities(Appearance(*describe(patches).T), ONLY_HAEMATOXYLIN)
        # The screen has seen the whole slide, and knows whether these are an immunostain's.
        is_waiting = quality == ONLY_HAEMATOXYLIN
        quality[is_waiting] = np.where(self._screen_passed[places[is_waiting]], Quality.OK, Quality.UNUSUAL_COLOUR)
        quality[unreadable] = UNREADABLE
        logits = np.full((len(places), self.answers.logits.shape[1]), np.nan, np.float32)
        is_fit = quality == Quality.OK
        if is_fit.any():
            logits[is_fit] = self.scorer.logits_of_patches(patches[is_fit])
        return logits, quality

    def _read(self, places: Ints) -> tuple[Pixels, Mask]:
        """The [N,H,W,3] windows, and which of them could not be read."""
        height, width, _ = shape = self.scorer.shape
        tops, lefts = self._corners(places)
        patches = np.empty((len(places), height, width, 3), np.uint8)
        unreadable = np.empty(len(places), bool)
        is_new_square = np.diff(tops // _READ_TOGETHER_PX) | np.diff(lefts // _READ_TOGETHER_PX)
        for numbers in np.split(np.arange(len(places)), np.flatnonzero(is_new_square) + 1):
            read = read_windows(self._plane, tops[numbers], lefts[numbers], shape)
            unreadable[numbers] = read.unreadable
            for number, top, left in zip(numbers, read.tops, read.lefts, strict=True):
                patches[number] = read.pixels[top : top + height, left : left + width]
        return patches, unreadable


def judge_behind_screen(model: LargeModel, screened: Screened, grid: Grid, positive: int, name: str) -> Scan:
    """A scan of all the tissue, in which each window says who judged it."""
    answers = model.answers
    is_judged = screened.quality == Quality.OK
    scores = ScoreMap(grid, np.where(is_judged, screened.odds, np.float32("nan")))
    # The same slide gets the same sample.
    random = np.random.default_rng(zlib.crc32(answers.cells.tobytes()))
    inquiry = Inquiry(scores, ~is_judged & (screened.quality != Quality.BACKGROUND), random)
    while (windows := inquiry.next_windows()).any():
        places = model.ask(windows, f"Judging {name}")
        odds = np.full(len(places), np.nan, np.float32)
        is_fit = answers.quality[places] == Quality.OK
        odds[is_fit] = log_odds(answers.logits[places[is_fit]], positive)
        inquiry.record(windows, odds)
    scan = _merged(answers, screened, inquiry, positive)
    mark_beside_blur(scan, is_judged.shape, model.scorer)
    return replace(scan, warnings=(Cause("screen_missed"),) if inquiry.is_widened else ())


def _merged(answers: Scan, screened: Screened, inquiry: Inquiry, positive: int) -> Scan:
    cells = answers.cells
    asked = inquiry.asked.flat[cells]
    is_scored = asked & answers.judged
    # What the screen has cleared stays so if the large model cannot judge it.
    is_unfit = asked & ~answers.judged & inquiry.in_doubt.flat[cells]
    quality = np.where(is_scored | is_unfit, answers.quality, screened.quality.flat[cells])
    judges = np.where(inquiry.uncleared().flat[cells] & ~is_unfit, Judge.INTERPOLATION, Judge.SCREEN).astype(np.uint8)
    judges[is_scored] = Judge.MODEL

    odds = np.where(judges == Judge.INTERPOLATION, inquiry.scores().odds.flat[cells], screened.odds.flat[cells])
    # With every other class at 0, these logits have those log-odds.
    logits = np.zeros_like(answers.logits)
    logits[:, positive] = odds + np.log(logits.shape[1] - 1)
    logits[is_scored] = answers.logits[is_scored]
    logits[quality == UNREADABLE] = np.nan
    return Scan(cells, logits, quality, answers.key, judges=judges)
