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
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from environments import ROOT, is_installed
from report_steps import Report, Step

# Every step has its share of the ten minutes, so a slow one cannot keep a later one from running.
FINDING_S = 20
UNTIMED_S = 150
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


def pytest_steps(report: Report, scratch: Path) -> list[Step]:
    """The `gpu` tests, shared among processes, since much of their time goes to building engines on the CPU."""
    # The other files are slow to import, and need packages that a GPU machine may lack.
    files = sorted(path for path in Path("tests").rglob("test_*.py") if "pytest.mark.gpu" in path.read_text())
    listed = report.run(Step("Finding the tests", [*PYTEST, "--collect-only", "-q", *files], FINDING_S))
    tests = re.findall(r"^tests/\S+::.*$", listed.output, re.MULTILINE)
    one_for_three_cores = max(1, len(os.sched_getaffinity(0)) // 3)
    count = min(len(tests), one_for_three_cores, MOST_TEST_PROCESSES)
    steps = []
    for number in range(count):
        options = ["-v", "--tb=short", "--show-capture=stderr", f"--basetemp={scratch / f'tests-{number}'}"]
        command = [*PYTEST, *options, *tests[number::count]]
        steps.append(Step(f"Tests, part {number + 1} of {count}", command, UNTIMED_S))
    return steps


def untimed_steps(scale: Scale, device: str, data: Path | None, scratch: Path) -> list[Step]:
    """What may run beside the tests. None of it builds an engine that a benchmark will use."""
    inputs = [PYTHON, "benchmarks/gpu_inputs.py", scratch, "--device", device, "--backbone", scale.backbone]
    inputs += ["--epochs", scale.epochs, "--count", scale.training_patches]
    if data:
        inputs += ["--data", data]
    no_driver = "" if shutil.which("nvidia-smi") else "It is not installed."
    return [
        Step("The driver", ["nvidia-smi"], UNTIMED_S, skip=no_driver),
        Step(f"Training and exporting {scale.backbone}", inputs, UNTIMED_S),
    ]


def timed_steps(scale: Scale, device: str, data: Path | None, scratch: Path) -> list[Step]:
    """Each has the GPU to itself. So has each build, since TensorRT chooses its kernels by timing them."""
    bundle, patches = scratch / "bundle", scratch / "patches"
    on_device = ["--device", device]
    gate = ["--data", data] if data and device != "cpu" else []
    no_bundle = "" if (bundle / "manifest.json").exists() else "Training or exporting failed."
    no_peer = "" if is_installed("tiatoolbox") else "To install TIAToolbox: python benchmarks/environments.py"
    scoring = [PYTHON, "benchmarks/scoring.py", scratch / "run", bundle, patches, *on_device]
    training = [PYTHON, "benchmarks/training.py", data or scratch / "data", *on_device, "--backbones", scale.backbone]
    return [
        Step("Compiling pcam-small", ["sentinode", "compile", "pcam-small", *on_device, *gate], 80),
        Step("The doctor", ["sentinode", "doctor"], 10),
        Step("A slide", [PYTHON, "benchmarks/slides.py", "dense", patches, *on_device, "--side", scale.slide_side], 50),
        Step(f"Compiling {scale.backbone}", ["sentinode", "compile", bundle, *on_device], 80, skip=no_bundle),
        Step(
            "Scoring against PyTorch",
            [*scoring, "--input", "hdf5", "--count", scale.scored_patches, "--peers", scale.peer],
            80,
            "after start-up, twice the speed of compiled FP16 PyTorch",
            no_bundle,
        ),
        Step(
            "A sweep against PyTorch loops",
            [*training, "--count", scale.training_patches, "--cells", scale.sweep_cells],
            90,
            "four times the speed of the plain loop, and twice that of the tuned, compiled one",
        ),
        Step(
            "Overheads",
            [PYTHON, "benchmarks/overheads.py", "pcam-small", patches, *on_device, "--count", scale.patch_files],
            15,
        ),
        Step(
            "Scoring against TIAToolbox",
            [*scoring, "--count", 8 * scale.patch_files, "--peers", "tiatoolbox"],
            15,
            skip=no_bundle or no_peer,
        ),
    ]


def run_everything(report: Report, device: str, data: Path | None, scratch: Path) -> None:
    scale = REHEARSAL if device == "cpu" else FULL
    report.run_together([*pytest_steps(report, scratch), *untimed_steps(scale, device, data, scratch)])
    for step in timed_steps(scale, device, data, scratch):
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
        report = Report(out, heading(gpu, data), patience=3 if options.device == "cpu" else 1)
        try:
            run_everything(report, options.device, data, Path(scratch))
        finally:
            report.stop()
    print(f"The report is {out}")
    if report.failed:
        sys.exit(f"These did not pass: {'; '.join(report.failed)}.")


if __name__ == "__main__":
    main()
