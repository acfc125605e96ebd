"""Writing files so that a kill or a full disk never leaves half of one under its final name."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from sentinode.errors import InputError, UsageError, local_path
from sentinode.settings import Setting

_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)
# Some shares cannot sync a folder, and a folder that may only be written to cannot be opened.
_NO_FOLDER_SYNC = (errno.EINVAL, errno.EOPNOTSUPP, errno.EACCES)


def real_path(path: Path) -> Path:
    """Where `path` leads, once its links are followed. It need not exist."""
    real = Path(os.path.realpath(local_path(path)))
    try:
        real.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise UsageError(f"{path} is a link that leads back to itself. Name another place.") from None
    return real


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place, and the mode, of `path` if the block ends without an error."""
    path = real_path(path)
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    with _scratch_for(path) as scratch:
        if mode is not None:
            # A private file's new content is private from its first byte.
            scratch.touch(mode | stat.S_IRUSR | stat.S_IWUSR)
        yield scratch
        if mode is not None:
            scratch.chmod(mode)
        commit(scratch, path)


def commit(scratch: Path, path: Path) -> None:
    """Rename a finished file or folder, so that not even a power cut loses it or leaves part of it."""
    sync(scratch)
    scratch.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Put a file's content on the disk, or which files a folder holds."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (path.is_dir() and error.errno in _NO_FOLDER_SYNC):
            raise


@contextmanager
def _scratch_for(path: Path) -> Iterator[Path]:
    """The first scratch name that no live writer holds. Taking it removes what a killed writer left there."""
    for number in count():
        scratch = path.with_name(f".{path.name}.{number}.partial")
        with suppress(Timeout):
            lock = _acquired(Path(f"{scratch}.lock"), wait_s=0)
            break
    try:
        scratch.unlink(missing_ok=True)
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)
        _release(lock)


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
    if real_path(folder).exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder to write to.")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", folder, wait_s):
        yield


@contextmanager
def locked(lock_file: Path, result: Path, wait_s: float = 0) -> Iterator[None]:
    """Hold the lock that guards `result`, and leave no lock file behind. A negative `wait_s` waits for ever."""
    try:
        lock = _acquired(real_path(lock_file), wait_s)
    except Timeout as held:
        raise InputError(
            f"Another process is writing to {result}. Wait for it, or change {Setting('out')}. "
            f"If none is, delete {held.lock_file}."
        ) from None
    try:
        yield
    finally:
        _release(lock)


def _acquired(lock_file: Path, wait_s: float) -> BaseFileLock:
    """Where the file system has no locks, as on some NFS shares, a file that names its holder stands in."""
    lock: BaseFileLock = FileLock(lock_file)
    try:
        lock.acquire(timeout=wait_s)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        lock_file.unlink(missing_ok=True)
        lock = SoftFileLock(f"{lock_file}.held")
        lock.acquire(timeout=wait_s)
    return lock


def _release(lock: BaseFileLock) -> None:
    if not isinstance(lock, SoftFileLock):
        # filelock notices a lock file that was removed under it. Windows refuses, and removes it on release.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
    lock.release()


def sha256_of(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
