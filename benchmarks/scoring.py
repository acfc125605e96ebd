"""Files in, CSV out: Sentinode and its peers in turn, on the same files with the same weights.

python benchmarks/scoring.py RUN BUNDLE PATCH_FOLDER
python benchmarks/scoring.py RUN BUNDLE PATCH_FOLDER --device cuda --input hdf5 --count 262144

Each contender is one whole process. Our start-up is the time for one patch with the engine cached; a peer's is its time
outside its own scoring loop. We run in the default precision, which is INT8 where it passed the gate, and the peers in
FP32. On a CPU they take batches of 16, which was no slower for them than 64. TIAToolbox gets an environment of its own.
"""

import argparse
import csv
import math
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from environments import peer_python
from patch_peers import PEERS
from processes import SENTINODE, make_input, timed
from torch import nn

from sentinode.serve import Predictor
from sentinode.train.networks.network import load_run

SECONDS_OF_OURS = 20
SHORTEST_TRIAL_S = 1.5
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 16, 512


def write_plain_model(run: Path, predictor: Predictor, folder: Path) -> None:
    """The run's network in torchvision's and PyTorch's own classes, and its FP32 graph."""
    record, network = load_run(run)
    manifest = predictor.manifest
    if [member.weights_sha256 for member in manifest.members] != [record.weights_sha256] or manifest.views > 1:
        sys.exit("BUNDLE must be the plain export of RUN.")
    for parameter in network.head.parameters():
        parameter.data /= manifest.temperature
    plain = nn.Sequential(network.blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), network.head)
    torch.save({"network": plain, "scale": network.scale, "shift": network.shift}, folder / "plain.pt")
    shutil.copy(predictor.bundle.folder / "model.fp32.onnx", folder / "plain.onnx")


def probabilities(path: Path) -> np.ndarray:
    with path.open() as file:
        return np.array([float(row["probability"]) for row in csv.DictReader(file)])


def enough_patches(scoring_seconds: Callable[[int], float]) -> int:
    """How many patches keep Sentinode busy for `SECONDS_OF_OURS`, in whole batches of the peers."""
    trial = 1024
    seconds = scoring_seconds(trial)
    while seconds < SHORTEST_TRIAL_S:
        trial *= 3
        seconds = scoring_seconds(trial)
    batches = math.ceil(trial / seconds * SECONDS_OF_OURS / GPU_BATCH_SIZE)
    return batches * GPU_BATCH_SIZE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("run", "bundle", "patches"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: all on a CPU, torch-compile on a GPU")
    parser.add_argument("--input", choices=("folder", "hdf5"), default="folder")
    parser.add_argument("--count", type=int, help=f"default: enough for {SECONDS_OF_OURS} s of Sentinode")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, help="the peers'; default: 16 on a CPU, 512 on a GPU")
    options = parser.parse_args()
    if options.device == "cpu":
        batch_size = options.batch_size or CPU_BATCH_SIZE
        peers = options.peers or list(PEERS)
    else:
        batch_size = options.batch_size or GPU_BATCH_SIZE
        peers = options.peers or ["torch-compile"]
    pythons = {peer: peer_python(peer) if peer == "tiatoolbox" else sys.executable for peer in peers}

    with tempfile.TemporaryDirectory() as name, Predictor(options.bundle, device=options.device) as predictor:
        scratch = Path(name)
        out = scratch / "scores.csv"
        write_plain_model(options.run, predictor, scratch)

        def ours(source: Path) -> float:
            return timed(
                SENTINODE, "predict", options.bundle, source, "--device", options.device, "--out", out, "--overwrite"
            ).seconds

        def input_of(count: int) -> Path:
            return make_input(options.patches, count, options.input, scratch)

        one = input_of(1)
        start_up = min(ours(one) for _ in range(2))
        count = options.count or enough_patches(lambda trial: ours(input_of(trial)) - start_up)
        source = input_of(count)
        whole = ours(source)
        our_scores = probabilities(out)

        engine = f"{predictor.variant} on {predictor.made_with['engine']}"
        print(f"{options.run.name}: {count:,} patches ({options.input}); {engine}")
        print("| | Whole, s | Start-up, s | Patches/s after it | Our lead, whole | Our lead, after | Same decisions |")
        print("|---|---|---|---|---|---|---|")
        print(f"| sentinode | {whole:.1f} | {start_up:.1f} | {count / (whole - start_up):,.0f} | | | |", flush=True)
        for peer, python in pythons.items():
            script = Path(__file__).with_name("patch_peers.py")
            ran = timed(
                python, script, peer, scratch, source, out, "--device", options.device, "--batch-size", batch_size
            )
            scoring = float(ran.output.split()[-1])
            same = np.mean((probabilities(out) >= 0.5) == (our_scores >= 0.5))
            print(
                f"| {peer} | {ran.seconds:.1f} | {ran.seconds - scoring:.1f} | {count / scoring:,.0f} "
                f"| {ran.seconds / whole:.2f}x | {scoring / (whole - start_up):.2f}x | {same:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
