import pytest
import torch

from sentinode.train.loop.stopwatch import Stopwatch, shares_of


def test_shared_work_is_divided_equally_and_overlapping_steps_in_proportion():
    assert shares_of(10, [1, 5]) == [3, 7]
    assert shares_of(10, [5, 15]) == [2.5, 7.5]


@pytest.mark.gpu
def test_on_a_gpu_it_times_the_work_and_not_its_launch():
    seconds = []
    for cycles in (10**7, 10**9):
        stopwatch = Stopwatch(on_gpu=True)
        with stopwatch.running():
            torch.cuda._sleep(cycles)
        seconds.append(stopwatch.seconds())
    assert seconds[1] > 2 * seconds[0]
