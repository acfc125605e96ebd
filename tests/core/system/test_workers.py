import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from sentinode.system.isolation import JobFailed
from sentinode.system.workers import TRIES, LocalWorker, WorkerPool


@pytest.mark.slow
def test_a_death_costs_only_its_own_job_which_is_tried_again(tmp_path):
    def work(job):
        with (tmp_path / job).open("a") as tries:
            tries.write("x")
        if job == "always dies" or (job == "dies once" and (tmp_path / job).read_text() == "x"):
            os.kill(os.getpid(), signal.SIGKILL)
        if job == "raises":
            raise MemoryError("no room")
        return os.getpid()

    jobs = ["dies once", "a", "always dies", "raises", "b", "c"]
    with closing(WorkerPool(LocalWorker)) as pool:
        answers = dict(pool.map(work, jobs, lambda: 2))
    assert [len((tmp_path / job).read_text()) for job in jobs] == [2, 1, TRIES, 1, 1, 1]
    failures = {job: str(answer) for job, answer in answers.items() if isinstance(answer, JobFailed)}
    assert failures.pop("raises") == "MemoryError: no room" and "died 3 times" in failures.pop("always dies")
    assert not failures and len(answers) == len(jobs)


def test_workers_are_kept_from_batch_to_batch_and_one_that_died_idle_is_replaced():
    with closing(WorkerPool(LocalWorker)) as pool:

        def processes():
            return {process for _, process in pool.map(lambda _: os.getpid(), range(6), lambda: 2)}

        first = processes()
        assert len(first) == 2 and processes() == first
        killed, kept = first
        os.kill(killed, signal.SIGKILL)
        after = processes()
        assert kept in after and killed not in after
        abandoned = pool.map(time.sleep, [0, 600], lambda: 2)
        next(abandoned)
    abandoned.close()
    assert not any(map(psutil.pid_exists, after))


@pytest.mark.slow
def test_a_script_with_no_main_guard_runs_once_and_its_workers_end_when_it_is_killed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import os, time
from sentinode.system.workers import LocalWorker, WorkerPool
print("started", flush=True)
list(WorkerPool(LocalWorker).map(lambda _: (print("working", flush=True), time.sleep(600)), [1], lambda: 1))
""")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as process:
        assert [process.stdout.readline(), process.stdout.readline()] == ["started\n", "working\n"]
        process.kill()
        # The pipe stays open for as long as a worker lives.
        assert process.communicate(timeout=60)[0] == ""
