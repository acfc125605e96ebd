"""Weighing the tissue that could not be judged by what it could hide: a metastasis in a node, or a whole node."""

import numpy as np
from scipy import ndimage

from sentinode.arrays import Mask
from sentinode.formats.slide import Grid
from sentinode.slides.findings.nodes import CELLULAR_DENSITY, PIXEL_UM, TissueMap, solid_parts, widened
from sentinode.slides.findings.window_scores import Scan

# A disc of 0.2 mm, the smallest micrometastasis. Scattered over a field, as much breaks a larger one up.
_HIDING_MM2 = 0.03
_FIELD_UM = 600
# Metastases begin under the capsule, which has too few nuclei to count as the node.
_BESIDE_NODE_UM = 100
# A field that is unjudged for the most part may be a small node, whose colour says nothing.
_MOSTLY = 0.75
# Through ink that is lighter than this in its clearest colour, a node would show.
_SEE_THROUGH_DENSITY = 0.5
_FADED_DENSITY = 0.02
# However faded, a node absorbs over 0.6 times as much red as green. Pale fat absorbs about 0.5.
_NODE_RED_TO_GREEN = 0.57
_EVEN = 0.65
_FADED_WIDTH_PX = 7


def could_hide_tumour(scan: Scan, grid: Grid, tissue: TissueMap) -> bool:
    """Whether the unjudged windows matter. Ink, cautery and pale fibres in fat, away from any node, do not."""
    cells = scan.cells[scan.causes > 0]
    if len(cells) * grid.cell_mm2 < _HIDING_MM2:
        return False
    unjudged = tissue.mask_of(cells, grid)
    nodes = solid_parts(_has_nuclei(tissue))
    # Ink hides a node's colour, so a node is taken to go on for a field's width under the ink that touches it.
    nodes = ndimage.binary_dilation(
        widened(nodes, _BESIDE_NODE_UM), iterations=_FIELD_UM // PIXEL_UM, mask=tissue.inked
    )
    hidden_in_node_mm2 = _largest_share_of_a_field(unjudged & nodes) * (_FIELD_UM / 1000) ** 2
    shows_no_node = tissue.inked & (tissue.density.min(axis=2) < _SEE_THROUGH_DENSITY)
    return hidden_in_node_mm2 >= _HIDING_MM2 or _largest_share_of_a_field(unjudged & ~shows_no_node) >= _MOSTLY


def _has_nuclei(tissue: TissueMap) -> Mask:
    """This takes in more than the proposed nodes, since one that has faded, or that tumour has replaced, is pale."""
    haematoxylin = tissue.haematoxylin()
    both_stains = ndimage.gaussian_filter(tissue.density[..., 1], 1)
    has_hue_of_node = (haematoxylin > _FADED_DENSITY) & (haematoxylin > _NODE_RED_TO_GREEN * both_stains)
    # The walls of fat cells may have that hue, but they lie between empty spaces.
    is_even = ndimage.minimum_filter(tissue.density[..., 1], 3) > _EVEN * both_stains
    is_faded = ndimage.grey_opening(has_hue_of_node & is_even, _FADED_WIDTH_PX)
    return np.asarray((haematoxylin > CELLULAR_DENSITY) | is_faded)


def _largest_share_of_a_field(mask: Mask) -> float:
    side = round(_FIELD_UM / PIXEL_UM)
    return float(ndimage.uniform_filter(mask.astype(np.float32), side, mode="constant").max())
