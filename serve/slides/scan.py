"""Scoring a slide's windows region by region, in a way that a kill only pauses."""

import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from sentinode.arrays import Floats, Ints, Mask
from sentinode.atomic import write_arrays
from sentinode.errors import InputError
from sentinode.formats.slide import SCAN, Grid
from sentinode.ordered import in_order
from sentinode.progress import Progress
from sentinode.scores import log_odds
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box
from sentinode.serve.slides.windows import WindowScorer

_SAVE_EVERY_S = 1.0
_MAX_SAVING_SHARE = 0.02


@dataclass(frozen=True)
class Scan:
    """The windows on tissue, and their logits."""

    #: [N] places in the flattened grid, region by region.
    cells: Ints
    #: float32 [N,classes]. NaN where the window could not be read, or its turn has not come.
    logits: Floats
    #: Says what was scanned, and with what.
    key: str

    @classmethod
    def read(cls, folder: Path) -> "Scan":
        """The scan that is stored in a slide's folder."""
        try:
            with (folder / SCAN).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                return cls(arrays["cells"], arrays["logits"], str(arrays["key"]))
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError, KeyError):
            raise InputError(f"{folder / SCAN} is missing or damaged. Scan the slide again.") from None

    def write(self, folder: Path) -> None:
        """Store the scan in a slide's folder."""
        write_arrays(folder / SCAN, cells=self.cells, logits=self.logits, key=self.key)

    @property
    def missed(self) -> Mask:
        """[N]: the windows that have no score."""
        return np.isnan(self.logits[:, 0])

    def log_odds_map(self, grid: Grid, positive: int) -> Floats:
        """float32 [rows,columns], with NaN where there is no score."""
        odds, scored = np.full(grid.rows * grid.columns, np.nan, np.float32), ~self.missed
        odds[self.cells[scored]] = log_odds(self.logits[scored], positive)
        return odds.reshape(grid.rows, grid.columns)


def scan_windows(
    scorer: WindowScorer, plane: Plane, wanted: Mask, folder: Path, key: str, threads: int, progress: Progress
) -> Scan:
    """Score the `wanted` [rows,columns] windows, going on from what `folder` has under the same `key`.

    Each thread reads a region and then scores it, so one's reading overlaps another's compute.
    """
    cells, starts = _by_region(wanted, scorer.span)
    scan = Scan(cells, np.full((len(cells), len(scorer.predictor.manifest.data.classes)), np.nan, np.float32), key)
    with suppress(InputError):
        if (stored := Scan.read(folder)).key == key and np.array_equal(stored.cells, cells):
            scan = stored
    # What could not be read before is tried again: the fault may have been the network's.
    missed = scan.missed
    regions = [slice(start, end) for start, end in pairwise(starts.tolist()) if missed[start:end].any()]
    if done := len(cells) - sum(region.stop - region.start for region in regions):
        progress.note(f"{folder.name}: {done:,} of {len(cells):,} windows are already scored.")

    def score(region: slice) -> tuple[slice, Floats]:
        return region, _score_region(scorer, plane, *np.divmod(cells[region], wanted.shape[1]))

    due = time.monotonic() + _SAVE_EVERY_S
    try:
        for region, logits in in_order(score, regions, threads):
            scan.logits[region] = logits
            if (now := time.monotonic()) >= due:
                scan.write(folder)
                due = now + max(_SAVE_EVERY_S, (time.monotonic() - now) / _MAX_SAVING_SHARE)
            progress.update(f"Scanning {folder.name}", done := done + len(logits), len(cells))
    finally:
        scan.write(folder)
    return scan


def _by_region(wanted: Mask, span: int) -> tuple[Ints, Ints]:
    """The wanted cells, region by region; and where each region starts among them, then their count."""
    bands, sizes = [np.empty(0, np.int32)], [0]
    for top in range(0, len(wanted), span):
        rows, columns = np.nonzero(wanted[top : top + span])
        order = np.argsort(columns // span, kind="stable")
        bands.append(((top + rows[order]) * wanted.shape[1] + columns[order]).astype(np.int32))
        sizes += np.unique(columns // span, return_counts=True)[1].tolist()
    return np.concatenate(bands), np.cumsum(sizes)


def _score_region(scorer: WindowScorer, plane: Plane, rows: Ints, columns: Ints) -> Floats:
    stride, (height, width, _) = scorer.stride, scorer.shape
    top, left = int(rows.min()), int(columns.min())
    rows, columns = rows - top, columns - left
    x, y = columns * stride, rows * stride
    pixels, holes = plane.read(Box(left * stride, top * stride, int(x.max()) + width, int(y.max()) + height))
    logits = scorer.logits(pixels, rows, columns)
    if not np.isfinite(logits).all():
        raise InputError(f"gets scores that are not finite in {scorer.predictor.variant}. Try --precision fp32.")
    for hole in holes:
        across = (x < hole.x + hole.width) & (x + width > hole.x)
        logits[across & (y < hole.y + hole.height) & (y + height > hole.y)] = np.nan
    return logits
