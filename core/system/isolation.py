"""Calling a function in a process of its own, so that its death or its memory is not the caller's."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from sentinode.errors import SentinodeError
from sentinode.progress import Progress
from sentinode.settings import Setting

Job = TypeVar("Job")
Result = TypeVar("Result")


class JobFailed(SentinodeError):
    """The work raised an error or was killed."""


def call_isolated(work: Callable[[Job, Progress], Result], job: Job, progress: Progress) -> Result:
    """`work(job, progress)` in a new interpreter. Unlike multiprocessing, it never re-runs the caller's script."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin is not None and child.stdout is not None
        try:
            with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
                child.stdin.write(pickle.dumps((work, job, Setting.spelled_as_flags)))
                child.stdin.flush()
                result: Result = _await_result(child.stdout, progress)
                return result
            status = child.wait()
        finally:
            child.kill()
    if status == -getattr(signal, "SIGKILL", 9):
        raise JobFailed("its process was killed, perhaps for lack of memory")
    raise JobFailed(f"its process ended with status {status}")


def _await_result(channel: IO[bytes], progress: Progress) -> Any:
    """Pass the child's notes and progress on, until it sends its result or its error."""
    while True:
        kind, *content = pickle.load(channel)
        if kind == "note":
            progress.note(*content)
        elif kind == "update":
            progress.update(*content)
        elif kind == "error":
            raise JobFailed(*content)
        else:
            return content[0]


class _Relay(Progress):
    def __init__(self, channel: IO[bytes]) -> None:
        self._channel = channel

    def send(self, *message: Any) -> None:
        self._channel.write(pickle.dumps(message))
        self._channel.flush()

    def note(self, text: str) -> None:
        self.send("note", text)

    def update(self, task: str, done: int, total: int) -> None:
        self.send("update", task, done, total)


def _serve() -> None:
    # Whatever a library prints must not land in the channel, and Ctrl-C is the parent's to handle.
    relay = _Relay(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    work, job, Setting.spelled_as_flags = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        relay.send("result", work(job, relay))
    except Exception as error:  # noqa: BLE001 - the parent reports it
        relay.send("error", describe_failure(error))


def _end_with_parent() -> None:
    """Standard input closes when the parent dies, however it dies."""
    os.read(0, 1)
    os._exit(1)


def describe_failure(error: BaseException) -> str:
    """One line about an error from another process."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return first_line if isinstance(error, SentinodeError) else f"{type(error).__name__}: {first_line}"
