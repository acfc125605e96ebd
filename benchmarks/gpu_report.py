"""The `gpu` tests and every GPU benchmark, in under ten minutes, into one report. `make test-gpu` runs this.

python benchmarks/gpu_report.py [--data DATA] [--out out/gpu-report.md]
python benchmarks/gpu_report.py --device cpu    # a small rehearsal

It runs this checkout's code on the interpreter that starts it, so Sentinode itself need not be installed.
"""

import argparse
import os
import platform
import re
import shlex
import shutil
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from environments import ROOT, is_installed
from report_steps import PASSED, Report, Step

SECONDS_IN_ALL = 570
MOST_TEST_PROCESSES = 6
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = ("train", "cpu", "cuda", "tensorrt", "rtx", "slide")
PYTHON = sys.executable
PYTEST = (PYTHON, "-m", "pytest", "-m", "gpu", "-p", "no:cacheprovider", "--continue-on-collection-errors")


@dataclass(frozen=True)
class Scale:
    """How large each benchmark is."""

    backbone: str
    epochs: int
    training_patches: int
    sweep_cells: int
    scored_patches: int
    patch_files: int
    slide_side: int
    peer: str


FULL = Scale(
    backbone="resnet50",
    epochs=4,
    training_patches=4096,
    sweep_cells=6,
    scored_patches=262_144,
    patch_files=4096,
    slide_side=128,
    peer="torch-compile",
)
REHEARSAL = Scale(
    backbone="student",
    epochs=2,
    training_patches=128,
    sweep_cells=1,
    scored_patches=1024,
    patch_files=32,
    slide_side=8,
    peer="torch-eager",
)


def use_this_checkout(scratch: Path) -> None:
    """Link the folders into one package, as an install would, for this process and those that it starts."""
    folders = PROJECT["tool"]["setuptools"]["package-dir"]
    package = scratch / "path" / "sentinode"
    package.mkdir(parents=True)
    for name, folder in folders.items():
        sources = (ROOT / folder).iterdir() if name == "sentinode" else [ROOT / folder]
        for source in sources:
            (package / source.name).symlink_to(source)
    program = scratch / "bin" / "sentinode"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(PYTHON)} -P -m sentinode.cli "$@"\n')
    program.chmod(0o755)
    sys.path.insert(0, str(package.parent))
    put_first("PYTHONPATH", package.parent)
    put_first("PATH", program.parent)
    # An engine that was cached earlier would hide a fault in building it.
    os.environ.update(SENTINODE_CACHE=str(scratch / "cache"), PYTHONUNBUFFERED="1")


def put_first(variable: str, folder: Path) -> None:
    """Put a folder at the start of a search path in the environment."""
    rest = os.environ.get(variable)
    os.environ[variable] = f"{folder}{os.pathsep}{rest}" if rest else str(folder)


def hardware(device: str) -> str:
    """The GPU's description. It exits if there is none."""
    from sentinode.errors import UnavailableError
    from sentinode.system.nvidia import find_gpu

    if device == "cpu":
        return "no GPU: this is a rehearsal, and its figures mean nothing"
    try:
        return str(find_gpu(0))
    except UnavailableError as error:
        sys.exit(f"This needs an NVIDIA GPU. {error} To rehearse without one: make test-gpu DEVICE=cpu")


def package_versions() -> dict[str, str | None]:
    """The version of each package that the report may use, or None if it is not installed."""
    requirements = [*PROJECT["project"]["dependencies"], "pytest"]
    for extra in EXTRAS:
        requirements += PROJECT["project"]["optional-dependencies"][extra]
    names = {re.match(r"[\w.-]+", requirement)[0] for requirement in requirements}
    versions = {}
    for name in sorted(names):
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            versions[name] = None
    return versions


def heading(gpu: str, data: Path | None) -> str:
    versions = package_versions()
    facts = {
        "Date": time.strftime("%Y-%m-%d"),
        "GPU": gpu,
        "System": f"Python {platform.python_version()}, {platform.platform()}, {len(os.sched_getaffinity(0))} cores",
        "Patches": "real" if data else "drawn, so the gates say nothing about accuracy",
        "Installed": ", ".join(f"{name} {version}" for name, version in versions.items() if version),
        "Not installed": ", ".join(name for name, version in versions.items() if not version),
    }
    return "\n".join(["# Sentinode's GPU report", "", *(f"- {topic}: {fact}" for topic, fact in facts.items())])


def run_tests(report: Report, scratch: Path) -> None:
    """The `gpu` tests, shared among processes, since much of their time goes to building engines on the CPU."""
    # The other files are slow to import, and need packages that a GPU machine may lack.
    files = sorted(path for path in Path("tests").rglob("test_*.py") if "pytest.mark.gpu" in path.read_text())
    listed = report.run(Step("Finding the tests", [*PYTEST, "--collect-only", "-q", *files], 90))
    tests = re.findall(r"^tests/\S+::.*$", listed.output, re.MULTILINE)
    one_for_three_cores = max(1, len(os.sched_getaffinity(0)) // 3)
    count = min(len(tests), one_for_three_cores, MOST_TEST_PROCESSES)
    steps = []
    for number in range(count):
        options = ["-v", "--tb=short", "--show-capture=stderr", f"--basetemp={scratch / f'tests-{number}'}"]
        steps.append(Step(f"Tests, part {number + 1} of {count}", [*PYTEST, *options, *tests[number::count]], 240))
    with ThreadPoolExecutor(max(1, count)) as pool:
        list(pool.map(report.run, steps))


def check_shipped_model(report: Report, device: str, data: Path | None) -> None:
    report.run(Step("The doctor", ["sentinode", "doctor"], 90))
    gate = ["--data", data] if data and device != "cpu" else []
    report.run(Step("Compiling pcam-small", ["sentinode", "compile", "pcam-small", "--device", device, *gate], 170))


def make_inputs(report: Report, scale: Scale, device: str, data: Path | None, scratch: Path) -> bool:
    """Train, export and compile the benchmarks' network. Returns whether there is a bundle."""
    command = [PYTHON, "benchmarks/gpu_inputs.py", scratch, "--device", device, "--backbone", scale.backbone]
    command += ["--epochs", scale.epochs, "--count", scale.training_patches]
    if data:
        command += ["--data", data]
    if report.run(Step(f"Training and exporting {scale.backbone}", command, 200)).status != PASSED:
        return False
    # A named precision is built and checked, and leaves the choice among them to a timing on an idle GPU.
    precisions = ["int8"] if device == "cpu" else ["int8", "fp16", "fp32"]
    steps = []
    for precision in precisions:
        command = ["sentinode", "compile", scratch / "bundle", "--device", device, "--precision", precision]
        is_in_bundle = any(scratch.glob(f"bundle/model.{precision}*"))
        skip = "" if is_in_bundle else "It did not pass the gate."
        steps.append(Step(f"Building {scale.backbone} in {precision}", command, 100, skip=skip))
    with ThreadPoolExecutor(len(steps)) as pool:
        list(pool.map(report.run, steps))
    return True


def benchmarks(scale: Scale, device: str, data: Path, scratch: Path, *, has_bundle: bool) -> list[Step]:
    """The most telling first, in case time runs out."""
    bundle, patches = scratch / "bundle", scratch / "patches"
    on_device = ["--device", device]
    no_bundle = "" if has_bundle else "Training or exporting failed."
    no_peer = "" if is_installed("tiatoolbox") else "To install TIAToolbox: python benchmarks/environments.py"
    scoring = [PYTHON, "benchmarks/scoring.py", scratch / "run", bundle, patches, *on_device]
    training = [PYTHON, "benchmarks/training.py", data, *on_device, "--backbones", scale.backbone]
    return [
        Step("Each variant's speed", ["sentinode", "compile", bundle, *on_device], 60, skip=no_bundle),
        Step(
            "Scoring against PyTorch",
            [*scoring, "--input", "hdf5", "--count", scale.scored_patches, "--peers", scale.peer],
            120,
            "after start-up, twice the speed of compiled FP16 PyTorch",
            no_bundle,
        ),
        Step(
            "A sweep against PyTorch loops",
            [*training, "--count", scale.training_patches, "--cells", scale.sweep_cells],
            150,
            "four times the speed of the plain loop, and twice that of the tuned, compiled one",
        ),
        Step(
            "Overheads",
            [PYTHON, "benchmarks/overheads.py", "pcam-small", patches, *on_device, "--count", scale.patch_files],
            60,
        ),
        Step("A slide", [PYTHON, "benchmarks/slides.py", "dense", patches, *on_device, "--side", scale.slide_side], 90),
        Step(
            "Scoring against TIAToolbox",
            [*scoring, "--count", 8 * scale.patch_files, "--peers", "tiatoolbox"],
            90,
            skip=no_bundle or no_peer,
        ),
    ]


def run_everything(report: Report, device: str, data: Path | None, scratch: Path) -> None:
    scale = REHEARSAL if device == "cpu" else FULL
    if shutil.which("nvidia-smi"):
        report.run(Step("The driver", ["nvidia-smi"], 20))
    # What is not timed runs side by side. The benchmarks then have the machine to themselves.
    pool = ThreadPoolExecutor(3)
    tests = pool.submit(run_tests, report, scratch)
    shipped = pool.submit(check_shipped_model, report, device, data)
    inputs = pool.submit(make_inputs, report, scale, device, data, scratch)
    tests.result()
    shipped.result()
    for step in benchmarks(scale, device, data or scratch / "data", scratch, has_bundle=inputs.result()):
        report.run(step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--data", type=Path, help="labelled patches, as `train` takes them; default: drawn ones")
    parser.add_argument("--out", type=Path, default=ROOT / "out" / "gpu-report.md")
    parser.add_argument("--only-find-gpu", action="store_true", help="fail if there is none, and do nothing else")
    options = parser.parse_args()
    data = options.data.absolute() if options.data else None
    out = options.out.absolute()
    os.chdir(ROOT)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        use_this_checkout(Path(scratch))
        gpu = hardware(options.device)
        if options.only_find_gpu:
            return
        # A rehearsal shares its cores with the rest of CI.
        report = Report(out, heading(gpu, data), SECONDS_IN_ALL, patience=3 if options.device == "cpu" else 1)
        try:
            run_everything(report, options.device, data, Path(scratch))
        finally:
            report.stop()
    print(f"The report is {out}")
    if report.failed:
        sys.exit(f"These did not pass: {'; '.join(report.failed)}.")


if __name__ == "__main__":
    main()
