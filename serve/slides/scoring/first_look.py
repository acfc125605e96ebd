"""Scoring a slide's windows region by region, with the work so far saved, so that a killed scan can continue."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sentinode.arrays import Floats, Ints, Mask, Pixels
from sentinode.causes import Cause
from sentinode.errors import InputError
from sentinode.formats.slide import Grid
from sentinode.images import PatchShape
from sentinode.progress import Pace
from sentinode.quality.judging import ColourDrift, Quality, describe
from sentinode.serve.slides.scoring.inference import WindowScorer
from sentinode.serve.slides.scoring.window_quality import judge_windows, settle_stain
from sentinode.slides.findings.window_scores import BESIDE_BLUR, UNREADABLE, Scan
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box
from sentinode.slides.reading.zeros import windows_on_zeros
from sentinode.system.ordered import in_order

_COLOUR_SAMPLES = 64


def scan_windows(
    scorer: WindowScorer, plane: Plane, wanted: Mask, key: str, earlier: Sequence[Path], name: str
) -> Scan:
    """Score the `wanted` [rows,columns] windows, going on from the first `earlier` scan that has the same `key`.

    Until it ends, the work so far is kept in the first of those files. Each thread reads a region and then
    scores it, so one's reading overlaps another's compute.
    """
    progress = scorer.predictor.progress
    cells, edges = _by_region(wanted, scorer.span)
    unfinished_file = earlier[0]
    scan = resumed(earlier, cells, key) or unscored(cells, scorer, key)
    # What could not be read before is tried again: the fault may have been the network's.
    unread = scan.unread
    regions = [slice(start, end) for start, end in pairwise(edges.tolist()) if unread[start:end].any()]
    done = len(cells) - sum(region.stop - region.start for region in regions)
    if done:
        progress.note(f"{name}: {done:,} of {len(cells):,} windows are already scored.")

    def score(region: slice) -> tuple[Floats, NDArray[np.uint8]]:
        rows, columns = np.divmod(cells[region], wanted.shape[1])
        return score_windows(scorer, plane, rows * scorer.stride, columns * scorer.stride)

    saving = Pace()
    try:
        for region, (logits, quality) in zip(regions, in_order(score, regions, scorer.threads), strict=True):
            scan.logits[region] = logits
            scan.quality[region] = quality
            saving.now_and_then(partial(scan.write, unfinished_file))
            done += len(logits)
            progress.update(f"Scanning {name}", done, len(cells))
    except (KeyboardInterrupt, SystemExit):
        scan.write(unfinished_file)
        raise
    settle_stain(scan.quality)
    mark_beside_blur(scan, wanted.shape, scorer)
    return scan


def mark_beside_blur(scan: Scan, grid_shape: tuple[int, ...], scorer: WindowScorer) -> None:
    """Change the quality of the windows that are `beside_blur`."""
    if (scan.quality == Quality.BLURRED).any():
        quality = np.full(grid_shape, Quality.BACKGROUND, np.uint8)
        quality.flat[scan.cells] = scan.quality
        scan.quality[beside_blur(quality, scorer).flat[scan.cells]] = BESIDE_BLUR


def beside_blur(quality: NDArray[np.uint8], scorer: WindowScorer) -> Mask:
    """[rows,columns]: the windows that passed, but overlap an area that is out of focus.

    Half sharp and half blurred, they can score as tumour, and would ring the area with a lesion.
    """
    reach = (max(scorer.shape.height, scorer.shape.width) - 1) // scorer.stride
    # A few blurred windows on their own are not an area.
    areas = ndimage.binary_opening(quality == Quality.BLURRED, np.ones((3, 3)))
    return np.asarray(ndimage.maximum_filter(areas, 2 * reach + 1) & (quality == Quality.OK))


class ReadWindows(NamedTuple):
    """The part of a plane that N neighbouring windows cover."""

    pixels: Pixels
    #: [N] each: the windows' corners in `pixels`, and whether any of their pixels could not be read.
    tops: Ints
    lefts: Ints
    unreadable: Mask


def read_windows(plane: Plane, tops: Ints, lefts: Ints, shape: PatchShape) -> ReadWindows:
    """Read neighbouring windows, by their corners on the plane."""
    height, width, _ = shape
    top, left = int(tops.min()), int(lefts.min())
    tops = tops - top
    lefts = lefts - left
    pixels, holes = plane.read(Box(left, top, int(lefts.max()) + width, int(tops.max()) + height))
    unreadable = np.zeros(len(tops), bool)
    if plane.is_uncompressed:
        unreadable = windows_on_zeros(pixels, tops, lefts, shape)
    for hole in holes:
        overlaps_in_x = (lefts < hole.x + hole.width) & (lefts + width > hole.x)
        overlaps_in_y = (tops < hole.y + hole.height) & (tops + height > hole.y)
        unreadable |= overlaps_in_x & overlaps_in_y
    return ReadWindows(pixels, tops, lefts, unreadable)


def score_windows(scorer: WindowScorer, plane: Plane, tops: Ints, lefts: Ints) -> tuple[Floats, NDArray[np.uint8]]:
    """[N,classes] logits and [N] qualities of neighbouring windows, by their corners on the plane."""
    pixels, tops, lefts, unreadable = read_windows(plane, tops, lefts, scorer.shape)
    logits = scorer.logits(pixels, tops, lefts)
    quality = judge_windows(pixels, tops, lefts, scorer.shape, scorer.predictor.manifest.quality)
    logits[unreadable] = np.nan
    quality[unreadable] = UNREADABLE
    return logits, quality


def colour_warning(scorer: WindowScorer, plane: Plane, scan: Scan, grid: Grid) -> Cause | None:
    """A warning, if a sample of windows from all over the tissue is far from the training data's colour."""
    cells = scan.cells[~np.isin(scan.quality, (Quality.BACKGROUND, UNREADABLE))]
    if not len(cells):
        return None
    height, width, _ = scorer.shape

    def read(cell: int) -> NDArray[np.uint8]:
        row, column = divmod(cell, grid.columns)
        pixels, _ = plane.read(Box(column * scorer.stride, row * scorer.stride, width, height))
        return pixels

    sample = cells[:: max(1, len(cells) // _COLOUR_SAMPLES)].tolist()
    drift = ColourDrift(scorer.predictor.manifest.quality)
    drift.add(describe(np.stack(list(in_order(read, sample, scorer.threads)))))
    return drift.warning()


def resumed(paths: Sequence[Path], cells: Ints, key: str) -> Scan | None:
    """The scores in the first of these files that has the same windows and key."""
    for path in paths:
        with suppress(InputError):
            stored = Scan.read(path)
            if stored.key == key and np.array_equal(stored.cells, cells):
                return Scan(cells, stored.logits, stored.quality, key)
    return None


def unscored(cells: Ints, scorer: WindowScorer, key: str) -> Scan:
    """A scan that has not begun."""
    classes = len(scorer.predictor.manifest.data.classes)
    logits = np.full((len(cells), classes), np.nan, np.float32)
    return Scan(cells, logits, np.full(len(cells), UNREADABLE, np.uint8), key)


def _by_region(wanted: Mask, span: int) -> tuple[Ints, Ints]:
    """The wanted cells, sorted into square regions of `span` windows a side, and the regions' edges among them."""
    bands = [np.empty(0, np.int32)]
    region_sizes = [0]
    for top in range(0, len(wanted), span):
        rows, columns = np.nonzero(wanted[top : top + span])
        cells = (top + rows) * wanted.shape[1] + columns
        region_numbers = columns // span
        bands.append(cells[np.argsort(region_numbers, kind="stable")].astype(np.int32))
        _, counts = np.unique(region_numbers, return_counts=True)
        region_sizes += counts.tolist()
    return np.concatenate(bands), np.cumsum(region_sizes)
