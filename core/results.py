"""Keeping a finished result from being overwritten by one of other settings."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sentinode.atomic import locked, replacing, write_file
from sentinode.errors import InputError, UsageError


def check_replaceable(result: Path, record: Path, made_with: dict[str, Any], overwrite: bool) -> None:
    """Raise if `result` exists, unless the JSON file `record` says that it was `made_with` the same."""
    if not overwrite and result.exists() and _made_with(record) != made_with:
        raise InputError(f"{result} exists, from other inputs or settings. Change --out, or pass --overwrite.")


def _made_with(record: Path) -> Any:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads(record.read_bytes())["made_with"]


def write_json(path: Path, content: object) -> None:
    """Write strict JSON, whole or not at all."""
    write_file(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


@contextmanager
def recorded(path: Path, made_with: dict[str, Any], overwrite: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield a scratch path for the result `path`, and the content of `<path>.json`, which says what made it."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file to write.")
    record_path = path.with_name(f"{path.name}.json")
    record: dict[str, Any] = {"made_with": made_with}
    with locked(path.with_name(f".{path.name}.lock"), path):
        check_replaceable(path, record_path, made_with, overwrite)
        if not overwrite and record_path.exists() and _made_with(record_path) is None:
            raise InputError(f"{record_path} exists, and is not Sentinode's. Change --out, or pass --overwrite.")
        with replacing(path) as scratch:
            yield scratch, record
            if overwrite:
                # The old result must never stand beside the new record.
                path.unlink(missing_ok=True)
            write_json(record_path, record)
