"""What this machine offers: cores, memory, instruction sets and a place for caches."""

import math
import os
import platform
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from sentinode.errors import SentinodeError, UsageError


class CacheError(SentinodeError):
    """The cache cannot be written."""


class Share(NamedTuple):
    """A machine, or one GPU's part of a machine."""

    cores: int
    memory_bytes: int
    has_gpu: bool


def cache_path(name: str) -> Path:
    """A folder under `SENTINODE_CACHE`, or else under the user's cache. It may not exist."""
    return Path(os.environ.get("SENTINODE_CACHE") or user_cache_path("sentinode")) / name


@contextmanager
def writing_to_cache(name: str) -> Iterator[Path]:
    """Make a private folder in the cache. If that or the block fails to write, the error names the remedy."""
    folder = cache_path(name)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise CacheError(
            f"The cache {folder} cannot be written: {error.strerror}. Set SENTINODE_CACHE to a folder that can be."
        ) from None


def cache_folder(name: str) -> Path:
    """A private folder in the cache, in which files can be made."""
    with writing_to_cache(name) as folder, tempfile.TemporaryFile(dir=folder):
        return folder


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within its affinity mask and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Version 2 of control groups keeps the quota and its period in one file, and version 1 in two.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if all((cgroup / name).is_file() for name in names):
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
            if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's bytes of memory, or its container's limit."""
    import psutil

    limits: list[int] = [psutil.virtual_memory().total]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        limit = (cgroup / name).read_text().strip() if (cgroup / name).is_file() else ""
        if limit.isdigit():
            limits.append(int(limit))
    return min(limits)


@cache
def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    if not path.exists():
        return {}
    first_core = path.read_text().split("\n\n")[0]
    info = {}
    for line in first_core.splitlines():
        key, _, value = line.partition(":")
        info[key.strip()] = value.strip()
    return info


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
    features = " ".join(sorted(cpu_features()))
    return f"{cpu_name()} (instruction set {zlib.crc32(features.encode()):08x})"


def parse_device(device: str) -> tuple[str, int]:
    """The kind (`auto`, `cpu` or `cuda`) and GPU index that `device` names."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,4})?", device):
        raise UsageError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda, cuda:N.")
    kind, _, index = device.partition(":")
    return kind, int(index or 0)
