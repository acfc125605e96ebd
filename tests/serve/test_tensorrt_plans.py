"""What TensorRT-RTX plans for a bundle's graphs on each kind of card."""

import numpy as np
import onnx
import pytest

from sentinode.errors import UnavailableError
from sentinode.export.graphs.editing import EditableGraph
from sentinode.serve.engines.choice import find_bundle
from tests.tensorrt_plans import TARGETS, check_plans, convolution_types


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("which", ["pcam-small", "newly exported"])
def test_the_student_builds_in_every_precision(which, bundle, target, capfd):
    opened = find_bundle(bundle if which == "newly exported" else which)
    graphs = [opened.folder / f"model.{variant}.onnx" for variant in ("fp32", "fp16", "int8-symmetric")]
    check_plans(*graphs, target, capfd, float_layers=opened.manifest.variants["int8-symmetric"].float_layers)


def test_a_gemm_head_as_release_0_1_0_wrote_it_names_its_remedy_on_a_t4(bundle, tmp_path, capfd):
    graph = EditableGraph(onnx.load(bundle / "model.fp16.onnx"))
    features = next(node.input[0] for node in graph.nodes if node.op_type == "Unsqueeze")
    gemm = onnx.helper.make_node("Gemm", [features], ["logits"])
    graph.set_input(gemm, 1, np.ones((224, 2), np.float32))
    onnx.save(graph.model([*graph.nodes[:-1], gemm]), tmp_path / "old.onnx")
    assert set(convolution_types(tmp_path / "old.onnx", "SM80", capfd)) == {"Half"}
    with pytest.raises(UnavailableError, match="export it again"):
        convolution_types(tmp_path / "old.onnx", "SM75", capfd)
