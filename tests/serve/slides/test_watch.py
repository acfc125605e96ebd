import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from sentinode.cases.ledger import records
from sentinode.errors import InputError
from sentinode.formats.slide import SlideResult
from sentinode.serve.slides import Watch, scan_slides
from sentinode.serve.slides.watch import Inbox
from sentinode.system.atomic import sole_writer
from tests.made import Notes, command, rows_of, wait_until
from tests.made_laboratory import Laboratory, glass
from tests.made_slides import node, write_slide

PATIENCE_S = 120


def statuses(out):
    if not (out / "slides.csv").exists():
        return None
    return {row["slide"]: row["status"] for row in rows_of(out / "slides.csv")}


@contextmanager
def watching(bundle, inbox, out, on_rows=lambda rows: None, **options):
    watch = Watch(settle_s=0.05, poll_s=0.02, on_rows=on_rows)
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(scan_slides, bundle, inbox, out, watch=watch, **options)
        try:
            yield
        finally:
            watch.stop.set()
        ended.result()


def test_a_file_is_taken_only_once_it_has_stopped_changing(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    inbox = Inbox([tmp_path], tmp_path / "out", settle_s=5)
    taken = []
    for now, size in [(0, 1), (4, 2), (8, None), (9, None), (20, None), (21, 3), (26, None)]:
        clock[0] = now
        if size:
            (tmp_path / "node.svs").write_bytes(b"x" * size)
        slides = inbox.settled()
        inbox.mark_handled(slides)
        taken += [now] * len(slides)
    assert taken == [9, 26]


def test_it_lives_through_an_empty_folder_a_bad_file_a_rival_and_a_restart(bundle, tmp_path):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    out, notes = tmp_path / "out", Notes()
    with watching(bundle, inbox, out, progress=notes):
        wait_until(lambda: "Watching" in notes, PATIENCE_S)
        assert statuses(out) == {}
        with sole_writer(out):
            (inbox / "bad.svs").write_text("no slide")
            wait_until(lambda: "Another process" in notes, PATIENCE_S)
        write_slide(tmp_path / "first.tif", node()).rename(inbox / "first.tif")
        wait_until(lambda: statuses(out) == {"bad": "refused", "first": "ok"}, PATIENCE_S)
    written = (out / "first/slide.json").stat().st_mtime_ns
    write_slide(inbox / "second.tif", node(lesions=()))
    with watching(bundle, inbox, out):
        wait_until(lambda: statuses(out) == {"bad": "refused", "first": "ok", "second": "ok"}, PATIENCE_S)
    assert (out / "first/slide.json").stat().st_mtime_ns == written


def test_an_arrival_rereads_only_the_records_that_have_changed(bundle, tmp_path, monkeypatch):
    out = tmp_path / "out"
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    for name in ("kept", "edited", "deleted"):
        (tmp_path / f"{name}.svs").write_text(name)
    scan_slides(bundle, sorted(tmp_path.glob("*.svs")), out)
    read_slide, names_read, notes = records.read_slide, [], Notes()

    def noting_read(folder):
        names_read.append(folder.name)
        return read_slide(folder)

    with watching(bundle, inbox, out, progress=notes):
        wait_until(lambda: "Watching" in notes, PATIENCE_S)
        monkeypatch.setattr(records, "read_slide", noting_read)
        SlideResult.read(out / "edited").with_row(status="pending").write(out / "edited")
        shutil.rmtree(out / "deleted")
        (inbox / "new.svs").write_text("no slide")
        wait_until(lambda: statuses(out) == {"kept": "refused", "edited": "pending", "new": "refused"}, PATIENCE_S)
    assert "edited" in names_read and "kept" not in names_read


def test_a_slide_is_not_taken_again_because_its_row_could_not_be_shown(bundle, tmp_path):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    shown = []

    def closed_pipe(rows):
        shown.extend(row.slide for row in rows)
        raise BrokenPipeError

    with watching(bundle, inbox, tmp_path / "out", closed_pipe):
        (inbox / "first.svs").write_text("no slide")
        wait_until(lambda: "first" in shown, PATIENCE_S)
        (inbox / "second.svs").write_text("no slide either")
        wait_until(lambda: "second" in shown, PATIENCE_S)
    assert shown == ["first", "second"]


@pytest.mark.slow
def test_the_command_ends_cleanly_on_sigterm(bundle, tmp_path):
    write_slide(tmp_path / "inbox/node.tif", node())
    arguments = command("slide", bundle, tmp_path / "inbox", "--watch", "--out", tmp_path / "out")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "node: ok, lesion\n"
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0 and (tmp_path / "out/node/report.html").exists()


def test_under_other_settings_a_watcher_passes_over_old_results_and_a_moved_file_is_followed(tmp_path, monkeypatch):
    lab = Laboratory(tmp_path, monkeypatch)
    lab.list("a,P1,A")
    path = lab.put("a.tif", glass(0.8))
    lab.scan()
    lab.sign("P1")
    lab.options["stride"] = 16
    shown = []
    with lab.watching(on_rows=shown.extend):
        lab.put("new.tif", glass(0))
        lab.scan()
    assert [(row.slide, row.status) for row in shown] == [("new", "ok")]
    [row] = lab.command(path.rename(tmp_path / "archived.tif"))
    assert (row.slide, row.status, row.source) == ("a", "ok", str(tmp_path / "archived.tif"))
    assert lab.stages() == {"P1": "pN1mi"} and lab.case("P1").state == "signed"


def test_a_second_watcher_says_at_once_why_it_cannot_start(tmp_path, monkeypatch):
    lab = Laboratory(tmp_path, monkeypatch)
    with sole_writer(lab.out), pytest.raises(InputError, match="Another process is writing"):
        lab.command(watch=Watch())
