import numpy as np
import pytest
import torch

from sentinode.data import PatchSet
from sentinode.train.augment import AUGMENTATIONS, Augmenter
from sentinode.train.hardware import Hardware
from sentinode.train.recipes import RECIPES, resolve
from sentinode.train.scanner_effects import StainJitter
from sentinode.train.stream import Stream
from tests.made import drawn


def augmented(names, patch, count, epoch=1, seed=0):
    pixels = np.repeat(patch[None], count, axis=0)
    Augmenter(names, seed)(pixels, epoch, range(count))
    return pixels


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_depends_on_seed_epoch_and_sample(name):
    patch = drawn(1, side=32)[0][0]
    first = augmented([name], patch, 40)
    np.testing.assert_array_equal(first, augmented([name], patch, 40))
    assert len(set(map(bytes, first))) > 1
    assert (first != augmented([name], patch, 40, epoch=2)).any()
    assert (first != augmented([name], patch, 40, seed=1)).any()


def test_workers_do_not_change_the_stream():
    patches = PatchSet.from_array(np.random.default_rng(0).integers(256, size=(600, 16, 16, 3), dtype=np.uint8))
    epochs = []
    for workers in (0, 2):
        stream = Stream(patches, resolve(), Hardware(torch.device("cpu"), False, workers))
        epochs += [[torch.cat(parts) for parts in zip(*stream.epoch(epoch), strict=True)] for epoch in (1, 2)]
    torch.testing.assert_close(epochs[:2], epochs[2:], rtol=0, atol=0)
    assert sorted(epochs[0][1].tolist()) == list(range(600))
    assert epochs[0][1].tolist() != epochs[1][1].tolist()


def test_robust_keeps_the_centre_where_the_paper_does_not():
    patch = np.full((96, 96, 3), 230, np.uint8)
    patch[44:52, 44:52] = 20

    def furthest(recipe):
        green = augmented(RECIPES[recipe]["augmentations"], patch, 100)[..., 1].astype(float)
        return max(
            np.abs(np.argwhere(each < (each.min() + each.max()) / 2).mean(axis=0) - 47.5).max() for each in green
        )

    assert furthest("robust") < 7 < 16 < furthest("paper")


def test_stain_jitter_changes_each_stains_amount():
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    patch, jitter = drawn(1)[0][0], StainJitter(scale=0.2, shift=0.05, p=1)
    jitter.set_random_seed(3)
    gain, offset = np.random.default_rng(3).uniform(-1, 1, (2, 3))
    amounts = -np.log((patch + 1.0) / 256) @ np.linalg.inv(stains) * (1 + 0.2 * gain) + 0.05 * offset
    np.testing.assert_allclose(
        jitter(image=patch)["image"], (256 * np.exp(-amounts @ stains) - 1).clip(0, 255), atol=0.6
    )
