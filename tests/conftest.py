import os
from pathlib import Path

import pytest

import sentinode  # noqa: F401 - switches the libraries' telemetry off before any test imports them
from sentinode.engine_options import EngineOptions
from sentinode.errors import UnavailableError
from sentinode.serve.engines.choice import usable_runtimes
from sentinode.system.nvidia import find_gpu
from tests.made import drawn, write_folders


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        try:
            find_gpu(0)
            for runtime in marker.args:
                next(usable_runtimes(EngineOptions(runtime, "cuda", threads=1)))
        except UnavailableError as error:
            pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["SENTINODE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_umask():
    """A command that a test runs in this process makes later files private."""
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache of this test's own."""
    monkeypatch.setenv("SENTINODE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_data():
    """The PCam subset in its layouts: folders/, pcam/, kaggle/ and lossless/."""
    if not os.environ.get("SENTINODE_TEST_DATA"):
        pytest.skip("SENTINODE_TEST_DATA does not name a folder of real patches")
    return Path(os.environ["SENTINODE_TEST_DATA"])


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Drawn patches in train/, valid/ and test/, not marked as synthetic, so that they may gate."""
    root = tmp_path_factory.mktemp("folders")
    for seed, (split, count) in enumerate({"train": 240, "valid": 200, "test": 40}.items()):
        write_folders(root / split, *drawn(count, seed), prefix=split)
    return root


@pytest.fixture(scope="session")
def run(folders, tmp_path_factory):
    from sentinode.formats.data import DataOptions
    from sentinode.train import train

    folder = tmp_path_factory.mktemp("run")
    settings = {"augmentations": ["turns"], "batch_size": 16, "threads": 1, "stopping": {"watch": "loss"}}
    train(folders, folder, backbone="student", epochs=3, options=DataOptions(spacing_um=0.972), **settings)
    return folder


@pytest.fixture(scope="session")
def bundle(run, tmp_path_factory):
    """The student, trained on `folders`, in every precision."""
    from sentinode.export import export

    return export(run, tmp_path_factory.mktemp("bundle")).folder


@pytest.fixture(scope="session")
def predictor(bundle):
    from sentinode.serve import Predictor

    with Predictor(bundle, device="cpu", precision="fp32") as opened:
        yield opened
