"""An interface engine registers slides and asks for a case, and monitoring asks how things stand."""

import json

from tests.made_laboratory import glass
from tests.review.conftest import client_of


def register(client, case, *slides):
    rows = [{"slide": slide, "node": f"A{number}"} for number, slide in enumerate(slides, 1)]
    return client.put("/lis/case", json={"case": case, "slides": rows})


def test_registered_slides_join_their_case_whether_they_come_before_or_after(lab):
    with lab.watching():
        lab.put("7731.tif", glass(0))
        lab.scan()
        client = client_of(lab.workstation)
        state = register(client, "P1", "7731", "7732", "7733").json()
        assert [slide["status"] for slide in state["slides"]] == ["ok", "awaited", "awaited"]
        assert state["stage"] == "pNX" and state["holds"]
        assert register(client, "P1", "7731", "7732", "7733").json() == state
        assert len(register(client, "P1", "7731", "7732").json()["slides"]) == 2
        lab.put("7732.tif", glass(1))
        lab.scan()
        metrics = client.get("/metrics").text
    assert 'sentinode_watcher_slides{status="ok"} 2.0' in metrics and "sentinode_watcher_failing 0.0" in metrics
    assert client.get("/lis/report?case=P1").status_code == 409
    lab.sign("P1")
    state = client.get("/lis/case?case=p1").json()
    assert (state["state"], state["signed_category"], state["holds"]) == ("signed", "pN1mi", [])

    assert client.get("/lis/case?case=unknown").status_code == 404
    logged = [json.loads(line) for line in (lab.out / "access.log").read_text().splitlines()]
    assert {(line["event"], line["case"]) for line in logged} == {("opened", "P1")}


def test_a_name_that_two_cases_await_is_given_to_neither(lab):
    client = client_of(lab.workstation)
    for case in ("P1", "P2"):
        assert register(client, case, "B1").json()["stage"] == "pNX"
    lab.put("B1.tif", glass(1))
    lab.scan()
    assert lab.holds("P1") == lab.holds("P2") == ["ambiguous", "awaited"]


def test_bad_registrations_are_refused_and_the_schema_has_every_route(lab):
    client = client_of(lab.workstation)
    for slides in ([], ["two\nlines"], [" "]):
        assert register(client, "P1", *slides).status_code == 400
    assert register(client, "P1", "x" * 300_000).status_code == 413
    assert not lab.workstation.entries()
    paths = client.get("/lis/openapi.json").json()["paths"]
    assert {path: set(methods) for path, methods in paths.items()} == {
        "/lis/case": {"put", "get"},
        "/lis/report": {"get"},
    }


def test_it_is_not_ready_once_its_ledger_has_gone(lab):
    client = client_of(lab.workstation)
    assert client.get("/v2/health/ready").status_code == 200
    (lab.out / "review.sqlite").unlink()
    lab.workstation.keep_up()
    assert client.get("/v2/health/ready").status_code == 503
