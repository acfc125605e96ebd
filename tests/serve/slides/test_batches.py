"""Reruns, names, moves and other people's files."""

import os
import shutil
import subprocess
import time
import unicodedata
from pathlib import Path

import pytest

from sentinode.errors import InputError
from sentinode.eval.slide_report import write_index, write_report
from sentinode.formats.bundle import Manifest
from sentinode.formats.slide import SlideResult
from sentinode.serve import Predictor
from sentinode.serve.engines.cache import rejection_file
from sentinode.serve.slides import read_results, scan_slides
from sentinode.serve.slides.scoring.scanner import UNFINISHED_SCAN
from sentinode.slides.findings.window_scores import Scan
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.reading.plane import Plane
from sentinode.slides.results.naming import folder_names
from tests.made import Notes, command, rows_of, sentinode
from tests.made_slides import node, spoil_tile, write_slide

TABLES = ("windows.csv", "lesions.csv", "spots.csv", "lesions.geojson")


def tables(folder):
    return [(folder / name).read_bytes() for name in TABLES]


def listed(out, *columns):
    return [tuple(row[column] for column in columns) for row in rows_of(out / "slides.csv")]


def timeless(rows):
    return [dict(row) | {"scanned_at": None} for row in rows]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def slides(tmp_path):
    """Two of one name and size. The first has a lesion."""
    return [write_slide(tmp_path / "a/node.tif", node()), write_slide(tmp_path / "b/node.tif", node(lesions=()))]


def test_every_input_has_a_row_and_one_name_is_never_shared(bundle, slides, tmp_path, out):
    (tmp_path / "empty.svs").touch()
    (tmp_path / "cut.tif").write_bytes(slides[0].read_bytes()[:100])
    scan_slides(bundle, [*slides, *(tmp_path / name for name in ("empty.svs", "cut.tif", "gone.ndpi"))], out)
    assert listed(out, "slide", "status", "verdict", "lesions") == [
        ("a-node", "ok", "lesion", "1"),
        ("b-node", "ok", "clear", "0"),
        *((name, "refused", "incomplete", "") for name in ("empty", "cut", "gone")),
    ]
    assert set(listed(out, "model_sha256")) == {(Manifest.read(bundle).sha256,)}
    assert all(reason and not probability for reason, probability in listed(out, "reason", "probability")[2:])


def test_names_are_safe_as_folders_on_any_file_system():
    def names(*stems):
        return folder_names([FoundSlide(Path(f"/in/{stem}.svs"), stem, ()) for stem in stems])

    assert names("Node", "node", "..", "windows", "slides.csv") == [
        "Node",
        "node-2",
        "slide",
        "windows-2",
        "slides.csv-2",
    ]
    assert len({unicodedata.normalize("NFC", name) for name in names("\u00e9", "e\u0301")}) == 2


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_later_namesake_gets_a_row_of_its_own(bundle, slides, out, overwrite):
    scan_slides(bundle, str(slides[0]), out)
    scan_slides(bundle, slides[1], out, overwrite=overwrite)
    scan_slides(bundle, slides, out)
    assert listed(out, "slide", "lesions", "source") == [("node", "1", str(slides[0])), ("b-node", "0", str(slides[1]))]


def test_nothing_that_happens_to_a_file_changes_its_row(bundle, slides, tmp_path, out):
    scan_slides(bundle, slides, out)
    before = (out / "slides.csv").read_text()
    slides[0].chmod(0o400)
    scan_slides(bundle, slides, out)
    slides[0].parent.rename(tmp_path / "archive")
    assert [row.status for row in scan_slides(bundle, slides, out)] == ["ok", "ok"]
    lost, _ = scan_slides(bundle, [slide.parent for slide in slides], out)
    assert lost.status == "refused" and "out of reach" in lost.reason
    assert (out / "slides.csv").read_text() == before

    moved = (tmp_path / "archive/node.tif").rename(tmp_path / "archive/renamed.tif")
    scan_slides(bundle, moved, out)
    assert (out / "slides.csv").read_text() == before.replace(str(slides[0]), str(moved))


def test_a_copy_under_another_name_has_its_own_row_and_one_of_the_same_name_has_none(bundle, slides, tmp_path, out):
    scan_slides(bundle, slides[0], out)
    scan_slides(bundle, shutil.copytree(slides[0].parent, tmp_path / "backup"), out)
    scan_slides(bundle, shutil.copy(slides[0], tmp_path / "other.tif"), out)
    assert listed(out, "slide") == [("node",), ("other",)]


def test_another_slide_at_the_same_path_gets_its_own_result(bundle, slides, out):
    scan_slides(bundle, slides[0], out)
    first, stat = tables(out / "node"), slides[0].stat()
    assert slides[0].write_bytes(slides[1].read_bytes()) == stat.st_size
    os.utime(slides[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    [changed] = scan_slides(bundle, slides[0], out)
    assert (changed.slide, changed.lesions) == ("a-node", 0) and tables(out / "node") == first
    assert listed(out, "source") == [(f"{slides[0]} (since replaced)",), (str(slides[0]),)]


def test_overwrite_gives_a_changed_file_its_old_row_and_keeps_a_copy(bundle, slides, out):
    scan_slides(bundle, slides[0], out)
    first = tables(out / "node")
    shutil.copy(slides[1], slides[0])
    scan_slides(bundle, slides[0], out, overwrite=True)
    assert listed(out, "slide", "lesions") == [("node", "0")]
    assert [tables(copy) for copy in out.glob("node/replaced-*")] == [first]


def test_a_damaged_slide_that_is_copied_again_keeps_one_row(bundle, tmp_path, out):
    slide = write_slide(tmp_path / "node.tif", node(lesions=()), compression="zlib")
    whole = slide.read_bytes()
    slide.write_bytes(whole[:100])
    statuses = [scan_slides(bundle, slide, out)[0].status]
    slide.write_bytes(whole)
    spoil_tile(slide, 0, 2, 1)
    statuses += [scan_slides(bundle, slide, out)[0].status for _ in range(2)]
    slide.write_bytes(whole)
    scan_slides(bundle, slide, out)
    assert statuses == ["refused", "partial", "partial"] and listed(out, "slide", "status") == [("node", "ok")]


def test_other_settings_need_overwrite_which_replaces_only_our_files(bundle, slides):
    out, slide = slides[0].parent, slides[0]
    scan_slides(bundle, [slide], out)
    first, content = tables(out / "node"), slide.read_bytes()
    (out / "node/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"differs in: stride.*overwrite=True"):
        scan_slides(bundle, [slide], out, stride=96)
    assert [row.status for row in scan_slides(bundle, slides, out, stride=96)] == ["refused", "ok"]
    assert tables(out / "node") == first and listed(out, "status") == [("ok",), ("ok",)]
    scan_slides(bundle, [slide], out, stride=96, overwrite=True)
    assert tables(out / "node") != first
    assert (slide.read_bytes(), (out / "node/notes.txt").read_text()) == (content, "mine")


def test_a_barred_precision_is_scanned_again(bundle, slides, out, cache):
    scan_slides(bundle, slides[0], out, device="cpu")
    with Predictor(bundle, device="cpu") as predictor:
        rejection_file(predictor.bundle, "int8", predictor.engine.runtime).write_text("Barred.")
    before = SlideResult.read(out / "node").engine["precision"]
    scan_slides(bundle, slides[0], out, device="cpu", overwrite=True)
    assert (before, SlideResult.read(out / "node").engine["precision"]) == ("int8", "fp32")


def test_corrections_and_modes_are_kept(bundle, slides, out):
    scan_slides(bundle, slides[0], out)
    first = tables(out / "node")
    corrected = out / "node/lesions.geojson"
    corrected.write_text("corrected")
    corrected.chmod(0o600)
    (out / "node/lesions.csv").unlink()
    (out / "slides.csv").write_text("my notes")
    scan_slides(bundle, slides[0], out)
    assert tables(out / "node") == [*first[:3], b"corrected"]
    assert [copy.read_text() for copy in out.glob("slides.edited-*.csv")] == ["my notes"]
    scan_slides(bundle, slides[0], out, overwrite=True)
    assert tables(out / "node") == first and corrected.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["node.csv", "slide.json", "scan.npz"])
def test_a_users_file_of_our_name_is_not_replaced(bundle, slides, out, name):
    mine = out / "node" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    [row] = scan_slides(bundle, slides[:1], out, overwrite=True)
    assert (row.status, mine.read_text()) == ("ok", "mine") and row.slide != "node"


@pytest.mark.parametrize("name", ["slides.csv", "slides.json", "stages.csv"])
def test_a_users_own_list_of_slides_is_not_replaced(bundle, slides, tmp_path, name):
    mine = tmp_path / name
    mine.write_text("mine")
    with pytest.raises(InputError, match="in the way"):
        scan_slides(bundle, slides, tmp_path, overwrite=True)
    assert mine.read_text() == "mine"


def test_a_given_spacing_overrides_a_recorded_one_only_when_forced(bundle, tmp_path, out):
    pixels = node(4, 4, ())
    slides = [write_slide(tmp_path / "own.tif", pixels), write_slide(tmp_path / "none.tif", pixels, recorded=False)]
    scan_slides(bundle, slides, out, spacing_um=0.5)
    assert [slide.grid.spacing_um[0] for slide in read_results(out)] == pytest.approx([0.972, 0.5])
    scan_slides(bundle, slides, out, spacing_um=0.5, force_spacing=True, overwrite=True)
    assert ["records 0.972" in warnings for (warnings,) in listed(out, "warnings")] == [True, False]


def test_the_views_are_rebuilt_from_the_slides_folders(bundle, slides, tmp_path, out):
    scan_slides(bundle, [slides[0], tmp_path / "gone.svs"], out)
    written = (out / "node/windows.csv").stat().st_mtime_ns
    for name in ("slides.csv", "slides.json", "stages.csv"):
        (out / name).unlink()
    scan_slides(bundle, slides, out)
    assert listed(out, "slide", "status") == [("node", "ok"), ("gone", "refused"), ("b-node", "ok")]
    assert (out / "node/windows.csv").stat().st_mtime_ns == written


def test_another_rule_needs_neither_scoring_nor_the_slide(bundle, slides, out):
    scan_slides(bundle, slides, out, report=write_report)
    slides[0].unlink()
    [after] = scan_slides(bundle, slides[:1], out, min_area_mm2=0.2, overwrite=True, report=write_report)
    assert (after.lesions, after.verdict) == (0, "suspicious")
    assert listed(out, "slide", "verdict") == [("a-node", "suspicious"), ("b-node", "clear")]


def test_cases_get_stages_and_a_slide_that_has_not_come_keeps_its_case_open(bundle, slides, tmp_path, out):
    cases = tmp_path / "cases.csv"
    cases.write_text("slide,case,node\na/node,P1,1\nb/node,P2,1\nlate,P2,2\nnever,P3,1\n")
    scan_slides(bundle, slides, out, cases=cases)
    assert [(row["case"], row["stage"]) for row in rows_of(out / "stages.csv")] == [("P1", "pN1mi"), ("P2", "pNX")]
    scan_slides(bundle, write_slide(tmp_path / "late.tif", node(4, 4, ())), out, cases=cases)
    assert [(row["case"], row["stage"]) for row in rows_of(out / "stages.csv")] == [("P1", "pN1mi"), ("P2", "pN0")]


def table_of_cases(folder, rows):
    (folder / "cases.csv").write_text(f"slide,case,node\n{rows}\n")
    return folder / "cases.csv"


def stages(out):
    return {row["case"]: row["stage"] for row in rows_of(out / "stages.csv")}


def test_a_slide_at_a_refused_ones_path_does_not_inherit_its_case(bundle, slides, tmp_path, out):
    slides[1].write_text("broken")
    scan_slides(bundle, slides[1], out, cases=table_of_cases(tmp_path, "node,P1,1"))
    shutil.copy(slides[0], slides[1])
    scan_slides(bundle, slides[1], out)
    assert stages(out) == {"P1": "pNX"}
    scan_slides(bundle, slides[1], out, cases=tmp_path / "cases.csv")
    assert [(row["stage"], row["lower_bound"]) for row in rows_of(out / "stages.csv")] == [("pN1mi", "false")]


def test_correcting_a_camelyon17_name_corrects_the_case(bundle, slides, out):
    wrong = slides[0].rename(slides[0].with_stem("patient_001_node_1"))
    scan_slides(bundle, wrong, out)
    scan_slides(bundle, wrong.rename(wrong.with_stem("patient_002_node_1")), out)
    assert stages(out) == {"patient_001": "pNX", "patient_002": "pN1mi"}


def test_overwrite_for_another_rule_does_not_replace_another_slide(bundle, slides, out):
    scan_slides(bundle, slides[0], out)
    shutil.copy(slides[1], slides[0])
    scan_slides(bundle, slides[0], out, threshold=0.7, overwrite=True)
    assert listed(out, "lesions") == [("1",), ("0",)]


def test_a_copy_that_paused_keeps_one_row(bundle, slides, out):
    whole = slides[0].read_bytes()
    slides[0].write_bytes(whole[:-300_000])
    scan_slides(bundle, slides[0], out)
    slides[0].write_bytes(whole)
    scan_slides(bundle, slides[0], out)
    assert listed(out, "slide", "status", "lesions") == [("node", "ok", "1")]


def test_a_record_that_cannot_be_read_is_never_written_over(bundle, slides, tmp_path, out):
    scan_slides(bundle, slides[0], out, cases=table_of_cases(tmp_path, "a/node,P1,1"))
    record = out / "node/slide.json"
    newer = record.read_text().replace('"format_version": 3', '"format_version": 99')
    record.write_text(newer)
    scan_slides(bundle, slides[1], out)
    assert record.read_text() == newer and stages(out) == {"P1": "pNX"}


def test_overwrite_repairs_damaged_scores(bundle, slides, out):
    scan_slides(bundle, slides[0], out)
    scores = Scan.read(out / "node/scan.npz").logits
    (out / "node/scan.npz").write_text("damaged")
    scan_slides(bundle, slides[0], out, overwrite=True)
    assert (Scan.read(out / "node/scan.npz").logits == scores).all()


def test_a_decoders_surprise_refuses_only_its_own_slide(bundle, slides, out, monkeypatch):
    read = Plane.read
    monkeypatch.setattr(
        Plane, "read", lambda plane, box: None + 1 if plane.slide.path == slides[0] else read(plane, box)
    )
    first, second = scan_slides(bundle, slides, out)
    assert (first.status, second.status) == ("refused", "ok") and "TypeError" in first.reason


def test_an_interrupted_scan_has_an_index_and_continues_to_the_same_result(bundle, tmp_path, out):
    class Interrupt(Notes):
        def update(self, task, done, total):
            if task.startswith("Scanning"):
                assert (out / "index.html").exists()
                raise KeyboardInterrupt

    slide = write_slide(tmp_path / "node.tif", node(8, 16))
    unbroken = scan_slides(bundle, slide, tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        scan_slides(bundle, slide, out, index=write_index, progress=Interrupt())
    assert listed(out, "status") == [("pending",)] and (out / "index.html").exists()
    assert 0 < Scan.read(out / "node" / UNFINISHED_SCAN).unread.mean() < 1
    notes = Notes()
    assert timeless(scan_slides(bundle, slide, out, progress=notes)) == timeless(unbroken)
    assert "already scored" in notes and tables(out / "node") == tables(tmp_path / "unbroken/node")


@pytest.mark.slow
def test_a_killed_scan_continues_to_the_same_result(bundle, tmp_path, out):
    slide = write_slide(tmp_path / "node.tif", node(44, 44))
    arguments = ["slide", bundle, slide, "--no-dense", "--precision", "fp32", "--device", "cpu", "--out"]
    with subprocess.Popen(command(*arguments, out, "--threads", 1)) as process:
        while process.poll() is None and not (out / "node" / UNFINISHED_SCAN).exists():
            time.sleep(0.01)
        process.kill()
    assert SlideResult.read(out / "node").summary.status == "pending"
    assert "already scored" in sentinode(*arguments, out)
    sentinode(*arguments, tmp_path / "unbroken")
    assert tables(out / "node") == tables(tmp_path / "unbroken/node")


@pytest.mark.slow
def test_a_cluster_gives_the_same_results(bundle, slides, tmp_path):
    pytest.importorskip("ray")
    scan_slides(bundle, [*slides, tmp_path / "gone.svs"], tmp_path / "here", device="cpu")
    options = ["--device", "cpu", "--threads", 1, "--cluster", "local", "--out", tmp_path / "ray"]
    said = sentinode("slide", bundle, *slides, tmp_path / "gone.svs", *options, code=3)
    assert said.count("Running on") == 1
    assert timeless(rows_of(tmp_path / "ray/slides.csv")) == timeless(rows_of(tmp_path / "here/slides.csv"))
    assert tables(tmp_path / "ray/a-node") == tables(tmp_path / "here/a-node")
    assert (tmp_path / "ray/a-node/report.html").exists()
