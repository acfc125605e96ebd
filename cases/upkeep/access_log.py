"""Who opened which case: a line of JSON for each time, in the results."""

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path

from sentinode.formats.slide import ACCESS_LOG
from sentinode.system.atomic import locked, write_file

ERASED = "[erased]"
_WAIT_S = 30


def log_access(results: Path, **facts: str | None) -> None:
    """Add a line. It is on the disk when this returns."""
    line = json.dumps({"at": datetime.now(UTC).isoformat(timespec="seconds"), **facts})
    with _locked(results), open(results / ACCESS_LOG, "a", opener=_private) as log:
        log.write(line + "\n")
        log.flush()
        os.fsync(log.fileno())


def erase_from_log(results: Path, is_erased: Callable[[str | None, str | None], bool]) -> None:
    """Take the names out of the lines whose case and slide `is_erased`. Who looked, and when, stays."""
    path = results / ACCESS_LOG
    if not path.exists():
        return
    with _locked(results):
        lines = []
        for line in path.read_text(errors="replace").splitlines():
            try:
                facts = json.loads(line)
            except ValueError:
                # A full disk cut it short, and what is left of it may have the name.
                continue
            if is_erased(facts.get("case"), facts.get("slide")):
                facts |= {"case": ERASED, "slide": None}
            lines.append(json.dumps(facts) + "\n")
        write_file(path, "".join(lines))


def _locked(results: Path) -> AbstractContextManager[None]:
    return locked(results / ".access.lock", results / ACCESS_LOG, _WAIT_S)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o660)
