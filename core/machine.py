"""What this machine offers: cores, instruction sets and a place for caches."""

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

from platformdirs import user_cache_path

from sentinode.errors import SentinodeError, UsageError


class CacheError(SentinodeError):
    """The cache cannot be written."""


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
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", device)
    if not match:
        raise UsageError(f"Unknown device {device!r}. Choose from: auto, cpu, cuda, cuda:N.")
    return device.partition(":")[0], int(match[1] or 0)
