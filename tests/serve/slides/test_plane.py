import numpy as np
import pytest

from sentinode.images import PatchShape
from sentinode.serve.slides.plane import Plane
from sentinode.serve.slides.reader import Box, Slide
from tests.made_slides import SPACING_UM, write_leica, write_slide


@pytest.mark.parametrize("seed", range(16))
def test_a_windows_centre_is_where_its_pixels_were_on_the_slide(seed, tmp_path):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(150, 256, 2)
    # Each pixel's red and green say where it is.
    y, x = np.mgrid[:height, :width]
    pixels = np.dstack([x, y, x * 0 + 99]).astype(np.uint8)
    corner, spacing_um = np.zeros(2), np.full(2, SPACING_UM)
    if seed % 4 == 0:
        path = write_leica(tmp_path / "a.scn", pixels, corner := rng.integers(1, 900, 2))
    else:
        spacing_um = rng.uniform(0.22, 1.05) * rng.uniform(0.95, 1.05, 2)
        path = write_slide(tmp_path / "a.tif", pixels, spacing_um, levels=rng.integers(1, 4))
    stride = int(rng.choice([16, 32, 50]))
    with Slide(path) as slide:
        plane = Plane(slide, SPACING_UM)
        grid = plane.grid(PatchShape(96, 96), stride)
        assert 0 <= plane.width - (grid.columns - 1) * stride - 96 < stride and abs(plane.width - width) <= 1
        for place in [(0, 0), (grid.columns - 1, grid.rows - 1), rng.integers((grid.columns, grid.rows))]:
            window, missed = plane.read(Box(*(int(each) * stride for each in place), 96, 96))
            seen = (window[..., :2].mean(axis=(0, 1)) + 0.5) * SPACING_UM / spacing_um + corner
            centre = grid.to_level0(np.array([place]))
            assert not missed and np.abs((centre - seen) * spacing_um).max() < 1
            np.testing.assert_allclose(plane.from_level0(centre)[0], np.multiply(place, stride) + 48)
