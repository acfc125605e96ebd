"""What reaches the LIS: valid FHIR, once as new, in order, and whatever happens on the way."""

import json
import random
import shutil
import time
import uuid

import httpx
import pytest
from fhir.resources.R4B.bundle import Bundle

from sentinode.cases.places import Place
from sentinode.cases.sending.courier import Courier, to_lis, waiting_parcels
from sentinode.cases.synoptic import Statement
from sentinode.cases.upkeep.backup import back_up
from sentinode.system.remote import Remote
from tests.made import wait_until
from tests.made_hospital import Lis, serving
from tests.made_laboratory import glass
from tests.made_review import Reviewing
from tests.review.conftest import client_of
from tests.serve.slides.test_watch import PATIENCE_S


@pytest.fixture
def lis():
    receiver = Lis()
    with serving(receiver) as receiver.url:
        yield receiver


@pytest.fixture
def sending(lab):
    lab.put("a.tif", glass(1))
    lab.put("b.tif", glass(0))
    lab.list("a,P1,A1", "b,P2,A1", "never,P2,A2")
    lab.scan()
    lab.workstation.receivers = {"LIS"}
    return lab


def deliver(lab, url):
    Courier(lab.workstation, "LIS", to_lis(Remote.at(url, "s3cret", "LIS"))).deliver()


def test_a_report_its_amendment_and_its_withdrawal_are_valid_and_come_in_order(sending, lis):
    lab = sending
    signed = lab.sign("P1")
    lab.do("undo", case="P1", undoes=signed.number)
    lab.do("reject", "a", finding=lab.slide("P1", "a").findings[0].finding.id)
    lab.sign("P1", "It is a histiocyte.")
    lab.sign("P2", "The second block is lost.")
    client = client_of(lab.workstation)

    lis.refuses = "P1"
    deliver(lab, lis.url)
    [held] = lis.bundles
    assert held["entry"][3]["resource"]["valueQuantity"] == {"value": 0, "comparator": ">="}
    [stuck] = client.get("/api/worklist").json()["stuck"]
    assert "P1" in stuck["cause"] and "status 503" in stuck["remedy"]
    assert 'sentinode_unsent{receiver="LIS"} 2.0' in client.get("/metrics").text

    lis.refuses = None
    deliver(lab, lis.url)
    lab.do("rename", case="P1", to="P9")
    lab.sign("P9")
    deliver(lab, lis.url)
    assert client.get("/api/worklist").json()["stuck"] == [] and lis.logins == {"Bearer s3cret"}
    for bundle in lis.bundles:
        Bundle.model_validate(bundle)
    _, first, amended, moved, withdrawn = ([entry["resource"] for entry in bundle["entry"]] for bundle in lis.bundles)
    assert [each["status"] for each in first + amended] == ["final"] * 4 + ["amended"] * 4
    assert [each["id"] for each in first] == [each["id"] for each in amended] == [each["id"] for each in withdrawn]
    assert [each["status"] for each in moved + withdrawn] == ["final"] * 4 + ["entered-in-error"] * 4
    values = [first[1]["valueCodeableConcept"]["text"], first[2]["valueInteger"], first[3]["valueInteger"]]
    assert values == ["pN1mi", 1, 1] and amended[1]["valueCodeableConcept"]["text"] == "pN0"
    assert amended[0]["conclusion"].startswith("Amended") and "histiocyte" in amended[0]["conclusion"]
    assert first[0]["resultsInterpreter"] == [{"display": "A (name not verified)"}]
    assert [entry["resource"] for entry in client.get("/lis/report?case=P9").json()["entry"]] == moved + withdrawn
    assert not any(b"s3cret" in path.read_bytes() for path in lab.out.rglob("*") if path.is_file())


def test_a_redirect_is_not_followed_and_is_no_delivery(sending, lis):
    sending.sign("P1")
    with serving(lambda *_: (307, {"Location": lis.url}, b"")) as origin:
        deliver(sending, origin)
    assert not lis.bundles and "redirect" in waiting_parcels(sending.workstation)[0].problem


@pytest.mark.slow
def test_with_the_receiver_down_and_twenty_kills_every_sign_off_arrives(lab, lis):
    cases = [f"P{number}" for number in range(20)]
    for case in cases:
        lab.put(f"{case}.tif", glass(0))
    lab.list(*(f"{case},{case},A1" for case in cases))
    lab.scan()
    server = Reviewing(lab.out, "--lis", lis.url)
    chance = random.Random(0)
    for number, case in enumerate(cases):
        # It is down at first. Later it keeps what it gets, and the kill comes before its answer does.
        lis.is_down, lis.answers_after_s = number < 12, 0.05
        server.start()
        sign_off = {"kind": "sign_off", "case": case, "reviewer": "A", "key": uuid.uuid4().hex}
        sign_off["revision"] = lab.case(case).revision
        httpx.post(f"{server.url}/api/decisions", json=sign_off, headers=server.headers, timeout=60).raise_for_status()
        time.sleep(chance.uniform(0, 0.1))
        server.stop(kill=True)
    with server:
        wait_until(lambda: not waiting_parcels(lab.workstation), PATIENCE_S)
    assert {bundle["entry"][0]["resource"]["identifier"][0]["value"] for bundle in lis.bundles} == set(cases)
    assert len({json.dumps(bundle) for bundle in lis.bundles}) == len(cases) < len(lis.bundles)


def kept(lis):
    """What a FHIR server would now have: each report's accession number, status and category."""
    resources = {entry["request"]["url"]: entry["resource"] for bundle in lis.bundles for entry in bundle["entry"]}
    reports = [each for each in resources.values() if each["resourceType"] == "DiagnosticReport"]
    categories = [resources[each["result"][0]["reference"]]["valueCodeableConcept"]["text"] for each in reports]
    return sorted(
        (each["identifier"][0]["value"], each["status"], text) for each, text in zip(reports, categories, strict=True)
    )


def amend(lab, case):
    lab.do("undo", case=case, undoes=lab.case(case).signed.number)
    lab.do("mark", "a", diameter_mm=3)
    lab.sign(case)


def test_a_number_that_the_lis_refuses_does_not_hold_up_the_corrected_report(sending, lis):
    lab, lis.refuses = sending, "P1"
    lab.sign("P1")
    deliver(lab, lis.url)
    lab.do("rename", case="P1", to="P9")
    lab.sign("P9")
    deliver(lab, lis.url)
    assert kept(lis) == [("P9", "final", "pN1mi")]
    lis.refuses = None
    deliver(lab, lis.url)
    assert [bundle["entry"][0]["resource"]["status"] for bundle in lis.bundles[1:]] == ["entered-in-error"]


def test_a_number_that_another_case_has_since_signed_under_is_not_withdrawn(sending, lis):
    lab = sending
    lab.sign("P1")
    lab.do("rename", case="P1", to="P9")
    lab.do("assign", "b", place=Place(case="P1", node="A1"))
    lab.sign("P1", "It is this patient's.")
    lab.sign("P9", "It is this patient's.")
    deliver(lab, lis.url)
    assert [report[:2] for report in kept(lis)] == [("P1", "final"), ("P9", "final")]


def test_a_case_that_is_signed_again_after_a_restore_has_one_report(sending, lis, tmp_path):
    lab = sending
    back_up(lab.out, tmp_path / "backup")
    lab.sign("P1")
    deliver(lab, lis.url)
    shutil.copy(tmp_path / "backup", lab.out / "review.sqlite")
    lab.do("mark", "a", diameter_mm=3)
    lab.sign("P1")
    deliver(lab, lis.url)
    assert kept(lis) == [("P1", "final", "pN1a")]


def test_a_report_that_waited_in_a_backup_does_not_replace_its_amendment(sending, lis, tmp_path):
    lab = sending
    lab.sign("P1")
    back_up(lab.out, tmp_path / "backup")
    amend(lab, "P1")
    deliver(lab, lis.url)
    shutil.copy(tmp_path / "backup", lab.out / "review.sqlite")
    deliver(lab, lis.url)
    assert kept(lis) == [("P1", "amended", "pN1a")] and waiting_parcels(lab.workstation) == []


@pytest.mark.parametrize(
    ("given", "positive"),
    [
        ({"category": "pN0"}, None),
        ({"category": "pN1mi"}, 1),
        ({"category": "pN2a", "tally": {"examined": 9, "macrometastasis": 4}}, 4),
        ({"tally": {"examined": 2}}, 0),
    ],
)
def test_no_count_is_given_that_the_signers_category_overrules(sending, lis, given, positive):
    statement = Statement(**given, reason="Seen on the glass.")
    sending.do("sign_off", case="P1", revision=sending.case("P1").revision, statement=statement)
    deliver(sending, lis.url)
    Bundle.model_validate(lis.bundles[0])
    observation = lis.bundles[0]["entry"][3]["resource"]
    assert (observation.get("valueInteger"), "dataAbsentReason" in observation) == (positive, positive is None)


def test_closing_a_case_that_was_the_wrong_patients_withdraws_its_report(sending, lis):
    lab = sending
    lab.sign("P1")
    lab.do("assign", "a", place=Place(case="P7", node="A1"))
    lab.do("leave_out", case="P1", text="The wrong patient.")
    lab.sign("P7")
    deliver(lab, lis.url)
    assert kept(lis) == [("P1", "entered-in-error", "pN1mi"), ("P7", "final", "pN1mi")]
    for bundle in lis.bundles:
        Bundle.model_validate(bundle)


def test_an_amendment_waits_for_the_lis_though_the_workstation_was_started_without_it(sending, lis):
    lab = sending
    lab.sign("P1")
    deliver(lab, lis.url)
    lab.workstation.receivers = ()
    amend(lab, "P1")
    lab.sign("P2", "The second block is lost.")
    [stuck] = client_of(lab.workstation).get("/api/worklist").json()["stuck"]
    assert "P1" in stuck["cause"] and "P2" not in stuck["cause"]
    deliver(lab, lis.url)
    assert kept(lis) == [("P1", "amended", "pN1a")]
