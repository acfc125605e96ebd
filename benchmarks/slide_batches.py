"""Scanning your own slides: behind a screen, in several jobs, and against another installed release.

python benchmarks/slide_batches.py screen SLIDE... --bundle LARGE [--screen pcam-small] [--run LARGE_RUN]
python benchmarks/slide_batches.py jobs SLIDE... [--bundle pcam-small] [--jobs 2]
python benchmarks/slide_batches.py release SLIDE... --bundle BUNDLE --program OTHER_SENTINODE

Each times whole commands, with start-up and reports, after a run on a blank slide has built the engines.

`screen` compares the lesions with those that LARGE finds alone. With --run, TIAToolbox scores the first slide's middle
with the same weights and stride. Only its rate after start-up counts, so it pays nothing for finding tissue.

`jobs` takes the CPU time of the command's own process as what cannot run in parallel. Its figures for more cores are
projections by Amdahl's law: they leave out memory bandwidth, disks, and the wait for a batch's last slide.
"""

import argparse
import resource
import shlex
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from environments import peer_python
from processes import SCANNED, timed
from slide_peers import SPACING_UM

from sentinode.serve import Predictor
from sentinode.serve.slides import read_results
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box, Slide
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.machine import cpu_name, usable_cores

STRIDE = 32
# Nearly 4,000 windows.
PEER_SIDE_PX = 2048
PROJECTED_CORES = (16, 64)
# The program reports its own process's CPU seconds as it exits.
MEASURED = """
import atexit, time
atexit.register(lambda: print(time.process_time()))
from sentinode.cli.main import main
main()
"""
OURS = (sys.executable, "-P", "-c", MEASURED)


class Ran(NamedTuple):
    seconds: float
    cpu_s: float
    output: str
    out: Path

    @property
    def slides(self) -> list[StoredSlide]:
        return read_results(self.out)

    @property
    def windows(self) -> int:
        return sum(slide.result.summary.windows or 0 for slide in self.slides)

    def __str__(self) -> str:
        return f"{self.windows:,} windows in {self.seconds:.1f} s, and {self.cpu_s:.1f} s of CPU"

    def lead_over(self, other: "Ran") -> str:
        return f"{other.seconds / self.seconds:.2f}x as fast, and {other.cpu_s / self.cpu_s:.2f}x by CPU time"


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def scan(options: argparse.Namespace, *more: object, program=OURS) -> Ran:
    """A scan of all the slides, once the engines are built."""
    command = [*program, "slide", options.bundle, "--device", options.device, *more]
    blank = options.scratch / "blank.tif"
    tifffile.imwrite(blank, np.full((256, 256, 3), 240, np.uint8), tile=(256, 256))
    timed(*command, blank, "--mpp", SPACING_UM, "--out", tempfile.mkdtemp(dir=options.scratch), codes=SCANNED)

    out = Path(tempfile.mkdtemp(dir=options.scratch))
    cpu_before = children_cpu_s()
    ran = timed(*command, *options.slides, "--out", out, codes=SCANNED)
    return Ran(ran.seconds, children_cpu_s() - cpu_before, ran.output, out)


def size_errors(alone: StoredSlide, behind: StoredSlide) -> list[float | None]:
    """For each lesion that was found alone, the mm by which its best match differs. None if it has no match."""
    errors = []
    for lesion, outline in zip(alone.result.lesions, alone.outlines, strict=True):
        overlaps = [outline.intersection(other).area for other in behind.outlines]
        match = behind.result.lesions[np.argmax(overlaps)] if any(overlaps) else None
        errors.append(None if match is None else abs(match.diameter_mm - lesion.diameter_mm))
    return errors


def write_middle(source: Path, path: Path) -> Path:
    """The middle of a slide, at the model's spacing and in a file that TIAToolbox reads."""
    with Slide(source, None) as slide:
        plane = Plane(slide, SPACING_UM)
        width, height = min(plane.width, PEER_SIDE_PX), min(plane.height, PEER_SIDE_PX)
        pixels, _ = plane.read(Box((plane.width - width) // 2, (plane.height - height) // 2, width, height))
    spacing = {"resolution": (1e4 / SPACING_UM,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", metadata=None, **spacing)
    return path


def tiatoolbox_rate(options: argparse.Namespace) -> float:
    """Its windows a second after start-up."""
    from scoring import write_plain_model

    with Predictor(options.bundle, device=options.device) as predictor:
        write_plain_model(options.run, predictor, options.scratch)
    sample = write_middle(options.slides[0], options.scratch / "middle.tif")
    out = options.scratch / "tiatoolbox"
    command = [peer_python("tiatoolbox"), Path(__file__).with_name("slide_peers.py"), "tiatoolbox", options.scratch]
    ran = timed(*command, sample, out, "--device", options.device, "--workers", 0, "--stride", STRIDE)
    return len(np.load(out / "probabilities.npy")) / float(ran.output.split()[-1])


def screen(options: argparse.Namespace) -> None:
    alone = scan(options, "--stride", STRIDE)
    behind = scan(options, "--stride", STRIDE, "--screen", options.screen)
    scored = sum(slide.result.judged_by.get("model", 0) for slide in behind.slides)
    print(f"Alone: {alone}\nBehind the screen: {behind}: {behind.lead_over(alone)}")
    print(f"The large model scored {scored / behind.windows:.1%} of the windows.")

    pairs = list(zip(alone.slides, behind.slides, strict=True))
    errors = [error for pair in pairs for error in size_errors(*pair)]
    found = [error for error in errors if error is not None]
    print(f"Of its {len(errors)} lesions, {len(found)} are found, and sizes differ by {max(found, default=0):.3f} mm.")
    for first, second in pairs:
        findings = [
            f"{each.result.summary.verdict} with {len(each.result.lesions)} lesions and {each.result.spots_found} spots"
            for each in (first, second)
        ]
        print(f"  {first.name}: {findings[0]} alone; {findings[1]} behind the screen")
    if options.run:
        rate = tiatoolbox_rate(options)
        print(f"TIAToolbox: {rate:,.0f} windows a second. Our lead: {behind.windows / behind.seconds / rate:.1f}x")


def jobs(options: argparse.Namespace) -> None:
    one = scan(options, "--jobs", 1)
    many = scan(options, "--jobs", options.jobs)
    print(f"One job: {one}\n{options.jobs} jobs: {many}: {many.lead_over(one)}")
    pairs = zip(one.slides, many.slides, strict=True)
    same = sum(first.result.files["windows.csv"] == second.result.files["windows.csv"] for first, second in pairs)
    same_findings = [slide.result.result_id for slide in one.slides] == [
        slide.result.result_id for slide in many.slides
    ]
    print(f"{same} of {len(one.slides)} slides have the same scores. All have the same findings: {same_findings}.")
    serial = float(many.output.split()[-1]) / many.cpu_s
    print(f"{serial:.1%} of the CPU time cannot run in parallel, with start-up.")
    for cores in PROJECTED_CORES:
        print(f"Projected for {cores} cores: {1 / (serial + (1 - serial) / cores):.1f}x one core.")


def release(options: argparse.Namespace) -> None:
    other = scan(options, program=shlex.split(options.program))
    ours = scan(options)
    print(f"The other release: {other}\nThis one: {ours}: {ours.lead_over(other)}")


def main() -> None:
    parts = {part.__name__: part for part in (screen, jobs, release)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("--bundle", default="pcam-small")
    parser.add_argument("--screen", default="pcam-small")
    parser.add_argument("--run", type=Path, help="the bundle's run, whose weights TIAToolbox gets")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--program", help="the other release's `sentinode`")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.part == "release" and not options.program:
        parser.error("release needs --program")
    print(f"{usable_cores()} cores of {cpu_name()}, on {options.device}")
    with tempfile.TemporaryDirectory() as name:
        options.scratch = Path(name)
        parts[options.part](options)


if __name__ == "__main__":
    main()
