"""Small data sets in each layout, and ways to run a command."""

import csv
import subprocess
import sys
import time

import h5py
import numpy as np
from PIL import Image

from sentinode.data.synthetic import draw_patch
from sentinode.progress import Progress


class Notes(Progress):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(text)

    def __contains__(self, text):
        return any(text in line for line in self.lines)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def drawn(count, seed=0, side=96):
    """Pixels and labels; odd patches are tumours."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    return np.stack([draw_patch(rng, bool(label), side, side) for label in labels]), labels


def write_folders(root, pixels, labels, names=("0", "1"), prefix="patch"):
    for number, (patch, label) in enumerate(zip(pixels, labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(patch).save(root / names[label] / f"{prefix}{number:04}.tif")
    return root


def write_pcam(root, split, pixels, labels, slides=None, **storage):
    root.mkdir(exist_ok=True)
    stem = root / f"camelyonpatch_level_2_split_{split}"
    with h5py.File(f"{stem}_x.h5", "w") as file:
        file.create_dataset("x", data=pixels, **storage)
    with h5py.File(f"{stem}_y.h5", "w") as file:
        file["y"] = labels.astype(np.uint8).reshape(-1, 1, 1, 1) if labels.ndim == 1 else labels
    if slides is not None:
        rows = "".join(f"{row},0,0,{slide}\n" for row, slide in enumerate(slides))
        (root / f"{stem.name}_meta.csv").write_text(f",coord_y,coord_x,wsi\n{rows}")
    return root


def write_kaggle(root, pixels, labels, test_pixels):
    for split, patches in (("train", pixels), ("test", test_pixels)):
        (root / split).mkdir(parents=True)
        for number, patch in enumerate(patches):
            Image.fromarray(patch).save(root / split / f"{split}{number:04}.tif")
    rows = "".join(f"train{number:04},{label}\n" for number, label in enumerate(labels))
    (root / "train_labels.csv").write_text(f"id,label\n{rows}")
    rows = "".join(f"test{number:04},0\n" for number in reversed(range(len(test_pixels))))
    (root / "sample_submission.csv").write_text(f"id,label\n{rows}")
    return root


def write_medmnist(path, counts=(40, 16, 16), classes=2, side=16, grey=False):
    """Noise whose brightness gives the class away."""
    rng = np.random.default_rng(0)
    arrays = {}
    for split, count in zip(("train", "val", "test"), counts, strict=False):
        labels = np.arange(count) % classes
        pixels = rng.integers(0, 120, (count, side, side, 3)) + (labels * 120 // classes)[:, None, None, None]
        arrays |= {
            f"{split}_images": (pixels[..., 0] if grey else pixels).astype(np.uint8),
            f"{split}_labels": labels[:, None],
        }
    np.savez(path, **arrays)
    return path


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def command(*arguments):
    return [sys.executable, "-P", "-m", "sentinode.cli", *map(str, arguments)]


def sentinode(*arguments, code=0):
    """Run the program, check its exit code and that it shows no traceback, and return all that it printed."""
    ended = subprocess.run(command(*arguments), capture_output=True, text=True, check=False)
    assert "Traceback" not in ended.stderr, ended.stderr
    assert ended.returncode == code, ended.stderr
    return ended.stderr + ended.stdout
