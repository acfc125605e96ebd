from tests.cases.conftest import lab  # noqa: F401
