"""A log that blocks or is rotated, an engine that hangs, and a service on a thread."""

import asyncio
import fcntl
import json
import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from sentinode.errors import UsageError
from sentinode.serve.http import AuditFile, serve
from tests.made import Notes, wait_until
from tests.made_service import INFER, on_the_wire, probabilities_in, serving, steering, tensor_request

READY = "/v2/health/ready"


def send_until_refused(service, request):
    """The ids of the requests that got scores, and the first reply that has none."""
    scored = []
    with httpx.Client(base_url=service.url, timeout=60) as client:
        for _ in range(1000):
            reply = client.post(INFER, **request)
            if not reply.is_success:
                return scored, reply
            scored.append(reply.headers["x-request-id"])
    raise AssertionError("No request was refused.")


def test_a_log_that_nobody_reads_stops_the_scores_and_nothing_else(bundle, pixels, tmp_path):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    request = tensor_request(pixels[:1])
    # Standard error goes into the same pipe once the service is ready, as with `2>&1 |`.
    prelude = steering(tmp_path, MAX_AUDIT_WRITE_S=0.5) + (
        "import os; from sentinode.cli.terminal import TERMINAL; note = TERMINAL.note\n"
        "TERMINAL.note = lambda text: (note(text), text == 'Ready.' and os.dup2(1, 2))"
    )
    with serving(bundle, tmp_path, "--precision", "fp32", prelude=prelude, stdout=writing) as service:
        scored, refusal = send_until_refused(service, request)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "5") and "blocked" in refusal.text
        assert [service.get(path).status_code for path in ("/v2/health/live", READY)] == [200, 503]
        assert "sentinode_ready 0.0" in service.get("/metrics").text

        logged = re.findall(r'"request_id": "(\w+)"', os.read(reading, 4096).decode())
        assert scored and logged[: len(scored)] == scored
        wait_until(lambda: service.get(READY).is_success)

        scored, _ = send_until_refused(service, request)
        assert scored
        service.process.terminate()
        assert service.process.wait(20) == 1
    os.close(reading)
    os.close(writing)


def test_a_hung_engine_is_unready_until_it_returns_and_sigterm_ends_it(bundle, predictor, pixels, tmp_path):
    request, hold = tensor_request(pixels[:2]), tmp_path / "hold"
    prelude = steering(tmp_path, MAX_BATCH_S=1) + "import sentinode.serve.http.service as s; s._CHECKS_IN_A_HANG = 0"
    with serving(bundle, tmp_path, "--precision", "fp32", prelude=prelude) as service, ThreadPoolExecutor() as pool:
        hold.touch()
        for reply in (service.post(INFER, **request), service.get(READY)):
            assert reply.status_code == 503 and "has hung" in reply.text
        assert service.post("/v2/repository/index").json()[0]["state"] == "UNAVAILABLE"
        hold.unlink()
        wait_until(lambda: service.get(READY).is_success)
        probabilities = probabilities_in(service.post(INFER, **request).content)
        np.testing.assert_allclose(probabilities, predictor.predict(pixels[:2]).probability, atol=1e-5)

        hold.touch()
        caught = pool.submit(service.post, INFER, **request)
        wait_until(lambda: "sentinode_queue_patches 2.0" in service.get("/metrics").text)
        with service.connect() as uploading:
            uploading.sendall(on_the_wire(**request)[:20])
            service.process.terminate()
            assert caught.result().status_code == 503 and service.process.wait(20) == 1
    assert "did not stop cleanly. The engine has hung." in service.said.read_text()


@pytest.mark.slow
def test_sigterm_gives_up_a_hung_engine_and_a_blocked_log_sooner_than_a_running_service(bundle, pixels, tmp_path):
    reading, writing = os.pipe()
    capacity = fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    prelude = steering(tmp_path, MAX_BATCH_S=600, MAX_AUDIT_WRITE_S=600)
    with serving(bundle, tmp_path, prelude=prelude, stdout=writing) as service, ThreadPoolExecutor() as pool:
        (tmp_path / "hold").touch()
        caught = pool.submit(service.post, INFER, **tensor_request(pixels[:2]))
        wait_until(lambda: "sentinode_queue_patches 2.0" in service.get("/metrics").text)
        os.read(reading, capacity)
        os.write(writing, bytes(capacity))
        service.process.terminate()
        assert caught.result().status_code == 503
        assert service.process.wait(60) == 1
    os.close(reading)
    os.close(writing)


@pytest.mark.slow
def test_sigterm_does_not_wait_for_a_build_or_a_stalled_upload(bundle, pixels, tmp_path):
    (tmp_path / "hold").touch()
    with serving(bundle, tmp_path, prelude=steering(tmp_path), ready=False) as service:
        assert service.get(READY).status_code == 503
        service.process.terminate()
        assert service.process.wait(20) == 1 and "still being built" in service.said.read_text()
    prelude = steering(tmp_path / "none", MAX_SILENCE_S=100, MAX_CLIENT_AT_STOP_S=0.5)
    with serving(bundle, tmp_path, prelude=prelude) as service, service.connect() as uploading:
        uploading.sendall(on_the_wire(b"", {"Content-Length": 9, "Expect": "100-continue"}))
        assert uploading.recv(12) == b"HTTP/1.1 100"
        service.process.terminate()
        assert service.process.wait(20) == 0


@pytest.mark.slow
def test_a_client_that_takes_no_reply_is_dropped(bundle, tmp_path):
    with serving(bundle, tmp_path, prelude=steering(tmp_path, MAX_SILENCE_S=1)) as service, socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect(("127.0.0.1", service.port))
        deaf.settimeout(30)
        with pytest.raises(ConnectionError):
            while True:
                deaf.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100)


def test_on_a_thread_it_follows_a_rotated_log_and_stops_when_told(bundle, pixels, tmp_path):
    log, stop, notes = tmp_path / "logs/audit.log", threading.Event(), Notes()
    log.parent.mkdir()
    engine = {"device": "cpu", "precision": "fp32", "threads": 1}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(serve, bundle, audit=AuditFile(log), port=0, stop=stop, progress=notes, **engine)
        try:
            wait_until(lambda: "Ready." in notes or running.done())
            url = re.search(r"http://[\d.:]+", notes.lines[0])[0]

            def score():
                return httpx.post(url + INFER, **tensor_request(pixels[:1]), timeout=60)

            def assert_logged_alone(reply):
                assert reply.is_success and json.loads(log.read_text())["request_id"] == reply.headers["x-request-id"]

            assert_logged_alone(score())
            log.rename(tmp_path / "audit.log.1")
            log.touch()
            assert_logged_alone(score())
            log.write_text("")
            assert_logged_alone(score())
            log.unlink()
            assert_logged_alone(score())

            log.parent.rename(tmp_path / "gone")
            for reply in (score(), httpx.get(url + READY)):
                assert reply.status_code == 503 and "cannot be written" in reply.text
        finally:
            stop.set()
        running.result(30)


def test_in_a_notebooks_event_loop_it_names_the_remedy():
    async def cell():
        serve("pcam-small", audit=print, port=0)

    with pytest.raises(UsageError, match="on another thread"):
        asyncio.run(cell())


def test_standard_output_into_a_deleted_file_is_a_failure(tmp_path, capfd):
    with (tmp_path / "out.log").open("w") as file:
        # `capfd` puts standard output back afterwards.
        os.dup2(file.fileno(), 1)
    audit = AuditFile()
    audit.write_lines(["one", "two"])
    assert (tmp_path / "out.log").read_text() == "one\ntwo\n"
    (tmp_path / "out.log").unlink()
    with pytest.raises(OSError, match="deleted"):
        audit.write_lines(["three"])
