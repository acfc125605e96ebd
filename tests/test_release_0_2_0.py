"""What release 0.2.0 stored must open whole and continue. Never remake the archive; add one for each new format.

It has a tiny imported `bundle`, drawn `slides`, `cases.csv`, and their `results` with a review:

    P1  A1: one lesion measured as 0.9 mm, accepted and noted, and one rejected. A2: clear, and read. Signed.
    P2  B1: a lesion rejected, undone and accepted. B2: partly blurred, with a mark. B3: awaited, with a note.
    P3  C1: refused for its spacing, and given a tumour of 3.5 mm from the microscope. Signed.
    `loose` has no case, and was read at a forced spacing. Signed.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from sentinode.eval.slide_report import write_index, write_report
from sentinode.review.workstation import Workstation
from sentinode.serve import Predictor
from sentinode.serve.slides import read_results, scan_slides
from tests.made import rows_of
from tests.made_review import decide
from tests.made_slides import node, outlines_of, write_slide

ENGINE = {"device": "cpu", "precision": "fp32", "threads": 1}
SIGNED = {"P1": "pN1mi", "P3": "pN1"}


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("release-0.2.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def contents(folder, pattern):
    return {path: path.read_bytes() for path in folder.glob(pattern)}


def signed_stages(results):
    workstation = Workstation(results)
    cases = {name: workstation.case(name, None) for name in ("P1", "P2", "P3")}
    return {name: case.reviewed.text for name, case in cases.items() if case.state == "signed"}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.1)])
def test_the_bundle_gives_the_scores_that_it_gave(stored, precision, tolerance):
    patches = np.load(stored / "patches.npz")
    with Predictor(stored / "bundle", **ENGINE | {"precision": precision}) as predictor:
        logits = predictor.predict(patches["pixels"]).logits
    np.testing.assert_allclose(logits, patches["logits"], atol=tolerance * np.abs(patches["logits"]).max())


def test_results_open_whole_and_opening_changes_nothing(stored):
    results = stored / "results"
    before = contents(results, "*/*")
    slides = {slide.name: slide for slide in read_results(results)}
    rows = rows_of(results / "slides.csv")
    assert list(slides) == [row["slide"] for row in rows]
    for row in rows:
        cells = slides[row["slide"]].result.summary.cells()
        assert {name: "" if cells[name] is None else str(cells[name]).replace("µm", "um") for name in row} == row
    tumour = slides["A1"]
    assert tumour.outlines == outlines_of(results / "A1") and len(tumour.outlines) == 2
    assert len(tumour.spots) == len(json.loads((results / "A1/slide.json").read_text())["spots"])
    assert slides["loose"].scan.warnings == slides["loose"].result.summary.cautions != ()
    assert contents(results, "*/*") == before


def test_their_pages_are_drawn_again_with_no_setting(stored):
    for slide in read_results(stored / "results"):
        if slide.result.is_scanned:
            write_report(slide)
    index = write_index(stored / "results").read_text()
    assert "does not record its microns per pixel." in index and "--mpp" not in index and "spacing_um" not in index


def test_the_review_opens_whole_and_takes_more_decisions(stored):
    assert signed_stages(stored / "results") == SIGNED
    workstation = Workstation(stored / "results")
    assert workstation.case(None, "loose").state == "signed"
    assert workstation.slide("A1").summary.largest_mm == pytest.approx(0.9)
    notes = {entry.text for entry in workstation.entries()}
    assert {"Subcapsular.", "Still in the laboratory.", "Seen with the keratin stain."} <= notes
    assert workstation.case("P2", None).reviewed.text == "pN1mi or higher"
    decide(workstation, "mark", "B2", diameter_mm=2.5)
    assert workstation.case("P2", None).reviewed.text == "pN1 or higher"


def test_a_scan_continues_them_and_no_signed_case_changes(stored):
    results = stored / "results"
    scores = contents(results, "*/scan.npz")
    result_ids = {slide.name: slide.result.result_id for slide in read_results(results)}
    late = write_slide(stored / "slides/B3.tif", node(4, 4, []), compression="jpeg")
    slides = [stored / f"slides/{name}.tif" for name in ("A1", "A2", "B1", "B2")]
    rows = scan_slides(stored / "bundle", [*slides, late], results, cases=stored / "cases.csv", **ENGINE)
    assert [row.status for row in rows] == ["ok", "ok", "ok", "partial", "ok"]
    assert scores.items() < contents(results, "*/scan.npz").items()
    assert result_ids.items() < {slide.name: slide.result.result_id for slide in read_results(results)}.items()
    assert signed_stages(results) == SIGNED and not list(results.glob("*.edited-*"))
