"""How library code tells its caller what is happening. It never prints."""

import time
from collections.abc import Callable


class Progress:
    """Ignores everything. Subclass it to show or log what a stage reports."""

    def note(self, text: str) -> None:
        """Something that the user should read."""

    def update(self, task: str, done: int, total: int) -> None:
        """`done` of `total` units of `task` are finished."""


SILENT = Progress()


class OnlyUpdates(Progress):
    """For an inner step, whose notes would mean nothing to the user."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def update(self, task: str, done: int, total: int) -> None:
        self._progress.update(task, done, total)


class Pace:
    """Keeps a chore, such as saving the work so far, to a small share of the time however long it grows."""

    _LEAST_GAP_S = 1.0
    _MAX_SHARE = 0.02

    def __init__(self) -> None:
        self._due = time.monotonic() + self._LEAST_GAP_S

    def now_and_then(self, chore: Callable[[], object]) -> None:
        """Do the chore if it is due."""
        if time.monotonic() >= self._due:
            self.now(chore)

    def now(self, chore: Callable[[], object]) -> None:
        """Do the chore, and put the next time off by what it cost."""
        started = time.monotonic()
        chore()
        seconds = time.monotonic() - started
        self._due = started + max(self._LEAST_GAP_S, seconds / self._MAX_SHARE)
