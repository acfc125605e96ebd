"""Reading a folder of results. Nothing here scores, or changes a file."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from PIL import Image
from shapely.geometry import shape

from sentinode.arrays import Floats
from sentinode.causes import Cause, FileError
from sentinode.data.layouts.files import is_clutter
from sentinode.errors import InputError, local_path
from sentinode.formats.slide import (
    OUTLINES,
    OVERVIEW,
    SCAN,
    SHAPES,
    Grid,
    LesionRule,
    ScanSettings,
    SlideBatch,
    SlideResult,
    Spot,
    Summary,
)
from sentinode.slides.findings.lesions import Findings, interpret
from sentinode.slides.findings.spots import spot_outlines
from sentinode.slides.findings.window_scores import Scan, WindowMaps
from sentinode.slides.reading.content import is_at
from sentinode.slides.reading.slide import Slide
from sentinode.slides.results import migration

#: A file's inode, size and times.
Stamp = tuple[int, int, int, int]
#: For a file that may be there, in a folder that cannot be searched.
UNREADABLE_STAMP = (0, 0, 0, 0)


def waiting_folder(folder: Path, result_id: str | None) -> Path:
    """Where a result's files wait until its record is written."""
    return folder / f".new-{result_id}"


@dataclass(frozen=True)
class StoredSlide:
    """A slide's folder, and its record. All but `name` need `result.is_scanned`."""

    folder: Path
    result: SlideResult
    #: Whether the real record could not be read. What stands in for it is never written.
    is_stand_in: bool = False

    @classmethod
    def open(cls, folder: Path) -> "StoredSlide":
        """The slide whose results are in `folder`."""
        result = SlideResult.read(folder)
        if result.summary.slide != folder.name:
            # Someone renamed the folder.
            result = result.with_row(slide=folder.name)
        return cls(folder, result)

    @property
    def name(self) -> str:
        """The slide's name in the tables."""
        return self.result.summary.slide

    @property
    def grid(self) -> Grid:
        """Where its windows lie."""
        assert self.result.grid is not None
        return self.result.grid

    @property
    def settings(self) -> ScanSettings:
        """What it was scanned with."""
        assert self.result.settings is not None
        return self.result.settings

    def path(self, name: str) -> Path:
        """One of its files. A kill can leave it waiting, until the next scan moves it in."""
        waiting = waiting_folder(self.folder, self.result.result_id) / name
        return waiting if waiting.exists() else self.folder / name

    @cached_property
    def scan(self) -> Scan:
        """The windows' logits and quality, and the second look."""
        return Scan.read(self.path(SCAN))

    def maps(self) -> WindowMaps:
        """The scores and the unjudged tissue, on `grid`."""
        return self.scan.maps(self.grid, self.settings.positive)

    def findings_under(self, rule: LesionRule) -> Findings:
        """The lesions, spots and slide's probability that another rule gives, from the stored scores."""
        return interpret(self.scan.score_map(self.grid, self.settings.positive), rule)

    @cached_property
    def spots(self) -> tuple[Spot, ...]:
        """The ranked spots."""
        if self.result.quality_checked:
            return self.result.spots
        scores = self.scan.score_map(self.grid, self.settings.positive)
        return migration.spots(scores, self.result.lesions, self.outlines)

    def spot_outlines(self) -> list[shapely.Geometry]:
        """Each spot's shape at level 0, in the order of `spots`."""
        return spot_outlines(self.scan.score_map(self.grid, self.settings.positive), self.spots)

    @cached_property
    def outlines(self) -> list[shapely.Geometry]:
        """Each lesion's shape at level 0, in the order of `result.lesions`."""
        if not self.result.quality_checked:
            return migration.outlines(self.path(OUTLINES), self.result.lesions, self.grid)
        path = self.path(SHAPES)
        try:
            return [shape(geometry) for geometry in json.loads(path.read_bytes())]
        except (OSError, ValueError):
            raise InputError(f"{path} is missing or damaged. Scan the slide again.") from None

    def overview(self) -> tuple[Image.Image, Floats] | None:
        """A picture of all the tissue, and its [2,2] top left and bottom right at level 0, if one was stored."""
        if self.result.overview_level0 is None:
            return None
        try:
            with Image.open(self.path(OVERVIEW)) as image:
                return image.convert("RGB"), np.reshape(self.result.overview_level0, (2, 2))
        except OSError:
            return None

    def open_slide(self) -> Slide:
        """The slide's own pixels, at the spacing of the scan. Raises `InputError` if its file has moved or changed."""
        source = Path(self.result.summary.source)
        if self.result.content is None or not is_at(source, self.result.content):
            raise FileError("changed_since_scan")
        with suppress(InputError):
            slide = Slide(source)
            if np.allclose(slide.spacing_um, self.grid.spacing_um):
                return slide
            slide.close()
        return Slide(source, self.grid.spacing_um, force_spacing=True)


def read_slide(folder: Path) -> StoredSlide:
    """The slide whose results are in `folder`. One whose record is damaged is a refused slide."""
    try:
        return StoredSlide.open(folder)
    except (InputError, OSError) as error:
        row = Summary(slide=folder.name, status="refused", source="", cause=Cause.of("no_record", detail=error))
        return StoredSlide(folder, SlideResult(summary=row, file_name=folder.name), is_stand_in=True)


def may_be_slide(name: str) -> bool:
    """Whether something of this name in a folder of results could be a slide's folder."""
    is_utf8 = name.isascii() or name.encode(errors="ignore").decode() == name
    return is_utf8 and name not in ("", "lost+found") and not is_clutter(name) and os.sep not in name


def earlier_slides(out: str | Path) -> list[StoredSlide]:
    """The slides that have a row in the folder's own record, and no folder yet."""
    folder = Path(out)
    slides = []
    for row in read_batch(folder).earlier_rows:
        if not SlideResult.is_in(folder / row.slide):
            slides.append(StoredSlide(folder / row.slide, SlideResult(summary=row, file_name=Path(row.source).stem)))
    return slides


def stamp_of(path: str | Path) -> Stamp | None:
    """What changes when a file does. None if it is not there."""
    try:
        stat = os.stat(path)  # noqa: PTH116 - a Path for each of thousands of slides would double the time
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    except OSError:
        return UNREADABLE_STAMP
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def read_results(out: str | Path) -> list[StoredSlide]:
    """Every slide in a folder of results, in the order of `slides.csv`."""
    folder = Path(out)
    check_is_results(folder)
    slides = earlier_slides(folder)
    for path in folder.iterdir():
        if may_be_slide(path.name) and stamp_of(path / SlideResult.FILE) is not None:
            slides.append(read_slide(path))
    return sorted(slides, key=lambda slide: (slide.result.position, slide.name))


def check_is_results(folder: Path) -> None:
    """Raise unless `folder` has results, or is marked for them."""
    if not SlideBatch.is_in(local_path(folder)) and not any(folder.glob(f"*/{SlideResult.FILE}")):
        cause = f"it has no {SlideBatch.FILE}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a {SlideBatch.KIND}: {cause}.")


def read_batch(folder: Path) -> SlideBatch:
    """The folder's own record, or an empty one."""
    return SlideBatch.read(folder) if SlideBatch.is_in(folder) else SlideBatch()
