"""Counting a slide's nodes, and weighing what could not be judged by whether it lies in one."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from sentinode.serve.slides import read_results, scan_slides
from sentinode.slides.findings.nodes import node_of
from tests.made_slides import GLASS, write_slide


def scanned(folder, pixels):
    scan_slides("pcam-small", write_slide(folder / "node.tif", pixels, levels=2), folder / "out")
    return read_results(folder / "out")[0].result


@pytest.fixture(scope="module")
def two_nodes(real_data):
    """Two benign nodes in one piece of fat."""
    return tifffile.imread(real_data / "atlas/anthracosis-3.tif")


@pytest.fixture(scope="module")
def in_fat(real_data):
    """A node's edge at the top right, and fat at the bottom left."""
    return tifffile.imread(real_data / "atlas/venous-invasion-11.tif")[2000:, :2400]


@pytest.mark.slow
def test_two_nodes_in_one_piece_of_fat_are_two(two_nodes, tmp_path):
    result = scanned(tmp_path, two_nodes)
    height, width, _ = two_nodes.shape
    assert (result.summary.status, len(result.nodes)) == ("ok", 2)
    assert {node_of(result.nodes, x * width, height / 2) for x in (0.1, 0.9)} == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize(("top", "left", "status"), [(1500, 200, "ok"), (300, 1500, "partial")])
def test_ink_matters_in_a_node_and_not_in_fat(in_fat, tmp_path, top, left, status):
    pixels = in_fat.copy()
    pixels[top : top + 250, left : left + 500] = (10, 60, 30)
    result = scanned(tmp_path, pixels)
    assert result.summary.status == status and result.missed_mm2["ink"] > 0.1


@pytest.mark.slow
def test_scattered_unjudged_windows_in_a_node_add_up(in_fat, tmp_path):
    pixels = in_fat.copy()
    for top, left in np.ndindex(4, 4):
        pixels[200 + 200 * top :, 1400 + 200 * left :][:70, :70] = (10, 60, 30)
    assert scanned(tmp_path, pixels).summary.status == "partial"


@pytest.mark.slow
@pytest.mark.parametrize("strength", [0.05, 0.08])
def test_a_faded_node_beside_a_sound_one_is_not_glass(in_fat, tmp_path, strength):
    node = in_fat[200:1100, 1400:2300]
    faded = GLASS * (np.minimum(node, GLASS) / GLASS) ** strength
    pixels = np.full((1300, 2800, 3), GLASS, np.uint8)
    pixels[200:1100, 200:1100] = node
    pixels[200:1100, 1700:2600] = ndimage.gaussian_filter(faded, 0.3, axes=(0, 1)).round()
    summary = scanned(tmp_path, pixels).summary
    assert summary.scanned_mm2 + summary.missed_mm2 > 1.5
    assert summary.status == "partial" or strength > 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("side", "status"), [(350, "ok"), (1000, "partial")])
def test_lymphocytes_with_no_eosin_pass_only_amid_h_and_e(in_fat, tmp_path, side, status):
    pixels = in_fat[:1200, 1200:].copy()
    haematoxylin = np.log(256 / (pixels[:side, :side, :1] + 1.0)) * np.array([0.65, 0.72, 0.35])
    pixels[:side, :side] = (256 * np.exp(-haematoxylin) - 1).clip(0)
    assert scanned(tmp_path, pixels).summary.status == status
