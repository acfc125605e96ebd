"""Labelled windows from regions of tissue that have a tumour mask."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sentinode.arrays import Ints, Mask, Pixels

_STRIDE = 16
# A mask's edge is rough, so a centre with less tumour than this, but some, gets no label.
_LEAST_TUMOUR_SHARE = 0.5


def edge_windows(region: Pixels, tumour: Mask, side: int, per_class: int) -> tuple[Pixels, Ints]:
    """Uint8 [N,side,side,3] windows, and 1 for each whose central third is tumour or 0 where it has none.

    They are drawn from along the tumour's edge, if it has one, because there the ring and the centre disagree.
    """
    masks = sliding_window_view(tumour, (side, side))[::_STRIDE, ::_STRIDE]
    centre = slice(side // 3, side - side // 3)
    centre_share = masks[..., centre, centre].mean(axis=(2, 3))
    on_edge = masks.any(axis=(2, 3)) & ~masks.all(axis=(2, 3))
    wanted = on_edge if on_edge.any() else np.ones_like(on_edge)
    rng = np.random.default_rng(0)
    windows = []
    labels = []
    by_label = {0: centre_share == 0, 1: centre_share >= _LEAST_TUMOUR_SHARE}
    for label, has_label in by_label.items():
        corners = rng.permutation(np.argwhere(has_label & wanted))[:per_class] * _STRIDE
        for top, left in corners:
            windows.append(region[top : top + side, left : left + side])
            labels.append(label)
    return np.array(windows, np.uint8).reshape(-1, side, side, 3), np.array(labels, np.int64)
