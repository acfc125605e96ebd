"""Every backbone through every stage, and into real TensorRT engines."""

import numpy as np
import onnx
import pytest

from sentinode.export import export
from sentinode.export.graphs.half import to_half
from sentinode.export.graphs.reference import Reference
from sentinode.export.int8.equalise import equalise
from sentinode.export.int8.quantising import Quantiser
from sentinode.serve import Predictor
from sentinode.serve.runtimes.interface import EnginePlan
from sentinode.serve.runtimes.tensorrt import build_engine
from sentinode.train import train
from sentinode.train.networks.backbones import BACKBONES
from tests.export.test_export import checkpoint_logits
from tests.made import drawn, write_pcam
from tests.tensorrt_plans import TARGETS, check_plans

pytestmark = pytest.mark.slow
PAPERS = ("vgg16", "inception_v3", "resnet50", "densenet121")


@pytest.fixture(scope="module", params=BACKBONES)
def exported(request, tmp_path_factory):
    """The run, its bundle, and some patches."""
    root = tmp_path_factory.mktemp(request.param)
    pixels, labels = drawn(40, side=28 if request.param.endswith("_small") else 96)
    write_pcam(write_pcam(root, "train", pixels[:32], labels[:32]), "valid", pixels[32:], labels[32:])
    train(root, root / "run", backbone=request.param, weights="none", epochs=1, batch_size=8, lr=1e-5)
    return root / "run", export(root / "run", root / "bundle"), pixels


@pytest.mark.parametrize(
    "runtime", ["openvino", "onnxruntime", pytest.param("tensorrt", marks=pytest.mark.gpu("tensorrt"))]
)
def test_any_batch_gives_the_checkpoints_logits(exported, runtime):
    run, bundle, pixels = exported
    expected = checkpoint_logits(run, pixels[:9]) / bundle.manifest.temperature
    with Predictor(bundle, runtime=runtime, precision="fp32", batch_size=8) as predictor:
        for count in (1, 7, 8, 9):
            np.testing.assert_allclose(predictor.predict(pixels[:count]).logits, expected[:count], atol=1e-3)
    assert "too few" in bundle.manifest.left_out["int8"]


def test_tensorrt_plans_every_precision(exported, tmp_path, capfd):
    pytest.importorskip("tensorrt_rtx")
    _, bundle, pixels = exported
    fp32 = bundle.folder / "model.fp32.onnx"
    model = onnx.load(fp32)
    quantiser = Quantiser(model, pixels[:8], 2)
    int8 = quantiser.quantise(symmetric=True, coverage=1, in_float=quantiser.layers[:2])
    graphs = [fp32, tmp_path / "fp16.onnx", tmp_path / "int8.onnx"]
    onnx.save(to_half(model), graphs[1])
    onnx.save(to_half(int8), graphs[2])
    if bundle.manifest.members[0].settings.backbone in PAPERS:
        for target in TARGETS:
            check_plans(*graphs, target, capfd, float_layers=2)
    else:
        sizes = [len(build_engine(EnginePlan(graph, 256, *pixels.shape[1:3], 2), target="SM89")) for graph in graphs]
        # An engine that ignored its graph's precision would hold 32-bit weights.
        assert max(sizes[1:]) < 0.8 * sizes[0]


def test_equalising_keeps_the_function(exported):
    _, bundle, pixels = exported
    model = onnx.load(bundle.folder / "model.fp32.onnx")
    equalised = equalise(model, pixels[8:16], 2)
    assert (equalised is not model) == (bundle.manifest.members[0].settings.backbone == "densenet121")
    np.testing.assert_allclose(Reference(equalised, 2)(pixels[:4]), Reference(model, 2)(pixels[:4]), atol=1e-3)
