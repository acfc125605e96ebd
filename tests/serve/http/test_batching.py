import asyncio
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentinode.serve.http.batching import Batcher


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1), st.integers(1, 16), st.integers(1, 4), st.data())
def test_every_request_gets_its_own_rows_in_order(counts, size, threads, data):
    min_size = data.draw(st.integers(1, size))
    sizes = []

    def negate(pieces):
        batch = np.concatenate(pieces)
        sizes.append(len(batch))
        return -batch

    batcher = Batcher(negate, size, threads, min_size)
    requests = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])

    async def submit_all():
        return await asyncio.gather(*map(batcher.submit, requests))

    for numbers, rows in zip(requests, asyncio.run(submit_all()), strict=True):
        np.testing.assert_array_equal(rows, -numbers)
    assert batcher.close()
    assert set(sizes) <= {1, *range(min_size, size + 1)}
    assert sum(sizes) == sum(counts)


def test_a_lone_request_goes_at_once_and_those_that_wait_go_together():
    batches = []
    began = threading.Event()
    go_on = threading.Event()

    def work(pieces):
        batch = np.concatenate(pieces)
        batches.append(batch.tolist())
        began.set()
        go_on.wait()
        return batch

    batcher = Batcher(work, 4, 1)

    async def submit_all():
        lone = batcher.submit(np.array([1]))
        assert began.wait(30)
        waiting = [batcher.submit(np.array(numbers)) for numbers in (range(10, 20), [2], [3])]
        go_on.set()
        await asyncio.gather(lone, *waiting)

    asyncio.run(submit_all())
    batcher.close()
    assert batches == [[1], [10, 11, 12, 13], [2, 3, 14, 15], [16, 17, 18, 19]]


def test_an_error_reaches_the_request():
    batcher = Batcher(lambda pieces: 1 / 0, 2, 2)

    async def submit():
        await batcher.submit(np.arange(7))

    with pytest.raises(ZeroDivisionError):
        asyncio.run(submit())
    batcher.close()
