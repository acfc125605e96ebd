"""`slide`, and `eval` on its results, as a user runs them."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from sentinode.errors import InputError
from sentinode.eval.slide_evaluation import evaluate_slides
from sentinode.eval.slide_report import write_report
from sentinode.formats.bundle import Manifest
from sentinode.formats.slide import Extraction
from sentinode.serve.slides import scan_slides
from sentinode.slides.results.stored import StoredSlide
from tests.made import rows_of, sentinode
from tests.made_slides import GLASS, node, rectangle, write_asap, write_slide

ODD_NAME = '=<b>é 淋巴,"#?\n'
LESION = rectangle(288, 192, 672, 480)


@pytest.fixture(scope="module")
def site(bundle, tmp_path_factory):
    """Slides, scanned: a lesion that is annotated, one that is not, one that is not there, a normal slide and glass."""
    root = tmp_path_factory.mktemp("site")
    for name, pixels in {
        "hit": node(),
        ODD_NAME: node(lesions=[(2, 3, 2, 2)]),
        "missed": node(lesions=()),
        "normal": node(6, 6, ()),
        "blank": np.full((300, 300, 3), GLASS, np.uint8),
    }.items():
        write_slide(root / "slides" / f"{name}.tif", pixels)
    for name in ("hit", "missed", "blank"):
        write_asap(root / "marks" / f"{name}.xml", ("_0", LESION if name != "blank" else rectangle(9, 9, 99, 99)))
    (root / "cases.csv").write_text("slide,case,node\nhit,<i>A,1\nnormal,<i>A,2\nmissed,B,1\nblank,B,2\n")
    said = sentinode("slide", bundle, root / "slides", "--cases", root / "cases.csv", "--out", root / "out", code=3)
    assert "blank.tif shows no tissue" in said and ODD_NAME not in said
    return root


def pictures_in(report):
    found = re.findall(r'src="data:image/\w+;base64,([^"]+)', report.read_text())
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each))).convert("RGBA")) for each in found]


def test_the_index_and_the_self_contained_reports_lead_to_each_other(site, bundle):
    index = (site / "out/index.html").read_text()
    links = [unquote(link) for link in re.findall(r'href="(\./[^"]+)"', index)]
    assert len(links) == 5 and links[0] == "./hit/report.html"
    assert "pN1mi" in index and ">pNX<" in index
    for page in (index, *((site / "out" / link).read_text() for link in links)):
        assert "<b>é" not in page and "<i>" not in page and Manifest.read(bundle).sha256 in page
    for link in links:
        sources = re.findall(r'(?:src|href)="([^"]*)', (site / "out" / link).read_text())
        assert [source for source in sources if not source.startswith(("data:", "#"))] == ["../index.html"]
    assert f"'{ODD_NAME}" in [row["slide"] for row in rows_of(site / "out/slides.csv")]


def test_the_heat_lies_on_the_lesion_on_the_map_and_close_up(site):
    overview, heat, _, close_heat, *_ = pictures_in(site / "out/hit/report.html")
    # The tissue starts at 96, 96 and is 768 px wide.
    rows, columns = np.nonzero(overview[..., 1] < 200)
    scale = np.ptp(columns) / 768
    hot = np.argwhere(heat[..., 3] > 140).mean(axis=0)
    np.testing.assert_allclose((hot - (rows.min(), columns.min())) / scale + 96, (336, 480), atol=16)
    assert Image.open(site / "out/hit/heatmap.png").size == overview.shape[1::-1]
    np.testing.assert_allclose(np.argwhere(close_heat[..., 3] > 140).mean(axis=0) / len(close_heat), 0.5, atol=0.05)


def test_a_report_can_be_made_after_the_slide_has_gone(site, tmp_path):
    stored = StoredSlide.open(shutil.copytree(site / "out/hit", tmp_path / "hit"))
    write_report(StoredSlide(stored.folder, stored.result.with_row(source=str(tmp_path / "gone.tif"))))
    assert "has been moved or changed" in (tmp_path / "hit/report.html").read_text()
    assert len(pictures_in(tmp_path / "hit/report.html")) == len(pictures_in(site / "out/hit/report.html"))


def test_the_pages_need_no_slow_import():
    script = "import sys, sentinode.eval.slide_report; sys.exit(bool({'matplotlib', 'sklearn'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_qupath_gets_what_it_requires(site):
    features = json.loads((site / "out/hit/lesions.geojson").read_text())["features"]
    [lesion], feature = rows_of(site / "out/hit/lesions.csv"), features[0]
    properties = feature["properties"]
    assert properties["objectType"] == "annotation" and set(properties["classification"]) == {"name", "color"}
    assert properties["measurements"]["probability"] == float(lesion["probability"])
    assert all(ring[0] == ring[-1] for ring in feature["geometry"]["coordinates"])
    assert (site / "out/hit/hit.csv").read_text().splitlines() == [
        "{probability},{x_level0},{y_level0}".format(**spot) for spot in rows_of(site / "out/hit/spots.csv")
    ]


def test_eval_gives_slide_auc_and_froc_from_annotations(site, bundle, tmp_path):
    marks = ["--annotations", site / "marks", "--unannotated-are-normal"]
    said = sentinode("eval", bundle, site / "out", *marks, "--out", tmp_path, code=3)
    assert "1 tumour slide not scored: blank" in said
    assert "Sensitivity, a lesion: 50.0%, 1 of 2 (95% interval 9.5% to 90.5%)" in said
    found = json.loads((tmp_path / "metrics.json").read_text())
    rows = [row for row in rows_of(site / "out/slides.csv") if row["probability"]]
    labels = [row["slide"] in ("hit", "missed") for row in rows]
    assert found["auc"] == pytest.approx(roc_auc_score(labels, [float(row["probability"]) for row in rows]))
    assert (found["lesions"], found["false_positives_per_slide"]) == (2, 1 / 5) and found["froc"] >= 0.5
    assert "<b>é" not in (tmp_path / "report.html").read_text()


def test_slides_can_be_left_out_of_every_figure_or_of_froc_alone(site, bundle, tmp_path):
    left_out = ["--exclude", "blank.tif", "--exclude", "test_049", "--exclude-from-froc", "missed"]
    left_out.append("--unannotated-are-normal")
    said = sentinode("eval", bundle, site / "out", "--annotations", site / "marks", *left_out, "--out", tmp_path)
    assert "no slide to exclude that is named test_049" in said
    found = json.loads((tmp_path / "metrics.json").read_text())
    assert (found["slides"], found["sensitivity"], found["froc_slides"], found["froc"]) == (4, 0.5, 3, 1)


def test_a_refit_on_a_handful_of_slides_is_refused(site, bundle, tmp_path):
    said = sentinode(
        "eval", bundle, site / "out", "--annotations", site / "marks", "--refit", "--out", tmp_path, code=1
    )
    assert "Too few slides" in said and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_slide_loads_the_rule_that_a_refit_saves(bundle, tmp_path):
    labels = "slide,label\n"
    for number in range(20):
        has_tumour = number % 2
        pixels = node(5, 5, [(1, 1, 3, 3)] if has_tumour else [])
        pixels[0, 0] = GLASS - number
        write_slide(tmp_path / f"slides/{number}.tif", pixels, levels=1)
        labels += f"{number},{has_tumour}\n"
    (tmp_path / "labels.csv").write_text(labels)
    scan_slides(bundle, [tmp_path / "slides"], tmp_path / "out", min_area_mm2=1)

    refit = ["--refit", "--sensitivity", "0.7"]
    said = sentinode("eval", bundle, tmp_path / "out", "--labels", tmp_path / "labels.csv", *refit, "--out", tmp_path)
    found = json.loads((tmp_path / "metrics.json").read_text())
    assert f"--rule {tmp_path / 'rule.json'}" in said and "cross-validated" in said
    assert (found["sensitivity"], found["refit"]["specificity"], found["refit"]["sensitivity"]) == (0, 1, 1)
    slides = [shutil.copy(tmp_path / f"slides/{number}.tif", tmp_path / f"copy-{number}.tif") for number in (0, 1)]
    slides.append(write_slide(tmp_path / "new.tif", node(6, 6, [(1, 1, 4, 4)]), levels=1))
    sentinode("slide", bundle, *slides, "--rule", tmp_path / "rule.json", "--out", tmp_path / "again")
    assert [row["lesions"] for row in rows_of(tmp_path / "again/slides.csv")] == ["0", "1", "1"]
    assert StoredSlide.open(tmp_path / "again/new").settings.rule.model_dump() == found["refit"]["rule"]
    assert "calibrated on 10 cases" in (tmp_path / "again/copy-0/report.html").read_text()

    labels = tmp_path / "labels.csv"
    labels.write_text("slide,label\ncopy-0,0\ncopy-1,1\nnew,1\n")
    again = evaluate_slides(bundle, tmp_path / "again", out=tmp_path / "second", labels=labels, against=bundle).metrics
    assert again["fitted_on"] == {"copy-0": "rule", "copy-1": "rule"}
    assert (again["slides"], again["comparison"]["other"]["slides"]) == (1, 1)


def test_results_and_rules_of_another_model_are_refused(site, bundle, tmp_path):
    other = shutil.copytree(bundle, tmp_path / "other")
    Manifest.read(bundle).model_copy(update={"made_by": "another"}).sealed().write(other)
    with pytest.raises(InputError, match="another model"):
        evaluate_slides(other, site / "out", site / "marks", tmp_path / "eval")
    rule = {"model_sha256": Manifest.read(bundle).sha256, "rule": {"threshold": 0.9}}
    (tmp_path / "mine.json").write_text(json.dumps(rule))
    with pytest.raises(InputError, match="fitted to another model"):
        scan_slides(other, [site / "slides"], tmp_path / "out", rule=tmp_path / "mine.json")


def test_extract_lists_what_it_left_out(site, tmp_path):
    slides = [site / "slides/hit.tif", site / "slides/normal.tif"]
    said = sentinode("data", "extract", *slides, "--annotations", site / "marks/hit.xml", "--out", tmp_path, code=3)
    assert re.search(r"hit +36 +12", said) and "normal.tif has no annotation file" in said
    assert Extraction.read(tmp_path).fingerprints == (StoredSlide.open(site / "out/hit").result.content.sha256,)
