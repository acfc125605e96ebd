"""What scoring stores of a slide: each window's logits and quality, and the second look."""

import zipfile
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter
from scipy.special import expit

from sentinode.arrays import Floats, Ints, Mask
from sentinode.causes import Cause
from sentinode.errors import InputError
from sentinode.formats import slide_migration
from sentinode.formats.slide import Grid
from sentinode.logits import log_odds
from sentinode.quality.judging import Quality
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.system.atomic import write_arrays

#: A window's quality where the file gave no pixels, or it has not been scored yet.
UNREADABLE = 5
#: A window that passed as sharp, but overlaps an area that is out of focus. It counts as blurred.
BESIDE_BLUR = 6
#: Tissue that was not judged, by its cause.
UNJUDGED = {
    int(Quality.BLURRED): "blurred",
    int(Quality.UNUSUAL_COLOUR): "unusual_colour",
    int(Quality.INK): "ink",
    UNREADABLE: "unreadable",
}
_CAUSES = TypeAdapter(tuple[Cause, ...], config=ConfigDict(defer_build=True))


class Judge(IntEnum):
    """Behind a screen, whose word a window's score is."""

    SCREEN = 0
    MODEL = 1
    #: It was estimated from the model's scores of the windows around it.
    INTERPOLATION = 2


class WindowMaps(NamedTuple):
    """A slide's windows, each as [rows,columns]."""

    #: float32, with NaN where there is no judged score.
    probability: Floats
    #: uint8: a key of `UNJUDGED`, or 0.
    unjudged: NDArray[np.uint8]


class SecondLook(NamedTuple):
    """Scores that take the place of the scan's, on the grid that lesions are measured on."""

    grid: Grid
    #: [M] indices into that flattened grid.
    cells: Ints
    #: float32 [M] log-odds, with NaN where the window turned out not to be fit to judge.
    odds: Floats


@dataclass(frozen=True)
class Scan:
    """The windows on tissue."""

    #: [N] indices into the flattened grid, region by region.
    cells: Ints
    #: float32 [N,classes], with NaN where the window has no score.
    logits: Floats
    #: uint8 [N]: a `Quality`, `UNREADABLE` or `BESIDE_BLUR`.
    quality: NDArray[np.uint8]
    #: The slide, settings and engine as text. A stopped scan is continued only under the same key.
    key: str
    second_look: SecondLook | None = None
    #: What scoring noticed about the slide as a whole.
    warnings: tuple[Cause, ...] = ()
    #: uint8 [N]: a `Judge`. None if there was no screen.
    judges: NDArray[np.uint8] | None = None

    @classmethod
    def read(cls, path: Path) -> "Scan":
        """The scan in a `scan.npz`."""
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                arrays = slide_migration.scan(dict(archive))
            second_look = None
            if "look_grid" in arrays:
                grid = Grid.model_validate_json(str(arrays["look_grid"]))
                second_look = SecondLook(grid, arrays["look_cells"], arrays["look_odds"])
            warnings = _CAUSES.validate_json(str(arrays["cautions"]))
            key, judges = str(arrays["key"]), arrays.get("judges")
            return cls(arrays["cells"], arrays["logits"], arrays["quality"], key, second_look, warnings, judges)
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError, KeyError):
            raise InputError(f"{path} is missing or damaged. Scan the slide again.") from None

    def write(self, path: Path) -> None:
        """Store the scan."""
        arrays: dict[str, Any] = {"cells": self.cells, "logits": self.logits, "quality": self.quality}
        if self.second_look is not None:
            grid, cells, odds = self.second_look
            arrays |= {"look_grid": grid.model_dump_json(), "look_cells": cells, "look_odds": odds}
        if self.judges is not None:
            arrays["judges"] = self.judges
        write_arrays(path, key=self.key, cautions=_CAUSES.dump_json(self.warnings).decode(), **arrays)

    @property
    def unread(self) -> Mask:
        """[N]: the windows that have no score."""
        return np.asarray(self.quality == UNREADABLE)

    @property
    def judged(self) -> Mask:
        """[N]: the windows of tissue whose scores count."""
        return np.asarray(self.quality == Quality.OK)

    @property
    def judged_by(self) -> dict[str, int]:
        """How many of the judged windows each `Judge` has, by name. It is empty if there was no screen."""
        if self.judges is None:
            return {}
        return {judge.name.lower(): int(np.sum(self.judges[self.judged] == judge)) for judge in Judge}

    @property
    def causes(self) -> NDArray[np.uint8]:
        """uint8 [N]: why each window's tissue was not judged, as a key of `UNJUDGED`, or 0."""
        causes = self.quality.copy()
        causes[self.quality == Quality.BACKGROUND] = 0
        causes[self.quality == BESIDE_BLUR] = Quality.BLURRED
        return causes

    def unjudged_map(self, grid: Grid) -> NDArray[np.uint8]:
        """uint8 [rows,columns]: a key of `UNJUDGED`, or 0."""
        causes = np.zeros(grid.rows * grid.columns, np.uint8)
        causes[self.cells] = self.causes
        return causes.reshape(grid.rows, grid.columns)

    def first_look(self, grid: Grid, positive: int) -> ScoreMap:
        """The judged windows' own log-odds."""
        odds = np.full(grid.rows * grid.columns, np.nan, np.float32)
        judged = self.judged
        odds[self.cells[judged]] = log_odds(self.logits[judged], positive)
        return ScoreMap(grid, odds.reshape(grid.rows, grid.columns))

    def score_map(self, grid: Grid, positive: int) -> ScoreMap:
        """The log-odds that lesions and spots are found in: the second look's where it has any, or else the first's."""
        scores = self.first_look(grid, positive)
        if self.second_look is not None:
            scores = scores.resampled(self.second_look.grid)
            np.put(scores.odds, self.second_look.cells, self.second_look.odds)
        return scores

    def maps(self, grid: Grid, positive: int) -> WindowMaps:
        """The scores and the unjudged tissue, for drawing."""
        return WindowMaps(expit(self.first_look(grid, positive).odds), self.unjudged_map(grid))
