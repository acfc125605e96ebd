"""What a network is shown in one round: its mistakes on benign tissue, tumour in the same stains, and what it knew."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from sentinode.arrays import Floats, Ints, Mask, Pixels
from sentinode.data import PatchSet
from sentinode.train.augmenting.composites import Partners, Paste
from sentinode.train.tissue.stains import mixing_between, restained, stain_of
from sentinode.train.tissue.windows import Windows

#: From uint8 [N,H,W,3] to [N] probabilities of tumour.
Score = Callable[[Pixels], Floats]

# A benign window's chance to be drawn is its latest score, plus this share of its first, so that a mimic which has
# been learned is still seen, plus a little for all, so that new mistakes come to light.
_SHARE_OF_FIRST_SCORE = 0.25
_CHANCE_FOR_ALL = 0.015
_CANDIDATES_FOR_EACH = 3
# Marked tumour holds some stroma, where the first score is low.
_CHANCE_FOR_ALL_TUMOUR = 0.2
_TUMOUR_TARGET = 0.99
_SHIFT_PX = 20
_ZOOMS = (0.85, 1.25)
# The shares of patches that get another case's stain, and that are set in benign tissue.
_RESTAINED_BENIGN = 0.5
_RESTAINED_TUMOUR = 0.6
_PASTED = 0.2
_PASTE = Paste(ring_chance=0.5, centre_chance=0.5)
# The tissue is mostly benign, and smoother than patches that were saved as JPEG. Unless each is made to look like the
# other, the network learns that whatever is smooth is benign, and misses tumour that is a little out of focus.
_SOFTENED_KNOWN = 0.15
_SOFTENING_PX = (0.4, 1.5)
_COMPRESSED_TISSUE = 0.4
_JPEG_QUALITY = 75
_PATCHES_FOR_A_STAIN = 64
# No case has an empty name.
_CASE_OF_KNOWN_PATCHES = ""


class Portions(NamedTuple):
    """How many patches of each kind a round has. Where no patches are known, it has only the first two kinds."""

    benign: int
    tumour: int
    known: int
    #: Known patches, in the stains of the benign tissue.
    restained_known: int


@dataclass(frozen=True)
class Known:
    """Labelled patches such as the model first learned from, and [N] probabilities of tumour to hold it to."""

    patches: PatchSet
    is_tumour: Mask
    targets: Floats

    @classmethod
    def of(cls, patches: PatchSet, is_tumour: Mask, scores: Floats) -> "Known":
        """Each target is halfway from the label to the model's own score, and stays on the label's side."""
        halfway = (is_tumour + scores) / 2
        return cls(patches, is_tumour, np.where(is_tumour, np.maximum(halfway, 0.55), np.minimum(halfway, 0.45)))


class Lesson(NamedTuple):
    """uint8 [N,H,W,3], and the [N] probabilities of tumour to learn."""

    pixels: Pixels
    targets: Floats


class Lessons:
    """Draws round after round from the same tissue."""

    def __init__(self, benign: Windows, tumour: Windows, known: Known | None, rng: Generator) -> None:
        self._benign = benign
        self._tumour = tumour
        self._known = known
        self._rng = rng
        self._latest_scores = benign.scores.copy()
        self._mixing = cache(self._find_mixing)
        self._stain = cache(self._find_stain)

    def draw(self, portions: Portions, score: Score) -> Lesson:
        """The next round's patches, for the network that `score` stands for."""
        parts = [self._benign_part(portions.benign, score), self._tumour_part(portions.tumour)]
        if self._known is not None:
            parts.append(self._known_part(self._known, portions.known))
            parts.append(self._restained_known_part(self._known, portions.restained_known))
        return Lesson(np.concatenate([part.pixels for part in parts]), np.concatenate([part.targets for part in parts]))

    def _benign_weights(self) -> Floats:
        return self._latest_scores + _SHARE_OF_FIRST_SCORE * self._benign.scores + _CHANCE_FOR_ALL

    def _benign_part(self, count: int, score: Score) -> Lesson:
        """Those that the network finds hardest, of more candidates. It scores them as they will be shown."""
        rows = self._benign.draw(self._benign_weights(), _CANDIDATES_FOR_EACH * count, self._rng)
        pixels = self._moved(self._cut(self._benign, rows), self._benign.cases[rows], _RESTAINED_BENIGN)
        scores = score(pixels)
        self._latest_scores[rows] = scores
        chances = scores + _CHANCE_FOR_ALL
        chosen = self._rng.choice(len(rows), count, replace=False, p=chances / chances.sum())
        return Lesson(pixels[chosen], np.zeros(count))

    def _tumour_part(self, count: int) -> Lesson:
        rows = self._tumour.draw(self._tumour.scores + _CHANCE_FOR_ALL_TUMOUR, count, self._rng)
        pixels = self._moved(self._cut(self._tumour, rows), self._tumour.cases[rows], _RESTAINED_TUMOUR)
        return Lesson(pixels, np.full(count, _TUMOUR_TARGET))

    def _known_part(self, known: Known, count: int) -> Lesson:
        rows = np.sort(np.resize(self._rng.permutation(len(known.patches)), count))
        return Lesson(self._softened(known.patches[rows].pixels(), _SOFTENED_KNOWN), known.targets[rows])

    def _restained_known_part(self, known: Known, count: int) -> Lesson:
        # Two in three are tumour, of which the tissue has the least.
        weights = np.where(known.is_tumour, 2 / known.is_tumour.sum(), 1 / (~known.is_tumour).sum())
        rows = np.sort(self._rng.choice(len(weights), count, p=weights / weights.sum()))
        pixels = self._softened(known.patches[rows].pixels(), share=1)
        return Lesson(self._moved(pixels, np.full(count, _CASE_OF_KNOWN_PATCHES), share=1), known.targets[rows])

    def _softened(self, pixels: Pixels, share: float) -> Pixels:
        """Blur this share of the patches a little, as resampling does the tissue."""
        for row in np.flatnonzero(self._rng.random(len(pixels)) < share):
            pixels[row] = cv2.GaussianBlur(pixels[row], (0, 0), self._rng.uniform(*_SOFTENING_PX))
        return pixels

    def _cut(self, windows: Windows, rows: Ints) -> Pixels:
        shifts = self._rng.integers(-_SHIFT_PX, _SHIFT_PX + 1, (len(rows), 2))
        pixels = windows.cut(rows, shifts, self._rng.uniform(*_ZOOMS, len(rows)))
        for row in np.flatnonzero(self._rng.random(len(pixels)) < _COMPRESSED_TISSUE):
            _, encoded = cv2.imencode(".jpg", pixels[row, ..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            pixels[row] = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
        return pixels

    def _moved(self, pixels: Pixels, cases: NDArray[np.str_], share: float) -> Pixels:
        """Give this share of the patches another case's stain, and set some in benign tissue of their stain."""
        weights = self._benign_weights()
        # Stains are drawn as benign windows are, so each stain is as common among tumour as among mimics.
        other_cases = self._benign.cases[self._benign.draw(weights, len(pixels), self._rng)]
        hosts = self._benign.draw(weights**0.25, len(pixels), self._rng)
        for row, case in enumerate(cases):
            stain = case
            if self._rng.random() < share:
                stain = other_cases[row]
                pixels[row] = restained(pixels[row], self._mixing(case, stain))
            if self._rng.random() < _PASTED:
                [host] = self._benign.cut(hosts[row : row + 1])
                host = restained(host, self._mixing(self._benign.cases[hosts[row]], stain))
                pixels[row] = _PASTE(pixels[row], False, Partners(host[np.newaxis], np.array([False])), self._rng)
        return pixels

    def _find_mixing(self, source: str, target: str) -> Floats:
        return mixing_between(self._stain(source), self._stain(target))

    def _find_stain(self, case: str) -> Floats:
        if self._known is not None and case == _CASE_OF_KNOWN_PATCHES:
            return stain_of(self._known.patches.sample(16 * _PATCHES_FOR_A_STAIN).pixels())
        samples = []
        for windows in (self._benign, self._tumour):
            rows = np.flatnonzero(windows.cases == case)
            if len(rows):
                weights = windows.scores[rows] + _CHANCE_FOR_ALL
                samples.append(windows.cut(self._rng.choice(rows, _PATCHES_FOR_A_STAIN, p=weights / weights.sum())))
        return stain_of(np.concatenate(samples))
