"""A slide's scores and findings in the files that other programs read."""

import json
from collections.abc import Sequence
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping

from sentinode.formats.slide import LESIONS, OUTLINES, SHAPES, SPOTS, WINDOWS, Grid, Lesion, Spot
from sentinode.logits import probabilities
from sentinode.slides.findings.lesions import Findings
from sentinode.slides.findings.window_scores import Judge, Scan
from sentinode.system.atomic import replacing, write_file
from sentinode.tables import write_table

#: Colours that H&E does not have.
COLOURS = {"isolated_cells": (0, 170, 255), "micrometastasis": (0, 200, 80), "macrometastasis": (255, 170, 0)}
_ROWS_AT_ONCE = 65536
_JUDGE_CELLS = np.array([f",{judge.name.lower()}" for judge in Judge])


def detections_file(name: str) -> str:
    """CAMELYON's file is called after its slide."""
    return f"{name}.csv"


def output_files(name: str) -> list[str]:
    """What `write_outputs` writes for a slide of this name."""
    return [WINDOWS, LESIONS, SPOTS, OUTLINES, SHAPES, detections_file(name)]


def write_outputs(folder: Path, name: str, scan: Scan, grid: Grid, positive: int, findings: Findings) -> None:
    """Write the windows; the spots, also as CAMELYON's detections; and the lesions, also as QuPath's GeoJSON."""
    _write_windows(folder / WINDOWS, scan, grid, positive)
    _write_spots(folder / SPOTS, findings.spots)
    numbered = list(enumerate(findings.lesions, 1))
    write_table(
        folder / LESIONS,
        ("lesion", "category", "probability", "x", "y", "area_mm2", "diameter_mm"),
        ((number, lesion.category, *lesion.model_dump().values()) for number, lesion in numbered),
    )
    outlines = [shapely.transform(outline, lambda points: points.round(3)) for outline in findings.outlines]
    shapes = ",".join(shapely.to_geojson(outline) for outline in outlines)
    write_file(folder / SHAPES, f"[{shapes}]\n")
    features = [_feature(number, lesion, outlines[number - 1], grid) for number, lesion in numbered]
    write_file(folder / OUTLINES, json.dumps({"type": "FeatureCollection", "features": features}) + "\n")
    detections = (f"{spot.probability!r},{spot.x_level0},{spot.y_level0}\n" for spot in findings.spots)
    write_file(folder / detections_file(name), "".join(detections))


def _write_windows(path: Path, scan: Scan, grid: Grid, positive: int) -> None:
    order = np.argsort(scan.cells)
    order = order[np.isfinite(scan.logits[order, positive])]
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(b"x,y,probability\n" if scan.judges is None else b"x,y,probability,judge\n")
        for start in range(0, len(order), _ROWS_AT_ONCE):
            part = order[start : start + _ROWS_AT_ONCE]
            rows, columns = np.divmod(scan.cells[part], grid.columns)
            x, y = grid.to_level0(np.column_stack([columns, rows])).round().astype(int).T
            chances = probabilities(scan.logits[part])[:, positive]
            judges = [""] * len(part) if scan.judges is None else _JUDGE_CELLS[scan.judges[part]].tolist()
            windows = zip(x.tolist(), y.tolist(), chances.tolist(), judges, strict=True)
            file.write("".join(f"{x},{y},{chance!r}{judge}\n" for x, y, chance, judge in windows).encode())


def _write_spots(path: Path, spots: Sequence[Spot]) -> None:
    rows = ((rank, *astuple(spot)) for rank, spot in enumerate(spots, 1))
    columns = [field.name for field in fields(Spot)]
    write_table(path, ("rank", *columns), rows)


def _feature(number: int, lesion: Lesion, outline: shapely.Geometry, grid: Grid) -> dict[str, Any]:
    # QuPath crops a slide to its bounds, and counts from their corner.
    x, y, _, _ = grid.bounds_level0
    shifted = shapely.transform(outline, lambda points: (points - (x, y)).round(3))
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
