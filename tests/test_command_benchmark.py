"""benchmarks/commands.py keeps up with the commands, and measures what it says."""

import sys
from importlib import import_module

import pytest
import typer

from sentinode.cli.main import app


@pytest.fixture(autouse=True)
def _benchmarks_on_path(pytestconfig, monkeypatch):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")


def command_names(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from (f"{name} {below}" for below in command_names(command))
        else:
            yield name


def test_every_command_has_a_row():
    rows = {command.name for command in import_module("commands_table").COMMANDS}
    assert set(command_names(typer.main.get_command(app))) <= rows


def test_a_server_is_timed_until_it_is_ready_with_its_own_cpu_time(tmp_path):
    ready = tmp_path / "ready"
    script = f"import time\nwhile time.process_time() < 0.1: pass\nopen({str(ready)!r}, 'w')\ntime.sleep(600)"
    result = import_module("processes").timed(sys.executable, "-c", script, until=ready.exists)
    assert 0.09 < result.cpu_seconds <= result.seconds < 600


def test_a_server_that_fails_before_it_is_ready_gets_no_time():
    with pytest.raises(SystemExit, match="failed:\nthe cause"):
        import_module("processes").timed("sh", "-c", "echo the cause >&2; exit 1", until=lambda: False)
