"""Writing the audit log. Writes go to a thread, so that one that blocks cannot freeze the service."""

import asyncio
import errno
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sentinode.errors import SentinodeError
from sentinode.serve.http import limits

_STANDARD_OUTPUT = 1
_BLOCKED = "The audit log is blocked: whatever reads or stores it has stopped."
_FAILED = "The audit log cannot be written. Restart the service."


class UnloggedError(SentinodeError):
    """A line could not be written, or not in time."""


class AuditFile:
    """A file to append to, which is opened again when it has been rotated. With no `path`, standard output."""

    def __init__(self, path: str | Path | None = None) -> None:
        self._path = None if path is None else Path(path)
        # Unbuffered, since a thread that blocks inside a buffer holds its lock against Python's exit.
        if self._path is None:
            self._file = open(_STANDARD_OUTPUT, "wb", buffering=0, closefd=False)  # noqa: SIM115
        else:
            self._file = self._path.open("ab", buffering=0)
        self._had_name = os.fstat(self._file.fileno()).st_nlink > 0

    def write_lines(self, lines: list[str]) -> None:
        """Append the lines, or raise."""
        self._follow_rotation()
        unwritten = "".join(f"{line}\n" for line in lines).encode()
        while unwritten:
            written = os.write(self._file.fileno(), unwritten)
            unwritten = unwritten[written:]

    def _follow_rotation(self) -> None:
        opened = os.fstat(self._file.fileno())
        if self._path is None:
            if self._had_name and opened.st_nlink == 0:
                raise OSError(errno.ENOENT, "The file that standard output goes to has been deleted")
            return
        with suppress(FileNotFoundError):
            if os.path.samestat(opened, self._path.stat()):
                return
        reopened = self._path.open("ab", buffering=0)
        self._file.close()
        self._file = reopened


Audit = AuditFile | Callable[[str], None]


class _Line(NamedTuple):
    text: str
    #: What its request waits for: None once the line is written, or else why it is not.
    #: An exception here would keep the request's frames, and so its pixels, for as long as the line is kept.
    why_unwritten: asyncio.Future[str | None]


class AuditLog:
    """Hands lines from the event loop to the thread that writes them. `tell` gets what the operator should read."""

    def __init__(self, audit: Audit, tell: Callable[[str], None], count_lost: Callable[[int], None]) -> None:
        self._audit = audit
        self._tell = tell
        self._count_lost = count_lost
        #: The lines that the thread has yet to be given.
        self._waiting: list[_Line] = []
        #: The lines that the thread has. It gets no more until it has written those.
        self._writing: list[_Line] = []
        self._max_write_s = limits.MAX_AUDIT_WRITE_S
        self._deadline: asyncio.TimerHandle | None = None
        self._to_thread: queue.SimpleQueue[tuple[list[str], asyncio.AbstractEventLoop | None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_blocked = False
        self._has_failed = False

    def why_unwritable(self) -> str | None:
        """None while lines are being written. A blocked log can recover, and one that has failed cannot."""
        if self._has_failed:
            return _FAILED
        return _BLOCKED if self._is_blocked else None

    async def write(self, text: str) -> None:
        """Wait until the line is written, or raise `UnloggedError`. A blocked log still gets the line later."""
        if self._has_failed or len(self._waiting) >= limits.MAX_AUDIT_BACKLOG:
            self._count_lost(1)
            raise UnloggedError(self.why_unwritable() or _BLOCKED)
        line = _Line(text, asyncio.get_running_loop().create_future())
        self._waiting.append(line)
        if self._is_blocked:
            self._answer([line])
        elif not self._writing:
            self._hand_over()
        reason = await line.why_unwritten
        if reason:
            raise UnloggedError(reason)

    def hurry(self) -> None:
        """Give a write only the time that it gets while the server stops."""
        self._max_write_s = min(self._max_write_s, limits.MAX_AUDIT_WRITE_AT_STOP_S)
        if self._writing and not self._is_blocked:
            self._set_deadline()

    def close(self) -> bool:
        """Write what is left, once the event loop has ended. It is False if the log is blocked."""
        if self._thread is None:
            return True
        self._to_thread.put(([line.text for line in self._waiting], None))
        self._thread.join(self._max_write_s)
        return not self._thread.is_alive()

    def _hand_over(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="sentinode-audit", daemon=True)
            self._thread.start()
        self._writing = self._waiting
        self._waiting = []
        self._set_deadline()
        self._to_thread.put(([line.text for line in self._writing], asyncio.get_running_loop()))

    def _set_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        self._deadline = asyncio.get_running_loop().call_later(self._max_write_s, self._on_blocked)

    def _on_written(self) -> None:
        assert self._deadline is not None
        self._deadline.cancel()
        if self._is_blocked and not self._has_failed:
            self._tell("The audit log is being written again.")
        self._is_blocked = False
        self._answer(self._writing)
        self._writing = []
        if self._waiting:
            self._hand_over()

    def _on_blocked(self) -> None:
        self._is_blocked = True
        self._tell(f"{_BLOCKED} No scores are given until it goes on.")
        self._answer(self._writing + self._waiting)

    def _answer(self, lines: list[_Line]) -> None:
        """Let the lines' requests go on, with an error if the log is blocked or has failed."""
        reason = self.why_unwritable()
        for line in lines:
            if not line.why_unwritten.done():
                line.why_unwritten.set_result(reason)

    def _work(self) -> None:
        while True:
            lines, loop = self._to_thread.get()
            self._write(lines)
            if loop is None:
                return
            # The loop may have closed while the write was blocked.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self._on_written)

    def _write(self, lines: list[str]) -> None:
        try:
            if isinstance(self._audit, AuditFile):
                self._audit.write_lines(lines)
            else:
                for line in lines:
                    self._audit(line)
        except Exception as error:  # noqa: BLE001 - the caller's function may raise anything
            self._count_lost(len(lines))
            if not self._has_failed:
                self._has_failed = True
                self._tell(f"{_FAILED} The cause: {error!r}")
