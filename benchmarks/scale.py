"""How each command's time grows with its input. The patches are 8 px, so that the network hides nothing.

python benchmarks/scale.py [--files 220025] [--scores 1000000]
"""

import argparse
import io
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from environments import ROOT
from PIL import Image
from processes import SENTINODE, timed


def noise(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    labels = np.arange(count) % 2
    pixels = np.random.default_rng(seed).integers(0, 200, (count, 8, 8, 3), np.uint8)
    return pixels + (20 * labels.astype(np.uint8))[:, None, None, None], labels


def write_kaggle(root: Path, count: int) -> Path:
    """As in Kaggle's download, there is a test file for every four training files."""
    Image.new("RGB", (8, 8)).save(blank := io.BytesIO(), "TIFF")
    header = blank.getvalue()[: -8 * 8 * 3]
    for split, table, size in (("train", "train_labels", count), ("test", "sample_submission", count // 4)):
        (root / split).mkdir(parents=True)
        pixels, labels = noise(size, size)
        for number, patch in enumerate(pixels):
            (root / split / f"{split}{number}.tif").write_bytes(header + patch.tobytes())
        rows = "".join(f"{split}{number},{label}\n" for number, label in enumerate(labels))
        (root / f"{table}.csv").write_text(f"id,label\n{rows}")
    return root


def seconds_by_command(scratch: Path, files: int, scores: int) -> dict[str, float]:
    kaggle, bundle, out = write_kaggle(scratch / str(files), files), scratch / "bundle", scratch / f"out{files}"
    sizes = {"train": 2, "test": scores}
    arrays = {
        f"{split}_{kind}": array
        for split, size in sizes.items()
        for kind, array in zip(("images", "labels"), noise(size, size), strict=True)
    }
    np.savez(scratch / "labelled.npz", **arrays)
    brief = ["--backbone", "mobilenet_small", "--recipe", "plain", "--epochs", 1, "--limit", 64]
    commands = {
        "data inspect": ["data", "inspect", kaggle],
        "train, on 64 of them": ["train", kaggle, *brief, "--out", out / "run"],
        "predict": ["predict", bundle, kaggle / "train", "--out", out / "scores.csv"],
        "submit": ["submit", bundle, kaggle, "--out", out / "submission.csv"],
        "eval": ["eval", bundle, scratch / "labelled.npz", "--out", out / "eval"],
    }
    return {name: timed(SENTINODE, *words).seconds for name, words in commands.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--files", type=int, default=220_025)
    parser.add_argument("--scores", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, tarfile.open(ROOT / "tests/format-1.tar.xz") as archive:
        archive.extractall(name, filter="data")
        timed(SENTINODE, "compile", Path(name) / "bundle")
        small, large = (seconds_by_command(Path(name), options.files // by, options.scores // by) for by in (10, 1))
    for command, seconds in small.items():
        print(f"{command}: {seconds:.1f} s, and {large[command]:.1f} s for ten times as many")


if __name__ == "__main__":
    main()
