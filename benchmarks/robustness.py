"""How a bundle does on the PCam subset: on clean and blurred patches, on glass and ink, and at a tumour's edge.

python benchmarks/robustness.py SUBSET [--bundle pcam-small] [--precision int8] [--only PART]...
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from sentinode import metrics
from sentinode.data import open_data
from sentinode.serve import Predictor

SIDE = 96
CENTRE = slice(32, 64)


def windows_of(image, stride=32):
    """[N,96,96,...] windows of a picture or a mask."""
    views = sliding_window_view(image, (SIDE, SIDE), axis=(0, 1))[::stride, ::stride]
    return np.moveaxis(views, (-2, -1), (2, 3)).reshape(-1, SIDE, SIDE, *image.shape[2:])


def tumour_calls(predictor, pixels):
    """How many patches are called tumour. A refused one is not."""
    calls = int(predictor.predict(np.ascontiguousarray(pixels)).decided.sum())
    return f"{calls} of {len(pixels)} called tumour ({calls / len(pixels):.1%})"


def accuracy(predictor, pixels, labels):
    scores = predictor.predict(pixels)
    labels = labels[scores.places]
    low, high = metrics.auc_interval(scores.logits, labels)
    return (
        f"AUC {metrics.auc(scores.logits, labels):.4f} ({low:.3f} to {high:.3f}), "
        f"sensitivity {metrics.recall(labels, scores.decided, 1):.3f}, "
        f"specificity {metrics.recall(labels, scores.decided, 0):.3f}, "
        f"calibration error {metrics.calibration_error(scores.logits, labels, 1):.3f}"
    )


def clean(predictor, subset):
    splits = open_data(subset / "pcam").splits
    for name in ("valid", "test"):
        print(f"{name}: {accuracy(predictor, splits[name].pixels(), splits[name].truth)}")


def blur(predictor, subset):
    test = open_data(subset / "pcam").splits["test"]
    blurred = np.stack([cv2.GaussianBlur(patch, (0, 0), 2) for patch in test.pixels()])
    print(f"test, under a Gaussian blur of 2 px: {accuracy(predictor, blurred, test.truth)}")


def artefacts(predictor, subset):
    for path in sorted(subset.glob("tissue/artefacts/no-tissue*")):
        windows = windows_of(np.asarray(Image.open(path).convert("RGB")))
        print(f"{path.name}: {tumour_calls(predictor, windows)}")


def centre(predictor, subset):
    beside = []
    for path in sorted(subset.glob("tissue/regions/*.jpg")):
        mask_image = Image.open(path.with_name(f"{path.stem}_mask.png")).convert("L")
        masks = windows_of(np.asarray(mask_image) > 127)
        only_in_ring = masks.any(axis=(1, 2)) & ~masks[:, CENTRE, CENTRE].any(axis=(1, 2))
        beside.append(windows_of(np.asarray(Image.open(path)))[only_in_ring])
    print(f"normal windows beside tumour, in the masked regions: {tumour_calls(predictor, np.concatenate(beside))}")

    test = open_data(subset / "pcam").splits["test"]
    normal, tumour = (test[test.truth == label][:700].pixels() for label in (0, 1))
    # Each pixel's distances from the patch's middle.
    y, x = np.abs(np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2)
    shapes = {
        "in the outer 24 px": np.maximum(x, y) > 24,
        "as a central disc 40 px across": np.hypot(x, y) < 20,
        "as a central strand 32 px wide": y < 16,
    }
    for name, shape in shapes.items():
        pasted = np.where(shape[..., None], tumour, normal)
        print(f"normal test patches with tumour pasted {name}: {tumour_calls(predictor, pasted)}")


PARTS = {part.__name__: part for part in (clean, blur, artefacts, centre)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("subset", type=Path, help="the folder that docs/accuracy.md describes")
    parser.add_argument("--bundle", default="pcam-small")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    with Predictor(options.bundle, precision=options.precision, threads=options.threads) as predictor:
        for name in options.only or PARTS:
            PARTS[name](predictor, options.subset)


if __name__ == "__main__":
    main()
