"""Reading what TensorRT-RTX plans to run. It needs no GPU to build an engine and to log its layers."""

import re

import onnx
import pytest

from sentinode.serve.runtimes.interface import EnginePlan
from sentinode.serve.runtimes.tensorrt import build_engine, library

#: A T4, an A100, an L4 and an RTX 50.
TARGETS = ("SM75", "SM80", "SM89", "SM120")


def convolution_types(graph, target, capfd, side=96):
    """Build the graph for `target`. For each of its Conv nodes, the type that the engine computes it from."""
    pytest.importorskip("tensorrt_rtx")
    trt, logger = library()
    if trt.__name__ != "tensorrt_rtx":
        pytest.skip("TensorRT 11 builds only for the GPU at hand")
    capfd.readouterr()
    logger.min_severity = trt.Logger.VERBOSE
    try:
        build_engine(EnginePlan(graph, 256, side, side, 2), target=target, describe_layers=True)
    finally:
        logger.min_severity = trt.Logger.ERROR
    log = "".join(capfd.readouterr())
    types = {}
    layer = r"LayerType: (?:correlation|runtime_fusion|gemm), Inputs: .*?Datatype: (\w+).*Metadata: (.*)"
    for input_type, metadata in re.findall(layer, log):
        types |= dict.fromkeys(re.findall(r"\[ONNX Layer: (.*?)\]", metadata), input_type)
    return [types[node.name] for node in onnx.load(graph).graph.node if node.op_type == "Conv"]


def check_plans(fp32, fp16, int8, target, capfd, float_layers=0):
    """Each graph builds for `target`, and runs its convolutions in the precision that it names."""
    assert set(convolution_types(fp32, target, capfd)) == {"Float"}
    assert set(convolution_types(fp16, target, capfd)) == {"Half"}
    types = convolution_types(int8, target, capfd)
    # TensorRT-RTX only simulates INT8 on a T4, but then in FP16.
    in_half = len(types) if target == "SM75" else float_layers
    assert (types.count("Half"), types.count("Int8")) == (in_half, len(types) - in_half)
