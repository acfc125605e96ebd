"""What Sentinode adds around the engine: start-up, reading HDF5, and growth with the input.

python benchmarks/overheads.py BUNDLE PATCH_FOLDER [--device cuda --count 262144]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from processes import SENTINODE, make_input, timed

from sentinode.engine_options import EngineOptions
from sentinode.eval.bench.timing import Trial, time_rates
from sentinode.serve import Predictor

# The program reports its own peak as it exits.
WITH_PEAK = (
    "import atexit; from sentinode.cli.main import main; "
    "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); main()"
)


def raw_read_rate(path: Path, count: int) -> float:
    started = time.perf_counter()
    buffer = bytearray(8 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return count / (time.perf_counter() - started)


def predict_arguments(options: argparse.Namespace, patches: Path, scratch: Path) -> list[object]:
    out = scratch / "scores.csv"
    return ["predict", options.bundle, patches, "--device", options.device, "--out", out, "--overwrite"]


def time_start_up(options: argparse.Namespace, scratch: Path) -> None:
    one_patch = make_input(options.patches, 1, "folder", scratch)
    commands = {"--help": ["--help"], "one patch, cold": predict_arguments(options, one_patch, scratch)}
    for name, arguments in commands.items():
        seconds = median(timed(SENTINODE, *arguments).seconds for _ in range(3))
        print(f"{name}: {seconds:.2f} s")


def time_hdf5(options: argparse.Namespace, predictor: Predictor, scratch: Path) -> None:
    hdf5 = make_input(options.patches, options.count, "hdf5", scratch)
    made_with = predictor.made_with
    engine = EngineOptions(made_with["runtime"], made_with["device"], made_with["precision"])
    rates = time_rates(Trial(options.bundle, engine, predictor.engine.plan.batch_size, hdf5, 1, 3))
    raw = raw_read_rate(hdf5, options.count)
    share = rates.end_to_end.median / min(rates.engine.median, raw)
    print(f"HDF5, patches/s: engine {rates.engine}, raw read {raw:,.0f}, end to end {rates.end_to_end}: {share:.1%}")


def time_growth(options: argparse.Namespace, scratch: Path) -> None:
    for count in (options.count, 10 * options.count):
        folder = make_input(options.patches, count, "folder", scratch)
        ran = timed(sys.executable, "-P", "-c", WITH_PEAK, *predict_arguments(options, folder, scratch))
        peak_kb = int(ran.output.split()[-1])
        print(f"{count:,} files: {ran.seconds:.2f} s, peak {peak_kb / 1024:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("bundle", "patches"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int, default=2000, help="the small input; the large one has ten times as many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Predictor(options.bundle, device=options.device) as predictor:
        scratch = Path(name)
        print(f"{options.bundle.name}: {predictor.variant} on {predictor.made_with['engine']}")
        time_start_up(options, scratch)
        time_hdf5(options, predictor, scratch)
        time_growth(options, scratch)


if __name__ == "__main__":
    main()
