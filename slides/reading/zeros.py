"""Data that an uncompressed file has lost. No decoder objects to a run of zeros: it reads as pure black."""

import numpy as np
from scipy import ndimage

from sentinode.arrays import Ints, Mask, Pixels
from sentinode.images import PatchShape

# A sensor's noise keeps even ink from being pure black for this many pixels in a row.
_MIN_RUN_PX = 32
# A thinner line is a scale bar or a frame that was drawn on the picture. It is too thin to hide a lesion.
_MIN_ROWS = 16


def is_zero(pixels: Pixels) -> Mask:
    """[H,W]: the pure black pixels of a uint8 [H,W,3] picture."""
    return np.asarray((pixels[..., 0] | pixels[..., 1] | pixels[..., 2]) == 0)


def zeros_amid_scan(pixels: Pixels) -> Mask:
    """[H,W]: the pure black pixels that have scanned ones above and below.

    Other black may be the margin that a scanner did not scan.
    """
    zero = is_zero(pixels)
    scanned_above = np.logical_or.accumulate(~zero)
    scanned_below = np.logical_or.accumulate(~zero[::-1])[::-1]
    return np.asarray(zero & scanned_above & scanned_below)


def has_block_of_zeros(pixels: Pixels) -> bool:
    """Whether a uint8 [H,W,3] picture has a block of pure black that is too large to be real."""
    return bool(_in_blocks(pixels).any())


def windows_on_zeros(region: Pixels, tops: Ints, lefts: Ints, shape: PatchShape) -> Mask:
    """[N]: which windows, by their top-left corners in the uint8 [H,W,3] region, meet a block of zeros."""
    in_block = _in_blocks(region)
    if not in_block.any():
        return np.zeros(len(tops), bool)
    corners = zip(tops, lefts, strict=True)
    return np.array([in_block[top : top + shape.height, left : left + shape.width].any() for top, left in corners])


def _in_blocks(pixels: Pixels) -> Mask:
    # Any block crosses one of these columns, which are far quicker to check.
    if not is_zero(pixels[:, ::_MIN_RUN_PX]).any():
        return np.zeros(pixels.shape[:2], bool)
    return np.asarray(ndimage.grey_opening(is_zero(pixels), (_MIN_ROWS, _MIN_RUN_PX), mode="constant"))
