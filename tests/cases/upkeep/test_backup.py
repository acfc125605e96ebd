"""A ledger that is lost, restored, moved to another disk, or on a share."""

import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from sentinode.cases.casebook import Casebook
from sentinode.cases.upkeep.backup import back_up
from sentinode.errors import InputError, UsageError
from sentinode.eval.slide_report import write_index
from sentinode.review.workstation import Workstation
from tests.made_laboratory import glass


@pytest.fixture
def signed(lab):
    lab.put("a.tif", glass(1))
    lab.list("a,P1,A1")
    lab.scan()
    lab.do("reject", "a", finding=lab.slide("P1", "a").findings[0].finding.id)
    lab.sign("P1")
    return lab


def decided(results):
    casebook = Casebook(results)
    case = casebook.case("P1")
    return case.state, case.reviewed.text, [entry for entry in casebook.entries() if entry.is_decision]


def test_a_lost_ledger_is_an_error_until_its_backup_is_restored(signed, tmp_path):
    before, ledger, backup = decided(signed.out), signed.out / "review.sqlite", tmp_path / "backup"
    assert before[:2] == ("signed", "pN0")
    with signed.workstation.changing() as books:
        books.connection.execute("DELETE FROM filed")
        back_up(signed.out, backup)
        books.connection.rollback()
    for lose in (ledger.unlink, ledger.touch):
        lose()
        for use in (signed.scan, signed.workstation.entries, lambda: back_up(signed.out, backup)):
            with pytest.raises(InputError, match=r"has gone"):
                use()
    shutil.copy(backup, ledger)
    assert decided(signed.out) == before


def test_a_backup_and_the_slides_make_lost_results_again(signed, tmp_path):
    before = decided(signed.out)
    back_up(signed.out, tmp_path / "backup")
    shutil.rmtree(signed.out)
    signed.out.mkdir()
    shutil.copy(tmp_path / "backup", signed.out / "review.sqlite")
    signed.scan()
    assert decided(signed.out) == before


def test_a_backup_replaces_only_a_backup_and_fits_only_its_own_results(signed, tmp_path):
    for _ in range(2):
        back_up(signed.out, tmp_path / "backup")
    with pytest.raises(InputError, match="in the way"):
        back_up(signed.out, signed.table)
    with pytest.raises(UsageError, match="elsewhere"):
        back_up(signed.out, signed.out / "review.sqlite")
    signed.out = tmp_path / "other"
    signed.scan()
    shutil.copy(tmp_path / "backup", signed.out / "review.sqlite")
    with pytest.raises(InputError, match="other results"):
        signed.scan()


def test_the_ledger_may_lie_on_another_disk(signed, tmp_path, monkeypatch):
    before = decided(signed.out)
    share = SimpleNamespace(mountpoint=str(signed.out), fstype="cifs")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype="ext4"), share])
    signed.scan()
    monkeypatch.setenv("SENTINODE_LEDGER", str(tmp_path / "local.sqlite"))
    with pytest.raises(InputError, match="Move it there"):
        signed.scan()
    (signed.out / "review.sqlite").rename(tmp_path / "local.sqlite")
    signed.scan()
    assert decided(signed.out) == before and not (signed.out / "review.sqlite").exists()
    assert sum("network share (cifs)" in note for note in signed.notes.lines) == 1
    monkeypatch.delenv("SENTINODE_LEDGER")
    with pytest.raises(InputError, match="SENTINODE_LEDGER"):
        signed.scan()


@pytest.mark.parametrize(("given", "kept"), [(0o777, 0o700), (0o2775, 0o2770)])
def test_new_results_are_closed_to_other_users(lab, tmp_path, given, kept):
    lab.out.chmod(given)
    lab.put("a.tif", glass(0))
    lab.scan()
    back_up(lab.out, tmp_path / "backup")
    assert stat.S_IMODE(lab.out.stat().st_mode) == kept
    assert not (lab.out / "review.sqlite").stat().st_mode & 0o007 and not (tmp_path / "backup").stat().st_mode & 0o077


def test_the_tables_follow_an_older_backup(signed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    back_up(signed.out, Path("backup"))
    signed.do("undo", case="P1", undoes=signed.case("P1").signed.number)
    shutil.copy("backup", signed.out / "review.sqlite")
    Workstation(signed.out, write_index).keep_up()
    assert signed.stages() == {"P1": "pN0"}
