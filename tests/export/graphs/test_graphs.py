"""The exported graphs, against the networks that they came from."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn.utils import parametrize

from sentinode.engine_options import EngineOptions
from sentinode.export.graphs import from_networks
from sentinode.export.graphs.from_networks import to_onnx
from sentinode.export.graphs.half import to_half
from sentinode.export.graphs.head import without_gemm_head
from sentinode.export.graphs.reference import Reference
from sentinode.export.int8.quantising import Quantiser
from sentinode.formats.bundle import Bundle
from sentinode.images import PatchShape
from sentinode.progress import SILENT
from sentinode.serve.engines.cache import dense_shape, open_engine
from sentinode.serve.engines.choice import usable_runtimes
from sentinode.serve.runtimes.openvino import cpu_config, shared_core
from sentinode.train.networks.network import Ensemble, Network
from sentinode.train.runs.recipes import resolve
from tests.made import drawn


def untrained(backbone, classes=2):
    """A network with plain weights, whose batch norms have seen some patches."""
    network = Network(resolve(backbone=backbone, weights="none"), classes)
    for layer in list(network.modules()):
        for name in list(getattr(layer, "parametrizations", ())):
            parametrize.remove_parametrizations(layer, name)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        network.train()(torch.from_numpy(drawn(4)[0]))
    return network.eval()


@pytest.mark.slow
def test_a_90_by_100_px_student_gives_a_row_for_each_whole_window_and_no_more():
    network = untrained("student", classes=3)
    model = to_onnx(Ensemble([network], 1), PatchShape(90, 100), dense=True)
    region = drawn(1, side=132)[0]
    windows = np.stack([region[0, y : y + 90, x : x + 100] for y in (0, 16, 32) for x in (0, 16, 32)])
    with torch.no_grad():
        expected = network(torch.from_numpy(windows)).numpy()
    for pixels in (region, windows):
        np.testing.assert_allclose(Reference(model, 1)(pixels), expected, atol=1e-4)
    int8 = Quantiser(model, windows, 1).quantise(symmetric=True, coverage=1)
    onnx.checker.check_model(to_half(int8), full_check=True)
    np.testing.assert_allclose(Reference(to_half(int8, emulated=True), 1)(region), expected, atol=0.05)


@pytest.mark.slow
def test_a_90_by_100_px_graph_of_release_0_1_0_gets_no_room_for_extra_rows(predictor, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(from_networks._Dense, "_unread", lambda *_, **__: 0)
    model = to_onnx(Ensemble([untrained("student")], 1), PatchShape(90, 100), dense=True)
    assert len(Reference(model, 1)(drawn(1, side=580)[0])) > 31 * 31
    probes = drawn(16, side=100)[0][:, :90]
    onnx.save(model, tmp_path / "model.fp32.onnx")
    np.save(tmp_path / "probes.npy", probes)
    manifest = predictor.manifest
    fp32 = manifest.variants["fp32"].model_copy(update={"probe_logits": Reference(model, 1)(probes).tolist()})
    facts = manifest.data.model_copy(update={"height": 90, "width": 100})
    bundle = Bundle(tmp_path, manifest.model_copy(update={"data": facts, "variants": {"fp32": fp32}}))
    for runtime in usable_runtimes(EngineOptions("auto", "auto", threads=1)):
        # Opening it checks the count of rows, and the probes from corner to corner.
        with open_engine(bundle, "fp32", runtime, 1, SILENT, 580) as engine, engine.lane() as lane:
            assert len(lane.run(1)) == np.prod(dense_shape(bundle, 580)) == 31 * 31


@pytest.mark.parametrize(("batch", "features", "classes"), [(1, 224, 2), (16, 224, 2), (64, 2048, 2), (7, 512, 16)])
def test_the_head_as_a_product_and_a_sum_is_the_linear_layer_on_openvino(batch, features, classes):
    rng = np.random.default_rng(0)
    inputs, weights, bias = (
        rng.normal(size=size).astype(np.float32) for size in ((batch, features), (classes, features), classes)
    )
    head = helper.make_graph(
        [helper.make_node("Gemm", ["features", "weights", "bias"], ["logits"], transB=1)],
        "head",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, inputs.shape)],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, (batch, classes))],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(bias, "bias")],
    )
    model = without_gemm_head(helper.make_model(head, opset_imports=[helper.make_opsetid("", 20)], ir_version=10))
    assert "Gemm" not in {node.op_type for node in model.graph.node}
    core = shared_core()
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", cpu_config(1))
    np.testing.assert_allclose(compiled(inputs)[0], inputs @ weights.T + bias, atol=1e-3)
