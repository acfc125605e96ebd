import shutil

import pytest
from starlette.testclient import TestClient

from sentinode.review.routes import make_app
from sentinode.review.sessions import AccessMiddleware
from sentinode.review.workstation import Workstation
from sentinode.serve.slides import scan_slides
from sentinode.web.access import Access
from tests.made_slides import node, write_leica, write_slide


@pytest.fixture(scope="session")
def scanned(bundle, tmp_path_factory):
    """A case with two lesions in one node and none in the other; and a slide whose bounds start at 640, 384."""
    root = tmp_path_factory.mktemp("scanned")
    write_slide(root / "slides/patient_001_node_0.tif", node(8, 14, [(2, 2, 3, 4), (3, 9, 2, 2)]), 0.486)
    write_slide(root / "slides/patient_001_node_1.tif", node(6, 6, []))
    write_leica(root / "slides/offset.scn", node(), (640, 384))
    scan_slides(bundle, root / "slides", root / "results", device="cpu", threads=1)
    return root


@pytest.fixture
def results(scanned, tmp_path):
    return shutil.copytree(scanned / "results", tmp_path / "results")


@pytest.fixture
def workstation(results):
    return Workstation(results)


def client_of(workstation, token=None):
    access = Access("127.0.0.1", token)
    return TestClient(AccessMiddleware(make_app(workstation, access), access), base_url="http://localhost")


@pytest.fixture
def client(workstation):
    return client_of(workstation)
