"""Finding the lymph nodes on a slide's overview: solid tissue that is full of nuclei, as fat and vessels are not."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import contourpy
import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from sentinode.arrays import Floats, Ints, Mask
from sentinode.formats.slide import Grid, NodeOutline
from sentinode.quality.judging import Quality
from sentinode.slides.findings.window_scores import Scan

PIXEL_UM = 32
# Only haematoxylin absorbs much red. In optical density, nodes measure 0.3 to 0.8, and vessels and scar up to 0.2.
_NODE_DENSITY = 0.27
# In a weaker stain, a node is what has this share of the density of the darkest tissue.
_SHARE_OF_DARKEST = 0.6
#: Tumour with much cytoplasm, and nodes in the palest stain, are at least this dense.
CELLULAR_DENSITY = 0.13
# Cracks and sinuses up to this width lie within a node.
_GAP_UM = 160
# The smallest nodes are about a millimetre across, and ink, cautery and vessels' walls far thinner.
_NARROWEST_UM = 450
_LEAST_NODE_MM2 = 0.5
_LYMPHOID_TIMES_LEVEL = 1.5
_LEAST_SHARE_OF_MASS = 0.3
# An outline takes in the capsule.
_CAPSULE_UM = 100
# No glass is darker than this, so a slide that shows none is not measured against its own tissue.
_DIMMEST_GLASS = 225


class TissueMap(NamedTuple):
    """A slide's tissue in square pixels of `PIXEL_UM`."""

    #: float32 [H,W,3]: the optical density of each colour.
    density: Floats
    #: [H,W]: where ink hides what the colour would say.
    inked: Mask
    #: The x and y of its top left corner, and of a pixel's size.
    corner_level0: Floats
    pixel_level0: Floats

    @classmethod
    def of(cls, overview: Image.Image, box_level0: Sequence[float], scan: Scan, grid: Grid) -> "TissueMap":
        """From a slide's overview, and its left, top, right and bottom."""
        corner, far_corner = np.reshape(box_level0, (2, 2))
        size = np.ceil((far_corner - corner) * grid.spacing_um / PIXEL_UM).astype(int).clip(1)
        pixels = np.asarray(overview.convert("RGB").resize(tuple(size), Image.Resampling.BOX), np.float32)
        glass = np.percentile(pixels[::4, ::4], 95, axis=(0, 1)).clip(_DIMMEST_GLASS).astype(np.float32)
        tissue = cls(np.log(glass / pixels.clip(1)), np.zeros(size[::-1], bool), corner, (far_corner - corner) / size)
        inked = tissue.mask_of(scan.cells[scan.quality == Quality.INK], grid)
        # A stroke's soft edge passes the check for ink.
        return tissue._replace(inked=ndimage.maximum_filter(inked, 5))

    def pixels_under(self, cells: Ints, grid: Grid) -> tuple[Ints, Ints]:
        """The rows and columns of the pixels at the centres of these cells of the flattened grid."""
        rows, columns = np.divmod(cells, grid.columns)
        centres = grid.to_level0(np.column_stack([columns, rows]))
        x, y = ((centres - self.corner_level0) / self.pixel_level0).astype(int).T
        height, width = self.inked.shape
        return y.clip(0, height - 1), x.clip(0, width - 1)

    def mask_of(self, cells: Ints, grid: Grid) -> Mask:
        """[H,W]: the pixels that these cells cover."""
        mask = np.zeros(self.inked.shape, bool)
        mask[self.pixels_under(cells, grid)] = True
        return np.asarray(ndimage.maximum_filter(mask, math.ceil(grid.cell_um.max() / PIXEL_UM)))

    def haematoxylin(self) -> Floats:
        """float32 [H,W]: the density in red, evened out over a few cells. It is 0 under ink."""
        return np.asarray(ndimage.gaussian_filter(np.where(self.inked, 0, self.density[..., 0]), 1))


def solid_parts(mask: Mask) -> Mask:
    """The parts of a `TissueMap`'s mask that are as wide as a node, with their cracks and holes."""
    closed = ~widened(~widened(mask, _GAP_UM / 2), _GAP_UM / 2)
    cores = ~widened(~closed, _NARROWEST_UM / 2)
    return np.asarray(ndimage.binary_fill_holes(widened(cores, _NARROWEST_UM / 2)))


def widened(mask: Mask, distance_um: float) -> Mask:
    """A `TissueMap`'s mask, with all that lies within this distance of it."""
    reach = round(distance_um / PIXEL_UM)
    # A square and then a diamond make an octagon, far sooner than a disc could be drawn.
    square = round(reach * (math.sqrt(2) - 1))
    mask = ndimage.maximum_filter(mask, 2 * square + 1)
    return np.asarray(ndimage.binary_dilation(mask, iterations=reach - square))


def propose_nodes(tissue: TissueMap) -> tuple[NodeOutline, ...]:
    """The nodes' outlines at level 0, the largest first."""
    haematoxylin = tissue.haematoxylin()
    masses, _ = ndimage.label(solid_parts(haematoxylin > CELLULAR_DENSITY))
    if not masses.any():
        return ()
    level = np.clip(_SHARE_OF_DARKEST * np.percentile(haematoxylin[masses > 0], 95), CELLULAR_DENSITY, _NODE_DENSITY)
    mass_sizes = np.bincount(masses.ravel())
    numbers, _ = ndimage.label(solid_parts(haematoxylin > level))
    areas_mm2 = np.bincount(numbers.ravel())[1:] * PIXEL_UM**2 / 1e6
    boxes = ndimage.find_objects(numbers)
    outlines: list[NodeOutline] = []
    for index in np.argsort(-areas_mm2, kind="stable"):
        box = boxes[index]
        inside = numbers[box] == index + 1
        # A node that tumour has replaced is pale too, but it stands free. The denser part of a scar does not.
        is_pale = np.percentile(haematoxylin[box][inside], 90) < _LYMPHOID_TIMES_LEVEL * level
        stands_free = inside.sum() >= _LEAST_SHARE_OF_MASS * mass_sizes[masses[box][inside].max()]
        # However small, a slide's only solid tissue is a node, or a piece of one.
        if not outlines or (areas_mm2[index] >= _LEAST_NODE_MM2 and (stands_free or not is_pale)):
            outlines.append(_outline(inside, box, tissue))
    return tuple(outlines)


def _outline(inside: Mask, box: tuple[slice, slice], tissue: TissueMap) -> NodeOutline:
    rows, columns = box
    lines = contourpy.contour_generator(z=np.pad(inside, 1).astype(float)).lines(0.5)
    rings: list[Floats] = [np.asarray(line) for line in lines]
    # The padding moved each pixel by one, and a pixel's centre is half of one from its corner.
    ring = max(rings, key=len) + np.array([columns.start, rows.start]) - 0.5
    polygon = shapely.Polygon(ring).buffer(_CAPSULE_UM / PIXEL_UM).simplify(1.5)
    points = shapely.get_coordinates(polygon.exterior)[:-1] * tissue.pixel_level0 + tissue.corner_level0
    return tuple((x, y) for x, y in points.round().astype(int).tolist())


def node_of(nodes: Sequence[NodeOutline], x_level0: float, y_level0: float) -> int:
    """The index of the node that holds this point, or is nearest to it. There must be a node."""
    return int(np.argmin(shapely.distance(_polygons(tuple(nodes)), shapely.Point(x_level0, y_level0))))


@lru_cache(maxsize=64)
def _polygons(nodes: tuple[NodeOutline, ...]) -> list[shapely.Polygon]:
    """They are asked for once for each of a slide's findings, and take far longer to make than to search."""
    return [shapely.Polygon(outline) for outline in nodes]
