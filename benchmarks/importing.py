"""Files in, CSV out: an imported model beside the plain script that it came from, `plain_resnet.py`.

python benchmarks/plain_resnet.py train DATA/train resnet18.onnx
python benchmarks/importing.py resnet18.onnx BUNDLE PATCH_FOLDER

BUNDLE is what `sentinode import` made of that file. Both score the same files as whole processes: the script in plain
ONNX Runtime and FP32, and the bundle in its default precision. The bundle's FP32 scores are compared on 256 of them.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import SENTINODE, make_input, timed
from scoring import probabilities

_COMPARED_PATCHES = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "bundle", "patches"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=8192)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        our_table, their_table = scratch / "ours.csv", scratch / "theirs.csv"

        def ours(folder: Path, *more: str) -> float:
            return timed(SENTINODE, "predict", options.bundle, folder, "--out", our_table, "--overwrite", *more).seconds

        one = make_input(options.patches, 1, "folder", scratch)
        few = make_input(options.patches, _COMPARED_PATCHES, "folder", scratch)
        many = make_input(options.patches, options.count, "folder", scratch)
        script = timed(
            sys.executable, Path(__file__).with_name("plain_resnet.py"), "score", options.model, many, their_table
        )
        their_scores = probabilities(their_table)
        ours(few, "--precision", "fp32")
        error = np.abs(probabilities(our_table) - their_scores[:_COMPARED_PATCHES]).max()
        start_up = min(ours(one) for _ in range(3))
        whole = ours(many)
        same = np.mean((probabilities(our_table) >= 0.5) == (their_scores >= 0.5))

    our_scoring = whole - start_up
    their_scoring = float(script.output.split()[-1])
    print(f"In FP32, the largest difference in probability is {error:.1e}. By default, {same:.1%} of decisions match.")
    print(f"After start-up: {options.count / our_scoring:,.0f} patches/s against {options.count / their_scoring:,.0f}.")
    print(f"Our lead: {their_scoring / our_scoring:.2f}x after start-up, and {script.seconds / whole:.2f}x in all.")


if __name__ == "__main__":
    main()
