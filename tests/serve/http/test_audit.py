import asyncio
import threading

from sentinode.serve.http import limits
from sentinode.serve.http.audit import AuditLog


def test_a_function_that_blocks_gets_the_kept_lines_later_and_in_order(monkeypatch):
    monkeypatch.setattr(limits, "MAX_AUDIT_WRITE_S", 0.2)
    monkeypatch.setattr(limits, "MAX_AUDIT_BACKLOG", 2)
    written, lost, may_write = [], [], threading.Event()
    log = AuditLog(lambda line: may_write.wait(60) and written.append(line), lambda text: None, lost.append)

    async def write_while_blocked():
        return [await log.write(line) for line in "abcd"]

    assert all("blocked" in answer for answer in asyncio.run(write_while_blocked()))
    monkeypatch.undo()
    may_write.set()
    assert log.close() and (written, lost) == (["a", "b", "c"], [1])


def test_a_function_that_raises_fails_the_log():
    told = []
    log = AuditLog(lambda line: 1 / 0, told.append, lambda count: None)
    assert "cannot be written" in asyncio.run(log.write("a")) and "ZeroDivisionError" in told[0]
    assert log.why_unwritable() and log.close()
