"""The places that a reviewer is asked to look at: each lesion's peak, suspicious spots, and a few low ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from sentinode.formats.slide import Lesion, Spot
from sentinode.slides.findings.heat_map import ScoreMap
from sentinode.slides.findings.outlines import diameter_mm
from sentinode.slides.findings.regions import Regions

#: Beside its lesions, a slide lists at most this many suspicious spots.
MAX_SUSPICIOUS_SPOTS = 100
#: Low spots are added until a slide has this many spots of any kind.
MIN_SPOTS = 5
# Regions that peak this close to a higher one are seen with it, in one field of a 40x lens.
_ONE_FIELD_UM = 250


def ranked_spots(regions: Regions, lesions: Sequence[Lesion], lesion_peaks: list[int]) -> tuple[tuple[Spot, ...], int]:
    """The spots to list, most likely first, and how many suspicious ones there are in all."""
    spots = [
        Spot(kind="lesion", lesion=number, **lesion.model_dump(exclude={"area_mm2"}))
        for number, lesion in enumerate(lesions, 1)
    ]
    groups = _neighbouring_peaks(regions, lesion_peaks)
    for peaks in groups[:MAX_SUSPICIOUS_SPOTS]:
        # Separate foci are never added up.
        size = max(diameter_mm(regions.outline_around(peak), regions.grid) for peak in peaks)
        spots.append(Spot(**regions.describe(peaks[0]), kind="suspicious", diameter_mm=size))
    for peak in regions.low_peaks(MIN_SPOTS - len(spots), lesion_peaks):
        spots.append(Spot(**regions.describe(peak), kind="low"))
    return tuple(sorted(spots, key=lambda spot: -spot.probability)), len(groups)


def under_limit(spots: Sequence[Spot], found: int, limit: float) -> tuple[tuple[Spot, ...], int]:
    """What `ranked_spots` gave, where `clear` is calibrated.

    The limit's bound is for whole slides, so it never hides a spot on a slide that is not clear.
    """
    if all(spot.kind != "lesion" and spot.probability < limit for spot in spots):
        return tuple(replace(spot, kind="low") for spot in spots[:MIN_SPOTS]), 0
    raised = [spot for spot in spots if spot.kind == "low" and spot.probability >= limit]
    return tuple(replace(spot, kind="suspicious") if spot in raised else spot for spot in spots), found + len(raised)


def spot_outlines(scores: ScoreMap, spots: Sequence[Spot]) -> list[shapely.Geometry]:
    """Each spot's shape at level 0: all the regions that it stands for or, with none, its own cell."""
    regions = Regions(scores)
    grid = scores.grid
    cells = []
    for spot in spots:
        steps = np.subtract((spot.x_level0, spot.y_level0), grid.first_centre_level0) / grid.step_level0
        column, row = steps.round().astype(int).tolist()
        cells.append(row * grid.columns + column)
    lesion_peaks = [cell for cell, spot in zip(cells, spots, strict=True) if spot.kind == "lesion"]
    groups = {peaks[0]: peaks for peaks in _neighbouring_peaks(regions, lesion_peaks)}
    return [shapely.union_all([regions.outline_around(peak) for peak in groups.get(cell, [cell])]) for cell in cells]


def _neighbouring_peaks(regions: Regions, lesion_peaks: list[int]) -> list[list[int]]:
    """The peaks of the regions that are no lesion, in groups around the highest. The highest come first."""
    peaks = np.setdiff1d(regions.peaks(), lesion_peaks)
    peaks = peaks[np.argsort(-regions.smooth.flat[peaks], kind="stable")]
    points_um = shapely.points(regions.centres_level0(peaks) * regions.grid.spacing_um)
    tree = shapely.STRtree(points_um)
    is_taken = np.zeros(len(peaks), bool)
    groups = []
    for number, point in enumerate(points_um):
        if not is_taken[number]:
            near = np.sort(tree.query(point, predicate="dwithin", distance=_ONE_FIELD_UM))
            groups.append(peaks[near[~is_taken[near]]].tolist())
            is_taken[near] = True
    return groups
