"""INT8 on trained networks with additions and with concatenations, against PyTorch's own logits."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torchvision.models.densenet import DenseNet
from torchvision.models.resnet import BasicBlock

from sentinode.data import PatchSet
from sentinode.export.graphs.editing import EditableGraph
from sentinode.export.graphs.from_networks import to_onnx
from sentinode.export.graphs.variants import Variants
from sentinode.gate import Gate
from sentinode.images import PatchShape
from sentinode.progress import SILENT
from sentinode.serve.runtimes.openvino import cpu_config, shared_core
from sentinode.train.networks.network import Ensemble, Network
from sentinode.train.runs.recipes import resolve
from tests.made import drawn

pytestmark = pytest.mark.slow
SIDE, FEATURES = 48, 32


def with_additions():
    """ResNet's blocks: one whose shortcut is a convolution, between two whose shortcut is their input."""
    shortcut = nn.Sequential(nn.Conv2d(16, FEATURES, 1, 2, bias=False), nn.BatchNorm2d(FEATURES))
    stem = [nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    blocks = [BasicBlock(16, 16), BasicBlock(16, FEATURES, 2, shortcut), BasicBlock(FEATURES, FEATURES)]
    return nn.Sequential(*stem, *blocks)


def with_concatenations():
    """A small DenseNet. As in the published one, the channels that it concatenates differ widely in size."""
    network = DenseNet(growth_rate=8, block_config=(2, 2), num_init_features=16, bn_size=2)
    with torch.no_grad():
        network.features.denseblock1.denselayer1.conv2.weight *= 100
        network.features.denseblock2.denselayer1.conv2.weight *= 100
    return nn.Sequential(network.features, nn.ReLU())


@dataclass
class Trained:
    variants: Variants
    gate: Gate
    patches: PatchSet
    logits: np.ndarray

    def graph(self, variant):
        outcome = self.variants.make(variant, self.gate, self.patches)
        assert outcome.passed, outcome.failure
        return outcome.passed


@pytest.fixture(scope="module", params=[with_additions, with_concatenations])
def trained(request):
    torch.manual_seed(0)
    network = Network(resolve(backbone="student"), 2)
    network.blocks, network.head = request.param(), nn.Linear(FEATURES, 2)
    pixels, labels = drawn(640, side=SIDE)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for rows in np.random.default_rng(0).integers(0, 320, (60, 32)):
        loss = nn.functional.cross_entropy(network(torch.from_numpy(pixels[rows])), torch.from_numpy(labels[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        logits = network.eval()(torch.from_numpy(pixels[320:])).numpy()
    assert np.mean(logits.argmax(axis=1) == labels[320:]) > 0.9
    model = to_onnx(Ensemble([network], 1), PatchShape(SIDE, SIDE), dense=False)
    variants = Variants(model, pixels[:128], pixels[:4], 1, SILENT)
    return Trained(variants, Gate(logits, labels[320:], 1, 0.5), PatchSet.from_array(pixels[320:]), logits)


@pytest.mark.parametrize("variant", ["int8", "int8-symmetric"])
def test_every_layer_is_int8_and_the_logits_stay_close(trained, variant):
    passed = trained.graph(variant).variant
    assert passed.float_layers == 0
    assert passed.gate.max_logit_error < 0.08 * trained.logits.std()


def test_openvino_runs_every_convolution_on_integers(trained):
    core = shared_core()
    model = core.read_model(trained.graph("int8").model.SerializeToString())
    model.reshape([8, SIDE, SIDE, 3])
    layers = [layer.rt_info for layer in core.compile_model(model, "CPU", cpu_config(1)).get_runtime_model().get_ops()]
    convolutions = [layer for layer in layers if layer["layerType"].astype(str) == "Convolution"]
    assert len(convolutions) >= 8
    assert {layer["runtimePrecision"].astype(str) for layer in convolutions} <= {"u8", "i8"}


def test_for_tensorrt_what_is_joined_is_int8_but_for_one_input_of_an_addition(trained):
    model = trained.graph("int8-symmetric").model
    onnx.checker.check_model(model, full_check=True)
    graph = EditableGraph(model)
    made_by = {node.output[0]: node.op_type for node in graph.nodes}
    body = graph.feeding_layers()
    joins = [node for node in graph.nodes if node.op_type in ("Add", "Concat") and node.output[0] in body]
    joins = [node for node in joins if not graph.constants.keys() & set(node.input)]
    assert len(joins) >= 2
    for node in joins:
        in_float = [made_by[name] for name in node.input if made_by[name] != "DequantizeLinear"]
        assert in_float == (["Conv"] if node.op_type == "Add" else [])
