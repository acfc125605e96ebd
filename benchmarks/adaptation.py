"""What `sentinode adapt` wins back at simulated sites, and that it does no harm where there is nothing to win.

python benchmarks/adaptation.py DATA [--bundle pcam-small] [--patches 400] [--only SITE]...

Each site changes DATA's patches in one fixed way. The bundle is adapted on some of the changed validation patches,
and both bundles score the changed test patches.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

from sentinode import metrics
from sentinode.data import open_data
from sentinode.export import adapt
from sentinode.serve import Predictor

# Optical density of haematoxylin, eosin and a residual, in red, green and blue (Ruifrok and Johnston, 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])


def restained(patch, stains):
    """The patch, as if its three stains had these optical densities."""
    amounts = -np.log((patch + 1.0) / 256) @ np.linalg.inv(STAINS)
    return 256 * np.exp(-amounts @ stains) - 1


def weak_haematoxylin(patch):
    """A fifth of the haematoxylin and twice the eosin, from a scanner that sharpens hard."""
    pale = restained(patch, STAINS * [[0.2], [2], [1]])
    return 6 * pale - 5 * cv2.GaussianBlur(pale, (0, 0), 2)


def green_cast(patch):
    """The hue, turned by 160 degrees."""
    hue, saturation, value = cv2.split(cv2.cvtColor(patch, cv2.COLOR_RGB2HSV))
    # OpenCV counts hue in steps of two degrees.
    turned = ((hue.astype(int) + 80) % 180).astype(np.uint8)
    return cv2.cvtColor(cv2.merge([turned, saturation, value]), cv2.COLOR_HSV2RGB)


def steep_tone_curve(patch):
    """An S-shaped curve for each colour, steepest at a level of its own."""
    return 255 / (1 + np.exp(-(patch - np.array([190, 120, 140])) / 22))


SHIFTS = {"weak-haematoxylin": weak_haematoxylin, "green-cast": green_cast, "steep-tone-curve": steep_tone_curve}
SITES = (*SHIFTS, "no-shift", "shuffled-labels")


def shifted(pixels, site):
    if site not in SHIFTS:
        return pixels
    return np.stack([SHIFTS[site](patch).round().clip(0, 255).astype(np.uint8) for patch in pixels])


def auc_and_balanced_accuracy(bundle, pixels, labels, threads):
    with Predictor(bundle, threads=threads) as predictor:
        scores = predictor.predict(pixels)
    labels = labels[scores.places]
    return f"{metrics.auc(scores.logits, labels):.3f}, {metrics.recall(labels, scores.decided):.3f}"


def measure(site, valid, test, options):
    """One row of the table."""
    labels = valid.truth
    if site == "shuffled-labels":
        labels = np.random.default_rng(0).permutation(labels)
    test_pixels = shifted(test.pixels(), site)
    with TemporaryDirectory() as scratch:
        for number, (patch, label) in enumerate(zip(shifted(valid.pixels(), site), labels, strict=True)):
            folder = Path(scratch, "site", str(label))
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(patch).save(folder / f"{number}.png")
        started = time.perf_counter()
        adapted = adapt(options.bundle, Path(scratch, "site"), Path(scratch, "adapted"), threads=options.threads)
        seconds = time.perf_counter() - started
        before = auc_and_balanced_accuracy(options.bundle, test_pixels, test.truth, options.threads)
        after = auc_and_balanced_accuracy(adapted.bundle, test_pixels, test.truth, options.threads)
        graphs = ", ".join(adapted.bundle.manifest.variants)
    return f"| {site} | {before} | {after} | {adapted.report.choice} | {graphs} | {seconds:.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a data set with validation and test splits")
    parser.add_argument("--bundle", default="pcam-small")
    parser.add_argument("--patches", type=int, default=400, help="how many the site labels")
    parser.add_argument("--only", action="append", choices=SITES)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    splits = open_data(options.data).splits
    print("| Site | Before: AUC, balanced accuracy | After | Choice | Graphs | Seconds |\n|---|---|---|---|---|---|")
    for site in options.only or SITES:
        print(measure(site, splits["valid"].sample(options.patches), splits["test"], options), flush=True)


if __name__ == "__main__":
    main()
