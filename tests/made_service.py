"""Starting the real service on loopback, and speaking to it at the level of bytes."""

import json
import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

from tests.made import command

INFER = "/v2/models/sentinode/infer"
_STEERING = """
import pathlib, time
from sentinode.serve.runtimes.openvino import _Lane
from sentinode.serve.http import limits
from sentinode.web import limits as web_limits
for name, value in {limits!r}.items():
    setattr(web_limits if hasattr(web_limits, name) else limits, name, value)
folder, run = pathlib.Path({folder!r}), _Lane.run
def steered(lane, count):
    while (folder / "hold").exists():
        time.sleep(0.01)
    if (folder / "break").exists():
        raise RuntimeError("the device is lost")
    return run(lane, count)
_Lane.run = steered
"""


def steering(folder, **limits):
    """A prelude under which the engine waits while `folder` has a file `hold`, and fails while it has `break`."""
    return _STEERING.format(folder=str(folder), limits=limits)


@dataclass
class Running:
    process: subprocess.Popen
    url: str
    audit: Path
    said: Path

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def post(self, path, **request):
        return httpx.post(self.url + path, timeout=60, **request)

    def get(self, path, **request):
        return httpx.get(self.url + path, timeout=60, **request)


@contextmanager
def serving(bundle, folder, *options, prelude=None, ready=True, stdout=None, **environment):
    """`prelude` is Python that runs in the service's process first. `stdout` takes the place of the file `audit`."""
    words = command("serve", bundle, "--port", 0, "--device", "cpu", *options)
    if prelude:
        words[2:4] = ["-c", f"{prelude}\nfrom sentinode.cli.main import main; main()"]
    audit, said = folder / "audit.log", folder / "said.log"
    with audit.open("w") as out, said.open("w") as err:
        process = subprocess.Popen(words, stdout=stdout or out, stderr=err, env=os.environ | environment)
    try:
        while ("Ready." if ready else "Listening") not in said.read_text():
            assert process.poll() is None, said.read_text()
            time.sleep(0.02)
        url = re.search(r"Listening on (\S+)", said.read_text())[1].replace("0.0.0.0", "127.0.0.1")
        yield Running(process, url, audit, said)
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
    assert "Traceback" not in said.read_text(), said.read_text()


def tensor_request(pixels, **changes):
    """The `content` and `headers` of a binary inference request that asks for a reply in JSON."""
    image = {"name": "image", "datatype": "UINT8", "shape": pixels.shape} | changes
    text = json.dumps({"inputs": [{"parameters": {"binary_data_size": pixels.size}} | image]}).encode()
    return {"content": text + pixels.tobytes(), "headers": {"Inference-Header-Content-Length": str(len(text))}}


def on_the_wire(content, headers, path=INFER):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost"]
    lines += [f"{name}: {value}" for name, value in ({"Content-Length": len(content)} | headers).items()]
    return "\r\n".join([*lines, "", ""]).encode() + content


def probabilities_in(reply):
    [output] = [output for output in json.loads(reply)["outputs"] if output["name"] == "probability"]
    return np.reshape(output["data"], output["shape"])
