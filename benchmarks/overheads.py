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
from sentinode.eval.timing import Trial, time_rates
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("bundle", "patches"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int, default=2000, help="the small input; the large one has ten times as many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Predictor(options.bundle, device=options.device) as predictor:
        scratch, made = Path(name), predictor.made_with
        predict = [
            "predict",
            options.bundle,
            "--device",
            options.device,
            "--out",
            scratch / "scores.csv",
            "--overwrite",
        ]
        print(f"{options.bundle.name}: {predictor.variant} on {made['engine']}")
        one = make_input(options.patches, 1, "folder", scratch)
        for what, arguments in (("--help", ["--help"]), ("one patch, cold", [*predict, one])):
            print(f"{what}: {median(timed(SENTINODE, *arguments).seconds for _ in range(3)):.2f} s")

        hdf5 = make_input(options.patches, options.count, "hdf5", scratch)
        size = predictor.engine.plan.batch_size
        rates = time_rates(
            Trial(options.bundle, EngineOptions(made["runtime"], made["device"], made["precision"]), size, hdf5, 1, 3)
        )
        raw = raw_read_rate(hdf5, options.count)
        share = rates.end_to_end.median / min(rates.engine.median, raw)
        print(
            f"HDF5, patches/s: engine {rates.engine}, raw read {raw:,.0f}, end to end {rates.end_to_end}: {share:.1%}"
        )

        for count in (options.count, 10 * options.count):
            ran = timed(
                sys.executable, "-P", "-c", WITH_PEAK, *predict, make_input(options.patches, count, "folder", scratch)
            )
            print(f"{count:,} files: {ran.seconds:.2f} s, peak {int(ran.output.split()[-1]) / 1024:.1f} MB")


if __name__ == "__main__":
    main()
