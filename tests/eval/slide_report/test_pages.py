import re
import shutil
import tarfile
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from sentinode.causes import Cause
from sentinode.eval.slide_report import report, write_index, write_report
from sentinode.quality.judging import Quality
from sentinode.slides.results.stored import read_results
from tests.made_results import scores_with, store_refused, store_slide


def text_of(path):
    body = path.read_text().partition("<body>")[2]
    return " ".join(re.sub(r"<[^>]+>", " ", body).split())


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A slide of 40 by 20 mm with 30 lesions close together. The longest scores lowest, and the shortest highest."""
    scores = np.full((1250, 625), 0.01)
    for number in range(30):
        row, column = 100 + 10 * number, 200 + 7 * (number % 3)
        scores[row : row + 3, column : column + 4 + 3 * number] = 0.995 - 0.002 * number
    scores[900:904, 300:304] = 0.85
    quality = np.zeros(scores.shape, np.uint8)
    quality[1000:1200, 100:300] = Quality.BLURRED
    slide = store_slide(tmp_path_factory.mktemp("results"), "crowded", scores, quality=quality)
    write_report(slide)
    return slide


def test_every_lesion_has_a_close_up(crowded):
    page = (crowded.folder / "report.html").read_text()
    assert re.findall(r'<section id="(\w+)"', page) == [*(f"L{number}" for number in range(1, 31)), "S31"]
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r' id="(\w+)"', page))
    assert "no close-up" not in page


def test_past_their_limit_the_page_says_so_and_the_first_spot_keeps_its_own(crowded, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_CLOSE_UPS", report._Quota(lesions=2, spots=5))
    copy = replace(crowded, folder=shutil.copytree(crowded.folder, tmp_path / "copy"))
    write_report(copy)
    page = (copy.folder / "report.html").read_text()
    assert crowded.spots[0].lesion == 30
    assert re.findall(r'<section id="(\w+)"', page) == ["L1", "L2", "L30", "S31"]
    assert "no close-up of 27 shorter lesions" in page


def test_unjudged_tissue_and_a_single_hot_window_show_on_the_map(crowded):
    pixels = np.asarray(Image.open(crowded.folder / "heatmap.png")).astype(int)
    red, _, blue = pixels.transpose(2, 0, 1)
    scale = len(pixels) / 1252
    unjudged = np.argwhere((red - blue > 30)[700:]) + np.array([700, 0])
    np.testing.assert_allclose([unjudged.min(0), unjudged.max(0)], np.array([[1001, 101], [1201, 301]]) * scale, atol=2)
    assert (pixels[717:722, 238:243].min(axis=2) < 200).any()
    assert "Not judged: out of focus 40.96 mm²" in text_of(crowded.folder / "report.html")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_no_number_covers_another_close_ups_enlarge_and_print_keeps_the_legend(crowded):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(color_scheme="dark")
        page.goto((crowded.folder / "report.html").as_uri())
        boxes = page.eval_on_selector_all("a.marker", "all => all.map(each => each.getBoundingClientRect().toJSON())")
        on_screen = page.evaluate("getComputedStyle(document.body).backgroundColor")
        picture = page.locator("#L20 .view").first
        small = picture.bounding_box()["width"]
        page.get_by_label("Enlarge L20").click()
        assert picture.bounding_box()["width"] > 2 * small
        scrolled_to = page.evaluate("scrollY")
        page.get_by_role("checkbox", name="Heat map").click()
        assert page.evaluate("scrollY") == scrolled_to and not picture.locator(".heat").is_visible()
        page.get_by_label("Enlarge L20").click()
        assert picture.bounding_box()["width"] == small
        page.emulate_media(media="print")
        on_paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert page.eval_on_selector(".ramp", "ramp => getComputedStyle(ramp).printColorAdjust") == "exact"
    assert on_screen != on_paper == "rgb(255, 255, 255)"
    assert len(boxes) == 31
    for one, other in combinations(boxes, 2):
        side_by_side = one["right"] <= other["left"] or other["right"] <= one["left"]
        assert side_by_side or one["bottom"] <= other["top"] or other["bottom"] <= one["top"]


def test_a_clear_slide_shows_its_best_spots_and_is_not_called_negative(tmp_path):
    caution = Cause.of("worded_earlier", text="3 mm² was not scanned <left>.", advice="Try `spacing_um=`.")
    slide = store_slide(tmp_path, "quiet", scores_with(0.2), cautions=(caution,))
    write_report(slide)
    assert (slide.folder / "report.html").read_text().count("<section") == len(slide.spots) > 0
    for page in (slide.folder / "report.html", write_index(tmp_path)):
        text = text_of(page)
        assert "uncalibrated" in text
        assert "3 mm² was not scanned &lt;left&gt;." in text
        assert not re.search(r"negative|`|mm2|\b1 \w+s\b", text.replace("S1 ", ""), re.IGNORECASE)


def test_a_size_is_never_rounded_into_a_smaller_class(tmp_path):
    slide = store_slide(tmp_path, "borderline", scores_with(0.99), largest_mm=2.004, category="macrometastasis")
    write_report(slide)
    for page in (slide.folder / "report.html", write_index(tmp_path)):
        assert "macrometastasis, 2.004 mm" in text_of(page).lower()


def test_the_index_is_in_the_order_that_it_states(tmp_path):
    blurred = np.zeros((5, 90), np.uint8)
    blurred[:, 70:] = Quality.BLURRED
    store_slide(tmp_path, "patient_000_node_0", scores_with(0.2))
    store_slide(tmp_path, "patient_001_node_0", scores_with(0.6))
    store_slide(tmp_path, "patient_001_node_1", scores_with(0.8))
    store_slide(tmp_path, "patient_002_node_0", scores_with(0.99, length_mm=0.5))
    store_slide(tmp_path, "patient_003_node_0", scores_with(0.95, length_mm=1.5), quality=blurred)
    store_refused(tmp_path, "patient_004_node_0")
    cases, slides = text_of(write_index(tmp_path)).split("Judged, mm²")
    order = re.findall(r"patient_00(\d_node_\d)", slides)
    assert order == ["3_node_0", "2_node_0", "1_node_1", "1_node_0", "4_node_0", "0_node_0"]
    stages = re.findall(r"patient_00(\d) (pN\w+(?: or higher)?)", cases)
    assert stages == [("3", "pN1mi or higher"), ("4", "pNX"), ("2", "pN1mi"), ("1", "pN0"), ("0", "pN0")]


def test_the_first_releases_results_get_todays_pages(tmp_path, pytestconfig):
    with tarfile.open(pytestconfig.rootpath / "tests/slides-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    [results] = tmp_path.glob("**/results")
    with_lesions = [slide for slide in read_results(results) if slide.result.lesions]
    write_report(with_lesions[0])
    assert '<section id="L1"' in (with_lesions[0].folder / "report.html").read_text()
    assert "Lesions are those of release 0.1.0" in text_of(write_index(results))
