"""Writing files so that a kill or a full disk never leaves half of one under its final name."""

import glob
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from sentinode.errors import InputError, UsageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends without an error."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with FileLock(f"{scratch}.lock"):
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
        Path(f"{scratch}.lock").unlink(missing_ok=True)


def _remove_abandoned(path: Path) -> None:
    """Delete the scratch files of writers that were killed: a live writer holds its lock."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        try:
            with FileLock(f"{scratch}.lock", timeout=0):
                scratch.unlink(missing_ok=True)
        except Timeout:
            continue
        Path(f"{scratch}.lock").unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Write `content` whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_arrays(path: Path, **arrays: Any) -> None:
    """Write a `.npz` file whole or not at all."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


@contextmanager
def sole_writer(folder: Path, wait_s: float = 0) -> Iterator[None]:
    """Create `folder` and keep other Sentinode processes from writing to it. A kill frees the lock."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder to write to.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", folder, wait_s):
        yield


@contextmanager
def locked(lock_file: Path, result: Path, wait_s: float = 0) -> Iterator[None]:
    """Hold the lock that guards `result`, and leave no lock file behind."""
    lock = FileLock(lock_file)
    try:
        lock.acquire(timeout=wait_s)
    except Timeout:
        raise InputError(f"Another process is writing to {result}. Wait for it, or change --out.") from None
    try:
        yield
    finally:
        # filelock notices a lock file that was removed under it. Windows refuses, and removes it on release.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()


def sha256_of(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
