"""Patches of another size or spacing than the model's: their centre is cut out, at the model's spacing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from sentinode.arrays import Ints, Pixels
from sentinode.causes import FileError, cause_of
from sentinode.data.patches import PatchSet
from sentinode.data.sources import ImageFiles, Source, check_stored_shape
from sentinode.errors import InputError, Refusal, UsageError
from sentinode.formats.data import SPACING_TOLERANCE, DataFacts, DataOptions
from sentinode.images import MAX_PATCH_SIDE, SLIDE_HINT, PatchShape, decode_patch, resample, shape_of

# Spacings this close count as one: resampling would cost more sharpness than it gains.
_SAME_SPACING = 0.05
# Enlarging adds no detail, so patches may be only this much coarser than the model's.
_MAX_ENLARGEMENT = 1.15
_PATCHES_AT_ONCE = 16


@dataclass(frozen=True)
class Rescaling:
    """From patches at `spacing_um` to those of a model, which have `shape` and `model_spacing_um`."""

    spacing_um: float
    model_spacing_um: float
    shape: PatchShape

    @classmethod
    def to_model(cls, facts: DataFacts, spacing_um: float | None) -> "Rescaling | None":
        """None where no spacing is given, and patches must already be the model's."""
        if spacing_um is None:
            return None
        DataOptions.checked(spacing_um=spacing_um)
        if facts.spacing_um is None:
            raise UsageError(
                "The model does not record its own µm per pixel, so patches cannot be rescaled to it. "
                "Export it again, with its training patches' spacing."
            )
        if spacing_um > _MAX_ENLARGEMENT * facts.spacing_um:
            raise UsageError(
                f"Patches at {spacing_um:g} µm per pixel are too coarse for a model that takes {facts.spacing_um:g}. "
                "Extract them again at a higher magnification."
            )
        return cls(spacing_um, facts.spacing_um, facts.shape)

    def whole_shape(self, height: int, width: int) -> PatchShape:
        """The shape in which to read a patch of this size. An error's words follow the patch's name."""
        whole = PatchShape(height, width, self.shape.grey)
        if max(height, width) > MAX_PATCH_SIDE:
            raise InputError(f"is {whole}; the limit is {MAX_PATCH_SIDE} px a side. {SLIDE_HINT}")
        if self._largest_step(height, width) < (1 - SPACING_TOLERANCE) * self._step:
            raise InputError(
                f"covers {_field(whole, self.spacing_um)} at {self.spacing_um:g} µm per pixel, and the model needs "
                f"{_field(self.shape, self.model_spacing_um)}. Extract larger patches."
            )
        return whole

    def centre(self, patch: Pixels) -> Pixels:
        """The model's field of view in the middle of a uint8 [H,W,3] patch whose size has been checked."""
        height, width = patch.shape[:2]
        # A patch that is a little short of the field is used whole.
        step = min(self._step, self._largest_step(height, width))
        if step == 1:
            top = (height - self.shape.height) // 2
            left = (width - self.shape.width) // 2
            return patch[top : top + self.shape.height, left : left + self.shape.width]
        margin_x = max(0, (width - step * self.shape.width) / 2)
        margin_y = max(0, (height - step * self.shape.height) / 2)
        box = (margin_x, margin_y, width - margin_x, height - margin_y)
        return resample(Image.fromarray(patch), box, self.shape.width, self.shape.height)

    def applied_to(self, patches: PatchSet) -> PatchSet:
        """The same patches, rescaled as they are read. Raises if they have one size, and it does not suit."""
        if isinstance(patches.source, ImageFiles):
            return replace(patches, source=_RescaledFiles(patches.source.paths, self))
        return replace(patches, source=_RescaledArray(patches.source, self))

    @property
    def _step(self) -> float:
        """How many of the patch's pixels make one of the model's, along a side."""
        step = self.model_spacing_um / self.spacing_um
        return 1 if abs(step - 1) <= _SAME_SPACING else step

    def _largest_step(self, height: int, width: int) -> float:
        return min(height / self.shape.height, width / self.shape.width)


def _field(shape: PatchShape, spacing_um: float) -> str:
    return f"{shape.width * spacing_um:.0f} x {shape.height * spacing_um:.0f} µm"


class _RescaledFiles(ImageFiles):
    """Each file may have its own size."""

    def __init__(self, paths: Sequence[str], rescaling: Rescaling) -> None:
        super().__init__(paths)
        self._rescaling = rescaling
        self.shape = rescaling.shape

    def decode(self, content: bytes, shape: PatchShape) -> Pixels:
        stored = shape_of(content)
        whole = decode_patch(content, self._rescaling.whole_shape(stored.height, stored.width))
        return self._rescaling.centre(whole)


class _RescaledArray(Source):
    """All the patches have one size."""

    random_access = False

    def __init__(self, source: Source, rescaling: Rescaling) -> None:
        self._source = source
        self._rescaling = rescaling
        stored = source.shape
        try:
            self._whole = rescaling.whole_shape(stored.height, stored.width)
            check_stored_shape(stored, self._whole)
        except InputError as error:
            raise FileError("each_patch", name=getattr(source, "name", "the set"), because=cause_of(error)) from None

    @property
    def shape(self) -> PatchShape:
        return self._rescaling.shape

    def read(self, rows: Ints, out: Pixels, shape: PatchShape) -> dict[int, Refusal]:
        refused = {}
        # A whole batch of large patches could take gigabytes.
        for start in range(0, len(rows), _PATCHES_AT_ONCE):
            some_rows = rows[start : start + _PATCHES_AT_ONCE]
            whole = np.zeros((len(some_rows), self._whole.height, self._whole.width, 3), np.uint8)
            for index, refusal in self._source.read(some_rows, whole, self._whole).items():
                refused[start + index] = refusal
            for index, patch in enumerate(whole, start):
                out[index] = self._rescaling.centre(patch)
        return refused

    def files(self) -> Sequence[str]:
        return self._source.files()

    def release(self) -> None:
        self._source.release()
