import io
import sys

import pytest

from sentinode.cli.terminal import Terminal


@pytest.mark.parametrize(("encoding", "shown"), [("latin-1", r"é\u7ec4\u7ec7"), ("utf-8", "é组织")])
def test_letters_that_the_terminal_lacks_are_spelled_out(monkeypatch, encoding, shown):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    Terminal().say("é组织")
    Terminal().table(["é组织"], [["é组织"]])
    assert stream.buffer.getvalue().decode(encoding).count(shown) == 3
