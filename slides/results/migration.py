"""What a result of format version 1 did not store, made from what it did.

It completes `formats/slide_migration.py`, which reads no file.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import shapely
from shapely.affinity import translate
from shapely.geometry import shape

from sentinode.formats.slide import Grid, Lesion, Spot
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.regions import Regions
from sentinode.slides.findings.spots import ranked_spots


def spots(scores: ScoreMap, lesions: Sequence[Lesion], outlines: Sequence[shapely.Geometry]) -> tuple[Spot, ...]:
    """Its own lesions, and the other spots that today's rule finds in its scores."""
    regions = Regions(scores)
    peaks = regions.peaks()
    points = shapely.points(regions.centres_level0(peaks))
    within, _ = shapely.STRtree(outlines).query(points, predicate="intersects")
    ranked, _ = ranked_spots(regions, lesions, peaks[within].tolist())
    return ranked


def outlines(for_qupath: Path, lesions: Sequence[Lesion], grid: Grid) -> list[shapely.Geometry]:
    """It kept outlines only in the file that users edit. A lesion that is no longer there gets a disc."""
    by_name = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        for feature in json.loads(for_qupath.read_bytes())["features"]:
            by_name[feature["properties"].get("name")] = shape(feature["geometry"])
    bounds_x, bounds_y, _, _ = grid.bounds_level0
    shapes = []
    for number, lesion in enumerate(lesions, 1):
        outline = by_name.get(f"Lesion {number}")
        if outline is not None:
            shapes.append(translate(outline, bounds_x, bounds_y))
        else:
            radius_um = 1000 * lesion.diameter_mm / 2
            radius_level0 = radius_um / max(grid.spacing_um)
            shapes.append(shapely.Point(lesion.x_level0, lesion.y_level0).buffer(radius_level0))
    return shapes
