"""Fitting a model's quality limits: spoil patches until the model fails, and measure how they look there."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from sentinode.arrays import Floats, Ints, Mask, Pixels
from sentinode.data import PatchSet
from sentinode.export.fitting.robustness import DEGRADATIONS, Degradation
from sentinode.quality import judging as quality
from sentinode.quality.appearance import Appearance
from sentinode.quality.judging import Quality, QualityLimits, describe
from sentinode.train.augmenting.scanner_effects import blur_kernel

_SAMPLED_TRAIN_PATCHES = 4096
_SAMPLED_VALID_PATCHES = 1024
#: A model has failed once it gets this much less of any one class right.
FAILING_RECALL_LOSS = 0.1
_MOST_PATCHES = 512
_LEAST_PATCHES = 96
#: A class with fewer patches than this is too noisy to be watched alone.
_LEAST_OF_A_CLASS = 32
_BATCH = 128
#: The multiply-adds of all the trials. A heavy network is tried on fewer patches, then for blur alone, then not at all.
_BUDGET = 8e11
#: How often the patches are scored, at most: for Gaussian blur alone, and for everything.
_BLUR_SCORINGS = 6
_ALL_SCORINGS = 27

#: A limit stays a margin away from all but this share of the training patches, since the model learned from them.
_TRAINING_TAIL = 0.005
_MARGIN = 1.25
#: Noise and JPEG on a wholly blurred picture measure up to this, so a lower limit would let it through.
_LEAST_MIN_FOCUS = 0.012
#: Tissue from one more hospital may lie this many standard deviations from the training patches.
_LEAST_COLOUR_DISTANCE = 5.0
#: Pale tumour that is stained as it should be has a contrast of 50.
_MOST_MIN_CONTRAST = 35.0


def _moved(patch: Pixels, sigma_px: float) -> Pixels:
    angle = np.random.default_rng(int(patch.sum())).uniform(0, np.pi)
    return np.asarray(cv2.filter2D(patch, -1, blur_kernel(sigma_px, 0.4, angle, disc=False)))


# The first level of each leaves a patch as it is, or nearly.
_BLUR = replace(DEGRADATIONS["Gaussian blur, deviation in px"], levels=(0.3, 1, 1.5, 2, 2.5, 3))
_MOTION = Degradation(_moved, (0.4, 1, 1.5, 2.5, 4))
_FADING = replace(DEGRADATIONS["Faded stain, times the density"], levels=(1, 0.5, 0.3, 0.2, 0.12))
_COLOUR_SHIFTS = (
    replace(DEGRADATIONS["Strong stain, times the density"], levels=(1, 1.5, 2.5, 4)),
    replace(DEGRADATIONS["Hue turned, degrees"], levels=(0, 15, 30, 45, 60, 90)),
    replace(DEGRADATIONS["Hue turned, degrees"], levels=(0, -15, -30, -45, -60, -90)),
)


def fit_limits_on_samples(
    train: PatchSet, valid: PatchSet, score: Callable[[Pixels], Floats], multiply_adds: int
) -> QualityLimits:
    """`fit_quality_limits`, on as much of the two splits as it needs."""
    sample = valid.sample(_SAMPLED_VALID_PATCHES)
    train_pixels = train.sample(_SAMPLED_TRAIN_PATCHES).pixels()
    return fit_quality_limits(train_pixels, sample.pixels(), sample.truth, score, multiply_adds)


def fit_quality_limits(
    train: Pixels, valid: Pixels, truth: Ints, score: Callable[[Pixels], Floats], multiply_adds: int
) -> QualityLimits:
    """The limits within which a model can judge a patch. Those that cannot be measured get safe defaults.

    `train` and `valid` are uint8 [N,H,W,3] samples, and `truth` has the classes of `valid`. `score` gives the model's
    [N,classes] logits for such pixels, and `multiply_adds` is what one patch costs it.
    """
    seen = _tissue_of(train)
    limits = _default_limits(seen)

    affordable = _BUDGET / multiply_adds
    try_everything = affordable >= _ALL_SCORINGS * _LEAST_PATCHES
    scorings = _ALL_SCORINGS if try_everything else _BLUR_SCORINGS
    count = min(len(valid), _MOST_PATCHES, int(affordable / scorings))
    if count >= _LEAST_PATCHES:
        rows = np.linspace(0, len(valid) - 1, count).astype(np.intp)
        trial = _Trial(valid[rows], truth[rows], score)
        if trial.has_something_to_lose():
            limits = _with_focus_limit(limits, trial)
            if try_everything:
                limits = _with_other_limits(limits, trial)
    return _widened_for_training(limits, seen)


class _Trial:
    """A model on labelled patches, which are spoiled more and more."""

    def __init__(self, pixels: Pixels, truth: Ints, score: Callable[[Pixels], Floats]) -> None:
        self._pixels = pixels
        self._truth = truth
        self._score = score
        self._class_sizes = np.bincount(truth)
        large_classes = np.flatnonzero(self._class_sizes >= _LEAST_OF_A_CLASS)
        self._groups: list[Mask] = [np.ones(len(truth), bool), *(truth == label for label in large_classes)]
        self._clean_right = self._right(pixels)

    def has_something_to_lose(self) -> bool:
        """Whether the model does better than a guess. If not, no degradation can show where it fails."""
        recalls = [self._clean_right[self._truth == label].mean() for label in np.flatnonzero(self._class_sizes)]
        return bool(np.mean(recalls) > 1 / len(recalls) + FAILING_RECALL_LOSS)

    def look_at_failure(self, degradation: Degradation) -> Appearance:
        """The patches at the level where the model fails, or at the worst level if it never does."""
        return _tissue_of(degradation.apply(self._pixels, self._failing_level(degradation)))

    def _failing_level(self, degradation: Degradation) -> float:
        last_level, last_loss = degradation.levels[0], 0.0
        for level in degradation.levels[1:]:
            right = self._right(degradation.apply(self._pixels, level))
            loss = max(self._clean_right[group].mean() - right[group].mean() for group in self._groups)
            if loss >= FAILING_RECALL_LOSS:
                return float(np.interp(FAILING_RECALL_LOSS, (last_loss, loss), (last_level, level)))
            last_level, last_loss = level, loss
        return last_level

    def _right(self, pixels: Pixels) -> Mask:
        logits = np.concatenate(
            [self._score(pixels[start : start + _BATCH]) for start in range(0, len(pixels), _BATCH)]
        )
        right: Mask = logits.argmax(axis=1) == self._truth
        return right


def _tissue_of(pixels: Pixels) -> Appearance:
    """The appearance of the patches that hold tissue, or of all where hardly any do."""
    described = describe(pixels).astype(np.float64)
    has_tissue = Appearance(*described.T).tissue > quality.MIN_TISSUE_FOR_COLOUR
    return Appearance(*described[has_tissue].T) if has_tissue.mean() > 0.25 else Appearance(*described.T)


def _default_limits(seen: Appearance) -> QualityLimits:
    """The training patches' colour, with the limits of a model that has not been tried."""
    colours = quality.colours(seen)
    # The constant keeps a colour that never varies, such as grey, from being divided by zero.
    covariance = np.cov(colours.T, bias=True) + 1e-4 * np.eye(3)
    limits = QualityLimits(
        colour_mean=colours.mean(axis=0).tolist(),
        colour_whitening=np.linalg.cholesky(np.linalg.inv(covariance)).tolist(),
        max_colour_distance=quality.DEFAULT_COLOUR_DISTANCE,
        knows_grey=bool(quality.is_grey(seen).mean() > _TRAINING_TAIL / 2),
        min_focus=quality.DEFAULT_MIN_FOCUS,
        min_directional_focus=quality.DEFAULT_MIN_DIRECTIONAL_FOCUS,
        min_contrast=quality.DEFAULT_MIN_CONTRAST,
        # A scanner that greys its H&E lowers the limit.
        min_eosin=min(quality.DEFAULT_MIN_EOSIN, float(np.quantile(seen.eosin, 0.02))),
    )
    has_eosin = np.median(seen.eosin) > 2 * quality.DEFAULT_MIN_EOSIN
    looks_inked = (limits.qualities(seen) == Quality.INK).mean() > 0.05
    if has_eosin and not looks_inked and not limits.knows_grey:
        return limits
    return limits.model_copy(update={"min_eosin": None})


def _with_focus_limit(limits: QualityLimits, trial: _Trial) -> QualityLimits:
    focus = float(np.median(trial.look_at_failure(_BLUR).focus))
    return limits.model_copy(update={"min_focus": max(focus, _LEAST_MIN_FOCUS)})


def _with_other_limits(limits: QualityLimits, trial: _Trial) -> QualityLimits:
    shifts = [shift for shift in _COLOUR_SHIFTS if not (shift.needs_colour and limits.knows_grey)]
    distance = min(float(np.median(limits.colour_distances(trial.look_at_failure(shift)))) for shift in shifts)
    directional_focus = float(np.median(trial.look_at_failure(_MOTION).directional_focus))
    contrast = float(np.median(trial.look_at_failure(_FADING).contrast))
    fitted = {
        "min_directional_focus": max(directional_focus, _LEAST_MIN_FOCUS),
        "min_contrast": min(contrast, _MOST_MIN_CONTRAST),
        "max_colour_distance": max(distance, _LEAST_COLOUR_DISTANCE),
    }
    return limits.model_copy(update=fitted)


def _widened_for_training(limits: QualityLimits, seen: Appearance) -> QualityLimits:
    """The limits, widened where they would flag the training patches themselves."""
    least = {"min_focus": seen.focus, "min_directional_focus": seen.directional_focus, "min_contrast": seen.contrast}
    widened = {
        name: min(getattr(limits, name), float(np.quantile(measure, _TRAINING_TAIL)) / _MARGIN)
        for name, measure in least.items()
    }
    farthest = float(np.quantile(limits.colour_distances(seen), 1 - _TRAINING_TAIL))
    widened["max_colour_distance"] = max(limits.max_colour_distance, farthest * _MARGIN)
    return limits.model_copy(update=widened)
