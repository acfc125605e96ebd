"""Sentinode's quantiser beside NNCF's, on one bundle's FP32 graph, with the same patches and no layer left in float.

pip install nncf
python benchmarks/quantisers.py BUNDLE DATA

Each gets 128 calibration patches, and is compared with FP32 on 256 validation patches. NNCF has its mixed preset, its
transformer mode for a ViT, and its overflow fix. Speeds are of one core, in OpenVINO.
Sentinode has a quantiser of its own because NNCF 3.4 is about as fast here, and errs more.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import onnx

from sentinode.data import open_data
from sentinode.export.graphs.reference import Reference
from sentinode.export.int8.quantising import Quantiser
from sentinode.formats.bundle import INPUT
from sentinode.logits import probabilities

# Importing Sentinode has switched off the sender that NNCF uses. With this, NNCF does not even start it.
os.environ["NNCF_CI"] = "1"
COVERAGE = 0.97


def with_nncf(model, pixels, *, safe):
    """`safe` halves the weights' range, without which a CPU with no VNNI can saturate. Ours is always safe."""
    import nncf

    named = onnx.ModelProto()
    named.CopyFrom(model)
    for node in named.graph.node:
        node.name = node.output[0]
    is_transformer = any(node.op_type == "Softmax" for node in model.graph.node)
    overflow_fix = nncf.OverflowFix.ENABLE if safe else nncf.OverflowFix.DISABLE
    return nncf.quantize(
        named,
        nncf.Dataset([{INPUT: patch[None]} for patch in pixels]),
        subset_size=len(pixels),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
    )


def ours(model, pixels, *, careful):
    return Quantiser(model, pixels, 1, careful=careful).quantise(symmetric=False, coverage=COVERAGE)


QUANTISERS = {
    "quick": lambda model, pixels: ours(model, pixels, careful=False),
    "careful": lambda model, pixels: ours(model, pixels, careful=True),
    "nncf": lambda model, pixels: with_nncf(model, pixels, safe=True),
    "nncf-vnni-only": lambda model, pixels: with_nncf(model, pixels, safe=False),
}


def compare(graph: Path, data: Path, calibration_patches: int, patches: int, names: list[str]) -> None:
    model = onnx.load(graph)
    splits = open_data(data).splits
    calibration = splits["train"].sample(calibration_patches).pixels()
    pixels = splits["valid"].sample(patches).pixels()
    fp32_scores = probabilities(Reference(model, 1)(pixels))
    print("| Quantiser | Mean change of probability | Same decisions | Patches a CPU second |\n|---|---|---|---|")
    for name in names:
        run = Reference(QUANTISERS[name](model, calibration), 1, for_cpu_int8=True)
        run(pixels[:1])
        started = time.process_time()
        scores = probabilities(run(pixels))
        speed = len(pixels) / (time.process_time() - started)
        same = np.mean(scores.argmax(axis=1) == fp32_scores.argmax(axis=1))
        print(f"| {name} | {np.abs(scores - fp32_scores).mean():.4f} | {same:.1%} | {speed:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--calibration-patches", type=int, default=128)
    parser.add_argument("--patches", type=int, default=256)
    parser.add_argument("--quantisers", nargs="+", choices=QUANTISERS, default=list(QUANTISERS))
    options = parser.parse_args()
    graph = options.bundle / "model.fp32.onnx"
    compare(graph, options.data, options.calibration_patches, options.patches, options.quantisers)


if __name__ == "__main__":
    main()
