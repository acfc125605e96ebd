import numpy as np
import pytest
import torch

from sentinode.data import PatchSet
from sentinode.train.augmenting.augment import AUGMENTATIONS, COMPOSITES, Augmenter
from sentinode.train.augmenting.scanner_effects import StainJitter, blur_kernel
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.stream import Stream
from sentinode.train.runs.recipes import RECIPES, resolve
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


@pytest.mark.parametrize("disc", [False, True])
def test_a_blur_kernel_has_the_deviations_asked_for(disc):
    kernel = blur_kernel(3, 1.5, 0, disc=disc)
    squares = (np.arange(len(kernel)) - len(kernel) // 2) ** 2
    assert np.sqrt([kernel.sum(axis=0) @ squares, kernel.sum(axis=1) @ squares]) == pytest.approx([3, 1.5], rel=0.06)


def test_pasting_keeps_each_label_true_of_the_centre():
    # Tumour is white here, and normal tissue black.
    tumour = np.arange(600) % 2 == 1
    pixels = np.zeros((600, 96, 96, 3), np.uint8)
    pixels[tumour] = 255
    Augmenter(["paste"], 0)(pixels, 1, range(600), tumour)
    in_centre = (pixels[:, 32:64, 32:64] > 127).mean(axis=(1, 2, 3))
    in_patch = (pixels > 127).mean(axis=(1, 2, 3))
    assert in_centre[~tumour].max() == 0 and in_patch[~tumour].max() > 0.5
    assert in_centre[tumour].min() > 0.25 and in_patch[tumour].min() < 0.1


@pytest.mark.parametrize("name", [name for name in COMPOSITES if "paste" not in name])
def test_only_normal_patches_lose_their_tissue(name):
    patch = np.random.default_rng(0).integers(100, 256, (48, 48, 3), np.uint8)
    tumour = np.arange(600) % 2 == 1
    pixels = np.repeat(patch[None], 600, axis=0)
    Augmenter([name], 0)(pixels, 1, range(600), tumour)
    same_slope = (pixels[:, 1:] > pixels[:, :-1]) == (patch[1:] > patch[:-1])
    likeness = same_slope.mean(axis=(1, 2, 3))
    assert likeness[~tumour].min() < 0.6 < likeness[tumour].min()
