"""A slide's scores as a picture, with one value for each cell of a grid."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit

from sentinode.arrays import Floats
from sentinode.formats.slide import Grid

#: Lesions are measured on windows this far apart, whatever the scan's stride.
MEASURING_STRIDE = 32
#: Without a limit, one extreme window would outweigh all its neighbours.
MAX_LOG_ODDS = 6
_OUTLINE_SMOOTHING_UM = 22
# Glass is left out of a field's mean, up to this share. Beyond it, glass counts as zero, so a crumb makes no lesion.
_LEAST_TISSUE_SHARE = 0.5


class ScoreMap(NamedTuple):
    """Log-odds on a grid."""

    grid: Grid
    #: float32 [rows,columns], with NaN where there is no judged tissue.
    odds: Floats

    def smoothed_odds(self) -> Floats:
        """float32 [rows,columns] log-odds with single windows evened out, and -inf off judged tissue."""
        return self._gaussian_mean(self._limited(), _OUTLINE_SMOOTHING_UM, least_weight=0)

    def mean_probability(self, smoothing_um: float) -> Floats:
        """float32 [rows,columns]: the Gaussian mean of the probabilities around each cell, with -inf off judged tissue.

        A mean of log-odds would let a few sure windows outvote a field, and lymphocytes hide the tumour among them.
        """
        probabilities = expit(self.odds)
        probabilities[np.isnan(probabilities)] = 0
        return self._gaussian_mean(probabilities, smoothing_um, least_weight=_LEAST_TISSUE_SHARE)

    def _gaussian_mean(self, values: Floats, sigma_um: float, least_weight: float) -> Floats:
        """The mean of the judged cells alone. It overwrites `values`, which must be 0 elsewhere."""
        sigma_x, sigma_y = sigma_um / self.grid.cell_um
        judged = ~np.isnan(self.odds)
        weight = judged.astype(np.float32)
        for layer in (values, weight):
            ndimage.gaussian_filter(layer, (sigma_y, sigma_x), output=layer, mode="constant", truncate=3)
        np.maximum(weight, least_weight, out=weight)
        np.divide(values, weight, out=values, where=judged)
        values[~judged] = -np.inf
        return values

    def resampled(self, grid: Grid) -> "ScoreMap":
        """The scores, interpolated on another grid that starts at the same window."""
        if grid == self.grid:
            return self
        across, down = np.divide(grid.step_level0, self.grid.step_level0)
        rows = np.minimum(np.arange(grid.rows) * down, self.grid.rows - 1)
        columns = np.minimum(np.arange(grid.columns) * across, self.grid.columns - 1)
        judged = ~np.isnan(self.odds)
        total = _interpolated(self._limited(), rows, columns)
        weight = _interpolated(judged.astype(np.float32), rows, columns)
        nearest_is_judged = judged[np.ix_(rows.round().astype(int), columns.round().astype(int))]
        np.divide(total, weight, out=total, where=nearest_is_judged)
        total[~nearest_is_judged] = np.nan
        return ScoreMap(grid, total)

    def _limited(self) -> Floats:
        limited: Floats = self.odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        limited[np.isnan(limited)] = 0
        return limited


def _interpolated(values: Floats, rows: Floats, columns: Floats) -> Floats:
    """`values` at these fractional rows and columns, bilinearly."""
    at_rows = _interpolated_rows(values, rows)
    return np.ascontiguousarray(_interpolated_rows(at_rows.T, columns).T)


def _interpolated_rows(values: Floats, rows: Floats) -> Floats:
    above = rows.astype(int)
    below = np.minimum(above + 1, len(values) - 1)
    share_below = (rows - above).astype(np.float32)[:, np.newaxis]
    return np.asarray(values[above] * (1 - share_below) + values[below] * share_below)
