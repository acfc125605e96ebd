"""The `slide` command, whole process: beside an earlier release, and as the batch grows.

python benchmarks/slide_speed.py release PATCHES --release CHECKOUT [--slides FOLDER] [--bundle pcam-small]
python benchmarks/slide_speed.py batch PATCHES [--sizes 100 8000]

PATCHES has the class folders 0/ and 1/. CHECKOUT is the other release's source, which runs on the libraries that are
installed here. With a --bundle that is a folder, both run the very same model. --slides keeps the slides for next time.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from environments import ROOT
from processes import timed
from slide_making import PATCH_SPACING_UM, SLIDES, kept_slide

from sentinode.data import open_data
from sentinode.system.atomic import sha256_of
from sentinode.system.machine import cpu_name, usable_cores

# Runs the command from the packages in its first argument. As it exits, it prints what it measured of itself.
# A call to the engine may wait for a free core, so its clock time would overstate the engine's share. Instead, the
# CPU time that Python's threads spend outside those calls is added up, and the rest of the process's is the engine's.
MEASURED = """
import atexit, json, sys, threading, time
sys.path.insert(0, sys.argv.pop(1))
from sentinode.cli.main import main

outside_s = []
run_thread = threading.Thread.run
patching = threading.Lock()

def time_the_engine():
    # The command imports OpenVINO itself, as it does for users. It has done so by the time that it starts a thread.
    request_class = getattr(sys.modules.get("openvino"), "InferRequest", None)
    if request_class is None or request_class.infer.__name__ == "timed_infer":
        return
    infer = request_class.infer

    def timed_infer(*arguments, **options):
        started = time.thread_time()
        result = infer(*arguments, **options)
        outside_s.append(started - time.thread_time())
        return result

    request_class.infer = timed_infer

def timed_thread(thread):
    with patching:
        time_the_engine()
    run_thread(thread)
    outside_s.append(time.thread_time())

def report():
    peak_kb = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    cpu_s = time.process_time()
    engine_s = cpu_s - time.thread_time() - sum(outside_s)
    print(json.dumps({"engine_s": engine_s, "cpu_s": cpu_s, "peak_mb": peak_kb / 1024}))

threading.Thread.run = timed_thread
"""
# The end of such a program.
RUN_AND_REPORT = """
atexit.register(report)
try:
    main()
except SystemExit as end:
    # Exit code 3 says that some tissue was not judged, which does not matter to a timing.
    sys.exit(end.code not in (None, 0, 3))
"""


class Ran(NamedTuple):
    seconds: float
    #: The engine's CPU time, shared out over the cores.
    engine_s: float
    cpu_s: float
    peak_mb: float

    @property
    def outside_s(self) -> float:
        """Everything else: start-up, reading, finding tissue and lesions, and writing."""
        return self.seconds - self.engine_s

    def __str__(self) -> str:
        return (
            f"{self.seconds:.2f} s, of which {self.engine_s:.2f} in the engine and {self.outside_s:.2f} outside; "
            f"{self.cpu_s:.2f} s of CPU; {self.peak_mb:.0f} MB"
        )


def importable(checkout: Path, scratch: Path) -> Path:
    """A folder in which the checkout's source is the package `sentinode`, laid out as its pyproject.toml says."""
    folders = tomllib.loads((checkout / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    package = Path(tempfile.mkdtemp(dir=scratch)) / "sentinode"
    package.mkdir()
    for source in (checkout / folders.pop("sentinode")).iterdir():
        if source.name != "__pycache__":
            (package / source.name).symlink_to(source.resolve())
    for name, folder in folders.items():
        (package / name.removeprefix("sentinode.")).symlink_to((checkout / folder).resolve())
    return package.parent


def scan(options: argparse.Namespace, packages: Path, slides: Path) -> Ran:
    out = Path(tempfile.mkdtemp(dir=options.scratch))
    if slides.is_file():
        # This brings the file into the page cache, so that the disk is not timed.
        sha256_of(slides)
    command = ["slide", options.bundle, slides, "--out", out, "--device", "cpu", "--runtime", "openvino"]
    ran = timed(sys.executable, "-P", "-c", MEASURED + RUN_AND_REPORT, packages, *command)
    if ",refused," in (out / "slides.csv").read_text():
        sys.exit(f"A slide was refused:\n{(out / 'slides.csv').read_text()[:2000]}")
    figures = json.loads(ran.output.splitlines()[-1])
    return Ran(ran.seconds, figures["engine_s"] / usable_cores(), figures["cpu_s"], figures["peak_mb"])


def small_slides(options: argparse.Namespace, count: int) -> Path:
    """A folder of slides of 2 x 2 normal patches. No two are alike, since a slide is known by its content."""
    real = open_data(options.patches).splits["train"].sample(1024)
    normal = real[real.truth == 0].pixels()
    folder = Path(tempfile.mkdtemp(dir=options.scratch))
    rng = np.random.default_rng(0)
    tags = {"resolution": (1e4 / PATCH_SPACING_UM,) * 2, "resolutionunit": "CENTIMETER", "metadata": None}
    for number in range(count):
        patches = rng.choice(normal, 4, replace=False)
        pixels = np.vstack([np.hstack(patches[:2]), np.hstack(patches[2:])])
        tifffile.imwrite(folder / f"{number}.tif", pixels, tile=(256, 256), compression="jpeg", **tags)
    return folder


def median_run(runs: list[Ran]) -> Ran:
    return Ran(*map(statistics.median, zip(*runs, strict=True)))


def side_by_side(options: argparse.Namespace, versions: list[Path], slides: Path) -> list[Ran]:
    """Each version's median run. They take turns, so that a drift in the machine's speed affects both."""
    runs: dict[Path, list[Ran]] = {packages: [] for packages in versions}
    for _ in range(options.runs):
        for packages in versions:
            runs[packages].append(scan(options, packages, slides))
    return [median_run(runs[packages]) for packages in versions]


def release(options: argparse.Namespace) -> None:
    versions = [importable(checkout, options.scratch) for checkout in (options.release, ROOT)]
    tiny = small_slides(options, 1)
    # The first run compiles bytecode, and may build an engine.
    for packages in versions:
        scan(options, packages, tiny)
    start_up_then, start_up_now = side_by_side(options, versions, tiny)
    print(
        f"Start-up, with a slide of four patches: {start_up_then.seconds:.2f} s then, {start_up_now.seconds:.2f} s now"
    )
    for name in options.kinds:
        layout = SLIDES[name]
        slide = kept_slide(options.slides or options.scratch, name, options.patches)
        then, now = side_by_side(options, versions, slide)
        area_mm2 = math.prod(layout.tissue) * layout.spacing_um**2 / 1e6
        print(f"{name}: {area_mm2:.0f} mm2 at {layout.spacing_um} um\n  then: {then}\n  now:  {now}")
        after_start_up = (now.outside_s - start_up_now.outside_s) / (then.outside_s - start_up_then.outside_s)
        print(
            f"  {then.seconds / now.seconds:.2f}x as fast. Time outside the engine is "
            f"{now.outside_s / then.outside_s:.2f} of what it was, and {after_start_up:.2f} after start-up"
        )


def batch(options: argparse.Namespace) -> None:
    packages = importable(ROOT, options.scratch)
    one = small_slides(options, 1)
    start_up_s = min(scan(options, packages, one).seconds for _ in range(3))
    costs_ms = []
    for count in options.sizes:
        ran = scan(options, packages, small_slides(options, count))
        costs_ms.append(1000 * (ran.seconds - start_up_s) / (count - 1))
        print(f"{count:,} slides: {costs_ms[-1]:.1f} ms each after start-up; {ran}")
    print(f"A slide costs {costs_ms[-1] / costs_ms[0]:.2f} times as much in the last batch as in the first")


def main() -> None:
    parts = {part.__name__: part for part in (release, batch)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("patches", type=Path)
    parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--bundle", default="pcam-small")
    parser.add_argument("--slides", type=Path, help="where the large slides are kept")
    parser.add_argument("--kinds", nargs="+", choices=SLIDES, default=["40x", "20x"])
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is reported")
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 8000])
    options = parser.parse_args()
    if options.part == "release" and not options.release:
        parser.error("release needs --release")
    print(f"{usable_cores()} cores of {cpu_name()}")
    with tempfile.TemporaryDirectory() as name:
        options.scratch = Path(name)
        parts[options.part](options)


if __name__ == "__main__":
    main()
