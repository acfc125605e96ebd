import math

import numpy as np
import pytest

from sentinode.formats.run import Stopping
from sentinode.train import plan_sweep
from sentinode.train.loop.stopping import replay, scheduled_rate
from sentinode.train.runs.recipes import resolve


def story(rule, batch_size, curve):
    """The epochs after which the batch size or rate changed, with their new values, and the last epoch."""
    changes, before = {}, (batch_size, 1.0)
    for epoch in range(1, len(curve) + 1):
        state = replay(rule, batch_size, curve[:epoch])
        if state.stop:
            return changes, epoch
        now = (state.batch_size, round(state.rate_factor, 9))
        if now != before:
            changes[epoch] = now
            before = now
    return changes, None


def shipped(study, method):
    return plan_sweep(study, only=[f"method={method}"], seeds=1).sweep.cells[0].settings.stopping


FLAT = [0.5] * 100


def test_the_cifar_program():
    # Patience 20, 10, 5, 2, 2, 2, and the sixth action stops it.
    changes = {21: (256, 1), 31: (256, 0.2), 36: (512, 0.2), 38: (512, 0.04), 40: (1024, 0.04)}
    assert story(shipped("early-stopping-cifar", "lrbs-p20-g2"), 128, FLAT) == (changes, 42)
    assert story(Stopping(rule="lrbs", patience=20), 128, FLAT) == (changes, 42)


def test_the_cifar_programs_rate_only_variant():
    # Patience 15, 4, 2, and the third action stops it.
    assert story(shipped("early-stopping-cifar", "lr-p15-g4"), 128, FLAT) == ({16: (128, 0.2), 20: (128, 0.04)}, 22)


def test_the_medmnist_program():
    # Patience 10, 5, 3, 2, 1, and the 21st epoch in a row without gain stops it.
    changes = {11: (64, 0.5), 16: (128, 0.5), 19: (128, 0.25), 21: (192, 0.25)}
    assert story(shipped("early-stopping-medmnist", "lrbs"), 64, FLAT) == (changes, 22)


def test_a_gain_resets_the_wait_but_not_the_patience():
    curve = [0.5] * 6 + [0.6] * 9
    assert story(Stopping(rule="lrbs", patience=4, last_action=3), 64, curve) == ({5: (128, 1), 9: (128, 0.2)}, 11)


def test_the_batch_size_stops_at_its_cap():
    assert replay(Stopping(rule="lrbs", patience=2), 1500, FLAT[:8]).batch_size == 2000


def test_plain_early_stopping_and_nan():
    curve = [math.nan, 0.4, 0.6, math.nan, 0.6, 0.5, 0.9]
    assert story(Stopping(patience=3), 8, curve) == ({}, 6)
    assert replay(Stopping(patience=3), 8, curve[:6]).best_epoch == 3
    assert story(Stopping(rule="fixed", patience=1), 8, curve) == ({}, None)


@pytest.mark.parametrize("seed", range(30))
def test_on_any_curve_it_keeps_the_first_best_and_acts_only_when_stale(seed):
    rng = np.random.default_rng(seed)
    curve = (rng.random(200) + np.linspace(0, rng.uniform(0, 3), 200)).round(1)
    curve[1:][rng.random(199) < 0.1] = math.nan
    patience = int(rng.integers(2, 12))
    since_best = [epoch - np.nanargmax(curve[: epoch + 1]) for epoch in range(200)]
    first_stale = 1 + since_best.index(patience)
    assert story(Stopping(patience=patience), 64, curve) == ({}, first_stale)

    rule = Stopping(rule="lrbs", patience=patience)
    changes, last = story(rule, 64, curve)
    assert min(changes) == first_stale and all(since_best[epoch - 1] >= 2 for epoch in [*changes, last])
    assert list(changes.values()) == [(128, 1), (128, 0.2), (256, 0.2), (256, 0.04), (512, 0.04)]
    assert replay(rule, 64, curve[:last]).best_epoch == 1 + np.nanargmax(curve[:last])


def test_schedules():
    cosine = resolve(lr=1.0, epochs=10, warmup_epochs=1)
    assert [scheduled_rate(cosine, at, at + 0.1) for at in (0, 5, 10)] == pytest.approx([0.1, 0.5, 0])
    steps = resolve(recipe="plain", lr=1.0, epochs=200, schedule="milestones")
    assert [scheduled_rate(steps, at, at + 1) for at in (59, 60, 120, 199)] == pytest.approx([1, 0.2, 0.04, 0.008])
