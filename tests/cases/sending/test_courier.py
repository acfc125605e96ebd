"""What reaches the LIS: valid FHIR, once as new, in order, and whatever happens on the way."""

import json
import random
import time
import uuid

import httpx
import pytest
from fhir.resources.R4B.bundle import Bundle

from sentinode.cases.sending.courier import Courier, to_lis, waiting_parcels
from sentinode.system.remote import Remote
from tests.made_hospital import Lis, serving
from tests.made_laboratory import glass
from tests.made_review import Reviewing
from tests.review.conftest import client_of
from tests.serve.slides.test_watch import wait_until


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
    lab.do("rename", case="P1", to="P9")
    lab.sign("P9")
    lab.sign("P2", "The second block is lost.")
    client = client_of(lab.workstation)

    lis.refuses = "P1"
    deliver(lab, lis.url)
    [held] = lis.bundles
    assert held["entry"][3]["resource"]["valueQuantity"] == {"value": 0, "comparator": ">="}
    [stuck] = client.get("/api/worklist").json()["stuck"]
    assert "P1" in stuck["cause"] and "status 503" in stuck["remedy"]
    assert 'sentinode_unsent{receiver="LIS"} 3.0' in client.get("/metrics").text

    lis.refuses = None
    deliver(lab, lis.url)
    assert client.get("/api/worklist").json()["stuck"] == [] and lis.logins == {"Bearer s3cret"}
    for bundle in lis.bundles:
        Bundle.model_validate(bundle)
    _, first, amended, moved = ([entry["resource"] for entry in bundle["entry"]] for bundle in lis.bundles)
    assert [each["status"] for each in first + amended] == ["final"] * 4 + ["amended"] * 4
    assert [each["id"] for each in first] == [each["id"] for each in amended] == [each["id"] for each in moved[4:]]
    assert [each["status"] for each in moved] == ["final"] * 4 + ["entered-in-error"] * 4
    values = [first[1]["valueCodeableConcept"]["text"], first[2]["valueInteger"], first[3]["valueInteger"]]
    assert values == ["pN1mi", 1, 1] and amended[1]["valueCodeableConcept"]["text"] == "pN0"
    assert amended[0]["conclusion"].startswith("Amended") and "histiocyte" in amended[0]["conclusion"]
    assert first[0]["resultsInterpreter"] == [{"display": "A (name not verified)"}]
    assert client.get("/lis/report?case=P9").json() == lis.bundles[-1]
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
        wait_until(lambda: not waiting_parcels(lab.workstation))
    assert {bundle["entry"][0]["resource"]["identifier"][0]["value"] for bundle in lis.bundles} == set(cases)
    assert len({json.dumps(bundle) for bundle in lis.bundles}) == len(cases) < len(lis.bundles)
