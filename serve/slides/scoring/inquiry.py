"""Behind a screen: which windows the large model must judge, given what the screen and it have said so far.

It probes what the screen cannot clear and a random sample of the rest, and then scores both sides of the edge of
whatever it confirms. Like the second look, it knows nothing of the lesion rule.
"""

import numpy as np
from scipy import ndimage
from scipy.special import logit

from sentinode.arrays import Floats, Mask
from sentinode.slides.findings.heat_map import MAX_LOG_ODDS, ScoreMap
from sentinode.slides.findings.masks import remove_small_regions
from sentinode.slides.findings.regions import OUTLINE_LEVEL, cells_in

#: The screen clears a window whose smoothed score is below this.
CLEARS_BELOW = 0.3
# Each square of this side that has a window in doubt gets a probe. It is under half the least micrometastasis.
_PROBE_STEP_UM = 93
# At the usual stride, the sample is one window in 81, and meets every square of 0.28 mm.
_SAMPLE_STEP_IN_PROBES = 3
_LEAST_SAMPLE_STEP = 9
# A lesion's edge is followed around holes of this size or more, and only such an interior is left to its probes.
_LARGE_MM2 = 0.06
# The two models disagree if the large one confirms a square of this side that the screen cleared. Any two models
# differ on less, and those places are followed to their edges all the same.
_DISAGREEMENT_UM = 150


class Inquiry:
    """One slide's questions to the large model. Every array is [rows,columns], on that model's grid."""

    def __init__(self, screened: ScoreMap, unjudged: Mask, random: np.random.Generator) -> None:
        """`screened` has the screen's scores, and `unjudged` is the tissue that it could not judge."""
        self._grid = screened.grid
        self._screened = screened.odds
        self._smooth_screened = screened.smoothed_odds()
        self._step = self._windows_along(_PROBE_STEP_UM)
        self._tissue = ~np.isnan(screened.odds) | unjudged
        self.in_doubt: Mask = (self._smooth_screened >= logit(CLEARS_BELOW)) | unjudged
        self.asked: Mask = np.zeros_like(unjudged)
        #: Whether the large model confirmed an area that the screen had cleared, so that all tissue is now probed.
        self.is_widened = False
        self._answers = np.full_like(screened.odds, np.nan)
        self._first = unjudged | self._probes(self.in_doubt) | (self._sample(random) & ~self.in_doubt)

    def record(self, asked: Mask, odds: Floats) -> None:
        """Take the large model's [N] log-odds for these windows, row by row. They are NaN where it could not judge."""
        self.asked |= asked
        self._answers[asked] = odds

    def next_windows(self) -> Mask:
        """The windows to ask about now. When there is none, the inquiry is over."""
        if not self.asked.any():
            return np.asarray(self._first & self._tissue)
        confirmed = self.scores().smoothed_odds() >= OUTLINE_LEVEL
        wanted = self._along_edges(confirmed)
        # A probe that failed says nothing of its neighbours.
        failed = self.asked & np.isnan(self._answers)
        wanted |= self.in_doubt & ndimage.maximum_filter(failed, 2 * self._step - 1)
        if not self.is_widened and self._disagrees(confirmed):
            self.is_widened = True
            wanted |= self._probes(~self.in_doubt)
        return wanted & self._tissue & ~self.asked

    def scores(self) -> ScoreMap:
        """The large model's scores, estimates between them, and the screen's scores for what it cleared."""
        answered = ~np.isnan(self._answers)
        limited = np.where(answered, self._answers.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS), 0)
        total, weight = (
            ndimage.gaussian_filter(layer, self._step / 3, mode="constant", radius=self._step)
            for layer in (limited, answered.astype(np.float32))
        )
        odds = self._screened.copy()
        np.divide(total, weight, out=odds, where=self.uncleared() & (weight > 0))
        odds[answered] = self._answers[answered]
        odds[self.asked & ~answered & self.in_doubt] = np.nan
        return ScoreMap(self._grid, odds)

    def uncleared(self) -> Mask:
        """The windows for which the screen's word does not count: those in doubt, and those beside a positive."""
        beside_positive = ndimage.maximum_filter(self._answers >= OUTLINE_LEVEL, 3)
        return np.asarray(self.in_doubt | (beside_positive & self._tissue))

    def _along_edges(self, confirmed: Mask) -> Mask:
        """The confirmed areas but for their large interiors, and the windows beside them.

        None along an edge can be left out: one window can join two lesions, or part them.
        """
        large = cells_in(_LARGE_MM2, self._grid)
        without_small_holes = ~remove_small_regions(~confirmed, large, diagonals_touch=False)
        interior = remove_small_regions(ndimage.binary_erosion(without_small_holes), large)
        positive = confirmed | (self._answers >= OUTLINE_LEVEL)
        return np.asarray(ndimage.binary_dilation(positive) & ~interior)

    def _disagrees(self, confirmed: Mask) -> bool:
        side = self._windows_along(_DISAGREEMENT_UM)
        return bool(ndimage.minimum_filter(confirmed & ~self.in_doubt, side, mode="constant").any())

    def _windows_along(self, length_um: float) -> int:
        return max(1, round(length_um / float(self._grid.cell_um.max())))

    def _probes(self, among: Mask) -> Mask:
        """In each square, the one of these windows that the screen scored highest."""
        step = self._step
        rows, columns = among.shape
        odds = np.where(among, self._smooth_screened, -np.inf)
        odds = np.pad(odds, ((0, -rows % step), (0, -columns % step)), constant_values=-np.inf)
        down, across = len(odds) // step, odds.shape[1] // step
        squares = odds.reshape(down, step, across, step).swapaxes(1, 2).reshape(down, across, step**2)
        square_rows, square_columns = np.nonzero(squares.max(axis=2) > -np.inf)
        rows_within, columns_within = np.divmod(squares[square_rows, square_columns].argmax(axis=1), step)
        probes = np.zeros_like(among)
        probes[square_rows * step + rows_within, square_columns * step + columns_within] = True
        return probes

    def _sample(self, random: np.random.Generator) -> Mask:
        """A lattice that starts at random. Each window is as likely as any other, and no large area is left out."""
        step = max(_LEAST_SAMPLE_STEP, _SAMPLE_STEP_IN_PROBES * self._step)
        top, left = random.integers(step, size=2)
        sample = np.zeros_like(self._tissue)
        sample[top::step, left::step] = True
        return sample
