"""The squares of a slide in which a dense graph scores all the overlapping windows at once."""

from typing import NamedTuple

from sentinode.formats.bundle import Manifest

#: How far one region lies from the next.
REGION_STEP_PX = 1024
#: A scan's default stride. Dense engines are timed and compiled for it.
USUAL_STRIDE = 32


class DenseSides(NamedTuple):
    """In pixels. A whole region wastes the least work on its border, and a quarter the least at the tissue's edge."""

    quarter: int
    whole: int


def can_run_densely(manifest: Manifest, stride: int) -> bool:
    """Whether the graph gives windows at this stride, and they overlap, so that there is work to share."""
    if manifest.dense_stride is None or stride % manifest.dense_stride != 0:
        return False
    return stride < min(manifest.data.height, manifest.data.width)


def quarter_span(stride: int) -> int:
    """The windows along the side of a quarter of a region."""
    return max(2, REGION_STEP_PX // 2 // stride)


def dense_sides(manifest: Manifest, stride: int = USUAL_STRIDE) -> DenseSides | None:
    """The sides of the squares that a scan gives to dense engines. None if it scores window by window."""
    if not can_run_densely(manifest, stride):
        return None
    overlap = max(manifest.data.height, manifest.data.width) - stride
    quarter_step = quarter_span(stride) * stride
    return DenseSides(quarter_step + overlap, 2 * quarter_step + overlap)
