"""Scanning a slide: against TIAToolbox and WSInfer, dense against window by window, and as the slide grows.

python benchmarks/slides.py peers PATCHES --run RESNET18_RUN --same RESNET18_BUNDLE [--small pcam-small]
python benchmarks/slides.py dense PATCHES [--small pcam-small]
python benchmarks/slides.py large PATCHES [--small pcam-small]

PATCHES has the class folders 0/ and 1/. The timed slides are JPEG pyramids at 0.243 um, like CAMELYON16's.

`peers` times whole processes, with the same weights, on a slide that is all tissue, so that each program scores as many
windows. TIAToolbox reads in its main process, and WSInfer in one worker. Our time is the better of two runs, since the
first may build an engine. It includes the quality check, the second look and the report. The second look has a least
cost, so a small slide gains less.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from environments import peer_python
from processes import SCANNED, timed
from slide_making import make_slide
from slide_peers import PEERS

from sentinode.serve import Predictor
from sentinode.serve.slides.scoring.inference import WindowScorer
from sentinode.system.machine import cpu_name, usable_cores
from sentinode.system.ordered import in_order

SPACING_UM = 0.243
# A tile of the coarsest level, 4 mm wide.
BLOCK_PX = 16_384
# The program reports its seconds after start-up, and its peak memory, as it exits.
MEASURED = """
import atexit, time, sentinode.eval.slide_report, openvino
from sentinode.cli.main import main

def report():
    print(time.perf_counter() - started, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

started = time.perf_counter()
atexit.register(report)
main()
"""


class Ran(NamedTuple):
    seconds: float
    scanning_s: float
    probabilities: np.ndarray
    peak_mb: float = 0

    def __str__(self) -> str:
        windows = len(self.probabilities)
        return (
            f"{windows:,} windows in {self.seconds:.2f} s: {windows / self.seconds:,.0f} a second, "
            f"or {windows / self.scanning_s:,.0f} after start-up"
        )


def ours(options: argparse.Namespace, bundle: str, slide: Path, *more: object) -> Ran:
    out = Path(tempfile.mkdtemp(dir=options.scratch))
    command = ["slide", bundle, slide, "--out", out, "--device", options.device, *more]
    ran = timed(sys.executable, "-P", "-c", MEASURED, *command, codes=SCANNED)
    scanning_s, peak_kb = map(float, ran.output.split()[-2:])
    _, _, probabilities = np.loadtxt(out / slide.stem / "windows.csv", delimiter=",", skiprows=1, unpack=True)
    return Ran(ran.seconds, scanning_s, probabilities, peak_kb / 1024)


def theirs(options: argparse.Namespace, peer: str, slide: Path) -> Ran:
    out = Path(tempfile.mkdtemp(dir=options.scratch)) / "out"
    settings = ["--device", options.device, "--workers", options.workers]
    ran = timed(
        peer_python(peer), Path(__file__).with_name("slide_peers.py"), peer, options.scratch, slide, out, *settings
    )
    return Ran(ran.seconds, float(ran.output.split()[-1]), np.load(out / "probabilities.npy"))


def all_tissue(options: argparse.Namespace, name: str, patches_a_side: int) -> Path:
    """With no glass, every program's tissue finder gives the same grid."""
    size = (patches_a_side * 96 * 4,) * 2
    return make_slide(options.scratch / name / f"{name}.tif", options.patches, size, size)


def best_of_two(options: argparse.Namespace, *arguments: object) -> Ran:
    """The first run may build an engine."""
    return min((ours(options, *arguments) for _ in range(2)), key=lambda ran: ran.seconds)


def peers(options: argparse.Namespace) -> None:
    from scoring import write_plain_model

    with Predictor(options.same, device=options.device) as predictor:
        write_plain_model(options.run, predictor, options.scratch)
    slide = all_tissue(options, "slide", options.side)
    same = best_of_two(options, options.same, slide, "--stride", 96)
    exact = best_of_two(options, options.same, slide, "--stride", 96, "--precision", "fp32")
    small = best_of_two(options, options.small, slide)
    print(f"The same model at stride 96, {predictor.variant}: {same}\nThe same in fp32: {exact}")
    print(f"{Path(options.small).name} at stride 32: {small}")
    for peer in options.peers:
        ran = theirs(options, peer, slide)
        print(f"{peer}: {ran}")
        if len(ran.probabilities) == len(exact.probabilities):
            difference = np.abs(ran.probabilities - exact.probabilities).mean()
            print(f"  its probabilities differ from ours by {difference:.2g} on average")
        for name, run in ((predictor.variant, same), ("fp32", exact)):
            windows = len(run.probabilities) / len(ran.probabilities)
            print(
                f"  the same model, {name}: {windows * ran.seconds / run.seconds:.1f}x its windows a second, "
                f"{windows * ran.scanning_s / run.scanning_s:.1f}x after start-up"
            )
        print(f"  {Path(options.small).name} at stride 32 ends {ran.seconds / small.seconds:.1f}x sooner")


def scoring_rate(predictor: Predictor, stride: int, *, dense: bool) -> float:
    """Windows a second on every core, from pixels that are in memory: the best of three tries."""
    with WindowScorer(predictor, stride, dense=dense) as scorer:
        side = (scorer.span - 1) * stride + 96
        lanes = predictor.engine.runtime.lanes
        region = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
        rows, columns = np.divmod(np.arange(scorer.span**2), scorer.span)

        def rate_for_a_second(_: int) -> float:
            started = time.perf_counter()
            windows = 0
            while time.perf_counter() - started < 1:
                windows += len(scorer.logits(region, rows * stride, columns * stride))
            return windows / (time.perf_counter() - started)

        return max(sum(in_order(rate_for_a_second, range(lanes), lanes)) for _ in range(3))


def dense(options: argparse.Namespace) -> None:
    with Predictor(options.small, device=options.device) as predictor:
        fast, slow = (scoring_rate(predictor, 32, dense=flag) for flag in (True, False))
    print(f"Stride 32, scoring alone: dense {fast:,.0f} a second, window by window {slow:,.0f}: {fast / slow:.1f}x")
    for stride in (32, 16):
        slide = all_tissue(options, f"stride{stride}", options.side * stride // 32)
        at_once = best_of_two(options, options.small, slide, "--stride", stride)
        one_by_one = ours(options, options.small, slide, "--stride", stride, "--no-dense")
        print(f"Stride {stride}\n  dense: {at_once}\n  window by window: {one_by_one}")
        whole = one_by_one.seconds / at_once.seconds
        after_start_up = one_by_one.scanning_s / at_once.scanning_s
        print(f"  dense is {whole:.1f}x as fast, {after_start_up:.1f}x after start-up")


def large(options: argparse.Namespace) -> None:
    ours(options, options.small, all_tissue(options, "warm-up", 8))
    # Read as a 0.972 um scan, the slide has 16 times the room for windows, which is the worst case for memory.
    for blocks, spacing_um in ((1, SPACING_UM), (2, SPACING_UM), (4, SPACING_UM), (1, 0.972)):
        side = blocks * BLOCK_PX
        path = options.scratch / f"{blocks}-{spacing_um}" / "large.tif"
        slide = make_slide(path, options.patches, (100_000, 200_000), (side, side))
        ran = ours(options, options.small, slide, "--mpp", spacing_um, "--force-mpp")
        tissue = f"{(side * spacing_um / 1000) ** 2:.0f} mm2 of tissue"
        print(f"100,000 x 200,000 px at {spacing_um} um, {tissue}: {ran}; {ran.peak_mb:.0f} MB")
        slide.unlink()


def main() -> None:
    parts = {part.__name__: part for part in (peers, dense, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("patches", type=Path)
    parser.add_argument("--small", default="pcam-small", help="a bundle with a dense graph")
    parser.add_argument("--run", type=Path, help="the run whose weights the peers get")
    parser.add_argument("--same", help="that run's bundle")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--workers", type=int, default=0, help="the peers' reading processes")
    parser.add_argument("--side", type=int, default=64, help="the slide's side, in patches")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.part == "peers" and not (options.run and options.same):
        parser.error("peers needs --run and --same")
    print(f"{usable_cores()} cores of {cpu_name()}, on {options.device}")
    with tempfile.TemporaryDirectory() as name:
        options.scratch = Path(name)
        parts[options.part](options)


if __name__ == "__main__":
    main()
