import numpy as np
import pytest
from PIL import Image

from sentinode.images import PatchShape
from sentinode.progress import SILENT
from sentinode.slides.findings.tissue import Thumbnail
from sentinode.slides.reading import resampling
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box, Slide
from tests.made_slides import SPACING_UM, node, write_leica, write_slide


@pytest.mark.parametrize("seed", range(16))
def test_a_windows_centre_is_where_its_pixels_were_on_the_slide(seed, tmp_path):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(150, 256, 2)
    # Each pixel's red and green say where it is.
    y, x = np.mgrid[:height, :width]
    pixels = np.dstack([x, y, x * 0 + 99]).astype(np.uint8)
    corner, spacing_um = np.zeros(2), np.full(2, SPACING_UM)
    if seed % 4 == 0:
        corner = rng.integers(1, 900, 2)
        path = write_leica(tmp_path / "a.scn", pixels, corner)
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


@pytest.mark.parametrize("spacing_um", [0.486, 0.5])
def test_bounds_may_start_left_of_the_image(tmp_path, spacing_um):
    with Slide(write_slide(tmp_path / "a.tif", node(4, 4, ()), spacing_um, compression="jpeg")) as slide:
        inside = Plane(slide, SPACING_UM).read(Box(8, 8, 300, 300))[0]
        # 250 px of the plane, at either spacing.
        margin = round(250 * SPACING_UM / spacing_um)
        slide.bounds = slide.bounds._replace(x=-margin, width=slide.bounds.width + margin)
        plane = Plane(slide, SPACING_UM)
        pixels, holes = plane.read(Box(0, 0, plane.width, plane.height))
        assert Thumbnail(plane, 1, SILENT).windows_on_tissue(plane.grid(PatchShape(96, 96), 32)).any()
    assert not holes and (pixels[:, :245] == 255).all()
    assert np.abs(pixels[8:308, 258:558].astype(int) - inside).max() <= 1


@pytest.mark.parametrize("spacing_um", [0.25, 0.46, 0.5])
def test_a_pixel_does_not_depend_on_the_box_that_it_is_read_in(tmp_path, spacing_um):
    with Slide(write_slide(tmp_path / "a.tif", node(4, 4, ()), spacing_um, levels=1, compression="jpeg")) as slide:
        plane, box = Plane(slide, SPACING_UM), Box(131, 97, 150, 111)
        whole, _ = plane.read(Box(0, 0, plane.width, plane.height))
        assert np.abs(plane.read(box)[0].astype(int) - whole[box.slices]).max() <= 1


@pytest.mark.parametrize(
    ("name", "glass"), [("test_001", Box(1050, 1220, 250, 150)), ("test_016", Box(0, 1100, 120, 300))]
)
def test_a_real_nodes_stained_tissue_is_found_and_its_grey_glass_is_not(real_data, name, glass):
    path = real_data / f"tissue/overviews/{name}.jpg"
    with Slide(path, 16 * SPACING_UM) as slide:
        thumbnail = Thumbnail(Plane(slide, 16 * SPACING_UM), 1, SILENT)
    stained = np.asarray(Image.open(path))[..., 1] < 190
    assert thumbnail.tissue[stained].mean() > 0.999 and thumbnail.tissue[glass.slices].mean() < 0.01


@pytest.mark.parametrize("has_fast_resizer", [True, False])
def test_a_rescaled_plane_has_no_seams(tmp_path, monkeypatch, has_fast_resizer):
    if not has_fast_resizer:
        monkeypatch.setattr(resampling, "cykooz_resizer", None)
    pixels = np.random.default_rng(0).integers(50, 200, (400, 2600, 3), np.uint8)
    with Slide(write_slide(tmp_path / "noise.tif", pixels, levels=1, recorded=False), 0.6) as slide:
        plane = Plane(slide, SPACING_UM)
        read, missed = plane.read(Box(7, 5, 1500, 180))
    box = np.array([7, 5, 1507, 185]) * SPACING_UM / 0.6
    expected = Image.fromarray(pixels).resize((1500, 180), Image.Resampling.BICUBIC, tuple(box))
    assert plane.block < 1500 and not missed
    np.testing.assert_allclose(read.astype(int), np.asarray(expected), atol=1)
