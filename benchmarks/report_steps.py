"""Running commands within a deadline, past any failure, into one Markdown report."""

import math
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PASSED, SKIPPED = "passed", "skipped"
_KEPT_CHARACTERS = 20_000


@dataclass(frozen=True)
class Step:
    title: str
    command: Sequence[object]
    #: The seconds that are kept for it. It may also use what earlier steps have left.
    share_s: float
    #: The figure that the output should reach.
    target: str = ""
    #: Why it is left out, if it is.
    skip: str = ""


@dataclass(frozen=True)
class Outcome:
    step: Step
    status: str
    seconds: float = 0
    output: str = ""


class Report:
    """It is written again after every step, so that a kill leaves what was done."""

    def __init__(self, path: Path, heading: str, patience: float = 1) -> None:
        """`patience` stretches each step's share of the time."""
        self.path = path
        self._heading = heading
        self._patience = patience
        self._deadline = time.monotonic()
        self._outcomes: list[Outcome] = []
        self._running: set[int] = set()
        self._writing = threading.Lock()
        self._write()

    @property
    def failed(self) -> list[str]:
        return [outcome.step.title for outcome in self._outcomes if outcome.status not in (PASSED, SKIPPED)]

    def run(self, step: Step) -> Outcome:
        """Run a step, with the machine to itself."""
        self._deadline += step.share_s * self._patience
        return self._run(step)

    def run_together(self, steps: Sequence[Step]) -> list[Outcome]:
        """Run steps side by side, in the largest of their shares."""
        self._deadline += max(step.share_s for step in steps) * self._patience
        pool = ThreadPoolExecutor(len(steps))
        return list(pool.map(self._run, steps))

    def _run(self, step: Step) -> Outcome:
        limit_s = self._deadline - time.monotonic()
        if step.skip:
            outcome = Outcome(step, SKIPPED, output=step.skip)
        elif limit_s <= 0:
            outcome = Outcome(step, "not run: out of time")
        else:
            outcome = self._execute(step, limit_s)
        with self._writing:
            print(f"{step.title}: {outcome.status} ({outcome.seconds:.0f} s)", flush=True)
            self._outcomes.append(outcome)
            self._write()
        return outcome

    def stop(self) -> None:
        """End the running steps, and start no more. Each has a session of its own, which Ctrl-C does not reach."""
        self._deadline = -math.inf
        for session in list(self._running):
            _kill(session)

    def _execute(self, step: Step, limit_s: float) -> Outcome:
        started = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                process = subprocess.Popen(
                    list(map(str, step.command)),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                return Outcome(step, "could not start", output=str(error))
            self._running.add(process.pid)
            try:
                code = process.wait(limit_s)
                status = f"failed with code {code}" if code else PASSED
            except subprocess.TimeoutExpired:
                status = f"stopped after {limit_s:.0f} s"
            finally:
                # A process that it left behind would hold the GPU during the next timing.
                _kill(process.pid)
                process.wait()
                self._running.discard(process.pid)
            log.seek(0)
            return Outcome(step, status, time.monotonic() - started, log.read())

    def _write(self) -> None:
        lines = [self._heading, "", "| Step | Result | Seconds |", "|---|---|---|"]
        lines += [f"| {each.step.title} | {each.status} | {each.seconds:.0f} |" for each in self._outcomes]
        for outcome in self._outcomes:
            step = outcome.step
            lines += ["", f"## {step.title}", ""]
            if step.target:
                lines += [f"The target on a GPU: {step.target}.", ""]
            command = shlex.join(map(str, step.command))
            lines += ["````", f"$ {command}", outcome.output[-_KEPT_CHARACTERS:].rstrip(), "````"]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _kill(session: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(session, signal.SIGKILL)
