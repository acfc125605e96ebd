"""A model's accuracy under each degradation, beside the share of patches that are flagged.

python -m benchmarks.quality BUNDLE DATA/valid
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from sentinode.arrays import Pixels
from sentinode.logits import decisions
from sentinode.quality.appearance import Appearance
from sentinode.quality.judging import Quality, describe
from sentinode.serve import Predictor
from sentinode.serve.slides.scoring.window_quality import judge_windows
from tests import made_artefacts as made

CASES: dict[str, Callable[[Pixels], Pixels]] = {
    "As they are": np.copy,
    **{f"Gaussian blur, sigma {sigma} px": partial(made.gaussian_blur, sigma_px=sigma) for sigma in (1, 1.5, 2, 3, 5)},
    "Sigma 3 px, noise 5, JPEG 75": lambda pixels: made.as_jpeg(made.noisy(made.gaussian_blur(pixels, 3), 5)),
    **{f"Disc blur, radius {radius} px": partial(made.disc_blur, radius_px=radius) for radius in (2, 3, 5)},
    **{f"Motion of {length} px": partial(made.motion_blur, length_px=length, degrees=30) for length in (5, 9, 15)},
    "Noise of 8 levels": partial(made.noisy, grey_levels=8),
    "JPEG 40": partial(made.as_jpeg, quality=40),
    **{f"Stain times {factor}": partial(made.with_stain_times, factor=factor) for factor in (0.15, 0.5, 2)},
    "Grey": made.as_grey,
    "IHC, negative": partial(made.as_ihc, dab=0),
    "IHC, weak": partial(made.as_ihc, dab=0.5),
    "IHC, strong": partial(made.as_ihc, dab=2),
    **{f"{name.title()} pen": partial(made.under_pen, colour=colour) for name, colour in made.PENS.items()},
}


def read_class(folder: Path, count: int) -> Pixels:
    """Patches from all over a class's folder."""
    paths = sorted(folder.iterdir())
    step = max(1, len(paths) // count)
    return np.stack([np.asarray(Image.open(path)) for path in paths[::step][:count]])


def table_row(predictor: Predictor, pixels: Pixels, is_tumour: np.ndarray) -> list[float]:
    """Sensitivity, specificity, the shares unjudged and background, and the share that is wrong and yet `OK`."""
    manifest = predictor.manifest
    # The engine is run directly, since `predict` refuses grey patches.
    logits = predictor.engine.logits(pixels)
    called = decisions(logits, manifest.data.positive, manifest.threshold) == manifest.data.positive
    qualities = manifest.quality.qualities(Appearance(*describe(pixels).T))
    return [
        called[is_tumour].mean(),
        1 - called[~is_tumour].mean(),
        (qualities > Quality.BACKGROUND).mean(),
        (qualities == Quality.BACKGROUND).mean(),
        ((qualities == Quality.OK) & (called != is_tumour)).mean(),
    ]


def median_ms(work: Callable[[], object]) -> float:
    """The CPU time of one call."""
    times = []
    for _ in range(200):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def main() -> None:
    """Print a row for each degradation, and what the check costs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("patches", type=Path, help="A folder of 96 px patches, in 0/ (normal) and 1/ (tumour).")
    parser.add_argument("--each", type=int, default=400, help="Patches of each class.")
    options = parser.parse_args()
    normal, tumour = (read_class(options.patches / name, options.each) for name in "01")
    pixels = np.concatenate([normal, tumour])
    is_tumour = np.arange(len(pixels)) >= len(normal)

    with Predictor(options.bundle, device="cpu", threads=1) as predictor:
        print("| Patches | Sensitivity | Specificity | Unjudged | Background | Wrong, yet `OK` |")
        print("|---|---|---|---|---|---|")
        for name, spoil in CASES.items():
            shares = table_row(predictor, spoil(pixels), is_tumour)
            print(f"| {name} | " + " | ".join(f"{share:.1%}" for share in shares) + " |")
        limits = predictor.manifest.quality

    region = np.vstack([np.hstack(row) for row in tumour[:36].reshape(6, 6, 96, 96, 3)])
    tops, lefts = 32 * np.indices((16, 16)).reshape(2, -1)
    region_ms = median_ms(lambda: judge_windows(region, tops, lefts, predictor.manifest.data.shape, limits))
    batch_ms = median_ms(lambda: describe(pixels[:64]))
    print(f"\n{region_ms:.2f} ms for a region's 256 windows, and {1000 * batch_ms / 64:.0f} µs for a patch.")


if __name__ == "__main__":
    main()
