"""Slide results that release 0.1.0 stored. Never remake the archive; add one for each new format."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from shapely.affinity import translate

from sentinode.errors import InputError
from sentinode.eval.slide_report import write_index, write_report
from sentinode.formats.bundle import Manifest
from sentinode.serve.slides import read_results, scan_slides
from sentinode.serve.slides.settings import default_threshold
from sentinode.slides.findings.outlines import diameter_mm
from sentinode.slides.results.stored import StoredSlide
from tests.made import rows_of
from tests.made_slides import node, outlines_of, windows_of, write_slide


@pytest.fixture
def results(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "slides-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "results"


def contents(folder, pattern="*/*"):
    return {path: path.read_bytes() for path in folder.glob(pattern)}


def test_they_open_whole_and_opening_changes_nothing(results):
    before = contents(results)
    slides = {slide.name: slide for slide in read_results(results)}
    for row in rows_of(results / "slides.csv"):
        summary = slides[row["slide"]].result.summary.cells()
        assert {name: "" if value is None else str(value) for name, value in summary.items()}.items() >= row.items()
    verdicts = {name: slide.result.summary.verdict for name, slide in slides.items()}
    assert verdicts == {"blank": "incomplete", "broken": "incomplete", "normal": "suspicious", "tumour": "lesion"}
    tumour = slides["tumour"]
    assert tumour.outlines == outlines_of(results / "tumour") != []
    assert [spot.lesion for spot in tumour.spots if spot.kind == "lesion"] == [1] and slides["normal"].spots
    scores = tumour.maps().probability
    np.testing.assert_allclose(scores[~np.isnan(scores)], windows_of(results / "tumour")[:, 2], atol=1e-6)
    assert contents(results) == before


def test_an_outline_counts_from_the_slides_origin_and_one_that_was_deleted_is_a_disc(results):
    [drawn] = outlines_of(results / "tumour")
    record = json.loads((results / "tumour/slide.json").read_text())
    record["grid"]["bounds_level0"][:2] = 1000, 500
    (results / "tumour/slide.json").write_text(json.dumps(record))
    assert StoredSlide.open(results / "tumour").outlines == [translate(drawn, 1000, 500)]

    (results / "tumour/lesions.geojson").unlink()
    slide = StoredSlide.open(results / "tumour")
    [lesion], [disc] = slide.result.lesions, slide.outlines
    assert diameter_mm(disc, slide.grid) == pytest.approx(lesion.diameter_mm, abs=0.001)


def test_their_pages_are_drawn_again_with_no_slide(results):
    for slide in read_results(results):
        if slide.result.is_scanned:
            write_report(slide)
    assert "broken" in write_index(results).read_text()


def test_a_new_scan_joins_them(bundle, results, tmp_path):
    before, rows = contents(results), rows_of(results / "slides.csv")
    scan_slides(bundle, write_slide(tmp_path / "new/tumour.tif", node()), results)
    after = rows_of(results / "slides.csv")
    assert all(old.items() <= new.items() for old, new in zip(rows, after[:-1], strict=True))
    assert after[-1]["slide"] == "new-tumour" and before.items() <= contents(results).items()
    assert not list(results.glob("*.edited-*"))


def test_their_slides_are_known_in_a_new_place_and_not_scanned_again(bundle, results, tmp_path):
    slide = tmp_path / "slides/tumour.tif"
    assert scan_slides(bundle, slide, results, precision="fp32")[0].source == str(slide)
    with pytest.raises(InputError, match="differs in: model"):
        scan_slides(bundle, slide, results, runtime="auto", precision="fp32")

    # The model that scanned them is too large to keep, so the tests' own stands in for it.
    record = results / "normal/slide.json"
    made_with = json.loads(record.read_text())["made_with"]
    record.write_text(record.read_text().replace(made_with["model_sha256"], Manifest.read(bundle).sha256))
    scores = contents(results, "*/scan.npz")
    options = {"precision": "fp32", "threshold": default_threshold(made_with["rule"]["threshold"])}
    [row] = scan_slides(bundle, slide.with_stem("normal"), results, **options)
    assert (row.slide, row.source, row.scanned_at) == ("normal", str(slide.with_stem("normal")), None)
    assert contents(results, "*/scan.npz") == scores and len(rows_of(results / "slides.csv")) == 4
    [row] = scan_slides(bundle, slide.with_stem("normal"), results, overwrite=True, **options)
    assert (row.slide, row.verdict) == ("normal", "clear")
