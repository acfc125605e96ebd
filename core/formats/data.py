"""What runs and bundles remember about their data."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from sentinode.errors import InputError
from sentinode.formats.stored import Frozen
from sentinode.images import PatchShape
from sentinode.wording import shown_classes

#: Training zooms by this much.
SPACING_TOLERANCE = 0.1


class DataOptions(Frozen):
    """What a user may say about a data set."""

    positive: str | None = None
    spacing_um: float | None = Field(None, ge=0.05, le=50)
    valid_fraction: float = Field(0.2, gt=0, lt=1)
    #: Pool the official splits and split again, in these shares of train, valid and test.
    resplit: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class DataFacts(Frozen):
    """A data set and its split, with no paths, so that a bundle may carry it."""

    layout: str
    classes: tuple[str, ...] = Field(min_length=2)
    positive: Literal[0, 1] | None
    height: PositiveInt
    width: PositiveInt
    grey: bool
    spacing_um: float | None
    synthetic: bool
    options: DataOptions
    split_by: Literal["official", "slide", "patch"]
    train_patches: int
    valid_patches: int
    fingerprint: str
    #: Of the training split as it came, before any validation patches were taken from it.
    given_train_fingerprint: str

    @property
    def shape(self) -> PatchShape:
        """The shape of the patches."""
        return PatchShape(self.height, self.width, self.grey)

    @property
    def shown_classes(self) -> tuple[str, ...]:
        """The names to show for `classes`, in their order: `normal` and `tumour` for PCam's `0` and `1`."""
        return shown_classes(self.classes, self.positive, self.layout)

    @property
    def probability_columns(self) -> dict[str, int]:
        """The columns of a table of scores, each with its class: the positive one or, where there is none, all."""
        if self.positive is None:
            return {f"probability_{name}": number for number, name in enumerate(self.classes)}
        return {"probability": self.positive}

    def check_spacing(self, spacing_um: float | None, data: Path) -> None:
        """Raise if `data`, whose patches have this spacing, is known to be of another magnification."""
        if spacing_um and self.spacing_um and abs(spacing_um / self.spacing_um - 1) > SPACING_TOLERANCE:
            raise InputError(
                f"{data} has patches at {spacing_um:g} µm per pixel, and the model takes {self.spacing_um:g}. "
                "Extract them again at the model's spacing."
            )


class DataRecord(Frozen):
    """The facts, and where the data was."""

    path: str
    groups: str | None
    facts: DataFacts
