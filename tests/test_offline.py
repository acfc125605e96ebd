"""What handles patients' data opens no connection and looks up no name, native libraries included."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import made_service
from tests.made import command, drawn
from tests.made_slides import node, write_slide

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")]


def traced(log):
    """The start of a command line that logs every attempt to reach an address."""
    return ["strace", "-DDD", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", log]


def attempts(log):
    """A look-up shows as a message to a name server, or to the system's cache of names."""
    return re.findall(r".*(?:AF_INET|nscd|resolve).*", log.read_text())


@pytest.fixture(autouse=True)
def _as_a_user(monkeypatch, tmp_path, cache):
    """Without the switches that importing Sentinode set here, or that CI sets, which libraries take as an opt-out."""
    for name in [name for name in os.environ if re.search("TELEMETRY|ALBUMENTATIONS|^CI$", name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    # Otherwise PyTorch asks for the user's name, through the cache that also holds hosts' names.
    monkeypatch.setenv("USER", "user")


def test_the_trace_sees_a_connection(tmp_path):
    script = "import socket as s; own = s.create_server(('127.0.0.1', 0)); s.create_connection(own.getsockname())"
    subprocess.run([*traced(tmp_path / "log"), sys.executable, "-c", script], check=True)
    assert attempts(tmp_path / "log")


@pytest.mark.parametrize(
    "line",
    [
        "demo --out {out}",
        "predict pcam-small {folders}/test --runtime onnxruntime --out {out}/scores.csv",
        "slide pcam-small {slide} --out {out}",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_command_stays_offline(line, folders, tmp_path):
    names = {"out": tmp_path / "out", "folders": folders, "slide": write_slide(tmp_path / "node.tif", node())}
    subprocess.run([*traced(tmp_path / "log"), *command(*(word.format(**names) for word in line.split()))], check=True)
    assert not attempts(tmp_path / "log")


def test_the_service_only_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(made_service, "command", lambda *words: [*traced(tmp_path / "log"), *command(*words)])
    with made_service.serving("pcam-small", tmp_path) as service:
        assert service.post(made_service.INFER, **made_service.tensor_request(drawn(2)[0])).is_success
        assert all(service.get(path).is_success for path in ("/", "/metrics", "/openapi.json"))
    assert not attempts(tmp_path / "log")
