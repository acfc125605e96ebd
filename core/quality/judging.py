"""Whether a model can judge a patch or a window: tissue at all, focus, stain and ink."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from sentinode.arrays import Floats, Mask, Pixels
from sentinode.causes import Cause
from sentinode.formats.stored import Frozen
from sentinode.quality.appearance import CELL_PX, Appearance, describe_patches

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


#: What a patch's quality is called, by its value. Ink on a patch is an unusual colour.
QUALITIES = ("ok", "background", "blurred", "unusual_colour")

#: The limits of a model on which they were not measured. They suit one that fails at a blur of 1.5 px.
DEFAULT_MIN_FOCUS = 0.045
DEFAULT_MIN_DIRECTIONAL_FOCUS = 0.025
DEFAULT_MIN_CONTRAST = 30.0
DEFAULT_COLOUR_DISTANCE = 6.0
#: Haematoxylin with DAB has no eosin, grey has less than none, and the greyest H&E has about 0.015.
DEFAULT_MIN_EOSIN = 0.005

#: A window with less tissue than this has too few stained pixels to give a colour.
MIN_TISSUE_FOR_COLOUR = 0.1
#: Enough to hide the fixed cost of a call of `describe`.
PATCHES_AT_ONCE = 64
MIN_PATCHES_FOR_DRIFT = 32
#: In standard deviations. A dense part of one of `pcam-small`'s own training slides reaches 2.2.
_MAX_DRIFT = 2.5
_BLUE_HUE_OF_BROWN = -0.08


def describe(pixels: Pixels) -> Floats:
    """[N,measures] for uint8 [N,H,W,3]. The columns are the fields of `Appearance`."""
    count, height, width, _ = pixels.shape
    if min(height, width) < CELL_PX:
        missing_rows = max(CELL_PX - height, 0)
        missing_columns = max(CELL_PX - width, 0)
        pixels = np.pad(pixels, ((0, 0), (0, missing_rows), (0, missing_columns), (0, 0)), "symmetric")
    described = np.empty((count, len(Appearance._fields)), np.float32)
    for start in range(0, count, PATCHES_AT_ONCE):
        chunk = slice(start, start + PATCHES_AT_ONCE)
        described[chunk] = np.transpose(describe_patches(pixels[chunk]))
    return described


def colours(look: Appearance) -> Floats:
    """[N,3]: the stained pixels' two hues and darkness."""
    return np.transpose([look.red_hue, look.blue_hue, look.darkness])


def is_grey(look: Appearance) -> Mask:
    """[N]: pictures with three equal channels. Glass and flat black have no colour to lose, so they do not count."""
    colourless = np.abs(look.red_hue) + np.abs(look.blue_hue) < 1e-5
    grey: Mask = colourless & (look.tissue > MIN_TISSUE_FOR_COLOUR) & (look.textured > 0)
    return grey


class QualityLimits(Frozen):
    """Where a model stops being able to judge. `export.quality_limits` fits them."""

    #: Of the training patches' `colours`.
    colour_mean: Triple
    #: Turns a colour's offset from the mean into standard deviations.
    colour_whitening: tuple[Triple, Triple, Triple]
    max_colour_distance: float
    #: Whether any training patch was a grey picture.
    knows_grey: bool
    min_focus: float
    min_directional_focus: float = 0
    min_contrast: float = 0
    #: None where the model is not for H&E. It then has no check for ink or for other stains.
    min_eosin: float | None = None

    def offsets(self, look: Appearance) -> Floats:
        """[N,3] colour offsets from the training mean, in standard deviations."""
        result: Floats = (colours(look) - self.colour_mean) @ np.array(self.colour_whitening)
        return result

    def colour_distances(self, look: Appearance) -> Floats:
        """[N] lengths of `offsets`."""
        distances: Floats = np.linalg.norm(self.offsets(look), axis=1)
        return distances

    def wrongly_grey(self, described: Floats) -> Mask:
        """[N]: grey pictures saved with three channels, for a model that has only seen colour."""
        return is_grey(Appearance(*described.T)) & (not self.knows_grey)

    def judge(self, described: Floats) -> NDArray[np.uint8]:
        """[N] places in `QUALITIES`, for patches from `describe`."""
        qualities = self.qualities(Appearance(*described.T))
        qualities[qualities == Quality.INK] = Quality.UNUSUAL_COLOUR
        return qualities

    def qualities(self, look: Appearance, only_haematoxylin: int = Quality.UNUSUAL_COLOUR) -> NDArray[np.uint8]:
        """[N] values of `Quality`. Where there are several causes, the one that is set last below is given.

        A window whose one fault is to be blue with no eosin gets `only_haematoxylin`. It may be an immunostain's
        counterstain, or lymphocytes in a pale H&E, and only the rest of its slide can tell which.
        """
        blurred = (look.focus < self.min_focus) | (look.directional_focus < self.min_directional_focus)
        far = self.colour_distances(look) > self.max_colour_distance
        if self.min_eosin is not None:
            # Blood is far from the mean colour, and belongs on any slide.
            far &= ~_is_red(look)
        faded = (look.contrast < self.min_contrast) & (look.textured > 0.5)

        qualities = np.full(len(blurred), Quality.OK, np.uint8)
        qualities[faded | (far & (look.tissue > MIN_TISSUE_FOR_COLOUR))] = Quality.UNUSUAL_COLOUR
        qualities[blurred] = Quality.BLURRED
        if self.min_eosin is not None:
            other_stain = _lacks_eosin(look, self.min_eosin)
            is_only_blue = other_stain & (qualities == Quality.OK) & (look.blue_hue <= _BLUE_HUE_OF_BROWN)
            qualities[other_stain] = Quality.UNUSUAL_COLOUR
            qualities[is_only_blue] = only_haematoxylin
            qualities[_is_ink(look, blurred, other_stain)] = Quality.INK
            qualities[_is_fluorescent(look)] = Quality.UNUSUAL_COLOUR
            qualities[_is_dust(look) & other_stain] = Quality.BACKGROUND
        qualities[look.faded > 0] = Quality.UNUSUAL_COLOUR
        qualities[look.tissue == 0] = Quality.BACKGROUND
        return qualities


def _lacks_eosin(look: Appearance, min_eosin: float) -> Mask:
    """JPEG smears strong DAB into the nuclei, which reads as a little eosin. So dark brown needs more."""
    dark_brown = (look.blue_hue > _BLUE_HUE_OF_BROWN) & (look.darkness**2 > 2)
    lacking: Mask = look.eosin < min_eosin + 0.015 * dark_brown
    return lacking


def _is_red(look: Appearance) -> Mask:
    """Blood and red pen absorb blue nearly as much as green, and hardly any red."""
    total = look.red + look.green + look.blue
    red: Mask = (look.red < 0.17 * total) & (look.blue > 0.34 * total) & (total > 1)
    return red


def _is_ink(look: Appearance, blurred: Mask, other_stain: Mask) -> Mask:
    """Pen lies on the coverslip: it is a film with no clear gaps and, on bare glass, a smear out of focus."""
    # H&E absorbs green most, and much more than red.
    green_pen = look.red > 1.1 * look.green + 0.05
    blue_or_black_pen = (look.red > 0.8 * look.green) & (look.red > 1.5)
    # Blood has gaps between its cells.
    red_pen = _is_red(look) & (blurred | (look.green_film > 0.5))
    # Blur fills the gaps too, so it takes a darker film to tell.
    film = np.where(blurred, (look.red_film > 0.7) & (look.blue_film > 1.2), look.red_film > 0.55)
    ink: Mask = green_pen | blue_or_black_pen | red_pen | film | (other_stain & blurred)
    return ink


def _is_fluorescent(look: Appearance) -> Mask:
    """Black all over, with nuclei that glow blue."""
    glowing: Mask = (look.red > 2.3) & (look.blue_film < 1.5) & (look.blue - look.blue_film > 0.8)
    return glowing


def _is_dust(look: Appearance) -> Mask:
    """With no eosin, a few marks on glass are dust, a scratch, or the edge of a bubble or of the coverslip."""
    dust: Mask = (look.marks < 0.1) & (look.textured < 0.8) & (np.maximum(look.red, look.green) < 0.3)
    return dust


class ColourDrift:
    """The mean colour of all the tissue seen so far, against the training data's."""

    def __init__(self, limits: QualityLimits) -> None:
        self._limits = limits
        self._sum = np.zeros(3)
        self._count = 0

    def add(self, described: Floats) -> None:
        """Take in some more patches or windows, from `describe`. Glass among them is left out."""
        look = Appearance(*described.T)
        offsets = self._limits.offsets(look)[look.tissue > MIN_TISSUE_FOR_COLOUR]
        self._sum += offsets.sum(axis=0)
        self._count += len(offsets)

    def warning(self) -> Cause | None:
        """A caution, if the colour as a whole is far off."""
        if self._count < MIN_PATCHES_FOR_DRIFT:
            return None
        drift = np.linalg.norm(self._sum) / self._count
        if drift <= _MAX_DRIFT:
            return None
        return Cause.of("colour_drift", deviations=drift)
