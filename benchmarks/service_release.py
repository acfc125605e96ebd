"""The service and `predict`, beside those of an earlier release. The two take turns, and the median round counts.

python benchmarks/service_release.py CHECKOUT PATCH_FOLDER [--bundle pcam-small]

CHECKOUT is the other release's source, which runs on the libraries that are installed here.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import uvloop
from environments import ROOT
from processes import make_input, timed
from service import closed_loop, requests_of, sample_files
from slide_speed import importable

from sentinode.data import PatchSet
from sentinode.data.sources import ImageFiles

sys.path.append(str(ROOT))
from tests.made_service import on_the_wire, serving


class Load(NamedTuple):
    clients: int
    patches_a_request: int


LOADS = (Load(4, 64), Load(32, 1), Load(1, 1))


def forms_of(files, size):
    """Requests to /predict, with `size` files each."""
    requests = []
    for start in range(0, len(files), size):
        parts = [("files", (Path(file).name, Path(file).read_bytes())) for file in files[start : start + size]]
        form = httpx.Request("POST", "http://localhost", files=parts)
        requests.append(on_the_wire(form.read(), {"Content-Type": form.headers["Content-Type"]}, "/predict"))
    return requests


def compare_load(options, services, kind, requests, load):
    rates = {version: [] for version in services}
    latencies_ms = {version: [] for version in services}
    for _ in range(options.rounds):
        for version, service in services.items():
            rate, latency_ms = uvloop.run(closed_loop(service.port, requests, load.clients, options.seconds))
            rates[version].append(rate * load.patches_a_request)
            latencies_ms[version].append(latency_ms)
    print(f"{kind}, {load.clients} clients, {load.patches_a_request} a request:")
    for version in services:
        print(f"  {version}: {median(rates[version]):,.0f} patches a second, {median(latencies_ms[version]):.2f} ms")


def compare_services(options, packages, scratch):
    files = sample_files(options.patches)
    pixels = PatchSet.of(ImageFiles(files), files).pixels()
    with ExitStack() as running:
        services = {}
        for version, folder in packages.items():
            logs = Path(tempfile.mkdtemp(dir=scratch))
            services[version] = running.enter_context(serving(options.bundle, logs, PYTHONPATH=str(folder)))
        for load in LOADS:
            compare_load(options, services, "Tensors", requests_of(pixels, load.patches_a_request), load)
        for load in LOADS:
            compare_load(options, services, "Files", forms_of(files, load.patches_a_request), load)


def compare_predict(options, packages, scratch):
    """The whole process, from image files to a CSV file. The services have already built the engines."""
    for count in (1, options.files):
        patches = make_input(options.patches, count, "folder", scratch)
        seconds = {version: [] for version in packages}
        for _ in range(options.rounds):
            for version, folder in packages.items():
                out = Path(tempfile.mkdtemp(dir=scratch)) / "scores.csv"
                program = ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "sentinode.cli"]
                ran = timed(*program, "predict", options.bundle, patches, "--device", "cpu", "--out", out)
                seconds[version].append(ran.seconds)
        print(f"predict, a folder of {count:,}:")
        for version in packages:
            print(f"  {version}: {median(seconds[version]):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("patches", type=Path)
    parser.add_argument("--bundle", default="pcam-small", help="one that both can open")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each round of requests")
    parser.add_argument("--files", type=int, default=20_000, help="for predict")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        packages = {"the release": importable(options.checkout, scratch), "this source": importable(ROOT, scratch)}
        compare_services(options, packages, scratch)
        compare_predict(options, packages, scratch)


if __name__ == "__main__":
    main()
