"""What a scan of slides leaves: a record in each slide's folder. And what `data extract` leaves."""

import hashlib
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from sentinode.arrays import Floats, Ints
from sentinode.causes import Cause
from sentinode.formats import slide_migration
from sentinode.formats.stored import Frozen, Record

#: The views of a folder of results. They are rebuilt from the slides' folders.
TABLE = "slides.csv"
STAGES = "stages.csv"
INDEX = "index.html"
#: Who opened which case.
ACCESS_LOG = "access.log"
#: What scoring stores.
SCAN = "scan.npz"
OVERVIEW = "overview.jpg"
#: What interpreting stores.
SHAPES = "outlines.json"
#: What people and other programs read.
WINDOWS = "windows.csv"
LESIONS = "lesions.csv"
SPOTS = "spots.csv"
OUTLINES = "lesions.geojson"
HEAT_MAP = "heatmap.png"
REPORT = "report.html"
GROUPS = "groups.csv"
#: Ends a row's `source` once a different slide has taken that path.
SUPERSEDED = " (since replaced)"

#: No scanner is outside this range. A TIFF's default of 72 dpi reads as 352.8 um.
MIN_SPACING_UM = 0.05
MAX_SPACING_UM = 50.0
#: The size classes of the TNM system, and the longest diameter of each.
CATEGORIES = {"isolated_cells": 0.2, "micrometastasis": 2.0, "macrometastasis": float("inf")}

Status = Literal["ok", "partial", "no_tissue", "refused", "pending", "unscored"]
Verdict = Literal["lesion", "suspicious", "clear", "incomplete"]
Fitted = Literal["model", "rule"]
#: The x and y of a polygon's corners, at level 0.
NodeOutline = tuple[tuple[int, int], ...]


def category_of(diameter_mm: float) -> str:
    """The size class of a lesion with this longest diameter."""
    return next(name for name, limit in CATEGORIES.items() if diameter_mm <= limit)


def size_text(diameter_mm: float | None) -> str:
    """A size, for people. It is never rounded into another class: 2.004 mm is a macrometastasis, and 2.00 is not."""
    if diameter_mm is None:
        return ""
    keeps_class = category_of(round(diameter_mm, 2)) == category_of(diameter_mm)
    return f"{diameter_mm:.2f} mm" if keeps_class else f"{diameter_mm:g} mm"


class ClearLimit(Frozen):
    """A calibrated `clear`: a slide with no lesion is clear if none of its spots reaches `limit`."""

    limit: float = Field(gt=0, le=1)
    #: With 95% confidence, at least this share of cases with tumour has no tumour slide that is clear.
    sensitivity: float = Field(gt=0, lt=1)
    #: How many cases with tumour it was set on, and the stride and the screen of their scans.
    cases: int
    stride: int
    screen_sha256: str | None = None


class LesionRule(Frozen):
    """How window scores become lesions and a slide's score."""

    threshold: float = Field(gt=0, lt=1)
    #: The standard deviation of the Gaussian over which probabilities are averaged, so that one window is no lesion.
    smoothing_um: float = Field(50.0, ge=0, le=500)
    #: The least connected area in which that mean must reach the threshold.
    min_area_mm2: float = Field(0.0, ge=0, le=100)
    #: Without it, a slide is clear if nothing on it scores over a half.
    clear: ClearLimit | None = None


class ScreenSettings(Frozen):
    """The small model that scans all the tissue first."""

    model_sha256: str
    model_spacing_um: float = Field(ge=MIN_SPACING_UM, le=MAX_SPACING_UM)
    positive: int
    stride: int


class ScanSettings(Frozen):
    """What a slide is scanned with."""

    model_sha256: str
    model_spacing_um: float = Field(ge=MIN_SPACING_UM, le=MAX_SPACING_UM)
    #: The number of the class that lesions are made of.
    positive: int
    stride: int = Field(ge=1, le=512)
    dense: bool
    #: As they were asked for. The record's `engine` has what `auto` came to.
    runtime: str
    precision: str
    rule: LesionRule
    screen: ScreenSettings | None = None

    @property
    def screen_sha256(self) -> str | None:
        """The screen's hash, if there is one."""
        return None if self.screen is None else self.screen.model_sha256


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

    def to_level0(self, cells: Floats | Ints) -> Floats:
        """[N,2] x and y, for [N,2] columns and rows. Whole numbers are windows' centres."""
        return np.asarray(cells * np.array(self.step_level0) + self.first_centre_level0)


class Lesion(Frozen):
    """A connected region of high scores, and where it peaks. Lesions are numbered from 1, longest first."""

    probability: float
    x_level0: int
    y_level0: int
    area_mm2: float
    diameter_mm: float

    @property
    def category(self) -> str:
        """Its size class."""
        return category_of(self.diameter_mm)


# A large folder of results has a million of these. As models, they would take three times the memory.
@dataclass(frozen=True, slots=True, config=ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True))
class Spot:
    """A place to look at. Spots are ranked from 1, most likely first."""

    x_level0: int
    y_level0: int
    probability: float
    #: A `low` spot scores under a half. It is listed only because the slide has few others.
    kind: Literal["lesion", "suspicious", "low"]
    #: The number of the lesion that it is the peak of.
    lesion: int | None = None
    #: Across the tissue around it that scores over a half, if any does.
    diameter_mm: float | None = None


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
    #: Tissue that could not be read or judged.
    missed_mm2: float | None = None
    #: Why the status is not `ok`. Its words follow the file's name.
    cause: Cause | None = None
    source: str
    model_sha256: str | None = None
    verdict: Verdict = "incomplete"
    cautions: tuple[Cause, ...] = ()
    #: In a slide's record, these two are a copy of what the ledger says.
    case: str | None = None
    node: str | None = None
    #: ISO 8601, with the offset from UTC.
    scanned_at: str | None = None

    @property
    def reason(self) -> str | None:
        """The cause, in words."""
        return None if self.cause is None else str(self.cause)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The cautions, in words."""
        return tuple(map(str, self.cautions))

    def unscored(self) -> "Summary":
        """The row of the same slide as an immunostain, of which the model has nothing to say."""
        kept = self.model_dump(include={"slide", "source", "case", "node", "scanned_at"})
        return Summary(**kept, status="unscored")

    def cells(self) -> dict[str, object]:
        """By the table's columns. It is the command's output, so its words name flags."""
        cells = vars(self).copy()
        cells["cause"] = None if self.cause is None else self.cause.for_command()
        cells["cautions"] = " ".join(caution.for_command() for caution in self.cautions)
        return dict(zip(COLUMNS, cells.values(), strict=True))


#: Of `slides.csv`.
COLUMNS = tuple({"cause": "reason", "cautions": "warnings"}.get(name, name) for name in Summary.model_fields)


class Content(Frozen):
    """Which slide this is, wherever its files lie."""

    #: Of its files' paths, sizes and times. While this stays the same, they need not be read again.
    stamp: str
    size_bytes: int | None = None
    modified_ns: int | None = None
    #: The XXH3-128 of each of its files, sorted. They are read when the slide's turn comes. On a PACS, they are
    #: of its levels' UIDs, so a label that comes or goes leaves it the same slide.
    hashes: tuple[str, ...] = ()
    #: For one file that ends in zeros, as a copy under way may: the length and the hash of what comes before them.
    before_zeros: tuple[int, str] | None = None
    #: OpenSlide's hash of the coarsest level, which is all that release 0.1.0 kept of the content.
    quickhash: str | None = None
    #: How many instances its series had, if it is on a PACS. Its stamp is then of its UID and this.
    instances: int | None = None

    @property
    def sha256(self) -> str | None:
        """One hash for the whole slide: that of its files' hashes."""
        return hashlib.sha256("".join(self.hashes).encode()).hexdigest() if self.hashes else None


class SlideResult(Record):
    """`slide.json`: the one record of a slide. A pending or refused slide has little but its summary."""

    FILE = "slide.json"
    KIND = "slide's result"

    format_version: int = 3
    summary: Summary
    #: What the slide's file calls it. The folder's name differs where that was taken.
    file_name: str
    #: Its row in `slides.csv`: slides are listed in the order in which they first came.
    position: int = 0
    content: Content | None = None

    #: Changes whenever the slide, the settings or the findings do. A review names the result that it judged by it.
    result_id: str | None = None
    settings: ScanSettings | None = None
    #: Which of those was fitted on this very slide, so that the result is no evidence of its accuracy.
    fitted: Fitted | None = None
    engine: dict[str, Any] = Field(default_factory=dict)
    grid: Grid | None = None
    level: int | None = None
    #: The left, top, right and bottom of `overview.jpg`.
    overview_level0: tuple[float, float, float, float] | None = None
    lesions: tuple[Lesion, ...] = ()
    spots: tuple[Spot, ...] = ()
    #: How many suspicious spots the slide has. `spots` lists the likeliest. None where they were not counted.
    spots_found: int | None = None
    #: The lymph nodes that the tissue seems to hold, the largest first. None where they were not looked for.
    nodes: tuple[NodeOutline, ...] | None = None
    #: Behind a screen, how many windows were judged by the `screen`, by the `model` and by `interpolation`.
    judged_by: dict[str, int] = Field(default_factory=dict)
    #: `missed_mm2` by cause: `blurred`, `unusual_colour`, `ink` or `unreadable`.
    missed_mm2: dict[str, float] = Field(default_factory=dict)
    #: False for release 0.1.0's results, which have no quality, second look, spots or overview.
    quality_checked: bool = True
    #: The SHA-256 of each file as Sentinode wrote it, or None where release 0.1.0 did.
    files: dict[str, str | None] = Field(default_factory=dict)

    @property
    def is_scanned(self) -> bool:
        """Whether it has a result, and so `result_id`, `settings` and `grid`."""
        return self.summary.status in ("ok", "partial", "no_tissue")

    @property
    def is_viewable(self) -> bool:
        """Whether its file could be opened, so that it has a `result_id` and a `grid`. An immunostain's has."""
        return self.grid is not None

    @property
    def is_lost(self) -> bool:
        """Whether it only stands in for a record that is missing or cannot be read."""
        return self.summary.cause is not None and self.summary.cause.code == "no_record"

    @property
    def is_superseded(self) -> bool:
        """Whether a different slide now lies where this one's file was."""
        return self.summary.source.endswith(SUPERSEDED)

    def with_row(self, **values: object) -> "SlideResult":
        """A copy with these values in its summary."""
        return self.model_copy(update={"summary": self.summary.model_copy(update=values)})

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        return slide_migration.result(content)


class SlideBatch(Record):
    """`slides.json`. It marks a folder of slide results, and claims the views in it."""

    FILE = "slides.json"
    KIND = "folder of slide results"

    format_version: int = 3
    #: The SHA-256s that each table may have, unless someone has edited it.
    tables: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    #: Release 0.2.0 kept here the slides that a table of cases listed, and that had not come.
    awaited: tuple[Summary, ...] = ()
    #: Slides that a migration found with no folder. The next scan gives them one.
    earlier_rows: tuple[Summary, ...] = ()

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        return slide_migration.batch(content)


class Extraction(Record):
    """`extraction.json`, beside the class folders that `data extract` writes."""

    FILE = "extraction.json"
    KIND = "folder of extracted patches"

    made_with: dict[str, Any]
    spacing_um: float
    slides: tuple[str, ...]
    #: The `Content.sha256` of each slide that gave patches, for the `fitted_on` of a bundle that learns from them.
    fingerprints: tuple[str, ...] = ()
