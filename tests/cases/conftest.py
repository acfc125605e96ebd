from contextlib import nullcontext

import pytest

from tests.made_laboratory import Laboratory


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Laboratory(tmp_path, monkeypatch)


@pytest.fixture(params=[pytest.param("command", marks=pytest.mark.slow), "watch"])
def running(request, lab):
    """The laboratory, where a scan is the same command again or a watcher's next look."""
    lab.list()
    with lab.watching() if request.param == "watch" else nullcontext():
        yield lab
