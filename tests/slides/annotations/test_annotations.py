"""Annotations as people save them, and the patches that are cut by them."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from sentinode.data.splitting.splits import split_data
from sentinode.errors import InputError
from sentinode.serve.slides import extract_patches
from sentinode.slides.annotations.pairing import Annotations
from tests.made import Notes, rows_of
from tests.made_slides import node, rectangle, write_asap, write_leica, write_qupath, write_slide

BOUNDS = (0, 0, 1000, 1000)
SQUARE = rectangle(100.5, 100.5, 200.5, 200.5)


def tumour_in(file, **classes):
    return Annotations(file, **classes).tumour(file, BOUNDS)


@pytest.mark.parametrize("write", [write_asap, write_qupath])
@pytest.mark.parametrize(("tumour", "healthy"), [("_0", "_2"), ("Tumor", "Exclusion"), ("metastases", "normal")])
def test_healthy_islands_are_cut_out_and_an_outline_of_the_node_is_not(tmp_path, write, tumour, healthy):
    marks = [(healthy, rectangle(0, 0, 900, 900)), (tumour, SQUARE), (healthy, rectangle(120, 120, 130, 130))]
    file = write(tmp_path / ("a.xml" if write is write_asap else "a.geojson"), *marks)
    assert tumour_in(file).area == 100**2 - 10**2


def with_two_points_swapped(text):
    lines = text.split("\n")
    lines[3:5] = reversed(lines[3:5])
    return "\n".join(lines).encode()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("0.5", "0,5").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n{text}".encode(),
        with_two_points_swapped,
    ],
)
def test_asap_files_are_read_however_they_were_saved(tmp_path, resave):
    file = write_asap(tmp_path / "a.xml", ("Tumor", SQUARE))
    file.write_bytes(resave(file.read_text()))
    assert tumour_in(file).equals(shapely.Polygon(SQUARE))


def test_qupath_files_are_read_in_each_form(tmp_path):
    file = write_qupath(tmp_path / "a.geojson", ("Tumor", SQUARE))
    [feature] = json.loads(file.read_text())["features"]
    cell = feature | {"properties": {"objectType": "cell", "classification": "Whatever"}}
    ruler = {"type": "Feature", "geometry": {"type": "LineString", "coordinates": [[0, 0], [9, 9]]}, "properties": None}
    for content in (
        [feature, cell, ruler],
        feature,
        feature["geometry"],
        feature | {"properties": {"classification": "Tumor"}},
    ):
        file.write_text(json.dumps(content), "utf-8-sig")
        assert tumour_in(file).equals(shapely.Polygon(SQUARE))


@pytest.mark.parametrize(("name", "right"), [("normal", 190), ("Tissue", 190), ("Region*", 120)])
def test_tumour_that_crosses_an_outline_of_the_node_is_whole(tmp_path, name, right):
    file = write_qupath(tmp_path / "a.geojson", (name, rectangle(0, 0, right, 900)), ("Tumor", SQUARE))
    assert tumour_in(file).area == 100**2


def test_a_mark_with_no_class_goes_by_its_name(tmp_path):
    marks = [("None", SQUARE), ("None", rectangle(120, 120, 130, 130))]
    asap, qupath = write_asap(tmp_path / "a.xml", *marks), write_qupath(tmp_path / "a.geojson", (None, SQUARE))
    asap.write_text(asap.read_text().replace('Name="0"', 'Name="Annotation 0"').replace('Name="1"', 'Name="Normal 2"'))
    qupath.write_text(qupath.read_text().replace('"objectType"', '"name": "benign", "objectType"'))
    assert (tumour_in(asap).area, tumour_in(qupath).area) == (100**2 - 10**2, 0)


def test_a_file_of_detections_is_not_a_normal_slide(tmp_path):
    assert tumour_in(write_qupath(tmp_path / "a.geojson")).is_empty
    file = write_qupath(tmp_path / "a.geojson", ("Tumor", SQUARE))
    file.write_text(file.read_text().replace('"annotation"', '"detection"'))
    with pytest.raises(InputError, match="only lines or detections"):
        tumour_in(file)


def test_an_outline_that_crosses_itself_keeps_both_loops(tmp_path):
    assert tumour_in(write_asap(tmp_path / "a.xml", ("None", [(0, 0), (20, 20), (20, 0), (0, 20)]))).area == 200


def test_a_class_of_unknown_meaning_is_asked_about(tmp_path):
    file = write_qupath(tmp_path / "a.json", ("Tumor", SQUARE), ("Herd", rectangle(0, 0, 10, 10)), (None, SQUARE))
    with pytest.raises(InputError, match=r"'Herd', 'None'.*`tumour=`"):
        tumour_in(file)
    assert tumour_in(file, tumour=["herd"], not_tumour=["None"]).area == 100**2 + 10**2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", ""),
        ("a.xml", "<Annotations/>"),
        ("a.xml", '<ASAP_Annotations><Annotation><Coordinate X="nan" Y="1"/></Annotation></ASAP_Annotations>'),
        ("a.xml", '<ASAP_Annotations><Annotation><Coordinate X="5000" Y="1"/></Annotation></ASAP_Annotations>'),
        ("a.json", '{"features": ['),
        ("a.json", '{"name": "a"}'),
        ("a.json", "[1]"),
    ],
)
def test_a_broken_annotation_is_named(tmp_path, name, content):
    file = tmp_path / name
    file.write_text(content)
    with pytest.raises(InputError, match=name):
        tumour_in(file)


def test_compressed_files_are_read_within_a_limit(tmp_path, monkeypatch):
    content = write_qupath(tmp_path / "a.geojson", ("Tumor", SQUARE)).read_bytes()
    (tmp_path / "b.geojson.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("c.geojson", content)
        archive.writestr("__MACOSX/._c.geojson", "clutter")
    files, _ = Annotations(tmp_path).match({name: Path(f"{name}.svs") for name in "abc"}, Notes())
    assert [tumour_in(file).area for file in files.values()] == [100**2] * 3
    monkeypatch.setattr("sentinode.slides.annotations.marks.MAX_ANNOTATION_BYTES", 100)
    for file in files.values():
        with pytest.raises(InputError, match="over the limit"):
            tumour_in(file)


@pytest.mark.parametrize(
    ("name", "is_tumour"),
    [("Tumor: Positive", True), ("Tumor: Negative", True), ("Stroma: Positive", False), ("Tumor: Stroma", False)],
)
def test_a_subclass_means_what_its_class_does(tmp_path, name, is_tumour):
    file = write_qupath(tmp_path / "a.geojson", (name, SQUARE))
    assert tumour_in(file).is_empty != is_tumour
    file.write_text(file.read_text().replace(f'"name": "{name}"', f'"names": {json.dumps(name.split(": "))}'))
    assert tumour_in(file).is_empty != is_tumour
    assert tumour_in(file, not_tumour=[name]).is_empty


def test_a_nested_group_means_what_its_parent_does_unless_it_says_otherwise(tmp_path):
    file = write_asap(tmp_path / "a.xml", ("Upper", SQUARE), ("Exclusion", rectangle(120, 120, 130, 130)))
    parents = {"Upper": "Left", "Left": "Tumor", "Exclusion": "Tumor", "Tumor": "None"}
    groups = "".join(f'<Group Name="{name}" PartOfGroup="{parent}"/>' for name, parent in parents.items())
    file.write_text(file.read_text().replace("</ASAP", f"<AnnotationGroups>{groups}</AnnotationGroups></ASAP"))
    assert tumour_in(file).area == 100**2 - 10**2


@pytest.mark.parametrize("nested", [False, True])
def test_a_region_around_cells_is_not_tumour_until_it_is_named(tmp_path, nested):
    file = write_qupath(tmp_path / "a.geojson", (None, SQUARE), ("Stroma", rectangle(120, 120, 130, 130)))
    region, cell = json.loads(file.read_text())["features"]
    cell["properties"]["objectType"] = "cell"
    region["properties"]["childObjects"] = [cell] if nested else []
    file.write_text(json.dumps([region] if nested else [region, cell]))
    with pytest.raises(InputError, match=r"'None'.*`not_tumour=`"):
        tumour_in(file)
    assert (tumour_in(file, not_tumour=["None"]).area, tumour_in(file, tumour=["None"]).area) == (0, 100**2)


def matches(folder, files, sources, **options):
    for name in files:
        write_qupath(folder / name)
    matched, _ = Annotations(folder).match({name: Path(path) for name, path in sources.items()}, Notes(), **options)
    return {name: str(file.relative_to(folder)) for name, file in matched.items()}


def test_files_are_matched_as_people_and_programs_name_them(tmp_path):
    slides = {
        "a": ("a.ome.tif", "A.geojson"),
        "b.ome": ("b.ome.tif", "b.geojson"),
        "c": ("c.ome.tif", "c.ome.tif - Image0.geojson"),
        "0": ("node_a/0.dcm", "node_a.xml"),
        "folder": ("folder/scan.dcm", "scan.xml"),
        "P1-A1": ("P1/A1.svs", "P1/A1.xml"),
        "P2-A1": ("P2/A1.svs", "P2/A1.xml"),
        "d": ("d.svs", "d.svs.xml"),
        "d-2": ("d.tif", "d.tif.xml"),
    }
    files = {name: file for name, (_, file) in slides.items()}
    sources = {name: source for name, (source, _) in slides.items()}
    assert matches(tmp_path, files.values(), sources | {"normal": "normal.svs"}) == files


def test_a_file_with_no_slide_beside_a_slide_with_no_file_is_an_error(tmp_path):
    files, sources = ["a.xml", "tumour_1.xml"], {"a": "a.svs", "tumor_1": "tumor_1.svs"}
    with pytest.raises(InputError, match=r"tumour_1\.xml.*tumor_1.*`ignore_unmatched_annotations=True`"):
        matches(tmp_path, files, sources)
    assert matches(tmp_path, files, sources, ignore_unmatched=True) == {"a": "a.xml"}
    assert matches(tmp_path, files, {"a": "a.svs"}) == {"a": "a.xml"}
    with pytest.raises(InputError, match="several slides"):
        matches(tmp_path, files, {"a": "1/a.svs", "2-a": "2/a.svs"})


def test_a_programs_own_file_does_not_leave_its_slide_normal(tmp_path):
    matched = matches(tmp_path, ["a.ndpi.ndpa", "b.qpdata", "b.geojson"], {"a": "a.ndpi", "b": "b.svs"})
    assert matched == {"a": "a.ndpi.ndpa", "b": "b.geojson"}
    with pytest.raises(InputError, match="as GeoJSON"):
        tumour_in(tmp_path / matched["a"])


def patches_in(out, label, slide):
    return {path.stem.removeprefix(slide): np.asarray(Image.open(path)) for path in (out / label / slide).iterdir()}


def test_patches_follow_the_centre_rule_and_train_by_slide_at_their_spacing(tmp_path):
    pixels = node()
    slides = [
        write_slide(tmp_path / "fine.tif", pixels, 0.486),
        write_leica(tmp_path / "leica.scn", pixels[::-1], (50, 70)),
    ]
    # It enters the centre of the patch at 288..384 by one pixel, and stops at the edge of the next one's.
    corners = np.array([351, 200, 416, 280])
    write_asap(tmp_path / "marks/fine.xml", ("Tumor", rectangle(*corners * 2)))
    write_qupath(tmp_path / "marks/leica.scn.geojson", ("Tumor", rectangle(*corners.tolist())))
    out = tmp_path / "out"
    cut = extract_patches(slides, tmp_path / "marks", out)
    assert cut.counts == {"fine": (47, 1), "leica": (47, 1)}
    np.testing.assert_equal(patches_in(out, "tumour", "fine"), {"_x672_y480": pixels[192:288, 288:384]})
    np.testing.assert_equal(patches_in(out, "tumour", "leica"), {"_x386_y310": pixels[::-1][192:288, 288:384]})
    assert len(rows_of(out / "groups.csv")) == 96
    facts = split_data(out, cache=False).record.facts
    assert (facts.spacing_um, facts.split_by, facts.classes[facts.positive]) == (0.972, "slide", "tumour")


def test_a_slide_with_no_annotation_is_not_taken_for_normal_and_a_new_cut_spares_other_files(tmp_path):
    slides = [write_slide(tmp_path / f"{name}.tif", node()) for name in "ab"]
    marks, out = write_asap(tmp_path / "a.xml", ("Tumor", rectangle(288, 192, 672, 480))), tmp_path / "out"
    cut = extract_patches(slides, marks, out)
    assert cut.counts == {"a": (36, 12)} and "`unannotated_are_normal=True`" in cut.refused[0].reason
    mine = out / "normal/a/mine.png"
    mine.write_text("mine")
    with pytest.raises(InputError, match="overwrite=True"):
        extract_patches(slides, marks, out, per_class=5)
    cut = extract_patches(slides, marks, out, per_class=5, unannotated_are_normal=True, overwrite=True)
    assert cut.counts == {"a": (5, 5), "b": (5, 0)}
    assert len(list(out.rglob("*.png"))) == 16 and mine.exists()


@pytest.mark.parametrize("name", ["groups.csv", "normal/a/a_x0_y0.png"])
def test_overwrite_spares_a_users_own_dataset(tmp_path, name):
    slide, marks = write_slide(tmp_path / "a.tif", node()), write_asap(tmp_path / "a.xml", ("Tumor", SQUARE))
    mine = tmp_path / name
    mine.parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        extract_patches([slide], marks, tmp_path, overwrite=True)
    assert mine.read_text() == "mine"
