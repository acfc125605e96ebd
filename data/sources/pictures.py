"""Patches that a program holds one by one, as PIL images or arrays."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from sentinode.arrays import Ints, Pixels
from sentinode.data.sources import Source
from sentinode.data.sources.rescaling import Rescaling
from sentinode.errors import InputError, Refusal
from sentinode.images import PatchShape, patch_of

Picture = Image.Image | Pixels


def is_one_patch(array: Pixels) -> bool:
    """Whether an array's axes are those of one picture: [H,W], or [H,W] and grey, RGB or RGBA channels."""
    return array.ndim == 2 or array.shape[2:] in ((1,), (3,), (4,))


class Pictures(Source):
    """Pictures made ready for a model of `shape`. As with files, each can be refused alone."""

    def __init__(self, pictures: Sequence[Picture], shape: PatchShape, rescaling: Rescaling | None) -> None:
        self._shape = shape
        self._pixels = np.zeros((len(pictures), shape.height, shape.width, 3), np.uint8)
        #: Why each refused row was refused, as words to follow the picture's name.
        self.reasons: dict[int, str] = {}
        # Pillow reads a file on first use, which is not safe on several threads, so all is read here.
        for row, picture in enumerate(pictures):
            try:
                self._pixels[row] = _patch(_as_image(picture), shape, rescaling)
            except InputError as error:
                self.reasons[row] = str(error)

    @property
    def shape(self) -> PatchShape:
        return self._shape

    def read(self, rows: Ints, out: Pixels, shape: PatchShape) -> dict[int, Refusal]:
        out[:] = self._pixels[rows]
        refused = {}
        for index, row in enumerate(rows.tolist()):
            if row in self.reasons:
                refused[index] = Refusal(str(row), self.reasons[row])
        return refused


def _as_image(picture: Picture) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    if picture.dtype != np.uint8:
        raise InputError(f"holds {picture.dtype} pixels. Give them as uint8, from 0 to 255.")
    if not is_one_patch(picture):
        raise InputError(f"has shape {picture.shape}. Give each patch as (height, width, 3).")
    return Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)


def _patch(image: Image.Image, shape: PatchShape, rescaling: Rescaling | None) -> Pixels:
    if rescaling is None:
        return patch_of(image, shape)
    return rescaling.centre(patch_of(image, rescaling.whole_shape(image.height, image.width)))
