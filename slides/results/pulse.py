"""A watcher's sign of life. It is a file in the results, so the watcher needs no port for its health or metrics."""

import json
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sentinode.system.atomic import write_file

#: The image's health check reads it too.
FILE = ".watcher.json"
_BEAT_EVERY_S = 10


class Beat(NamedTuple):
    """What a watcher last said of itself."""

    age_s: float
    is_failing: bool
    #: How many it has done, by their status.
    slides: dict[str, int]


class Pulse:
    """The watcher's side."""

    def __init__(self, results: Path) -> None:
        self._path = results / FILE
        self._slides: Counter[str] = Counter()
        self._written = ("", 0.0)

    def beat(self, *, is_failing: bool = False, done: str | None = None) -> None:
        """`done` is the status of a slide that has just been done."""
        self._slides.update([done] if done else [])
        content = json.dumps({"is_failing": is_failing, "slides": self._slides})
        last_content, last_time = self._written
        if content != last_content or time.monotonic() - last_time > _BEAT_EVERY_S:
            # A pulse that cannot be written grows old, which is the right sign.
            with suppress(OSError):
                if self._path.parent.exists():
                    write_file(self._path, content)
            self._written = (content, time.monotonic())


def read_pulse(results: Path) -> Beat | None:
    """None if no watcher has run here."""
    try:
        content = json.loads((results / FILE).read_bytes())
        return Beat(time.time() - (results / FILE).stat().st_mtime, content["is_failing"], content["slides"])
    except (OSError, ValueError):
        return None
