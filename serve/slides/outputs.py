"""A slide's scores and lesions in the files that other programs read."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import shapely
from shapely.geometry import mapping

from sentinode.atomic import write_file
from sentinode.errors import InputError
from sentinode.formats.slide import CATEGORIES, HEAT_MAP, LESIONS, OUTLINES, REPORT, WINDOWS, Grid, Lesion
from sentinode.formats.stored import Record
from sentinode.scores import probabilities
from sentinode.serve.slides.lesions import Outlined
from sentinode.serve.slides.scan import Scan
from sentinode.tables import write_table

#: Colours that H&E does not have.
COLOURS = dict(zip(CATEGORIES, ((0, 170, 255), (0, 200, 80), (255, 170, 0)), strict=True))
_ROWS_AT_ONCE = 65536

R = TypeVar("R", bound=Record)


def own_record(kind: type[R], folder: Path, names: Sequence[str]) -> R | None:
    """The record in `folder`. It is written first, so without it these files are the user's, and are never replaced."""
    try:
        return kind.read(folder)
    except InputError:
        for path in (folder / name for name in (kind.FILE, *names)):
            if path.exists():
                raise InputError(
                    f"{path} is in the way, and is no result that Sentinode knows. Move it, or change --out."
                ) from None
        return None


def result_files(folder: Path) -> list[Path]:
    """All that a finished slide has, apart from its record and its scan. The first is CAMELYON's file."""
    return [folder / name for name in (f"{folder.name}.csv", WINDOWS, LESIONS, OUTLINES, HEAT_MAP, REPORT)]


def write_outputs(folder: Path, scan: Scan, grid: Grid, positive: int, found: Sequence[Outlined]) -> None:
    """Write the windows, and the lesions as a table, as QuPath's GeoJSON and as CAMELYON's detections."""
    write_table(folder / WINDOWS, ("x", "y", "probability"), _window_rows(scan, grid, positive))
    lesions = [each.lesion for each in found]
    write_table(
        folder / LESIONS,
        ("lesion", "category", "probability", "x", "y", "area_mm2", "diameter_mm"),
        ((number, lesion.category, *lesion.model_dump().values()) for number, lesion in enumerate(lesions, 1)),
    )
    features = [_feature(number, *each, grid) for number, each in enumerate(found, 1)]
    write_file(folder / OUTLINES, json.dumps({"type": "FeatureCollection", "features": features}) + "\n")
    detections = (f"{lesion.probability!r},{lesion.x_level0},{lesion.y_level0}\n" for lesion in lesions)
    write_file(result_files(folder)[0], "".join(detections))


def _window_rows(scan: Scan, grid: Grid, positive: int) -> Iterator[tuple[int, int, float]]:
    order = np.argsort(scan.cells)
    order = order[~scan.missed[order]]
    for start in range(0, len(order), _ROWS_AT_ONCE):
        part = order[start : start + _ROWS_AT_ONCE]
        rows, columns = np.divmod(scan.cells[part], grid.columns)
        x, y = grid.to_level0(np.column_stack([columns, rows])).round().astype(int).T
        yield from zip(x.tolist(), y.tolist(), probabilities(scan.logits[part])[:, positive].tolist(), strict=True)


def _feature(number: int, lesion: Lesion, outline: shapely.Geometry, grid: Grid) -> dict[str, Any]:
    # QuPath crops a slide to its bounds, and counts from their corner.
    shifted = shapely.transform(outline, lambda points: (points - grid.bounds_level0[:2]).round(2))
    return {
        "type": "Feature",
        "geometry": mapping(shifted),
        "properties": {
            "objectType": "annotation",
            "name": f"Lesion {number}",
            "classification": {
                "name": lesion.category.replace("_", " ").capitalize(),
                "color": COLOURS[lesion.category],
            },
            "measurements": lesion.model_dump(exclude={"x_level0", "y_level0"}),
        },
    }
