"""Timing whole processes, and making their inputs from real patches."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# The program beside this interpreter or, where Sentinode is not installed, the one on the path.
SENTINODE = shutil.which("sentinode", path=Path(sys.executable).parent) or "sentinode"


@dataclass(frozen=True)
class Timed:
    seconds: float
    cpu_seconds: float
    #: Of the command's largest process. Linux never reports less than the peak of the process that started it.
    peak_mb: float
    output: str


def timed(*command, until: Callable[[], bool] | None = None) -> Timed:
    """Run a command with bytecode caching on, as it is for users: to its end, or until `until()` is true."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment)
        was_stopped = until is not None and _kill_when(process, until)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode and not was_stopped:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Timed(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output.read())


def _kill_when(process: subprocess.Popen, condition: Callable[[], bool]) -> bool:
    """False if the process ended first. Either way it is left for `wait4`, which alone gets its usage."""
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if condition():
            process.kill()
            return True
        time.sleep(0.02)
    return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def make_input(patches: Path, count: int, kind: str, scratch: Path) -> Path:
    """A folder or an HDF5 file of `count` patches. The real ones repeat if there are too few."""
    # Imported here, so that a script that only times commands stays smaller than they are.
    import h5py

    from sentinode.data import PatchSet
    from sentinode.data.files import find_images
    from sentinode.data.sources import ImageFiles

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
