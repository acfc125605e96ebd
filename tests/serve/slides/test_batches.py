"""Reruns, names and other people's files."""

import os
import subprocess
import time
import unicodedata

import pytest

from sentinode.errors import InputError
from sentinode.eval.slide_report import write_index
from sentinode.formats.bundle import Manifest
from sentinode.formats.slide import SlideResult
from sentinode.serve.slides import scan_slides
from sentinode.serve.slides.extract import named_slides as find_slides
from sentinode.serve.slides.scan import Scan
from tests.made import Notes, command, rows_of, sentinode
from tests.made_slides import node, write_slide

TABLES = ("windows.csv", "lesions.csv", "lesions.geojson")


def tables(folder):
    return [(folder / name).read_bytes() for name in TABLES]


@pytest.fixture
def slides(tmp_path):
    return [write_slide(tmp_path / "a/node.tif", node()), write_slide(tmp_path / "b/node.tif", node(lesions=()))]


def test_every_input_has_a_row_and_one_name_is_never_shared(bundle, slides, tmp_path):
    (tmp_path / "empty.svs").touch()
    (tmp_path / "cut.tif").write_bytes(slides[0].read_bytes()[:5000])
    scan_slides(
        bundle, [*slides, *(tmp_path / name for name in ("empty.svs", "cut.tif", "gone.ndpi"))], tmp_path / "out"
    )
    rows = rows_of(tmp_path / "out/slides.csv")
    assert [(row["slide"], row["status"], row["lesions"]) for row in rows] == [
        ("a-node", "ok", "1"),
        ("b-node", "ok", "0"),
        *((name, "refused", "") for name in ("empty", "cut", "gone")),
    ]
    assert {row["model_sha256"] for row in rows} == {Manifest.read(bundle).sha256}
    assert all(row["reason"] and not row["probability"] for row in rows[2:])


def test_names_are_safe_as_folders_on_any_file_system(tmp_path):
    names = ["Node.svs", "node.SVS", "...svs", "windows.svs", "slides.csv.tif"]
    assert list(find_slides([tmp_path / name for name in names])) == [
        "Node",
        "node-2",
        "slide",
        "windows-2",
        "slides.csv-2",
    ]
    accented = find_slides([tmp_path / "\u00e9.svs", tmp_path / "e\u0301.svs"])
    assert len({unicodedata.normalize("NFC", name) for name in accented}) == 2
    for name in ("x.svs", "deep/y.NDPI", "._x.svs", "label.jpg", "x.xml", "z.isyntax"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_slides([tmp_path, tmp_path / "x.svs"])) == ["x", "z.isyntax", "y"]


def test_another_file_or_a_changed_one_never_gets_the_old_result(bundle, slides, tmp_path):
    out = tmp_path / "out"
    scan_slides(bundle, slides[:1], out)
    first, stat = tables(out / "node"), slides[0].stat()
    [other] = scan_slides(bundle, slides[1:], out)
    assert slides[0].write_bytes(slides[1].read_bytes()) == stat.st_size
    os.utime(slides[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    [changed] = scan_slides(bundle, slides[:1], out)
    assert other.status == changed.status == "refused" and "--overwrite" in changed.reason
    assert str(slides[0]) in other.reason
    assert tables(out / "node") == first
    assert scan_slides(bundle, slides[:1], out, overwrite=True)[0].lesions == 0


def test_other_settings_need_overwrite_which_replaces_only_our_files(bundle, slides, tmp_path):
    out, slide = slides[0].parent, slides[0]
    scan_slides(bundle, [slide], out)
    first, content = tables(out / "node"), slide.read_bytes()
    (out / "node/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        scan_slides(bundle, [slide], out, stride=96)
    assert tables(out / "node") == first
    scan_slides(bundle, [slide], out, stride=96, overwrite=True)
    assert tables(out / "node") != first
    assert (slide.read_bytes(), (out / "node/notes.txt").read_text()) == (content, "mine")


@pytest.mark.parametrize("name", ["node.csv", "slide.json", "scan.npz"])
def test_a_users_file_of_our_name_is_not_replaced(bundle, slides, tmp_path, name):
    (mine := tmp_path / "a/node" / name).parent.mkdir()
    mine.write_text("mine")
    assert "in the way" in scan_slides(bundle, slides[:1], tmp_path / "a", overwrite=True)[0].reason
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("name", ["slides.csv", "slides.json"])
def test_a_users_own_list_of_slides_is_not_replaced(bundle, slides, tmp_path, name):
    (mine := tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        scan_slides(bundle, slides, tmp_path, overwrite=True)
    assert mine.read_text() == "mine"


def test_a_slide_that_gains_a_namesake_keeps_one_row(bundle, slides, tmp_path):
    for named in (slides[:1], slides):
        scan_slides(bundle, named, tmp_path / "out")
    assert [row["slide"] for row in rows_of(tmp_path / "out/slides.csv")] == ["a-node", "b-node"]


def test_a_given_spacing_does_not_override_the_files(bundle, tmp_path):
    slides = [write_slide(tmp_path / f"{um}.tif", node(4, 4, ()), um) for um in (0.486, 0.972)]
    scan_slides(bundle, slides, tmp_path / "out", spacing_um=0.5)
    index = write_index(tmp_path / "out").read_text()
    assert "um per pixel, and was read as" not in index


def test_finished_slides_are_kept_and_stay_in_the_table(bundle, tmp_path):
    first, second = (write_slide(tmp_path / f"{name}.tif", node()) for name in "12")
    scan_slides(bundle, [first], out := tmp_path / "out")
    written = (out / "1/windows.csv").stat().st_mtime_ns
    scan_slides(bundle, [second], out)
    assert [row["slide"] for row in rows_of(out / "slides.csv")] == ["1", "2"]
    (out / "2/lesions.csv").unlink()
    scan_slides(bundle, [first, second], out)
    assert (out / "1/windows.csv").stat().st_mtime_ns == written and tables(out / "2") == tables(out / "1")


def test_another_rule_reuses_the_scores(bundle, slides, tmp_path):
    [before] = scan_slides(bundle, slides[:1], tmp_path / "out")
    notes = Notes()
    [after] = scan_slides(bundle, slides[:1], tmp_path / "out", min_area_mm2=0.2, overwrite=True, progress=notes)
    assert (before.lesions, after.lesions) == (1, 0)
    assert f"{before.windows} of {before.windows} windows are already scored" in notes


def test_an_interrupted_scan_continues_to_the_same_result(bundle, slides, tmp_path):
    class Interrupt(Notes):
        def update(self, task, done, total):
            if task.startswith("Scanning"):
                raise KeyboardInterrupt

    unbroken = scan_slides(bundle, slides[:1], tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        scan_slides(bundle, slides[:1], tmp_path / "out", progress=Interrupt())
    assert rows_of(tmp_path / "out/slides.csv")[0]["status"] == "pending"
    assert 0 < Scan.read(tmp_path / "out/node").missed.mean() < 1
    assert scan_slides(bundle, slides[:1], tmp_path / "out", progress=(notes := Notes())) == unbroken
    assert "already scored" in notes and tables(tmp_path / "out/node") == tables(tmp_path / "unbroken/node")


@pytest.mark.slow
def test_a_killed_scan_continues_to_the_same_result(bundle, tmp_path):
    slide = write_slide(tmp_path / "node.tif", node(28, 28))
    arguments = ["slide", bundle, slide, "--no-dense", "--precision", "fp32", "--device", "cpu", "--out"]
    with subprocess.Popen(command(*arguments, tmp_path / "out", "--threads", 1)) as process:
        while process.poll() is None and not (tmp_path / "out/node/scan.npz").exists():
            time.sleep(0.01)
        process.kill()
    assert SlideResult.read(tmp_path / "out/node").summary.status == "pending"
    assert "already scored" in sentinode(*arguments, tmp_path / "out")
    sentinode(*arguments, tmp_path / "unbroken")
    assert tables(tmp_path / "out/node") == tables(tmp_path / "unbroken/node")


@pytest.mark.slow
def test_a_cluster_gives_the_same_results(bundle, slides, tmp_path):
    pytest.importorskip("ray")
    scan_slides(bundle, [*slides, tmp_path / "gone.svs"], tmp_path / "here", device="cpu")
    options = ["--device", "cpu", "--threads", 1, "--cluster", "local", "--out", tmp_path / "ray"]
    sentinode("slide", bundle, *slides, tmp_path / "gone.svs", *options, code=3)
    assert rows_of(tmp_path / "ray/slides.csv") == rows_of(tmp_path / "here/slides.csv")
    assert tables(tmp_path / "ray/a-node") == tables(tmp_path / "here/a-node")
    assert (tmp_path / "ray/a-node/report.html").exists()
