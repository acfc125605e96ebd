import math
import sys

import pytest
from shapely import Point
from typer.testing import CliRunner

from sentinode.cli.main import app
from sentinode.data.synthetic import DRAWN_SPACING_UM, LESION_CENTRE_LEVEL0, draw_slide
from sentinode.serve.slides import scan_slides
from tests.made import rows_of
from tests.made_slides import outlines_of

pytestmark = pytest.mark.slow


def run_demo(out, missing_module=None):
    """What the demo printed. It must end with exit code 0."""
    with pytest.MonkeyPatch.context() as patch:
        if missing_module:
            patch.setitem(sys.modules, missing_module, None)
        result = CliRunner().invoke(app, ["demo", "--out", str(out), "--threads", "1"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("the demo")


@pytest.fixture(scope="module")
def without_slide_readers(out):
    return run_demo(out, missing_module="openslide")


@pytest.fixture(scope="module")
def whole(out, without_slide_readers):
    """The demo again, as after installing what it asked for."""
    return run_demo(out)


def test_without_the_extra_it_ends_with_the_patches_report_and_says_what_to_install(out, without_slide_readers):
    assert without_slide_readers.stdout.splitlines()[-1] == f"Report: {out / 'eval/report.html'}"
    assert "pip install '.[server]'" in without_slide_readers.stderr.splitlines()[-1]
    assert len(rows_of(out / "scores.csv")) == len(rows_of(out / "submission.csv")) == 200


def test_it_ends_with_a_staged_case_to_review(out, whole):
    results = out / "slide-results"
    assert whole.stdout.splitlines()[-1].endswith(f"sentinode review '{results}'")
    outcomes = {row["slide"]: (row["status"], row["verdict"]) for row in rows_of(results / "slides.csv")}
    assert outcomes == {"drawn-with-lesion": ("ok", "lesion"), "drawn-normal": ("ok", "clear")}
    [case] = rows_of(results / "stages.csv")
    assert (case["case"], case["stage"]) == ("drawn-case", "pN1mi")


def test_the_lesion_is_found_where_it_was_drawn_and_at_its_size(out, whole):
    [outline] = outlines_of(out / "slide-results/drawn-with-lesion")
    assert outline.centroid.distance(Point(LESION_CENTRE_LEVEL0)) * DRAWN_SPACING_UM < 40
    diameter_mm = 2 * math.sqrt(outline.area / math.pi) * DRAWN_SPACING_UM / 1000
    assert diameter_mm == pytest.approx(0.6, abs=0.1)


def test_the_verdicts_change_places_when_the_lesion_is_drawn_in_the_other_node(out, whole, tmp_path):
    draw_slide(tmp_path / "first.tif", seed=1)
    draw_slide(tmp_path / "second.tif", seed=2, lesion_mm=0.6)
    slides = [tmp_path / "first.tif", tmp_path / "second.tif"]
    rows = scan_slides(out / "bundle", slides, tmp_path / "results", model_spacing_um=DRAWN_SPACING_UM, threads=1)
    assert {row.slide: row.verdict for row in rows} == {"first": "clear", "second": "lesion"}


def test_every_result_says_that_it_is_of_drawings(out, whole):
    pages = [out / "eval/report.html", *(out / "slide-results").rglob("*.html")]
    assert len(pages) == 4
    for page in [*pages, out / "slide-results/slides.csv", out / "bundle/model-card.md"]:
        assert "drawn, synthetic patches" in page.read_text(), page
