"""The augmented stream of an epoch, in chunks from which each learner cuts its own batches."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sentinode.arrays import Ints
from sentinode.data import PatchSet
from sentinode.formats.run import TrainSettings
from sentinode.train.augmenting.augment import Augmenter
from sentinode.train.loop.hardware import Hardware

CHUNK = 256


def stream_key(settings: TrainSettings) -> tuple[object, ...]:
    """Runs with equal keys see the same patches in the same order, so one stream can feed them all."""
    return settings.seed, settings.augmentations, settings.limit


class _Chunks(Dataset[tuple[Tensor, Tensor]]):
    """A chunk's key is its epoch, and the indices of its patches."""

    def __init__(self, patches: PatchSet, settings: TrainSettings, positive: int | None) -> None:
        self._patches = patches
        self._positive = positive
        self._augment = Augmenter(settings.augmentations, settings.seed)

    def __getitem__(self, key: tuple[int, Ints]) -> tuple[Tensor, Tensor]:
        # A patch is too small to share among threads, and training needs the cores.
        cv2.setNumThreads(0)
        epoch, samples = key
        chunk = self._patches[samples]
        pixels = chunk.pixels()
        tumour = None if self._positive is None else chunk.truth == self._positive
        self._augment(pixels, epoch, samples.tolist(), tumour)
        return torch.from_numpy(pixels), torch.tensor(samples)


class Stream:
    """Shuffled, augmented patches. The order depends on the seed and the epoch alone."""

    def __init__(
        self, patches: PatchSet, settings: TrainSettings, hardware: Hardware, positive: int | None = None
    ) -> None:
        self._count = len(patches)
        self._seed = settings.seed
        self._device = hardware.device
        # The loader reads this list afresh for each epoch, so its workers can stay alive.
        self._keys: list[tuple[int, Ints]] = []
        workers = min(hardware.workers, len(patches) // CHUNK)
        self._loader = DataLoader(
            _Chunks(patches, settings, positive),
            batch_size=None,
            sampler=self._keys,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=hardware.is_gpu,
        )

    def __len__(self) -> int:
        return self._count

    def epoch(self, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        """On the device: uint8 [n,H,W,3] pixels, and [n] indices in the patch set."""
        order = np.random.default_rng((self._seed, epoch)).permutation(self._count)
        self._keys[:] = [(epoch, order[start : start + CHUNK]) for start in range(0, self._count, CHUNK)]
        for pixels, samples in self._loader:
            yield pixels.to(self._device, non_blocking=True), samples.to(self._device, non_blocking=True)
