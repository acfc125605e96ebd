"""The ways out: tables, GeoJSON, the report, and patches for training."""

import csv
import io
import re

import pytest
import shapely
from shapely.geometry import shape

from sentinode.errors import InputError
from sentinode.formats.slide import Extraction
from sentinode.review.labels import extract_reviewed
from tests.made import rows_of, sentinode
from tests.made_review import decide
from tests.made_slides import outlines_of, rectangle

FIRST, SECOND = "patient_001_node_0", "patient_001_node_1"
HOSTILE = '=1+1,"<script>alert(1)</script>'


def table(client, name, **parameters):
    return list(
        csv.DictReader(
            io.StringIO(client.get(f"/export/{name}", params=parameters).content.decode("utf-8-sig"), newline="")
        )
    )


def test_the_table_of_cases_has_the_signers_counts_beside_the_findings(client, workstation):
    statement = {"tally": {"examined": 7, "macrometastasis": 4}, "reason": "Five more were read on the glass."}
    decide(workstation, "sign_off", FIRST, statement=statement, text="Checked.")
    case = table(client, "cases.csv")[1]
    assert (case["signed_category"], case["signed_nodes"], case["signed_positive_nodes"]) == ("pN2a", "7", "4")
    assert (case["conclusion"], case["nodes"]) == ("pN1mi", "2")


def test_the_tables_and_the_report_have_the_decisions_and_text_stays_text(client, workstation):
    decide(workstation, "measure", FIRST, "Lesion 1", reviewer=HOSTILE, diameter_mm=2.4)
    decide(workstation, "note", FIRST, "Lesion 1", text=f"{HOSTILE}\nzwölf")
    decide(workstation, "reject", FIRST, "Lesion 2")
    assert "Draft: not signed off" in client.get("/export/report.html", params={"case": "patient_001"}).text
    decide(workstation, "sign_off", FIRST, reviewer="B", text=HOSTILE)

    measured, rejected = table(client, "findings.csv", case="patient_001")[:2]
    assert (measured["decision"], measured["category"], measured["diameter_mm"]) == (
        "accepted",
        "macrometastasis",
        "2.4",
    )
    assert (measured["reviewer"], measured["notes"]) == (f"'{HOSTILE}", f"A: {HOSTILE}\nzwölf")
    assert float(measured["model_diameter_mm"]) < 1 and (rejected["decision"], rejected["category"]) == ("rejected", "")
    assert {row["slide"] for row in table(client, "findings.csv")} >= {FIRST, "offset"}
    case = table(client, "cases.csv")[1]
    assert (case["conclusion"], case["model_conclusion"], case["signed_by"]) == ("pN1", "pN1mi", "B")
    assert [row["kind"] for row in table(client, "decisions.csv")] == [
        "assign",
        "assign",
        "measure",
        "note",
        "reject",
        "sign_off",
    ]

    report = client.get("/export/report.html", params={"case": "patient_001", "decisions": True}).text
    result = workstation.slide(FIRST).result
    for expected in ("Signed off by B", "&lt;script&gt;", "2.40 mm", result.result_id, result.summary.model_sha256):
        assert expected in report
    assert "<script>" not in report and "Draft" not in report and "negative" not in report


def test_geojson_counts_from_the_corner_of_the_bounds_as_qupath_does(client, workstation, results):
    decide(workstation, "accept", "offset", "Lesion 1")
    decide(workstation, "mark", "offset", points=rectangle(740, 484, 840, 584))
    lesion, mark = client.get("/export/findings.geojson", params={"slide": "offset"}).json()["features"][:2]
    assert shape(lesion["geometry"]).hausdorff_distance(outlines_of(results / "offset")[0]) < 0.1
    assert shape(mark["geometry"]).bounds == (100, 100, 200, 200)
    assert lesion["properties"]["classification"]["name"] == mark["properties"]["classification"]["name"] == "Tumor"


def centres(out, label, slide):
    names = (path.stem for path in (out / label / slide).glob("*.png"))
    return [shapely.Point(*map(int, re.search(r"_x(\d+)_y(\d+)$", name).groups())) for name in names]


def test_only_tissue_that_someone_judged_gets_a_label(workstation, results, tmp_path):
    with pytest.raises(InputError, match="no decision"):
        extract_reviewed(results, tmp_path / "none")
    decide(workstation, "accept", FIRST, "Lesion 1")
    decide(workstation, "reject", FIRST, "Lesion 2")
    decide(workstation, "read", FIRST)
    spot = workstation.slide(SECOND).findings[0].finding
    decide(workstation, "reject", SECOND, spot.name)
    decide(workstation, "sign_off", FIRST)
    decide(workstation, "accept", "offset", "Lesion 1")
    decide(workstation, "reject", "offset", "Lesion 1", reviewer="B")

    out = tmp_path / "patches"
    counts = extract_reviewed(results, out, per_class=30).counts
    accepted, rejected = workstation.slide(FIRST).stored.outlines
    assert counts[FIRST][0] > 10 and counts[FIRST][1] == 30 and counts["offset"] == (0, 0)
    assert all(accepted.distance(centre) < 20 for centre in centres(out, "tumour", FIRST))
    assert all(rejected.distance(centre) < 1 for centre in centres(out, "normal", FIRST))
    distances = shapely.distance(centres(out, "normal", SECOND), shapely.Point(spot.x_level0, spot.y_level0))
    assert len(distances) and distances.max() < 45 and counts[SECOND][1] == 0
    assert len(rows_of(out / "groups.csv")) == sum(map(sum, counts.values()))


def test_nothing_is_normal_within_a_marked_diameter_or_beside_tumour_that_has_no_place(workstation, results, tmp_path):
    decide(workstation, "reject", FIRST, "Lesion 1")
    left, top, right, bottom = workstation.slide(FIRST).stored.outlines[0].bounds
    decide(workstation, "mark", FIRST, points=[(left, top), (right, bottom)])
    decide(workstation, "reject", "offset", "Lesion 1")
    decide(workstation, "mark", "offset", diameter_mm=0.3)
    counts = extract_reviewed(results, tmp_path / "patches", per_class=5).counts
    assert counts == {FIRST: (0, 5), "offset": (0, 0)}
    assert Extraction.read(tmp_path / "patches").made_with["reviewed"] is True


@pytest.mark.slow
def test_a_slide_that_was_read_whole_and_has_no_tumour_is_normal_throughout(workstation, results, tmp_path):
    for each in workstation.slide(SECOND).findings:
        decide(workstation, "reject", SECOND, each.finding.name)
    reading = decide(workstation, "read", SECOND)
    out = tmp_path / "patches"
    command = ["data", "extract", "--reviewed", results, "--out", out]
    sentinode(*command)
    everywhere = len(centres(out, "normal", SECOND))
    decide(workstation, "undo", SECOND, undoes=reading.number)
    assert "--overwrite" in sentinode(*command, code=1)
    extract_reviewed(results, out, overwrite=True)
    assert everywhere >= 144 > 2 * len(centres(out, "normal", SECOND)) > 0
