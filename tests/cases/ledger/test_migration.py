"""Release 0.2.0's results and review, changed as its faults would have left them."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from sentinode.cases.casebook import Casebook


@pytest.fixture
def results(tmp_path, pytestconfig):
    with tarfile.open(pytestconfig.rootpath / "tests/release-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, [each for each in archive if each.name.startswith("results")], filter="data")
    return tmp_path / "results"


def stored_entries(results):
    with closing(sqlite3.connect(results / "review.sqlite")) as ledger:
        return ledger.execute("SELECT * FROM entries").fetchall()


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_every_entry_stays_as_it_was_and_is_filed_under_its_case(results):
    before, file = stored_entries(results), (results / "review.sqlite").read_bytes()
    read_only = {case.key.name: (case.state, case.conclusion) for case in Casebook(results, read_only=True).overviews()}
    assert (results / "review.sqlite").read_bytes() == file
    cases = {case.key.name: case for case in Casebook(results).cases()}
    assert stored_entries(results)[: len(before)] == before
    filed = {entry.number: case.key.case for case in cases.values() for entry in case.entries if entry.is_decision}
    assert filed == {number: case for number, _, _, _, _, case, *_ in before}
    assert read_only == {name: (case.state, case.reviewed.text) for name, case in cases.items()}
    assert [(slide.label, slide.notes[0].text) for slide in cases["P2"].slides if slide.is_awaited] == [
        ("B3", "Still in the laboratory.")
    ]


def test_an_awaited_slide_that_another_patients_was_taken_for_is_awaited_again(results):
    edit(results / "slides.json", lambda batch: batch.update(awaited=[]))
    shutil.copytree(results / "A2", results / "B3")
    edit(results / "B3/slide.json", lambda record: record["summary"].update(slide="B3", case="P9"))
    casebook = Casebook(results)
    assert "awaited" in [hold.code for hold in casebook.case("P2").holds]
    assert not any(entry.text for entry in casebook.case("P9").entries)


def test_tumour_in_a_row_that_lost_its_case_goes_back_to_it(results):
    edit(results / "C1/slide.json", lambda record: record["summary"].update(case=None, node=None))
    assert Casebook(results).case("P3").reviewed.stage.stage == "pN1"


@pytest.mark.parametrize("content", [None, "{"])
def test_a_record_that_was_lost_before_the_upgrade_holds_its_case(results, content):
    record = results / "A1/slide.json"
    record.unlink() if content is None else record.write_text(content)
    case = Casebook(results).case("P1")
    assert (case.state, case.reviewed.text, case.holds[0].code) == ("changed", "pN1mi or higher", "lost")
