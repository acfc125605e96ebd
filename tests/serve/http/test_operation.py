"""Access, the audit log, overload, failure and stopping."""

import http.client
import json
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from google.protobuf import text_format
from starlette.datastructures import Headers
from tritonclient.grpc import model_config_pb2

from sentinode.errors import InputError, UsageError
from sentinode.serve.triton import write_repository
from sentinode.web.access import Access
from sentinode.web.limits import Rejected
from tests.made import sentinode, wait_until
from tests.made_service import INFER, on_the_wire, probabilities_in, serving, steering, tensor_request


def steered(folder, **limits):
    return steering(folder, MAX_PATCHES=4, **limits)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
        ({"X-Forwarded-Prefix": "/scores"}, 403),
    ],
)
def test_host_and_origin_are_checked(service, headers, status):
    reply = service.get("/v2", headers=headers)
    assert reply.status_code == status and " --" not in reply.text


def test_it_does_not_start_open_to_other_machines(bundle, tmp_path):
    assert "needs a token" in sentinode("serve", bundle, "--host", "0.0.0.0", code=2)
    for host, names in (("", ()), ("::", ()), ("node.example", ()), ("127.0.0.1", ["proxy.example"])):
        with pytest.raises(UsageError):
            Access(host, "", names)
    (tmp_path / "token").write_text("\n")
    assert "is empty" in sentinode("serve", bundle, "--token-file", tmp_path / "token", code=1)


def test_a_named_proxy_may_be_the_host_and_the_origin():
    def request(**headers):
        return {"path": "/v2", "http_version": "1.0", "headers": Headers(headers).raw}

    access = Access("127.0.0.1", "t", ["Proxy.example"])
    access.check_sender(request(host="127.0.0.1:8000", origin="https://proxy.example"))
    with pytest.raises(Rejected, match="Host"):
        access.check_sender(request(host="other.example"))


def test_an_engine_that_cannot_start_ends_the_command(bundle):
    assert "cannot run on" in sentinode("serve", bundle, "--port", 0, "--device", "cuda:99", code=1)


def test_tls_the_token_and_an_audit_log_that_holds_no_secret(bundle, predictor, tmp_path):
    cert, key, token = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "token"
    settings = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", *settings, "-keyout", key, "-out", cert], check=True, capture_output=True)
    token.write_bytes(b"\xef\xbb\xbfsecret-token\r\n")
    trust = {"verify": ssl.create_default_context(cafile=cert)}
    with serving(bundle, tmp_path, "--token-file", token, "--tls-cert", cert, "--tls-key", key) as service:
        for path in ("/", "/v2/health/live", "/v2/health/ready"):
            assert service.get(path, **trust).status_code == 200
        for path in ("/v2", "/metrics", "/openapi.json", "/v2/models/sentinode/ready", "/secret-path"):
            for given in ("", "Bearer secret-toke", "Basic secret-token"):
                assert service.get(path, headers={"Authorization": given}, **trust).status_code == 401
        files, right = {"files": ("secret-name.png", b"")}, {"Authorization": "Bearer secret-token"}
        reply = service.post("/predict?secret-query", files=files, headers=right, **trust)
    last = json.loads(service.audit.read_text().splitlines()[-1])
    assert [last[name] for name in ("route", "status", "scored", "refused")] == ["/predict", 200, 0, 1]
    assert (last["request_id"], last["model_sha256"]) == (reply.headers["x-request-id"], predictor.manifest.sha256)
    assert "secret" not in service.audit.read_text() + service.said.read_text()


def test_overload_is_turned_away_and_sigterm_finishes_what_was_accepted(bundle, predictor, pixels, tmp_path):
    hold = tmp_path / "hold"
    hold.touch()
    with (
        serving(
            bundle, tmp_path, "--precision", "fp32", prelude=steered(tmp_path, MAX_BATCH_S=60), ready=False
        ) as service,
        ThreadPoolExecutor(4) as pool,
    ):
        assert [service.get(f"/v2/health/{name}").status_code for name in ("live", "ready")] == [200, 503]
        hold.unlink()
        wait_until(lambda: service.get("/v2/health/ready").is_success)
        hold.touch()
        accepted = pool.map(lambda four: service.post(INFER, **tensor_request(four)), np.split(pixels[:16], 4))
        wait_until(lambda: "sentinode_queue_patches 16.0" in service.get("/metrics").text)
        turned_away = service.post(INFER, **tensor_request(pixels[:1]))
        assert (turned_away.status_code, turned_away.headers["retry-after"]) == (429, "1")
        with service.connect() as idle:
            service.get("/v2")
            service.process.terminate()
            assert idle.recv(1) == b""
        hold.unlink()
        probabilities = np.concatenate([probabilities_in(reply.content) for reply in accepted])
        assert service.process.wait(30) == 0
    np.testing.assert_allclose(probabilities, predictor.predict(pixels[:16]).probability, atol=1e-5)


def test_stalled_clients_are_dropped_and_a_failed_engine_is_unready(bundle, pixels, tmp_path):
    request = tensor_request(pixels[:1])
    with serving(bundle, tmp_path, "--precision", "fp32", prelude=steered(tmp_path, MAX_SILENCE_S=1)) as service:
        (tmp_path / "hold").touch()
        whole = on_the_wire(**request)
        waiting, *stalled = connections = [service.connect() for _ in range(4)]
        for connection, length in zip(connections, (len(whole), 0, 20, 2000), strict=True):
            connection.sendall(whole[:length])
        assert [connection.recv(1) for connection in stalled] == [b""] * 3
        (tmp_path / "hold").unlink()
        reply = http.client.HTTPResponse(waiting)
        reply.begin()
        assert reply.status == 200
        (tmp_path / "break").touch()
        assert service.post(INFER, **request).status_code == 503
        (tmp_path / "break").unlink()
        assert "engine has failed" in service.get("/v2/health/ready").json()["error"]
        assert service.post(INFER, **request).status_code == 503
        for connection in connections:
            connection.close()


def test_a_triton_repository_has_the_graph_and_its_threshold(bundle, predictor, tmp_path):
    sentinode("export", bundle, "--triton", tmp_path)
    config = text_format.Parse((tmp_path / "sentinode/config.pbtxt").read_text(), model_config_pb2.ModelConfig())
    [image], [logits] = config.input, config.output
    assert (image.name, image.data_type, image.dims) == ("image", model_config_pb2.TYPE_UINT8, [96, 96, 3])
    assert (logits.name, logits.dims) == ("logits", [2]) and config.HasField("dynamic_batching")
    [cuda] = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (cuda.name, dict(cuda.parameters)) == ("cuda", {"use_tf32": "0"})
    assert float(config.parameters["threshold"].string_value) == predictor.manifest.threshold
    assert json.loads(config.parameters["classes"].string_value) == ["0", "1"]
    assert (tmp_path / "sentinode/1/model.onnx").read_bytes() == (bundle / "model.fp32.onnx").read_bytes()
    (tmp_path / "sentinode/config.pbtxt").write_text("# tuned by the site")
    with pytest.raises(InputError, match="not this bundle's"):
        write_repository(bundle, tmp_path)
