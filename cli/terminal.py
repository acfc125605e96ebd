"""Results go to standard output; notes and progress go to standard error."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

import typer

from sentinode.errors import Refusal
from sentinode.progress import Progress

_QUIET_START_S = 0.5
_LOG_EVERY_S = 30


def printable(text: object) -> str:
    """The text with controls spelled out, so a file's name cannot forge a line, and letters that the terminal lacks."""
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return line.encode(encoding, "backslashreplace").decode(encoding)


class Terminal(Progress):
    """Progress with the time left: bars on a terminal, and an occasional line in a log."""

    def __init__(self) -> None:
        #: When each task was first heard of, and how much of it was done then.
        self._started: dict[str, tuple[float, int]] = {}
        self._logged = time.monotonic()
        self._bars: Any = None
        self._bar_ids: dict[str, Any] = {}

    def say(self, text: str) -> None:
        """Print a result."""
        self.clear()
        typer.echo(printable(text))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Print a table of results."""
        from rich import box
        from rich.console import Console
        from rich.table import Table

        table = Table(*map(printable, header), box=box.SIMPLE_HEAD, show_edge=False, show_header=any(header))
        for column in table.columns:
            column.overflow = "fold"
        for row in rows:
            table.add_row(*("" if cell is None else printable(cell) for cell in row))
        self.clear()
        Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)

    def note(self, text: str) -> None:
        self.clear()
        typer.echo(printable(text), err=True)

    def update(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        since, first = self._started.setdefault(task, (now, done))
        if done >= total or done < first:
            del self._started[task]
            if task in self._bar_ids:
                self._bars.remove_task(self._bar_ids.pop(task))
            return
        if now - since < _QUIET_START_S or done == first:
            return
        seconds_each = (now - since) / (done - first)
        left = f"{timedelta(seconds=round(seconds_each * (total - done)))} left"
        if sys.stderr.isatty():
            self._draw(task, done, total, left)
        elif now - max(self._logged, since) >= _LOG_EVERY_S:
            self._logged = now
            self.note(f"{task}: {done / total:.0%}, {left}")

    def _draw(self, task: str, done: int, total: int, left: str) -> None:
        if self._bars is None:
            from rich import console, progress

            columns = (
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.fields[left]}"),
            )
            self._bars = progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4
            )
            self._bars.start()
        if task not in self._bar_ids:
            self._bar_ids[task] = self._bars.add_task(printable(task), left=left)
        self._bars.update(self._bar_ids[task], completed=done, total=total, left=left)

    def clear(self) -> None:
        """Take the bars off the screen. The next update draws them again."""
        if self._bars is not None:
            self._bars.stop()
            self._bars = None
            self._bar_ids = {}

    def finish(self, refused: Sequence[Refusal]) -> None:
        """List the inputs that were left out, and exit with code 3 if there are any."""
        for source, reason in refused:
            self.note(f"Refused: {source} {reason}")
        if refused:
            self.note(f"{len(refused):,} of the inputs could not be used.")
            raise typer.Exit(3)


TERMINAL = Terminal()
