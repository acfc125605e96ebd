"""What this machine offers: cores, instruction sets and a place for caches."""

import math
import os
import platform
import re
import zlib
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from sentinode.errors import UsageError


def cache_folder(name: str) -> Path:
    """A private folder under `SENTINODE_CACHE`, or else under the user's cache."""
    folder = Path(os.environ.get("SENTINODE_CACHE") or user_cache_path("sentinode")) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within its affinity mask and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if all((cgroup / name).is_file() for name in names):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().split("\n\n")[0].splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def cpu_name() -> str:
    """The processor's model."""
    return _cpu_info().get("model name") or platform.processor() or platform.machine()


def cpu_features() -> frozenset[str]:
    """The processor's instruction-set flags, where the system lists them."""
    return frozenset((_cpu_info().get("flags") or _cpu_info().get("Features", "")).split())


def has_vnni() -> bool:
    """Whether the processor multiplies and adds INT8 in one instruction."""
    return bool({"avx512_vnni", "avx_vnni"} & cpu_features())


def cpu_identity() -> str:
    """The processor's model, and a hash of its instruction set."""
    return f"{cpu_name()} (instruction set {zlib.crc32(' '.join(sorted(cpu_features())).encode()):08x})"


def parse_device(device: str) -> tuple[str, int]:
    """The kind (`auto`, `cpu` or `cuda`) and GPU index of a `--device` value."""
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)):
        raise UsageError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda, cuda:N.")
    return device.partition(":")[0], int(match[1] or 0)
