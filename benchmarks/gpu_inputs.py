"""What the GPU report's benchmarks run on: a trained run, its bundle, and class folders of patches.

python benchmarks/gpu_inputs.py FOLDER --backbone resnet50 --epochs 3 [--data DATA] [--device cuda]

Without --data it draws patches into FOLDER/data. They serve for timing, and say nothing about accuracy.
"""

import argparse
from pathlib import Path

from PIL import Image

from sentinode.cli.terminal import TERMINAL
from sentinode.data.layouts import SYNTHETIC_MARKER
from sentinode.data.splitting.splits import split_data
from sentinode.data.synthetic import draw_data_set
from sentinode.export import export
from sentinode.train import train

PATCH_FILES = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backbone", required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--count", type=int, default=8192, help="patches to train on")
    options = parser.parse_args()
    folder = options.folder
    data = options.data or folder / "data"
    if options.data is None:
        draw_data_set(data, train=options.count, valid=256, test=2)
        # Left in, it would keep FP16 and INT8 out of the bundle.
        (data / SYNTHETIC_MARKER).unlink()

    patches = split_data(data).valid.sample(PATCH_FILES)
    for number, (pixels, label) in enumerate(zip(patches.pixels(), patches.truth, strict=True)):
        path = folder / "patches" / str(label) / f"{number:04}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)

    # From scratch, so that nothing is downloaded.
    settings = {"backbone": options.backbone, "weights": "none", "epochs": options.epochs, "limit": options.count}
    train(data, folder / "run", batch_size=32, device=options.device, progress=TERMINAL, **settings)
    export(folder / "run", folder / "bundle", spacing_um=0.972, device=options.device, progress=TERMINAL)


if __name__ == "__main__":
    main()
