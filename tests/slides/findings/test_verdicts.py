"""What `pcam-small` makes of real tissue: misses, sizes, blur, and the second look."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from sentinode.logits import log_odds
from sentinode.serve import Predictor
from sentinode.serve.slides import read_results, scan_slides
from sentinode.serve.slides.scoring.views import distinct_views
from tests.made_slides import SPACING_UM, node, write_slide


@pytest.fixture(scope="module")
def regions(real_data):
    """Pixels and tumour masks, by name."""
    found = {}
    for path in sorted(real_data.glob("tissue/regions/*.jpg")):
        mask = np.asarray(Image.open(path.with_name(f"{path.stem}_mask.png")).convert("L")) > 127
        found[path.stem] = np.asarray(Image.open(path)), mask
    if not found:
        pytest.skip("the real data has no masked regions")
    return found


@pytest.fixture(scope="module")
def tissues(regions):
    """Normal lymph node and solid tumour, each spread by mirroring over a square of any side."""

    def spreader(pixels):
        return lambda side: np.pad(pixels, ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side]

    assert not regions["10699"][1].any() and regions["10072"][1][200:400, :200].all()
    return spreader(regions["10699"][0]), spreader(regions["10072"][0][200:400, :200])


def with_disc(tissues, diameter_mm, margin=500):
    normal, tumour = tissues
    radius = 500 * diameter_mm / SPACING_UM
    side = round(2 * radius) + margin
    rows, columns = np.ogrid[:side, :side]
    return np.where((np.hypot(rows - side / 2, columns - side / 2) <= radius)[..., None], tumour(side), normal(side))


def scan(folder, pixels, **options):
    [row] = scan_slides("pcam-small", write_slide(folder / "node.tif", pixels, levels=1), folder / "out", **options)
    return row


@pytest.mark.slow
def test_every_region_with_tumour_has_a_lesion_and_the_other_has_none(regions, tmp_path):
    slides = [write_slide(tmp_path / f"{name}.tif", pixels, levels=1) for name, (pixels, _) in regions.items()]
    verdicts = {row.slide: row.verdict == "lesion" for row in scan_slides("pcam-small", slides, tmp_path / "out")}
    assert verdicts == {name: mask.any() for name, (_, mask) in regions.items()}


@pytest.mark.parametrize(
    ("diameter_mm", "category"), [(0.15, "isolated_cells"), (0.5, "micrometastasis"), (1.95, "micrometastasis")]
)
def test_a_disc_of_tumour_is_measured_truly(tissues, tmp_path, diameter_mm, category):
    row = scan(tmp_path, with_disc(tissues, diameter_mm))
    assert (row.lesions, row.category, row.largest_mm) == (1, category, pytest.approx(diameter_mm, abs=0.05))


def test_a_size_depends_on_neither_the_stride_nor_the_threshold(tissues, tmp_path):
    pixels = with_disc(tissues, 0.4)
    settings = [{}, {"stride": 16}, {"stride": 96}, {"stride": 256}, {"threshold": 0.3}, {"threshold": 0.95}]
    sizes = [scan(tmp_path / str(number), pixels, **each).largest_mm for number, each in enumerate(settings)]
    assert sizes == pytest.approx([sizes[0]] * len(sizes), abs=0.01)


def test_a_thin_lesion_is_the_first_spot(tissues, tmp_path):
    normal, tumour = tissues
    pixels = normal(1200).copy()
    pixels[600:641, 400:647] = tumour(247)[:41]
    assert scan(tmp_path, pixels).verdict in ("lesion", "suspicious")
    [slide] = read_results(tmp_path / "out")
    assert 400 < slide.spots[0].x_level0 < 647 and 580 < slide.spots[0].y_level0 < 660


@pytest.mark.parametrize("sigma_um", [2, 5])
def test_a_blurred_field_makes_no_lesion_and_hides_no_sharp_one(tissues, tmp_path, sigma_um):
    pixels = with_disc(tissues, 0.3, margin=1000)
    pixels[:, :400] = ndimage.gaussian_filter(pixels, sigma_um / SPACING_UM, axes=(0, 1))[:, :400]
    row = scan(tmp_path, pixels)
    assert (row.lesions, row.largest_mm) == (1, pytest.approx(0.3, abs=0.05))
    if sigma_um == 5:
        assert row.status == "partial" and "out of focus" in row.reason and row.missed_mm2 > 0.35


def test_the_second_look_is_the_mean_of_all_eight_views_at_half_the_stride(bundle, predictor, tmp_path):
    pixels = node()
    scan_slides(bundle, write_slide(tmp_path / "node.tif", pixels), tmp_path / "out", precision="fp32", device="cpu")
    grid, cells, odds = read_results(tmp_path / "out")[0].scan.second_look
    undecided = np.abs(odds).argmin()
    top, left = np.multiply(divmod(cells[undecided], grid.columns), 32)
    expected = 0
    for down, across in np.ndindex(3, 3):
        window = pixels[top + 16 * (down - 1) :, left + 16 * (across - 1) :][:96, :96]
        views = np.stack([np.rot90(each, turns) for each in (window, window[::-1]) for turns in range(4)])
        weight = (1, 2, 1)[down] * (1, 2, 1)[across] / 16
        expected += weight * log_odds(predictor.predict(views).logits, 1).mean()
    assert odds[undecided] == pytest.approx(expected, abs=1e-3)


def test_only_a_network_with_tied_filters_is_spared_the_turns(monkeypatch):
    with Predictor("pcam-small", device="cpu") as predictor:
        assert len(distinct_views(predictor)) == 2
        tied = predictor.engine.logits
        monkeypatch.setattr(predictor.engine, "logits", lambda pixels: tied(np.roll(pixels, 24, axis=1)))
        assert len(distinct_views(predictor)) == 8
