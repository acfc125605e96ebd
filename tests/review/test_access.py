"""Who gets an answer, and what a request can reach."""

import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from sentinode.review import sessions
from tests.made_review import Reviewing, action, decisions, free_port, wait_for_port
from tests.review.conftest import client_of

SLIDE = "patient_001_node_0"
TILE = f"/api/tile?slide={SLIDE}&zoom_out=0&column=0&row=0"
PRIVATE = [
    TILE,
    "/api/worklist",
    *(f"/api/{name}?slide={SLIDE}" for name in ("case", "geometry", "overview", "heat", "unjudged")),
    *(f"/export/{name}?slide={SLIDE}" for name in ("report.html", "findings.csv", "findings.geojson")),
    "/export/cases.csv",
    "/metrics",
    "/lis/case?case=patient_001",
    "/lis/openapi.json",
    "/export/decisions.csv",
]


def test_with_a_token_only_the_empty_page_is_open(workstation, monkeypatch):
    client = client_of(workstation, "secret")
    assert {client.get(path).status_code for path in PRIVATE} == {401}
    assert client.post("/api/decisions", json=action(workstation, "read", SLIDE)).status_code == 401
    assert {client.get(path).status_code for path in ("/", "/static/main.js", "/v2/health/ready")} == {200}
    assert client.get(TILE, headers={"Authorization": "Bearer secret"}).status_code == 200
    assert client.post("/api/session", headers={"Authorization": "Bearer wrong"}).status_code == 401

    cookie = client.post("/api/session", headers={"Authorization": "Bearer secret"}).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and "secret" not in cookie
    replies = [client.get(path) for path in PRIVATE]
    assert {(reply.status_code, reply.headers["cache-control"]) for reply in replies} == {(200, "no-store")}
    assert client.post("/api/session").status_code == 401

    pair = cookie.partition(";")[0]
    assert client_of(workstation, "secret").get(TILE, headers={"Cookie": pair}).status_code == 200
    assert client_of(workstation, "secret").get(TILE, headers={"Cookie": pair.replace("=", "=9")}).status_code == 401
    assert client_of(workstation, "changed").get(TILE, headers={"Cookie": pair}).status_code == 401
    monkeypatch.setattr(sessions, "SESSION_S", -1)
    client.post("/api/session", headers={"Authorization": "Bearer secret"})
    assert client.get(TILE).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "same-site"},
        {"Referer": "https://elsewhere.example/localhost"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_other_sites_and_proxies_can_neither_look_nor_decide(client, workstation, headers):
    assert client.get(TILE, headers=headers).status_code == 403
    assert client.post("/api/decisions", json=action(workstation, "read", SLIDE), headers=headers).status_code == 403
    assert not decisions(workstation)


def test_only_slides_that_the_results_name_are_served(client, scanned):
    for name in (scanned / "slides/offset.scn", "../slides/offset.scn", f"../results/{SLIDE}", "", "\0"):
        tile = {"slide": str(name), "zoom_out": 0, "column": 0, "row": 0}
        assert client.get("/api/tile", params=tile).status_code == 404
    for path in ("/review.sqlite", "/slides.csv", f"/{SLIDE}/slide.json", "/static/%2e%2e/log.py", "/openapi.json"):
        assert client.get(path).status_code == 404


def test_bad_requests_are_told_why(client, workstation):
    good = action(workstation, "measure", SLIDE, "Lesion 1", points=[(0, 0), (900, 900)])
    changes = [
        {"reviewer": " "},
        {"reviewer": "two\nlines"},
        {"points": [(0, 0), (1, 0)]},
        {"points": [(0, 0), (1e300, 0)]},
        {"kind": "note"},
        {"kind": "note", "text": "x" * 4001},
        {"kind": "mark", "points": []},
    ]
    for change in changes:
        assert client.post("/api/decisions", json=good | change).status_code == 400, change
    assert client.post("/api/decisions", json=good | {"text": "x" * 300_000}).status_code == 413
    assert client.post("/api/decisions", data=good).status_code == 415
    assert client.get(TILE.replace("row=0", "row=-1")).json()["error"].startswith("row: ")
    assert not decisions(workstation) and client.post("/api/decisions", json=good).status_code == 200


@pytest.mark.slow
def test_with_no_token_it_makes_one_that_only_its_owner_can_read(results):
    with Reviewing(results) as server:
        assert server.get("/api/worklist", headers={}).status_code == 401
        assert server.get("/api/case", slide=SLIDE).status_code == 200
    assert (results / ".token").read_text() == server.token
    assert not any((results / name).stat().st_mode & 0o077 for name in (".token", "access.log"))


@contextmanager
def nginx_before(port, folder):
    own_port = free_port()
    temporary = "".join(f"{name}_temp_path {folder};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {temporary}"
        f"server {{ listen 127.0.0.1:{own_port}; location / {{ proxy_pass http://127.0.0.1:{port}; }} }} }}"
    )
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"]) as nginx:
        try:
            wait_for_port(own_port, nginx)
            yield f"http://127.0.0.1:{own_port}"
        finally:
            nginx.terminate()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nginx"), reason="needs nginx on the PATH")
def test_a_bare_proxy_pass_needs_a_token(results, tmp_path):
    with Reviewing(results, SENTINODE_TOKEN="secret") as server, nginx_before(server.port, tmp_path) as proxy:
        assert httpx.get(proxy + TILE).status_code == 401
        assert httpx.get(proxy + TILE, headers={"Authorization": "Bearer secret"}).status_code == 200
