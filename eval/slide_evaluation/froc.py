"""CAMELYON16's lesion task: which detections hit a lesion, and the free-response ROC curve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from sentinode.arrays import Floats, Ints, Mask
from sentinode.formats.slide import Lesion, Spot

FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)
#: The challenge takes this for both its scanners, though one has 0.226, so its limits are fixed numbers of pixels.
CHALLENGE_SPACING_UM = (0.243, 0.243)
# Slides within this share of that spacing are treated likewise. Others are brought to its scale.
_SAME_MAGNIFICATION = 0.1
#: A pixel of the challenge's level-5 masks.
_MASK_UM = 32 * CHALLENGE_SPACING_UM[0]
_GROWTH_UM = 37.5
_ISOLATED_CELLS_UM = 275
#: Pixels that share a corner belong together.
_TOUCHING = np.ones((3, 3))


class Hits(NamedTuple):
    """One slide's detections, as probabilities."""

    #: The best on each lesion that counts, or -inf where it was missed.
    lesions: list[float]
    false_positives: list[float]

    @property
    def detected(self) -> int:
        """How many of the lesions have a detection."""
        return int(np.isfinite(self.lesions).sum())


class TrueLesions:
    """A slide's lesions as the challenge counts them: grown, so that near ones merge, and with their holes filled."""

    def __init__(self, tumour: shapely.Geometry, spacing_um: tuple[float, float]) -> None:
        """`tumour` is at level 0, which has `spacing_um`."""
        if np.allclose(spacing_um, CHALLENGE_SPACING_UM, rtol=_SAME_MAGNIFICATION):
            spacing_um = CHALLENGE_SPACING_UM
        self._step_level0 = _MASK_UM / np.array(spacing_um)
        growth_px = _GROWTH_UM / _MASK_UM
        margin_px = int(growth_px) + 2
        bounds_level0 = (0, 0, 0, 0) if tumour.is_empty else tumour.bounds
        top_left, bottom_right = np.reshape(bounds_level0, (2, 2)) / self._step_level0
        # The mask covers only the tumour's surroundings. This is its corner in a mask of the whole slide.
        self._corner = np.floor(top_left) - margin_px
        width, height = (np.ceil(bottom_right) + margin_px - self._corner).astype(int)
        mask = np.zeros((height, width), bool)
        if not tumour.is_empty:
            for part in shapely.get_parts(tumour):
                self._draw(part, mask)

        grown = ndimage.binary_dilation(mask, _disc(growth_px))
        filled = ndimage.binary_fill_holes(grown)
        #: [rows,columns]: the number of the lesion that each pixel is in, or 0.
        self._numbers, _ = ndimage.label(filled, _TOUCHING)
        #: The numbers of the lesions that are more than isolated cells.
        self._counted = []
        for number, box in enumerate(ndimage.find_objects(self._numbers), 1):
            pixels = np.argwhere(self._numbers[box] == number)
            if _major_axis_px(pixels) * _MASK_UM >= _ISOLATED_CELLS_UM:
                self._counted.append(number)

    def _draw(self, part: shapely.Geometry, mask: Mask) -> None:
        """Set the pixels whose centres lie in `part`."""
        corners = np.reshape(part.bounds, (2, 2)) / self._step_level0 - self._corner
        (left, top), (right, bottom) = corners.astype(int)
        rows, columns = np.ogrid[top : bottom + 1, left : right + 1]
        x_level0 = (columns + self._corner[0] + 0.5) * self._step_level0[0]
        y_level0 = (rows + self._corner[1] + 0.5) * self._step_level0[1]
        mask[top : bottom + 1, left : right + 1] |= shapely.contains_xy(part, x_level0, y_level0)

    def _lesion_under(self, detection: Lesion | Spot) -> int:
        """Its number, or 0 if there is none."""
        pixel = np.floor((detection.x_level0, detection.y_level0) / self._step_level0) - self._corner
        column, row = pixel.astype(int)
        height, width = self._numbers.shape
        return int(self._numbers[row, column]) if 0 <= row < height and 0 <= column < width else 0

    def hits(self, detections: Sequence[Lesion | Spot]) -> Hits:
        """Each lesion keeps its best detection. Repeats, and detections on isolated cells, count neither way."""
        best = dict.fromkeys(self._counted, -np.inf)
        false_positives = []
        for detection in detections:
            number = self._lesion_under(detection)
            if number == 0:
                false_positives.append(detection.probability)
            elif number in best:
                best[number] = max(best[number], detection.probability)
        return Hits(list(best.values()), false_positives)


def _disc(radius_px: float) -> Mask:
    offsets = np.arange(-int(radius_px), int(radius_px) + 1)
    return np.asarray(np.hypot(offsets, offsets[:, np.newaxis]) < radius_px)


def _major_axis_px(pixels: np.typing.NDArray[np.intp]) -> float:
    """Of the ellipse with the same second moments, as scikit-image measures it for the challenge's script."""
    variances = np.linalg.eigvalsh(np.cov(pixels.T, bias=True))
    return float(4 * np.sqrt(variances.max()))


def froc_curve(slides: Sequence[Hits]) -> tuple[Floats, Floats] | None:
    """False positives a slide, and sensitivity, from the highest threshold down. None where no lesion counts."""
    lesions = np.sort([best for slide in slides for best in slide.lesions])
    false_positives = np.sort([score for slide in slides for score in slide.false_positives])
    if not len(lesions):
        return None
    detected = lesions[np.isfinite(lesions)]
    thresholds = np.flip(np.unique(np.concatenate([detected, false_positives, [np.inf]])))
    false_positives_per_slide = _count_at_least(false_positives, thresholds) / len(slides)
    sensitivity = _count_at_least(lesions, thresholds) / len(lesions)
    return false_positives_per_slide, sensitivity


def _count_at_least(sorted_scores: Floats, thresholds: Floats) -> Ints:
    return np.asarray(len(sorted_scores) - np.searchsorted(sorted_scores, thresholds))


def sensitivities(curve: tuple[Floats, Floats]) -> list[float]:
    """The sensitivity at each of `FALSE_POSITIVE_RATES`. Their mean is the FROC score."""
    return list(np.interp(FALSE_POSITIVE_RATES, *curve).tolist())
