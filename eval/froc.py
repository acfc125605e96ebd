"""CAMELYON16's lesion task: which detections hit a lesion, and the free-response ROC curve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from sentinode.arrays import Floats
from sentinode.formats.slide import Lesion

FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)
#: A pixel of the challenge's level-5 masks.
_MASK_UM = 0.243 * 32
_GROWTH_UM = 37.5
_ISOLATED_CELLS_UM = 275


class Hits(NamedTuple):
    """One slide's detections, as probabilities."""

    #: The best on each lesion that counts, or -inf where it was missed.
    lesions: list[float]
    false_positives: list[float]


class Truth:
    """A slide's lesions as the challenge counts them: grown, so that near ones merge, and with their holes filled."""

    def __init__(self, tumour: shapely.Geometry, spacing_um: tuple[float, float]) -> None:
        """`tumour` is at level 0, which has `spacing_um`."""
        self._step, radius = _MASK_UM / np.array(spacing_um), _GROWTH_UM / _MASK_UM
        margin = int(radius) + 2
        low, high = np.reshape((0, 0, 0, 0) if tumour.is_empty else tumour.bounds, (2, 2)) / self._step
        self._corner = np.floor(low) - margin
        mask = np.zeros((np.ceil(high) + margin - self._corner).astype(int)[::-1], bool)
        for part in () if tumour.is_empty else shapely.get_parts(tumour):
            (left, top), (right, bottom) = (np.reshape(part.bounds, (2, 2)) / self._step - self._corner).astype(int)
            y, x = np.ogrid[top : bottom + 1, left : right + 1]
            x_level0, y_level0 = (
                (steps + self._corner[axis] + 0.5) * self._step[axis] for axis, steps in enumerate((x, y))
            )
            mask[top : bottom + 1, left : right + 1] |= shapely.contains_xy(part, x_level0, y_level0)
        offsets = np.arange(-int(radius), int(radius) + 1)
        grown = ndimage.binary_dilation(mask, np.hypot(offsets, offsets[:, None]) < radius)
        self._numbers, _ = ndimage.label(ndimage.binary_fill_holes(grown), np.ones((3, 3)))
        self._counted = [
            number
            for number, place in enumerate(ndimage.find_objects(self._numbers), 1)
            if _major_axis(np.argwhere(self._numbers[place] == number)) * _MASK_UM >= _ISOLATED_CELLS_UM
        ]

    def hits(self, detections: Sequence[Lesion]) -> Hits:
        """Each lesion keeps its best detection. Repeats, and detections on isolated cells, count neither way."""
        best, false_positives = dict.fromkeys(self._counted, -np.inf), []
        for found in detections:
            column, row = (np.floor((found.x_level0, found.y_level0) / self._step) - self._corner).astype(int)
            on_mask = 0 <= row < self._numbers.shape[0] and 0 <= column < self._numbers.shape[1]
            if not (number := int(self._numbers[row, column]) if on_mask else 0):
                false_positives.append(found.probability)
            elif number in best:
                best[number] = max(best[number], found.probability)
        return Hits(list(best.values()), false_positives)


def _major_axis(pixels: np.typing.NDArray[np.intp]) -> float:
    """Of the ellipse with the same second moments, as scikit-image measures it for the challenge's script."""
    return float(4 * np.sqrt(np.linalg.eigvalsh(np.cov(pixels.T, bias=True))[-1]))


def froc_curve(slides: Sequence[Hits]) -> tuple[Floats, Floats] | None:
    """False positives a slide, and sensitivity, from the highest threshold down. None where no lesion counts."""
    lesions = np.sort([best for slide in slides for best in slide.lesions])
    false_positives = np.sort([score for slide in slides for score in slide.false_positives])
    if not len(lesions):
        return None
    thresholds = np.unique(np.concatenate([lesions[np.isfinite(lesions)], false_positives, [np.inf]]))[::-1]
    wrong, found = (len(scores) - np.searchsorted(scores, thresholds) for scores in (false_positives, lesions))
    return wrong / len(slides), found / len(lesions)


def sensitivities(curve: tuple[Floats, Floats]) -> list[float]:
    """The sensitivity at each of `FALSE_POSITIVE_RATES`. Their mean is the FROC score."""
    return list(np.interp(FALSE_POSITIVE_RATES, *curve).tolist())
