"""Bicubic resampling of a slide's pixels. Few scanners have a level at exactly the model's spacing."""

import numpy as np
from PIL import Image

from sentinode.arrays import Pixels

try:
    import cykooz_resizer
except ImportError:
    # It has no wheel for Linux on ARM.
    cykooz_resizer = None

#: A left, top, right and bottom, which need not be whole pixels.
Edges = tuple[float, float, float, float]


def resample(pixels: Pixels, edges: Edges, width: int, height: int) -> Pixels:
    """The part of the uint8 [H,W,3] `pixels` between the `edges`, as a read-only uint8 [height,width,3] array."""
    if cykooz_resizer is None:
        return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC, edges))

    # Catmull-Rom is Pillow's bicubic filter. This library applies it with vector instructions, several times as fast.
    left, top, right, bottom = edges
    options = cykooz_resizer.ResizeOptions(
        cykooz_resizer.ResizeAlg.convolution(cykooz_resizer.FilterType.catmull_rom),
        crop_box=cykooz_resizer.CropBox(left, top, right - left, bottom - top),
    )
    rgb = cykooz_resizer.PixelType.U8x3
    source = cykooz_resizer.ImageData(pixels.shape[1], pixels.shape[0], rgb, pixels.tobytes())
    target = cykooz_resizer.ImageData(width, height, rgb)
    cykooz_resizer.Resizer().resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(height, width, 3)
