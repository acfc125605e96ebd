"""What a scan of slides leaves: a record for each slide and one for the batch. And what `data extract` leaves."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from sentinode.arrays import Floats, Ints
from sentinode.formats.stored import Frozen, Record

TABLE, INDEX = "slides.csv", "index.html"
SCAN, WINDOWS, LESIONS, OUTLINES = "scan.npz", "windows.csv", "lesions.csv", "lesions.geojson"
HEAT_MAP, REPORT = "heatmap.png", "report.html"
GROUPS = "groups.csv"

#: No scanner is outside this range. A TIFF's default of 72 dpi reads as 352.8 um.
MIN_SPACING_UM, MAX_SPACING_UM = 0.05, 50.0
#: The size classes of the TNM system, and the longest diameter of each.
CATEGORIES = {"isolated_cells": 0.2, "micrometastasis": 2.0, "macrometastasis": float("inf")}

Status = Literal["ok", "partial", "no_tissue", "refused", "pending"]


class LesionRule(Frozen):
    """How window scores become lesions and a slide's score."""

    threshold: float = Field(gt=0, lt=1)
    #: The standard deviation of the Gaussian that smooths the log-odds.
    smoothing_um: float = Field(30.0, ge=0, le=500)
    #: The least connected area that must reach the threshold. One deceptive patch, of 0.009 mm2, is too little.
    min_area_mm2: float = Field(0.015, ge=0, le=100)


class ScanSettings(Frozen):
    """What all the slides of a batch are scanned with."""

    model_sha256: str
    model_spacing_um: float = Field(ge=MIN_SPACING_UM, le=MAX_SPACING_UM)
    #: The number of the class that lesions are made of.
    positive: int
    stride: int = Field(ge=1, le=512)
    dense: bool
    #: As they were asked for. Each slide's record has what `auto` came to.
    runtime: str
    precision: str
    rule: LesionRule


class Grid(Frozen):
    """Where a slide's windows lie. Each stands for the cell around its centre. Pairs are x, then y."""

    rows: int
    columns: int
    first_centre_level0: tuple[float, float]
    step_level0: tuple[float, float]
    #: Of level 0.
    spacing_um: tuple[float, float]
    #: The x, y, width and height of the scanned part of the slide. QuPath counts from its corner.
    bounds_level0: tuple[int, int, int, int]

    @property
    def cell_um(self) -> Floats:
        """A cell's width and height."""
        return np.asarray(np.multiply(self.step_level0, self.spacing_um))

    @property
    def cell_mm2(self) -> float:
        """A cell's area."""
        return float(self.cell_um.prod()) / 1e6

    def to_level0(self, places: Floats | Ints) -> Floats:
        """[N,2] x and y, for [N,2] columns and rows. Whole numbers are windows' centres."""
        return np.asarray(places * np.array(self.step_level0) + self.first_centre_level0)


class Lesion(Frozen):
    """A connected region of high scores, and where it peaks."""

    probability: float
    x_level0: int
    y_level0: int
    area_mm2: float
    diameter_mm: float

    @property
    def category(self) -> str:
        """Its size class."""
        return next(name for name, limit in CATEGORIES.items() if self.diameter_mm <= limit)


class Summary(Frozen):
    """A row of `slides.csv`."""

    slide: str
    status: Status
    probability: float | None = None
    #: The size class of the largest lesion, or `none`.
    category: str | None = None
    lesions: int | None = None
    largest_mm: float | None = None
    windows: int | None = None
    scanned_mm2: float | None = None
    missed_mm2: float | None = None
    #: Why the status is not `ok`, as the rest of a sentence about the file.
    reason: str | None = None
    source: str


class SlideResult(Record):
    """`slide.json`. It claims its folder as `pending` before any result is written."""

    FILE = "slide.json"
    KIND = "slide's result"

    #: The settings, and which file this was.
    made_with: dict[str, Any]
    engine: dict[str, Any]
    grid: Grid
    level: int
    summary: Summary
    lesions: tuple[Lesion, ...] = ()
    warnings: tuple[str, ...] = ()


class SlideBatch(Record):
    """`slides.json`."""

    FILE = "slides.json"
    KIND = "folder of slide results"

    made_with: ScanSettings
    slides: tuple[Summary, ...]


class Extraction(Record):
    """`extraction.json`, beside the class folders that `data extract` writes."""

    FILE = "extraction.json"
    KIND = "folder of extracted patches"

    made_with: dict[str, Any]
    spacing_um: float
    slides: tuple[str, ...]
