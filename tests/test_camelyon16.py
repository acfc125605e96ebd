"""The manual's command line for CAMELYON16, against a local server with a few drawn slides."""

import hashlib
import json
import re
import shlex
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.made import command
from tests.made_slides import GLASS, node, rectangle, write_asap, write_slide

TUMOUR = ("test_001", "test_002", "test_114", "tumor_001", "tumor_002")
NORMAL = ("test_003", "test_049", "test_050", "normal_001", "normal_002")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The URL of a folder in the organisers' layout."""
    root = tmp_path / "published"
    reference = "image,type,class,center\n"
    for number, name in enumerate(TUMOUR + NORMAL):
        pixels = node(6, 6, [(1, 1, 3, 4)] if name in TUMOUR else [])
        # Slides are known by their content, so no two may be the same.
        pixels[:8, :8] = GLASS - number
        write_slide(root / f"images/{name}.tif", pixels)
        reference += f"{name}.tif,{'tumor,micro' if name in TUMOUR else 'normal,negative'},0\n"
        if name in TUMOUR:
            write_asap(root / f"annotations/{name}.xml", ("_0", rectangle(96, 96, 480, 384)))
    (root / "evaluation").mkdir()
    (root / "evaluation/reference.csv").write_text(reference)
    sums = [f"{hashlib.md5(file.read_bytes()).hexdigest()} *{file.relative_to(root)}\n" for file in root.glob("*/*")]
    (root / "checksums.md5").write_text("".join(sums))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_one_command_line_goes_from_the_download_to_slide_auc_and_froc(pytestconfig, mirror, bundle, tmp_path):
    page = (pytestconfig.rootpath / "docs/hospital/validating.md").read_text()
    [line] = re.findall(r"```sh\n(sentinode data fetch .*?)```", page, re.DOTALL)
    line = line.replace("data fetch", f"data fetch --mirror {mirror}")
    # The shipped model does not know drawn tissue.
    (tmp_path / "pcam-small").symlink_to(bundle)
    script = f'sentinode() {{ command {shlex.join(map(str, command()))} "$@"; }}\n{line}'
    ended = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr

    assert "Slide AUC 1.0000" in ended.stdout and "FROC 1.0000" in ended.stdout
    assert "The model " in (tmp_path / "camelyon16-model/adaptation.md").read_text()
    figures = json.loads((tmp_path / "camelyon16-evaluation/metrics.json").read_text())
    assert (figures["slides"], figures["tumour_slides"], figures["froc_slides"], figures["lesions"]) == (5, 3, 4, 2)
