"""Whether a patch looks like what the model learned from. It reads a few rows, to cost almost nothing."""

from enum import IntEnum

import numpy as np

from sentinode.arrays import Floats, Ints, Mask, Pixels
from sentinode.formats.stored import Frozen

QUALITIES = ("ok", "background", "blurred", "unusual_colour")
_ROWS = 8
_COARSE_STEP_PX = 4
_GLASS_LEVEL = 200
# Each limit leaves this share of the training patches outside.
_TAIL = 0.005
_MIN_PATCHES_FOR_DRIFT = 32
_MAX_DRIFT = 2.0

Triple = tuple[float, float, float]


class Quality(IntEnum):
    """Whether the model can judge a window and, if not, why."""

    OK = 0
    #: No tissue at all.
    BACKGROUND = 1
    BLURRED = 2
    #: Grey, immunohistochemistry, fluorescence, or another stain that the model fails on.
    UNUSUAL_COLOUR = 3
    #: Pen, on glass or over tissue.
    INK = 4


def describe(pixels: Pixels) -> Floats:
    """[N,5] for uint8 [N,H,W,3]: tissue share, sharpness, two hue coordinates, and darkness."""
    step = max(1, pixels.shape[1] // _ROWS)
    rows = pixels[:, step // 2 :: step]
    red, green, blue = (rows[..., channel].reshape(len(rows), -1).astype(np.float32) for channel in range(3))
    ones = np.full(green.shape[1], 1 / green.shape[1], np.float32)
    stained = (np.minimum(np.minimum(red, green), blue) < _GLASS_LEVEL).astype(np.float32)
    tissue = stained @ ones
    fine, coarse = (np.abs(green[:, gap:] - green[:, :-gap]) @ ones[gap:] for gap in (1, _COARSE_STEP_PX))
    # The colour is the tissue's alone, so that the share of glass does not blur it.
    sums = np.stack([np.einsum("ij,ij->i", channel, stained) for channel in (red, green, blue)], axis=1)
    density = -np.log((sums + _GLASS_LEVEL) / (255 * (tissue[:, None] * len(ones) + 1)))
    darkness = density.sum(axis=1)
    hues = (density[:, [0, 2]] - density[:, [1]]) / darkness[:, None]
    # The constants keep nearly flat patches from swinging on noise.
    return np.column_stack([tissue, (fine + 0.05) / (coarse + 0.2), hues, np.sqrt(darkness)])


def _is_grey(described: Floats) -> Mask:
    """Glass and flat black have no colour to lose, so they do not count."""
    tissue, sharpness, red, blue, _ = described.T
    grey: Mask = (red == 0) & (blue == 0) & (tissue > 0.1) & (sharpness > 0.26)
    return grey


class QualityLimits(Frozen):
    """Summary statistics of the training patches."""

    min_tissue: float
    min_sharpness: float
    colour_mean: Triple
    #: Turns a colour's offset from the mean into standard deviations.
    colour_whitening: tuple[Triple, Triple, Triple]
    max_colour_distance: float
    #: H&E absorbs more green than red or blue. Grey, most inks and most photographs do not.
    min_purple: float
    #: Whether any training patch was a grey picture.
    knows_grey: bool

    @classmethod
    def fit(cls, described: Floats) -> "QualityLimits":
        """The limits for training patches, from `describe`."""
        min_tissue = float(np.clip(np.quantile(described[:, 0], _TAIL), 0.01, 0.05))
        tissue = described[described[:, 0] >= min_tissue]
        colours = (tissue if len(tissue) > 1 else described)[:, 2:].astype(np.float64)
        mean = colours.mean(axis=0)
        whitening = np.linalg.cholesky(np.linalg.inv(np.cov(colours.T) + 1e-4 * np.eye(3)))
        distances = np.linalg.norm((colours - mean) @ whitening, axis=1)
        return cls(
            min_tissue=min_tissue,
            min_sharpness=float(np.quantile(described[:, 1], _TAIL)),
            min_purple=float(np.quantile(-colours[:, :2].sum(axis=1), _TAIL)),
            knows_grey=bool(_is_grey(described).mean() > _TAIL / 2),
            colour_mean=mean.tolist(),
            colour_whitening=whitening.tolist(),
            max_colour_distance=max(3.5, float(np.quantile(distances, 1 - _TAIL))),
        )

    def offsets(self, described: Floats) -> Floats:
        """[N,3] colour offsets from the training mean, in standard deviations."""
        result: Floats = (described[:, 2:] - self.colour_mean) @ np.array(self.colour_whitening)
        return result

    def wrongly_grey(self, described: Floats) -> Mask:
        """[N]: grey pictures saved with three channels, for a model that has only seen colour."""
        return _is_grey(described) & (not self.knows_grey)

    def judge(self, described: Floats) -> Ints:
        """[N] places in `QUALITIES`."""
        verdicts = np.where(described[:, 1] < self.min_sharpness, 2, 0)
        far = np.linalg.norm(self.offsets(described), axis=1) > self.max_colour_distance
        verdicts[far | (-described[:, 2:4].sum(axis=1) < self.min_purple)] = 3
        verdicts[described[:, 0] < self.min_tissue] = 1
        return verdicts


class ColourDrift:
    """The mean colour of all the tissue seen so far, against the training data's."""

    def __init__(self, limits: QualityLimits) -> None:
        self._limits, self._sum, self._count = limits, np.zeros(3), 0

    def add(self, described: Floats) -> None:
        """Take in some more patches, from `describe`."""
        tissue = described[described[:, 0] >= self._limits.min_tissue]
        self._sum += self._limits.offsets(tissue).sum(axis=0)
        self._count += len(tissue)

    def warning(self) -> str | None:
        """One line, if the colour as a whole is far off."""
        if self._count < _MIN_PATCHES_FOR_DRIFT or (drift := np.linalg.norm(self._sum) / self._count) <= _MAX_DRIFT:
            return None
        return (
            f"These patches' colour is {drift:.1f} standard deviations from the training data's. "
            "Check the model on labelled patches from this stain and scanner with `sentinode eval`."
        )
