"""The script behind `make test-gpu`. CI rehearses the whole of it with DEVICE=cpu."""

import subprocess
import sys
from importlib import import_module

import pytest

from sentinode.system.nvidia import gpu_is_present


@pytest.mark.skipif(gpu_is_present(), reason="this machine has a GPU")
def test_with_no_gpu_it_fails_at_once_even_with_nothing_installed(pytestconfig, tmp_path):
    # -E and -S leave only the standard library.
    benchmarks = pytestconfig.rootpath / "benchmarks"
    command = [sys.executable, "-E", "-S", benchmarks / "gpu_report.py", "--out", tmp_path / "report.md"]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ended.returncode == 1 and ended.stderr.startswith("This needs an NVIDIA GPU")
    assert not (tmp_path / "report.md").exists()


def test_the_report_goes_on_past_a_failure_and_a_hang(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    steps = import_module("report_steps")
    report = steps.Report(tmp_path / "report.md", "# Heading")
    report.run(steps.Step("Hangs", ["sleep", "60"], 0.3))
    fails = steps.Step("Fails", ["sh", "-c", "echo the cause >&2; exit 3"], 60)
    report.run_together([fails, steps.Step("Is missing", [tmp_path / "no-such-program"], 60)])
    report.run(steps.Step("Works in the time that was left over", ["echo", 2 + 2], 0))
    report.stop()
    report.run(steps.Step("Is late", ["true"], 60))
    assert sorted(report.failed) == ["Fails", "Hangs", "Is late", "Is missing"]
    text = report.path.read_text()
    for expected in ("| Fails | failed with code 3 |", "\nthe cause\n", "| Hangs | stopped", "\n4\n", "out of time"):
        assert expected in text


def test_every_step_has_its_share_of_the_ten_minutes(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    script = import_module("gpu_report")
    timed = script.timed_steps(script.FULL, "cuda", None, tmp_path)
    assert script.FINDING_S + script.UNTIMED_S + sum(step.share_s for step in timed) < 600
