"""timm's networks from training to engines."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from sentinode.data import PatchSet
from sentinode.export import export
from sentinode.export.graphs.half import to_half
from sentinode.serve import Predictor
from sentinode.train import train
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import bundle_checkpoints
from sentinode.train.runs.tuning import fine_tune
from tests.export.test_export import checkpoint_logits
from tests.made import drawn, write_pcam
from tests.tensorrt_plans import convolution_types

pytestmark = pytest.mark.slow
PIXELS, LABELS = drawn(24)


@pytest.fixture(scope="module", params=["test_efficientnet", "test_vit"])
def exported(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    write_pcam(write_pcam(root, "train", PIXELS[:16], LABELS[:16]), "valid", PIXELS[16:], LABELS[16:])
    # The ViT's graph resizes its patches.
    settings = {"weights": "none", "input_size": 112 if request.param == "test_vit" else None}
    train(root, root / "run", backbone=f"timm/{request.param}", epochs=1, batch_size=8, **settings)
    return root / "run", export(root / "run", root / "bundle")


@pytest.mark.parametrize(
    "runtime", ["openvino", "onnxruntime", pytest.param("tensorrt", marks=pytest.mark.gpu("tensorrt"))]
)
def test_any_batch_gives_the_checkpoints_logits(exported, runtime):
    run, bundle = exported
    expected = checkpoint_logits(run, PIXELS[:9]) / bundle.manifest.temperature
    with Predictor(bundle, runtime=runtime, precision="fp32", batch_size=8) as predictor:
        for count in (1, 9):
            np.testing.assert_allclose(predictor.predict(PIXELS[:count]).logits, expected[:count], atol=1e-3)


def test_tensorrt_builds_it_in_fp32_and_fp16(exported, tmp_path, capfd):
    fp32 = exported[1].folder / "model.fp32.onnx"
    onnx.save(to_half(onnx.load(fp32)), tmp_path / "fp16.onnx")
    assert set(convolution_types(fp32, "SM89", capfd)) == {"Float"}
    assert set(convolution_types(tmp_path / "fp16.onnx", "SM89", capfd)) == {"Half"}


def test_scoring_needs_neither_timm_nor_the_hub_nor_pytorch(exported):
    program = f"""
import sys
sys.modules.update(timm=None, huggingface_hub=None, torch=None, tensorboard=None)
import numpy, sentinode.cli.main
from sentinode.serve import Predictor
with Predictor({str(exported[1].folder)!r}) as predictor:
    print(len(predictor.predict(numpy.zeros((3, 96, 96, 3), "uint8")).logits))
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True) == "3\n"


def test_the_bundle_alone_can_be_fine_tuned(exported):
    [checkpoint] = bundle_checkpoints(exported[1])
    tuned = fine_tune(checkpoint, PatchSet.from_array(PIXELS[:4], LABELS[:4]), Hardware.choose("cpu"))
    assert tuned.state().keys() == checkpoint.state().keys()
    assert tuned.weights != checkpoint.weights
