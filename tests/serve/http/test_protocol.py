import gzip
import http.client
import json
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from scipy import ndimage
from tritonclient.grpc import model_config_pb2, service_pb2

from sentinode.images import PatchShape
from sentinode.serve.http import limits, protocol
from sentinode.web.limits import MAX_BODY_BYTES, MAX_HEADER_BYTES, Rejected
from tests.made_service import INFER, on_the_wire, probabilities_in, tensor_request


@pytest.fixture
def client(service):
    with triton.InferenceServerClient(f"127.0.0.1:{service.port}") as opened:
        yield opened


def image_input(pixels, binary=True):
    return [triton.InferInput("image", pixels.shape, "UINT8").set_data_from_numpy(pixels, binary)]


def test_tritonclient_finds_the_model(client, predictor):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("sentinode", "1")
    assert not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    model = client.get_model_metadata("sentinode")
    assert model["inputs"] == [{"name": "image", "datatype": "UINT8", "shape": [-1, 96, 96, 3]}]
    assert model["parameters"]["model_sha256"] == predictor.manifest.sha256


def test_tritonclient_gets_the_config_the_index_and_the_statistics(client, service, predictor, pixels):
    config = json_format.ParseDict(client.get_model_config("sentinode", "1"), model_config_pb2.ModelConfig())
    assert (config.max_batch_size, config.input[0].dims, config.output[0].dims) == (1024, [96, 96, 3], [2])
    assert float(config.parameters["threshold"].string_value) == predictor.manifest.threshold
    assert [(model["name"], model["state"]) for model in client.get_model_repository_index()] == [
        ("sentinode", "READY")
    ]
    assert service.get("/v2/models/sentinode/ready").json() == {"name": "sentinode", "ready": True}

    def statistics(*model):
        reply = json_format.ParseDict(client.get_inference_statistics(*model), service_pb2.ModelStatisticsResponse())
        return reply.model_stats[0]

    before = statistics()
    client.infer("sentinode", image_input(pixels[:5]))
    service.post(INFER, content=b"{}")
    after = statistics("sentinode")
    assert after.inference_count == before.inference_count + 5 and after.execution_count > before.execution_count
    assert after.inference_stats.success.count == before.inference_stats.success.count + 1
    assert after.inference_stats.fail.count == before.inference_stats.fail.count + 1


@pytest.mark.parametrize(
    ("count", "binary", "compression"), [(1, True, None), (7, False, "gzip"), (150, True, "deflate"), (65, True, None)]
)
def test_tritonclient_gets_the_predictors_scores(client, predictor, pixels, count, binary, compression):
    wanted = predictor.predict(pixels[:count])
    mixed = [triton.InferRequestedOutput("probability", binary), triton.InferRequestedOutput("logits", not binary)]
    for outputs in (None, mixed):
        inputs = image_input(pixels[:count], binary)
        reply = client.infer("sentinode", inputs, "", outputs, "mine", request_compression_algorithm=compression)
        assert reply.get_response()["id"] == "mine"
        np.testing.assert_allclose(reply.as_numpy("logits"), wanted.logits, atol=1e-4)
        np.testing.assert_allclose(reply.as_numpy("probability"), wanted.probability, atol=1e-5)


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_each_quality_and_a_warning_that_it_did_not_ask_for(client, pixels, binary):
    sent = pixels[:4].copy()
    sent[1] = ndimage.gaussian_filter(sent[1], (3, 3, 0))
    sent[2] = np.minimum(sent[2, ..., :1], 254) + np.array([0, 1, 0], np.uint8)
    sent[3] = 245
    reply = client.infer("sentinode", image_input(sent), outputs=[triton.InferRequestedOutput("quality", binary)])
    assert reply.as_numpy("quality").astype(str).tolist() == ["ok", "blurred", "unusual_colour", "background"]

    def parameters(patches):
        outputs = [triton.InferRequestedOutput("probability", binary)]
        return client.infer("sentinode", image_input(patches), outputs=outputs).get_response()["parameters"]

    assert parameters(sent)["warning"].endswith("1 (blurred), 2 (unusual_colour).")
    assert "warning" not in parameters(sent[[0, 3]])


def test_tritonclient_is_told_why_not(client, pixels):
    grey = pixels[:3].copy()
    grey[2] = grey[2, ..., :1]
    for wrong, cause in ((grey, "Patch 2 is grey"), (pixels[:1, :64], "96 x 64 px, not 96 x 96 px")):
        with pytest.raises(triton.InferenceServerException, match=cause) as refusal:
            client.infer("sentinode", image_input(wrong))
        assert "spacing_um" not in str(refusal.value)


def test_requests_at_once_each_get_their_own_scores(service, predictor, pixels):
    wanted, rng = predictor.predict(pixels).probability, np.random.default_rng(0)
    picks = [rng.integers(0, len(pixels), count) for count in rng.choice([1, 1, 2, 5, 70], 48)]
    with ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda pick: service.post(INFER, **tensor_request(pixels[pick])), picks)
    for pick, reply in zip(picks, replies, strict=True):
        np.testing.assert_allclose(probabilities_in(reply.content), wanted[pick], atol=1e-5)


def as_json(data, shape=(1, 96, 96, 3)):
    return {"json": {"inputs": [{"name": "image", "datatype": "UINT8", "shape": shape, "data": data}]}}


def test_nested_data_is_read_only_in_its_own_shape(service, predictor, pixels):
    reply = service.post(INFER, **as_json(pixels[:1].tolist()))
    np.testing.assert_allclose(probabilities_in(reply.content), predictor.predict(pixels[:1]).probability, atol=1e-5)
    assert "nested as its shape" in service.post(INFER, **as_json(pixels[:1].transpose(0, 3, 1, 2).tolist())).text


ONE = np.zeros((1, 96, 96, 3), np.uint8)


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        (tensor_request(ONE, datatype="FP32"), 400, "UINT8"),
        (tensor_request(ONE, shape=[2, 96, 96, 3]), 400, "its shape needs 55,296"),
        (tensor_request(ONE, shape=[1, 3, 96, 96]), 400, "(N, height, width, 3)"),
        (tensor_request(ONE, shape=[1, 2**70, 0, 3]), 400, "must have the shape"),
        (tensor_request(ONE[0]), 400, "must have the shape [N,96,96,3]"),
        (tensor_request(ONE, shape=[1025, 96, 96, 3]), 413, "over 1,024 patches"),
        (tensor_request(ONE, parameters={"binary_data_size": 5}), 400, "27,648 bytes follow"),
        (as_json([256] * ONE.size), 400, "from 0 to 255"),
        (as_json([0.5] * ONE.size), 400, "whole numbers"),
        (as_json([True] * ONE.size), 400, "whole numbers"),
        ({"content": b"[" * 100_000}, 400, "nests deeper"),
        ({"content": b"[" + b"[]," * 3_000_001}, 413, "arrays"),
        ({"content": b"{}", "headers": {protocol.JSON_LENGTH: "3"}}, 400, "shorter than"),
        ({"content": b"{}", "headers": {protocol.JSON_LENGTH: "-1"}}, 400, "number of bytes"),
        ({"content": b"{}", "headers": {"Content-Encoding": "br"}}, 415, "gzip or deflate"),
        ({"content": b"{}", "headers": {"Content-Encoding": "gzip"}}, 400, "not the gzip"),
        ({"content": gzip.compress(b"{}")[:-4], "headers": {"Content-Encoding": "gzip"}}, 400, "cut short"),
    ],
)
def test_a_wrong_request_is_told_the_cause(service, request_, status, cause):
    reply = service.post(INFER, **request_)
    assert reply.status_code == status and cause in reply.json()["error"] and " --" not in reply.text


def test_limits_hold_before_the_body_has_ended(service):
    bomb = zlib.compress(bytes(MAX_BODY_BYTES + 1), 1)
    too_many = tensor_request(ONE, shape=[2000, 96, 96, 3])
    for sent in (
        on_the_wire(b"", {"Content-Length": MAX_BODY_BYTES + 1}),
        on_the_wire(bomb, {"Content-Length": 2 * len(bomb), "Content-Encoding": "deflate"}, "/predict"),
        on_the_wire(too_many["content"], too_many["headers"] | {"Content-Length": 60 << 20}),
    ):
        with service.connect() as connection:
            connection.sendall(sent)
            assert connection.recv(12) == b"HTTP/1.1 413"
    for ending in (b"", b"\r\n\r\n"):
        with service.connect() as connection:
            connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nX: " + b"x" * MAX_HEADER_BYTES + ending)
            assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize("path", [INFER, "/predict?preview=true"])
def test_a_refusal_reaches_a_client_that_sends_its_whole_body_first_and_then_closes(service, path):
    """That is how urllib speaks, and nginx."""
    request = on_the_wire(bytes(16 << 20), {"Connection": "close", "Content-Encoding": "br"}, path)
    with service.connect() as connection:
        connection.sendall(request)
        reply = connection.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 415") and b"must be gzip or deflate" in reply


def test_trailers_count_as_headers(service):
    with service.connect() as connection:
        connection.sendall(f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n".encode())
        connection.sendall(b"Expect: 100-continue\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(b"0\r\nX: " + b"x" * MAX_HEADER_BYTES)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_client_that_offers_http_2_gets_its_scores(service, predictor, pixels, tmp_path):
    request = tensor_request(pixels[:3])
    (tmp_path / "body").write_bytes(request["content"])
    headers = [f"-H{name}: {value}" for name, value in request["headers"].items()]
    curl = ["curl", "-sSv", "--http2", *headers, "--data-binary", f"@{tmp_path}/body", service.url + INFER]
    ended = subprocess.run(curl, capture_output=True, check=True)
    assert b"> Upgrade: h2c" in ended.stderr
    np.testing.assert_allclose(probabilities_in(ended.stdout), predictor.predict(pixels[:3]).probability, atol=1e-5)


def test_a_malformed_body_before_or_after_its_reply_leaves_no_error_in_the_log(service):
    head = b"GET /v2 HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with service.connect() as connection:
        connection.sendall(head + b"no chunk\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"
    with service.connect() as connection:
        connection.sendall(head)
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert reply.status == 200 and reply.read()
        connection.sendall(b"no chunk\r\n")
        assert connection.recv(1) == b""
    assert service.get("/v2").is_success and service.said.read_text().endswith("Ready.\n")


def test_requests_sent_without_waiting_are_answered_in_order(service, predictor, pixels):
    with service.connect() as connection:
        connection.sendall(b"".join(on_the_wire(**tensor_request(patch)) for patch in pixels[:2, None]))
        connection.sendall(b"GET /v2 HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 200")[1:3]
    probabilities = [probabilities_in(reply.partition(b"\r\n\r\n")[2])[0] for reply in replies]
    np.testing.assert_allclose(probabilities, predictor.predict(pixels[:2]).probability, atol=1e-5)


def depth_of(value):
    inside = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, inside), default=0) if isinstance(value, dict | list) else 0


TEXT = st.text('[]{}"\\a', max_size=6)


@settings(derandomize=True, deadline=None)
@given(
    st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8),
    st.integers(0, 1),
    st.integers(1, 9),
)
def test_nesting_is_measured_however_the_json_is_cut(value, beyond, step):
    for _ in range(limits.MAX_JSON_DEPTH + beyond - depth_of(value)):
        value = [value]
    text, gauge, refused = json.dumps(value).encode(), protocol.JsonLimits(), False
    try:
        for start in range(0, len(text), step):
            gauge.feed(text[start : start + step])
    except Rejected:
        refused = True
    assert refused == bool(beyond)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 5), st.booleans(), st.integers(-2, 2))
def test_tritonclients_tensors_are_read_back_whole_or_refused(count, height, width, binary, extra):
    pixels = np.random.default_rng(count).integers(0, 256, (count, height, width, 3), np.uint8)
    body, length = triton.InferenceServerClient.generate_request_body(image_input(pixels, binary))
    request = protocol.parse_request(body[:length], PatchShape(height, width))
    after = body[length or len(body) :]
    changed = after[:extra] if extra < 0 else after + bytes(extra)
    if changed == after:
        np.testing.assert_array_equal(protocol.pixels_of(request, changed), pixels)
    else:
        with pytest.raises(Rejected):
            protocol.pixels_of(request, changed)


def test_metadata_and_metrics_name_the_device(service, client):
    parameters = client.get_model_metadata("sentinode")["parameters"]
    families = {family.name: family.samples for family in text_string_to_metric_families(service.get("/metrics").text)}
    [engine], [gpu_unused] = families["sentinode_engine_info"], families["sentinode_gpu_unused"]
    assert engine.labels.keys() == {"runtime", "device", "precision", "engine"}
    assert engine.labels.items() <= parameters.items()
    assert (parameters["device"], gpu_unused.value) == ("cpu", 0)


def test_metrics_count_patches(service, pixels):
    def scored():
        families = text_string_to_metric_families(service.get("/metrics").text)
        [samples] = [family.samples for family in families if family.name == "sentinode_patches"]
        return next(sample.value for sample in samples if sample.labels == {"outcome": "scored"})

    before = scored()
    service.post(INFER, **tensor_request(pixels[:5]))
    assert scored() == before + 5
