"""`slide`, `eval` on its results, and `data extract`, as a user runs them."""

import base64
import io
import json
import re
import shutil
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from sentinode.errors import InputError
from sentinode.eval.slide_evaluation import evaluate_slides
from sentinode.formats.bundle import Manifest
from sentinode.serve.slides import scan_slides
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
    for name in ("hit", "missed", "elsewhere"):
        write_asap(root / "marks" / f"{name}.xml", ("_0", LESION))
    said = sentinode("slide", bundle, root / "slides", "--out", root / "out", code=3)
    assert "blank.tif shows no tissue" in said and ODD_NAME not in said
    return root


def test_the_index_leads_to_a_self_contained_report_for_each_slide(site, bundle):
    index = (site / "out/index.html").read_text()
    links = [unquote(link) for link in re.findall(r'href="([^"]+)"', index)]
    assert len(links) == 5 and links[0] == "./blank/report.html" and "<b>é" not in index
    for link in links:
        page = (site / "out" / link).read_text()
        assert "<b>é" not in page and Manifest.read(bundle).sha256 in page
        assert all(source.startswith(("data:", "#")) for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "not a negative" in (site / "out/blank/report.html").read_text()
    assert f"'{ODD_NAME}" in [row["slide"] for row in rows_of(site / "out/slides.csv")]


def test_the_heat_lies_on_the_lesion(site):
    pictures = re.findall(r'src="data:image/\w+;base64,([^"]+)', (site / "out/hit/report.html").read_text())
    overview, heat, _, _ = (np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in pictures)
    # The tissue starts at 96, 96 and is 768 px wide.
    rows, columns = np.nonzero(overview[..., 1] < 200)
    scale = np.ptp(columns) / 768
    hot = np.argwhere(heat[..., 3] > 140).mean(axis=0)
    np.testing.assert_allclose((hot - (rows.min(), columns.min())) / scale + 96, (336, 480), atol=16)
    assert Image.open(site / "out/hit/heatmap.png").size == overview.shape[1::-1]


def test_qupath_gets_what_it_requires(site):
    [feature] = json.loads((site / "out/hit/lesions.geojson").read_text())["features"]
    [lesion], properties = rows_of(site / "out/hit/lesions.csv"), feature["properties"]
    assert properties["objectType"] == "annotation" and set(properties["classification"]) == {"name", "color"}
    assert properties["measurements"]["probability"] == float(lesion["probability"])
    assert all(ring[0] == ring[-1] for ring in feature["geometry"]["coordinates"])
    assert (site / "out/hit/hit.csv").read_text() == "{probability},{x},{y}\n".format(**lesion)


def test_eval_gives_slide_auc_and_froc_and_a_rule_that_clears_the_normal_slides(site, bundle, tmp_path):
    said = sentinode(
        "eval", bundle, site / "out", "--annotations", site / "marks", "--refit", "--out", tmp_path, code=3
    )
    assert "elsewhere.xml" in said and "blank.tif has no score" in said
    found = json.loads((tmp_path / "metrics.json").read_text())
    rows = [row for row in rows_of(site / "out/slides.csv") if row["probability"]]
    labels = [row["slide"] in ("hit", "missed") for row in rows]
    assert found["auc"] == pytest.approx(roc_auc_score(labels, [float(row["probability"]) for row in rows]))
    assert (found["lesions"], found["froc"], found["false_positives_per_slide"]) == (2, 0.5, 0.25)
    assert "<b>é" not in (tmp_path / "report.html").read_text()

    slides = [site / "slides" / f"{name}.tif" for name in (ODD_NAME, "normal", "hit")]
    assert found["refit"]["options"] in said and (found["specificity"], found["refit"]["specificity"]) == (0.5, 1)
    assert [row.lesions for row in scan_slides(bundle, slides, tmp_path / "again", **found["refit"]["rule"])] == [
        0,
        0,
        1,
    ]


def test_results_of_another_model_are_neither_evaluated_nor_reused(site, bundle, tmp_path):
    other = shutil.copytree(bundle, tmp_path / "other")
    Manifest.read(bundle).model_copy(update={"made_by": "another"}).sealed().write(other)
    with pytest.raises(InputError, match="another model"):
        evaluate_slides(other, site / "out", site / "marks", tmp_path / "eval")
    with pytest.raises(InputError, match="--overwrite"):
        scan_slides(other, [site / "slides"], site / "out")


def test_extract_lists_what_it_left_out(site, tmp_path):
    slides = [site / "slides/hit.tif", site / "slides/normal.tif"]
    said = sentinode("data", "extract", *slides, "--annotations", site / "marks", "--out", tmp_path, code=3)
    assert re.search(r"hit +36 +12", said) and "normal.tif has no annotation file" in said
