"""What a bundle remembers about a model that was trained elsewhere."""

from decimal import Decimal
from fractions import Fraction

from pydantic import Field, PositiveFloat

from sentinode.formats.bundle import Manifest
from sentinode.formats.stored import Frozen
from sentinode.settings import Setting

IMPORTED = "imported"
_LARGEST_SIDE_PX = 2048


class Preprocessing(Frozen):
    """From a patch to a model's input. The mean and deviation are for red, green and blue, from 0 to 1."""

    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)
    #: The model takes blue first, as OpenCV reads images.
    bgr: bool = False
    #: Patches are resized to a square of this side first.
    resize_px: int | None = Field(None, ge=1, le=_LARGEST_SIDE_PX)

    def __str__(self) -> str:
        """As the settings of an import."""
        settings = [Setting("mean", _channels(self.mean)), Setting("std", _channels(self.std))]
        if self.bgr:
            settings.append(Setting("bgr", True))
        if self.resize_px:
            settings.append(Setting("resize_px", self.resize_px))
        return " ".join(map(str, settings))


def _channels(values: tuple[float, float, float]) -> object:
    numbers = tuple(_rounded(value) for value in values)
    return numbers[0] if len(set(values)) == 1 else numbers


def _rounded(value: float) -> Fraction | Decimal:
    """A number that prints as people write it."""
    return Fraction(1, 255) if value == 1 / 255 else Decimal(f"{value:.6g}")


class ImportSettings(Frozen):
    """How a model was imported. A bundle holds these where it would hold a run's settings."""

    backbone: str = IMPORTED
    preprocessing: Preprocessing
    #: The classes, in the order of the model's own outputs.
    output_classes: tuple[str, ...]
    #: Whether a temperature was fitted at import.
    calibrated: bool


def is_imported(manifest: Manifest) -> bool:
    """Whether the bundle's model was trained elsewhere."""
    return manifest.members[0].settings.backbone == IMPORTED
