"""A hospital's servers, on loopback: a real PACS, and a relay in front of it that counts and can fail."""

import json
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.made_review import free_port, wait_for_port

_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
needs_orthanc = pytest.mark.skipif(
    not (_PLUGIN.exists() and shutil.which("OrthancWSIDicomizer")), reason="needs orthanc-dicomweb and orthanc-wsi"
)
LOGIN = "sentinode:s3cret-word"


class Orthanc:
    """It asks for `LOGIN`."""

    def __init__(self, folder):
        self.port = free_port()
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.origin}/dicom-web"
        settings = {
            "HttpPort": self.port,
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": dict([LOGIN.split(":")]),
            "StorageDirectory": str(folder / "storage"),
            "IndexDirectory": str(folder / "storage"),
            "SyncStorageArea": False,
            "Plugins": [str(_PLUGIN)],
        }
        self._settings = folder / "orthanc.json"
        self._settings.write_text(json.dumps(settings))

    def __enter__(self):
        self.process = subprocess.Popen(["Orthanc", self._settings], stderr=subprocess.DEVNULL)
        wait_for_port(self.port, self.process)
        self.api = httpx.Client(base_url=self.origin, auth=tuple(LOGIN.split(":")), timeout=120)
        return self

    def __exit__(self, *_):
        self.api.close()
        self.process.kill()
        self.process.wait()

    def receive(self, files):
        for file in files:
            self.api.post("/instances", content=file.read_bytes()).raise_for_status()


def dicomized(slide, folder, *options, spacing_um=0.972, **tags):
    """The files that Orthanc's converter makes of a pyramidal TIFF."""
    import tifffile

    with tifffile.TiffFile(slide) as tiff:
        height_mm, width_mm = (side * spacing_um / 1000 for side in tiff.pages[0].shape[:2])
    folder.mkdir()
    (folder / "tags.json").write_text(json.dumps(tags))
    words = [slide, "--folder", folder, "--dataset", folder / "tags.json", *options]
    words += ["--imaged-width", width_mm, "--imaged-height", height_mm]
    subprocess.run(["OrthancWSIDicomizer", *map(str, words)], check=True, capture_output=True)
    return sorted(folder.glob("*.dcm"))


@contextmanager
def serving(answer, port=0):
    """A server's origin. `answer(request, body)` gives the status, the headers and the body of each reply."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = answer(self, body)
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = reply

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Relay:
    """Stands in front of a PACS. It gives a search's rows a page at a time, and breaks off after `frames_left`."""

    def __init__(self, orthanc):
        self._orthanc = orthanc
        self.page = 1000
        self.frames_left = float("inf")
        self.sent_bytes = 0

    def __call__(self, request, body):
        headers = {name: request.headers[name] for name in ("Accept", "Authorization") if name in request.headers}
        reply = self._orthanc.api.get(request.path, headers=headers, auth=None)
        content, headers = reply.content, {"Content-Type": reply.headers.get("Content-Type", "")}
        self.sent_bytes += reply.num_bytes_downloaded
        if request.path.startswith("/dicom-web/series?") and reply.status_code == 200:
            content = json.dumps(reply.json()[: self.page]).encode()
        if "/frames/" in request.path:
            self.frames_left -= request.path.count(",") + 1
            if self.frames_left < 0:
                return 200, headers | {"Content-Length": len(content)}, content[: len(content) // 2]
        return reply.status_code, headers, content


class Lis:
    """Takes FHIR transactions, unless it is down or they name the case that it `refuses`."""

    def __init__(self):
        self.bundles, self.logins = [], set()
        self.is_down, self.refuses, self.answers_after_s = False, None, 0

    def __call__(self, request, body):
        if self.is_down:
            raise ConnectionAbortedError
        if f'"{self.refuses}"'.encode() in body:
            return 503, {}, b""
        self.bundles.append(json.loads(body))
        self.logins.add(request.headers["Authorization"])
        time.sleep(self.answers_after_s)
        return 200, {}, b"{}"
