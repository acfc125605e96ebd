import os
import signal

import pytest

from sentinode.system.isolation import JobFailed, call_isolated
from tests.made import Notes


def work(job, progress):
    print("a library's chatter")  # noqa: T201
    progress.note(f"got {job}")
    if job == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if job == "raise":
        raise MemoryError("no room")
    return os.getpid()


def test_results_notes_errors_and_deaths_all_come_back(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    notes = Notes()
    assert call_isolated(work, "live", notes) != os.getpid()
    assert notes.lines == ["got live"]
    with pytest.raises(JobFailed, match="MemoryError: no room"):
        call_isolated(work, "raise", notes)
    with pytest.raises(JobFailed, match="killed"):
        call_isolated(work, "die", notes)
