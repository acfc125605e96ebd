"""Timing whole processes, and making their inputs from real patches."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import h5py

from sentinode.data import PatchSet
from sentinode.data.layouts.files import find_images
from sentinode.data.sources import ImageFiles

# The program beside this interpreter or, where Sentinode is not installed, the one on the path.
SENTINODE = shutil.which("sentinode", path=Path(sys.executable).parent) or "sentinode"
#: Exit code 3 says that some tissue was not judged, which does not matter to a timing.
SCANNED = (0, 3)


@dataclass(frozen=True)
class Timed:
    seconds: float
    output: str


def timed(*command, codes=(0,)) -> Timed:
    """Run a command with bytecode caching on, as it is for users. It must exit with one of `codes`."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment, check=False)
    seconds = time.perf_counter() - started
    if ended.returncode not in codes:
        sys.exit(f"{command} failed:\n{ended.stderr}")
    return Timed(seconds, ended.stdout)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def make_input(patches: Path, count: int, kind: str, scratch: Path) -> Path:
    """A folder or an HDF5 file of `count` patches. The real ones repeat if there are too few."""
    files = find_images(patches)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if kind == "folder":
        for number, file in zip(range(count), itertools.cycle(files)):
            (folder / f"{number:07}{Path(file).suffix}").write_bytes(Path(file).read_bytes())
        return folder
    pixels = PatchSet.of(ImageFiles(files), files)[:count].pixels()
    with h5py.File(folder / "patches.h5", "w") as file:
        stored = file.create_dataset("x", (count, *pixels.shape[1:]), "uint8")
        for start in range(0, count, len(pixels)):
            stored[start : start + len(pixels)] = pixels[: count - start]
    return folder / "patches.h5"
