import asyncio
import threading
import weakref

import numpy as np
import pytest

from sentinode.serve.http import limits
from sentinode.serve.http.audit import AuditLog, UnloggedError
from tests.made import wait_until


def test_a_function_that_blocks_gets_the_kept_lines_later_and_in_order(monkeypatch):
    monkeypatch.setattr(limits, "MAX_AUDIT_WRITE_S", 0.2)
    monkeypatch.setattr(limits, "MAX_AUDIT_BACKLOG", 2)
    written, lost, may_write = [], [], threading.Event()
    log = AuditLog(lambda line: may_write.wait(60) and written.append(line), lambda text: None, lost.append)

    async def write_while_blocked():
        for line in "abcd":
            with pytest.raises(UnloggedError, match="blocked"):
                await log.write(line)

    asyncio.run(write_while_blocked())
    may_write.set()
    wait_until(log.close)
    assert (written, lost) == (["a", "b", "c"], [1])


def test_a_line_that_is_kept_for_a_blocked_log_does_not_keep_its_requests_pixels(monkeypatch):
    monkeypatch.setattr(limits, "MAX_AUDIT_WRITE_S", 0.01)
    may_write = threading.Event()
    log = AuditLog(lambda line: may_write.wait(60), lambda text: None, lambda count: None)

    async def request():
        pixels = np.zeros(3)
        try:
            await log.write("a line")
        except UnloggedError:
            return weakref.ref(pixels)

    references = [asyncio.run(request()) for _ in range(2)]
    assert [reference() for reference in references] == [None, None]
    may_write.set()
    wait_until(log.close)


def test_a_function_that_raises_fails_the_log():
    told = []
    log = AuditLog(lambda line: 1 / 0, told.append, lambda count: None)
    with pytest.raises(UnloggedError, match="cannot be written"):
        asyncio.run(log.write("a"))
    assert "ZeroDivisionError" in told[0]
    assert log.why_unwritable() and log.close()
