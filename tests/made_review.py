"""Running the workstation on loopback, and deciding as its page does."""

import os
import re
import socket
import subprocess
import tempfile
import time
import uuid

import httpx

from sentinode.cases.actions import Action
from sentinode.cases.places import Place
from tests.made import command


class Reviewing:
    """`sentinode review`, which can be killed and started again on the same port."""

    def __init__(self, results, *options, **environment):
        self._words = command("review", results, *options)
        self._environment = os.environ | environment
        self.port = 0

    def start(self):
        self._said = tempfile.TemporaryFile("w+")  # noqa: SIM115 - `stop` closes it
        self.process = subprocess.Popen(
            [*self._words, "--port", str(self.port)], stderr=self._said, env=self._environment
        )
        while True:
            listening = re.search(r"Listening on \S+:(\d+)\n", self.said())
            if listening:
                break
            assert self.process.poll() is None, self.said()
            time.sleep(0.02)
        self.port = int(listening[1])
        self.url = f"http://127.0.0.1:{self.port}"
        printed = re.search(r"#token=(\S+)", self.said())
        self.token = printed[1] if printed else self._environment.get("SENTINODE_TOKEN")
        self.headers = {"Authorization": f"Bearer {self.token}"}
        return self

    def page(self, place):
        return f"{self.url}/#token={self.token}&{place}"

    def said(self):
        return os.pread(self._said.fileno(), 1 << 20, 0).decode()

    def stop(self, *, kill=False):
        if self._said.closed:
            return
        self.process.kill() if kill else self.process.terminate()
        self.process.wait(60)
        with self._said:
            assert "Traceback" not in self.said(), self.said()
            assert kill or self.process.returncode == 0, self.said()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def get(self, path, headers=None, **parameters):
        return httpx.get(
            self.url + path, params=parameters, headers=self.headers if headers is None else headers, timeout=60
        )


def action(workstation, kind, slide, finding=None, reviewer="A", **more):
    """The fields of a request about a slide's current result. `finding` is a name, such as `Lesion 1`."""
    review = workstation.case(None, slide).slide(slide)
    fields = {"kind": kind, "slide": slide, "reviewer": reviewer, "key": uuid.uuid4().hex}
    fields["result_id"] = review.result.result_id
    if finding is not None:
        fields["finding"] = next(each.finding.id for each in review.findings if each.finding.name == finding)
    if kind == "sign_off":
        fields["revision"] = workstation.case(None, slide).revision
    return fields | more


def decide(workstation, *arguments, **more):
    return workstation.record(Action(**action(workstation, *arguments, **more)))


def decisions(casebook):
    return [entry for entry in casebook.entries() if entry.is_decision]


def await_slide(casebook, listed_as, case, node):
    """Let a case wait for a slide, as a table's row does. Returns the name by which it is decided on."""
    with casebook.changing() as books:
        return books.roster.wait_for(listed_as, Place(case=case, node=node), "table").slide


def line_of(length_mm, spacing_um=1, x=100, y=100):
    return [(x, y), (x + 1000 * length_mm / spacing_um, y)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_port(port, process):
    while True:
        assert process.poll() is None
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
