"""`review.sqlite`: nothing that was acknowledged is lost, and nothing that failed is acknowledged."""

import random
import shutil
import sqlite3
import tarfile
import threading
import time
import uuid
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from sentinode.cases.actions import Action
from sentinode.cases.ledger import whereabouts as ledger
from sentinode.errors import InputError
from sentinode.review.workstation import Workstation
from tests.made_review import Reviewing, action, decide, decisions

SLIDE = "patient_001_node_0"


def query(results, statement):
    with closing(sqlite3.connect(results / ledger.FILE, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def test_the_ledger_is_as_private_as_the_results(results):
    (results / ledger.FILE).unlink()
    (results / ".ledger").unlink()
    (results / "slides.json").chmod(0o640)
    Workstation(results)
    assert (results / ledger.FILE).stat().st_mode & 0o777 == 0o640


def test_entries_cannot_be_changed_and_one_that_is_sent_twice_is_saved_once(workstation, results):
    request = Action(**action(workstation, "accept", SLIDE, "Lesion 1"))
    assert workstation.record(request) == Workstation(results).record(request)
    for statement in ("DELETE FROM entries", "UPDATE entries SET reviewer = 'B'"):
        with pytest.raises(sqlite3.IntegrityError, match="only added"):
            query(results, statement)
    assert query(results, "SELECT reviewer, kind, slide FROM entries WHERE kind != 'assign'") == [
        ("A", "accept", SLIDE)
    ]


def test_a_save_that_fails_is_an_error_and_changes_nothing(client, workstation, results, monkeypatch):
    decide(workstation, "read", SLIDE)
    monkeypatch.setattr("sentinode.cases.ledger.database.WAIT_S", 0.01)
    request = action(workstation, "reject", SLIDE, "Lesion 1")
    # A reader lets the insert through, and blocks only the commit.
    with closing(sqlite3.connect(results / ledger.FILE, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM entries").fetchall()
        reply = client.post("/api/decisions", json=request)
    assert reply.status_code == 503 and "locked" in reply.json()["error"]
    assert workstation.slide(SLIDE).findings[0].state == "undecided"
    assert client.post("/api/decisions", json=request).json()["number"] == len(workstation.entries()) == 4


def test_a_restored_copy_is_read_again(workstation, results, tmp_path):
    decide(workstation, "accept", SLIDE, "Lesion 1")
    shutil.copy(results / ledger.FILE, tmp_path / "copy")
    decide(workstation, "reject", SLIDE, "Lesion 2")
    (tmp_path / "copy").replace(results / ledger.FILE)
    assert [each.state for each in workstation.slide(SLIDE).findings[:2]] == ["accepted", "undecided"]


def test_a_newer_damaged_or_foreign_log_is_refused_and_left_alone(workstation, results):
    decide(workstation, "read", SLIDE)
    for statement, cause in (("PRAGMA user_version = 3", "Upgrade"), ("PRAGMA application_id = 7", "another program")):
        query(results, statement)
        with pytest.raises(InputError, match=cause):
            Workstation(results)
    (results / ledger.FILE).write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        Workstation(results)
    assert (results / ledger.FILE).read_bytes() == b"not a database" * 100


def test_a_stored_review_of_format_version_1_opens(tmp_path):
    with tarfile.open(Path(__file__).with_name("review-format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    workstation = Workstation(tmp_path / "results")
    kinds = {entry.kind for entry in decisions(workstation)}
    assert kinds == {"accept", "reject", "measure", "mark", "note", "read", "undo", "sign_off"}
    case = workstation.case("patient_001", None)
    assert (case.state, case.reviewed.text, case.proposed.text) == ("signed", "pN1mi", "pN1")
    assert [slide.summary.largest_mm for slide in case.slides] == [1.9, 0.15]


@pytest.mark.slow
def test_two_reviewers_at_once_and_twenty_kills_lose_nothing_that_was_acknowledged(workstation, results):
    server = Reviewing(results)
    ending = threading.Event()
    acknowledged = {"A": [], "B": []}

    def review(reviewer, request):
        with httpx.Client(timeout=60, headers=server.headers) as client:
            while not ending.is_set():
                # As the page does, it sends the same key again until it has an answer.
                try:
                    reply = client.post(f"{server.url}/api/decisions", json=request | {"reviewer": reviewer})
                except httpx.TransportError:
                    time.sleep(0.05)
                    continue
                acknowledged[reviewer].append((reply.json()["number"], request["key"], reviewer))
                request = request | {"key": uuid.uuid4().hex}

    server.start()
    requests = {"A": action(workstation, "accept", SLIDE, "Lesion 1"), "B": action(workstation, "read", SLIDE)}
    reviewers = [threading.Thread(target=review, args=each) for each in requests.items()]
    for reviewer in reviewers:
        reviewer.start()
    chance = random.Random(0)
    try:
        for kills in range(20):
            if kills:
                server.start()
            before = {reviewer: len(saved) for reviewer, saved in acknowledged.items()}
            while any(len(acknowledged[reviewer]) == count for reviewer, count in before.items()):
                assert all(reviewer.is_alive() for reviewer in reviewers)
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.05))
            server.stop(kill=True)
    finally:
        ending.set()
        server.stop(kill=True)
        for reviewer in reviewers:
            reviewer.join()

    stored = {(entry.number, entry.key, entry.reviewer) for entry in decisions(Workstation(results))}
    told = {*acknowledged["A"], *acknowledged["B"]}
    assert len(told) >= 40 and told <= stored
    # Only the two that were under way at the last kill may be saved and not acknowledged.
    assert len(stored) - len(told) <= 2 and query(results, "PRAGMA integrity_check") == [("ok",)]
