import gzip
import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from sentinode.data import open_data
from sentinode.data.fetching.fetch import PUBLISHED, fetch
from sentinode.errors import InputError, UnavailableError, UsageError
from tests.made import drawn, sentinode, write_medmnist, write_pcam


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files.get(self.path.removeprefix("/"))
        if content is None:
            return self.send_error(404)
        asked = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        server.starts.append(asked)
        start = asked if server.honours_ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        cut = server.cuts.pop(0) if server.cuts else None
        self.wfile.write(content[start:][:cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Mirror)
    server.starts, server.cuts, server.honours_ranges = [], [], True

    def publish(name, files):
        server.files = files
        sums = {file: hashlib.md5(files[file]).hexdigest() for file in PUBLISHED[name].files}
        monkeypatch.setitem(PUBLISHED, name, replace(PUBLISHED[name], files=sums))
        return lambda out: fetch(name, out, mirror=f"http://127.0.0.1:{server.server_port}")

    server.publish = publish
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_continues_in_the_next_run(tmp_path, mirror, honours_ranges):
    content = write_medmnist(tmp_path / "source.npz").read_bytes()
    get = mirror.publish("octmnist", {"octmnist.npz": content})
    mirror.cuts, mirror.honours_ranges = [1000] * 4, honours_ranges
    with pytest.raises(UnavailableError, match="Run again"):
        get(tmp_path / "out")
    assert not (tmp_path / "out/octmnist.npz").exists()
    assert get(tmp_path / "out").read_bytes() == content
    get(tmp_path / "out")
    assert mirror.starts == ([0, 1000, 2000, 3000, 4000] if honours_ranges else [0, 1000, 1000, 1000, 1000])


def test_a_wrong_checksum_never_takes_the_files_name(tmp_path, mirror):
    get = mirror.publish("octmnist", {"octmnist.npz": b"right"})
    mirror.files["octmnist.npz"] = b"wrong"
    with pytest.raises(InputError, match="wrong MD5"):
        get(tmp_path)
    assert not list(tmp_path.glob("octmnist*"))


def test_pcam_arrives_ready_to_use(tmp_path, mirror):
    pixels, labels = drawn(4, side=16)
    for split in ("train", "valid", "test"):
        source = write_pcam(tmp_path / "source", split, pixels, labels, list("aabb"))
    files = {path.name: path.read_bytes() for path in source.iterdir()}
    files |= {f"{name}.gz": gzip.compress(content) for name, content in files.items()}
    patches = open_data(mirror.publish("pcam", files)(tmp_path / "out")).splits["test"]
    np.testing.assert_array_equal(patches.pixels(), pixels)
    assert patches.source.random_access and patches.slides.tolist() == list("aabb")


def test_cifar100_arrives_with_its_fine_labels(tmp_path, mirror):
    pixels, _ = drawn(2, side=32)
    records = b"".join(
        bytes([3, fine]) + patch.transpose(2, 0, 1).tobytes() for fine, patch in zip((99, 7), pixels, strict=True)
    )
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for split in ("train", "test"):
            member = tarfile.TarInfo(f"cifar-100-binary/{split}.bin")
            member.size = len(records)
            archive.addfile(member, io.BytesIO(records))
    data = open_data(mirror.publish("cifar100", {"cifar-100-binary.tar.gz": packed.getvalue()})(tmp_path))
    np.testing.assert_array_equal(data.splits["train"].pixels(), pixels)
    assert (len(data.classes), data.splits["test"].labels.tolist()) == (100, [99, 7])


@pytest.fixture
def camelyon17(mirror):
    """The mirror's URL, with the organisers' layout."""
    slides = ["patient_004_node_3", "patient_004_node_4", "patient_005_node_0"]
    files = {f"images/{slide}.tif": slide.encode() for slide in slides}
    files |= {"annotations/patient_004_node_4.xml": b"<x/>", "stages.csv": b"patient,stage", "images/../up.tif": b"!"}
    listed = "".join(f"{hashlib.md5(content).hexdigest()} *{file}\n" for file, content in files.items())
    mirror.files = files | {"checksums.md5": listed.encode()}
    return f"http://127.0.0.1:{mirror.server_port}"


@pytest.mark.parametrize("names", [["patient_004"], ["*4_node*"], ["Patient_004_node_4.tif", "patient_004_node_3"]])
def test_named_camelyon_slides_arrive_with_their_annotations_and_diagnoses(tmp_path, camelyon17, names):
    said = sentinode("data", "fetch", "camelyon17", *names, "--mirror", camelyon17, "--out", tmp_path)
    assert f"Ready: {tmp_path / 'images'}" in said
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")) == [
        "annotations/patient_004_node_4.xml",
        "checksums.md5",
        "images/patient_004_node_3.tif",
        "images/patient_004_node_4.tif",
        "stages.csv",
    ]
    assert (tmp_path / "images/patient_004_node_4.tif").read_bytes() == b"patient_004_node_4"


def test_no_camelyon_slide_is_fetched_unasked_or_kept_unchecked(tmp_path, mirror, camelyon17):
    with pytest.raises(UsageError, match="Name the slides"):
        fetch("camelyon17", tmp_path, mirror=camelyon17)
    with pytest.raises(UsageError, match="No slide is named 'patient_4'"):
        fetch("camelyon17", tmp_path, slides=["patient_005", "patient_4"], mirror=camelyon17)
    mirror.files["images/patient_004_node_3.tif"] = b"spoilt"
    with pytest.raises(InputError, match="wrong MD5"):
        fetch("camelyon17", tmp_path, slides=["*"], mirror=camelyon17)
    assert not list(tmp_path.rglob("*.tif*"))
