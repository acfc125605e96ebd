import pytest

from tests.made import drawn
from tests.made_service import serving


@pytest.fixture(scope="package")
def service(bundle, tmp_path_factory):
    with serving(bundle, tmp_path_factory.mktemp("service"), "--precision", "fp32") as running:
        yield running


@pytest.fixture(scope="package")
def pixels():
    return drawn(150, seed=9)[0]
