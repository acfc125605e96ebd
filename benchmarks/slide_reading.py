"""The slide reader alone: its speed beside OpenSlide's, and what its choices do to a model's scores.

python benchmarks/slide_reading.py speed PATCHES [--slides FOLDER]
python benchmarks/slide_reading.py scores PATCHES [--bundle pcam-small]

PATCHES has the splits train/ and valid/, each with the class folders 0/ and 1/.

`speed` takes the mean CPU time of 120 regions of 576 px at 0.972 um, on one core. `scores` stores validation patches as
a slide, reads them back, and scores them in FP32. It takes the patches' own colours to be sRGB.
"""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import tifffile
from PIL import Image
from sklearn.metrics import roc_auc_score
from slide_making import PATCH_SPACING_UM, SLIDES, kept_slide, make_slide

from sentinode.data import open_data
from sentinode.serve import Predictor
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box, Slide
from sentinode.system.machine import cpu_name

REGIONS = [Box(column * 512, row * 512, 576, 576) for row, column in product(range(6), range(20))]
SIDE = 96
COLUMNS = 50
D65 = (0.3127, 0.3290, 1.0)
D50 = (0.3457, 0.3585, 1.0)
# The white point, the primaries as x, y and Y, and the gamma.
GAMUTS = {
    "Adobe RGB": (D65, (0.64, 0.33, 1.0, 0.21, 0.71, 1.0, 0.15, 0.06, 1.0), 2.2),
    "Rec. 2020": (D65, (0.708, 0.292, 1.0, 0.170, 0.797, 1.0, 0.131, 0.046, 1.0), 2.2),
    "ProPhoto RGB": (D50, (0.7347, 0.2653, 1.0, 0.1596, 0.8404, 1.0, 0.0366, 0.0001, 1.0), 1.8),
}


def with_openslide(handle: openslide.OpenSlide, plane: Plane, box: Box) -> np.ndarray:
    """The usual way: decode the level at full size, then shrink it with Pillow."""
    scale = plane.step_level0[0] / handle.level_downsamples[plane.level]
    corner = (round(box.x * plane.step_level0[0]), round(box.y * plane.step_level0[1]))
    covered = (box.width * scale, box.height * scale)
    image = handle.read_region(corner, plane.level, tuple(int(np.ceil(side)) for side in covered)).convert("RGB")
    if scale == round(scale):
        return np.asarray(image.reduce(round(scale)))
    return np.asarray(image.resize(box.size, Image.Resampling.HAMMING, (0, 0, *covered)))


def cpu_ms(work, *arguments) -> float:
    started = time.process_time()
    work(*arguments)
    return 1000 * (time.process_time() - started)


def speed(options: argparse.Namespace) -> None:
    for name in SLIDES:
        path = kept_slide(options.slides or options.scratch, name, options.patches)
        with Slide(path) as slide, openslide.OpenSlide(path) as handle:
            plane = Plane(slide, PATCH_SPACING_UM)
            ours = np.mean([cpu_ms(plane.read, box) for box in REGIONS])
            theirs = np.mean([cpu_ms(with_openslide, handle, plane, box) for box in REGIONS])
        print(f"{name}: a region takes {ours:.1f} ms of CPU, and {theirs:.1f} with OpenSlide: {theirs / ours:.1f}x")
    path = make_slide(options.scratch / "large.tif", options.patches, (100_000, 200_000), (16_384, 16_384))
    slowest = 0.0
    for zoom in range(11):
        with Slide(path) as slide:
            plane = Plane(slide, slide.spacing_um[0] * 2**zoom)
            slowest = max(slowest, cpu_ms(plane.read, Box(0, 0, min(256, plane.width), min(256, plane.height))))
    print(f"A viewer's tile of a 100,000 x 200,000 px slide, at the slowest zoom: {slowest:.1f} ms of CPU")


def scores(options: argparse.Namespace) -> None:
    valid = open_data(options.patches).splits["valid"]
    valid = valid.sample(len(valid) // COLUMNS * COLUMNS)
    mosaic = valid.pixels().reshape(-1, COLUMNS, SIDE, SIDE, 3).swapaxes(1, 2).reshape(-1, COLUMNS * SIDE, 3)
    height, width, _ = mosaic.shape
    whole = Box(0, 0, width, height)
    path = options.scratch / "mosaic.tif"
    with Predictor(options.bundle, precision="fp32", threads=1) as predictor:

        def score(pixels: np.ndarray) -> np.ndarray:
            patches = pixels.reshape(-1, SIDE, COLUMNS, SIDE, 3).swapaxes(1, 2).reshape(-1, SIDE, SIDE, 3)
            return predictor.predict(patches).probability

        own = score(mosaic)

        def report(name: str, pixels: np.ndarray) -> None:
            scored = score(pixels)
            changed = np.mean((scored >= 0.5) != (own >= 0.5))
            print(f"{name}: AUC {roc_auc_score(valid.truth, scored):.4f}, and {changed:.1%} of decisions change")

        print(f"{len(own):,} validation patches: AUC {roc_auc_score(valid.truth, own):.4f}")
        for name, (white, primaries, gamma) in GAMUTS.items():
            profile = imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, gamma=gamma)
            stored = imagecodecs.cms_transform(
                mosaic, imagecodecs.cms_profile("srgb"), profile, colorspace="rgb", outcolorspace="rgb"
            )
            tifffile.imwrite(path, stored, tile=(256, 256), iccprofile=profile)
            report(f"{name}, ignored", stored)
            with Slide(path, PATCH_SPACING_UM) as slide:
                report(f"{name}, applied", Plane(slide, PATCH_SPACING_UM).read(whole)[0])

        fine = Image.fromarray(mosaic).resize([int(side * PATCH_SPACING_UM / 0.5) + 2 for side in whole.size])
        tifffile.imwrite(path, np.asarray(fine), tile=(256, 256), compression="jpeg", compressionargs={"level": 90})
        with Slide(path, 0.5) as slide, openslide.OpenSlide(path) as handle:
            plane = Plane(slide, PATCH_SPACING_UM)
            report("At 0.5 um, decoded at half size", plane.read(whole)[0])
            report("At 0.5 um, decoded whole and then shrunk", with_openslide(handle, plane, whole))


def main() -> None:
    parts = {part.__name__: part for part in (speed, scores)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("patches", type=Path)
    parser.add_argument("--bundle", default="pcam-small")
    parser.add_argument("--slides", type=Path, help="where the large slides are kept")
    options = parser.parse_args()
    print(f"One core of {cpu_name()}")
    with tempfile.TemporaryDirectory() as name:
        options.scratch = Path(name)
        parts[options.part](options)


if __name__ == "__main__":
    main()
