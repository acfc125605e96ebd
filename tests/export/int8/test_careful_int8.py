"""INT8 for transformers and networks with SiLU, and the rounding that compensates, against PyTorch."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn
from torch.nn import functional

from sentinode.data import PatchSet
from sentinode.export.graphs.editing import EditableGraph
from sentinode.export.graphs.reference import Reference
from sentinode.export.graphs.variants import Variants
from sentinode.export.int8.equalise import equalise
from sentinode.export.int8.quantising import Quantiser
from sentinode.export.int8.rounding import input_covariances, round_compensating
from sentinode.export.int8.smoothing import smooth
from sentinode.gate import Gate
from sentinode.progress import SILENT
from sentinode.serve.runtimes.openvino import cpu_config, shared_core
from tests.export.importing.test_foreign_graphs import SIDE, graph_of, torchvision_vit
from tests.foreign_models import Around, normalised, write_onnx
from tests.made import drawn
from tests.tensorrt_plans import TARGETS, convolution_types

PIXELS = drawn(96, side=SIDE)[0]


def vit_with_outliers():
    """As in trained transformers, a few channels of each layer norm are far larger than the rest."""
    network = timm.models.VisionTransformer(SIDE, 8, num_classes=2, embed_dim=48, depth=2, num_heads=3)
    with torch.no_grad():
        for block in network.blocks:
            for norm, layer in ((block.norm1, block.attn.qkv), (block.norm2, block.mlp.fc1)):
                layer.weight *= 8
                norm.weight[::16] *= 100
                layer.weight[:, ::16] /= 100
    return network


def with_silu():
    """EfficientNet's kind of block, with uneven channels before its depthwise convolution."""
    expand, depthwise = nn.Conv2d(16, 32, 1), nn.Conv2d(32, 32, 3, 2, 1, groups=32)
    with torch.no_grad():
        expand.weight[::8] *= 100
        depthwise.weight[::8] /= 100
    layers = [nn.Conv2d(3, 16, 3, 2), nn.SiLU(), expand, nn.SiLU(), depthwise, nn.SiLU(), nn.Conv2d(32, 16, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))


def with_branches():
    """InceptionV3's kind of block."""
    branch = nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.Conv2d(16, 8, (1, 3), padding=(0, 1)), nn.ReLU())
    joined = Around(nn.Conv2d(3, 16, 3, 2), after=lambda maps: torch.cat([maps.relu(), branch(maps.relu())], 1))
    joined.branch = branch
    return nn.Sequential(
        joined, nn.Conv2d(24, 16, 3, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2)
    )


@pytest.fixture(scope="module", params=[vit_with_outliers, torchvision_vit, with_silu, with_branches])
def made(request, tmp_path_factory):
    """The graph, and PyTorch's logits for PIXELS."""
    torch.manual_seed(0)
    network = request.param().eval()
    model = graph_of(write_onnx(network, tmp_path_factory.mktemp("made") / "model.onnx", (1, 3, SIDE, SIDE)))
    with torch.no_grad():
        return model, network(normalised(PIXELS)).numpy()


def test_evening_out_channels_keeps_the_function(made):
    model, logits = made
    evened = smooth(equalise(model, PIXELS[:16], 1, into_convolutions=True), PIXELS[:16], 1)
    assert evened.SerializeToString() != model.SerializeToString()
    np.testing.assert_allclose(Reference(evened, 1)(PIXELS), logits, atol=1e-4)


@pytest.mark.parametrize("careful", [False, True])
def test_every_layer_runs_on_integers_and_the_logits_stay_close(made, careful):
    model, logits = made
    quantiser = Quantiser(model, PIXELS[:64], 1, careful=careful)
    int8 = quantiser.quantise(symmetric=False, coverage=1)
    errors = Reference(int8, 1, for_cpu_int8=True)(PIXELS[64:]) - logits[64:]
    assert errors.std(axis=0).max() < 0.1 * logits.std(axis=0).max()

    core = shared_core()
    read = core.read_model(int8.SerializeToString())
    read.reshape([8, SIDE, SIDE, 3])
    layers = [layer.rt_info for layer in core.compile_model(read, "CPU", cpu_config(1)).get_runtime_model().get_ops()]
    weighted = [layer for layer in layers if layer["layerType"].astype(str) in ("Convolution", "FullyConnected")]
    on_integers = [layer for layer in weighted if layer["runtimePrecision"].astype(str) in ("u8", "i8")]
    assert len(on_integers) == len(quantiser.layers)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["fp16", "int8-symmetric"])
def test_the_gpus_variants_build_for_every_card(made, variant, tmp_path, capfd):
    model, logits = made
    # No probability reaches this threshold, so the gate lets any finite graph through.
    gate = Gate(logits, np.zeros(len(logits), np.int64), 1, threshold=1)
    outcome = Variants(model, PIXELS[:32], PIXELS[:4], 1, SILENT).make(variant, gate, PatchSet.from_array(PIXELS))
    assert outcome.passed.variant.gate.max_logit_error < (0.01 if variant == "fp16" else 0.2) * np.abs(logits).max()
    onnx.save(outcome.passed.model, tmp_path / "model.onnx")
    for target in TARGETS:
        assert "Float" not in convolution_types(tmp_path / "model.onnx", target, capfd, SIDE)


def one_convolution(weights, **attributes):
    """A graph that spreads the colours over the convolution's input channels."""
    channels = weights.shape[1] * attributes.get("group", 1)
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["colours"], perm=(0, 3, 1, 2)),
        helper.make_node("Gather", ["colours", "channels"], ["spread"], axis=1),
        helper.make_node("Relu", ["spread"], ["maps"]),
        helper.make_node("Conv", ["maps", "weights"], ["result"], **attributes),
        helper.make_node("Flatten", ["result"], ["logits"]),
    ]
    graph = helper.make_graph(
        nodes,
        "one convolution",
        [helper.make_tensor_value_info("image", TensorProto.UINT8, ("batch", SIDE, SIDE, 3))],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ("batch", "values"))],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(np.arange(channels) % 3, "channels")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


@pytest.mark.parametrize(("channels", "groups", "stride", "dilation"), [(6, 1, 1, 1), (4, 2, 2, 2), (96, 1, 2, 1)])
def test_compensating_beats_the_nearest_number_on_other_patches(channels, groups, stride, dilation):
    weights = np.random.default_rng(0).normal(0, 20, (8, channels, 3, 3)).astype(np.float32)
    model = one_convolution(weights, group=groups, strides=[stride] * 2, dilations=[dilation] * 2, pads=[1] * 4)
    covariances = input_covariances(EditableGraph(model), ["result"], PIXELS[:64], 1)["result"]
    maps = torch.from_numpy(PIXELS[64:]).float().permute(0, 3, 1, 2)[:, np.arange(channels * groups) % 3]

    def error(rounded):
        assert np.array_equal(rounded, rounded.round())
        errors = functional.conv2d(maps, torch.from_numpy(rounded - weights), None, stride, 1, dilation, groups)
        return float(errors.std(dim=(0, 2, 3)).mean())

    assert error(round_compensating(weights, covariances, groups, 127)) < 0.7 * error(weights.round())


@pytest.mark.slow
def test_weights_past_64_do_not_saturate_without_vnni(tmp_path):
    weights = np.abs(np.random.default_rng(0).normal(0, 1, (16, 16, 3, 3))).astype(np.float32)
    white = np.full((8, SIDE, SIDE, 3), 255, np.uint8)
    quantiser = Quantiser(one_convolution(weights), np.concatenate([PIXELS[:8], white]), 1, careful=True)
    int8 = quantiser.quantise(symmetric=False, coverage=1)
    assert EditableGraph(int8).constants["result.weights.input0"].max() > 100
    onnx.save(int8, tmp_path / "int8.onnx")
    script = (
        "import sys, sentinode, numpy, openvino; from sentinode.serve.runtimes.openvino import cpu_config;"
        "engine = openvino.Core().compile_model(sys.argv[1], 'CPU', cpu_config(1));"
        f"print(engine(numpy.full((1, {SIDE}, {SIDE}, 3), 255, 'uint8'))[0].mean())"
    )
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "int8.onnx"], env=environment)
    assert float(printed) == pytest.approx(Reference(int8, 1)(white[:1]).mean(), rel=1e-4)
