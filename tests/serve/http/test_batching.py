import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentinode.errors import Refusal
from sentinode.serve import Scores
from sentinode.serve.http.batching import Batcher


def numbered(manifest, numbers):
    """Each number is its own logits, but multiples of five are refused."""
    places = np.flatnonzero(numbers % 5)
    return replace(
        Scores.joined(manifest, []),
        places=places,
        ids=places.astype(object),
        logits=np.repeat(numbers[places, None], 2, axis=1),
        described=np.zeros((len(places), 5)),
        refused=tuple(Refusal("", str(number)) for number in numbers if not number % 5),
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1), st.integers(1, 16), st.integers(1, 4), st.data())
def test_every_request_gets_its_own_scores_and_refusals_in_order(predictor, counts, size, threads, data):
    sizes, least = [], data.draw(st.integers(1, size))
    batcher = Batcher(
        lambda batch: sizes.append(len(batch)) or numbered(predictor.manifest, batch), size, threads, least
    )
    requests = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
    futures = [batcher.submit(numbers) for numbers in requests]
    batcher.close()
    assert set(sizes) <= {1, *range(least, size + 1)} and sum(sizes) == sum(counts)
    for numbers, future in zip(requests, futures, strict=True):
        found, wanted = future.result(0), numbered(predictor.manifest, numbers)
        assert (found.places.tolist(), found.refused) == (wanted.places.tolist(), wanted.refused)
        np.testing.assert_array_equal(found.logits, wanted.logits)


def test_a_lone_request_goes_at_once_and_those_that_wait_go_together(predictor):
    batches, began, go_on = [], threading.Event(), threading.Event()

    def score(batch):
        batches.append(batch.tolist())
        began.set()
        go_on.wait()
        return numbered(predictor.manifest, batch)

    batcher = Batcher(score, 4, 1)
    batcher.submit(np.array([1]))
    assert began.wait(30)
    for numbers in (range(10, 20), [2], [3]):
        batcher.submit(np.array(numbers))
    go_on.set()
    batcher.close()
    assert batches == [[1], [10, 11, 12, 13], [2, 3, 14, 15], [16, 17, 18, 19]]


def test_an_error_reaches_the_request():
    batcher = Batcher(lambda batch: 1 / 0, 2, 2)
    with pytest.raises(ZeroDivisionError):
        batcher.submit(np.arange(7)).result(30)
    batcher.close()
