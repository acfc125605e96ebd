"""Rebuild pcam-small, and the most accurate bundle, from the PCam subset or from all of PCam.

python recipes/pcam_small.py DATA --out DIR [--threads N] [--device D]

Run again, it continues. docs/accuracy.md describes the subset and each stage.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sentinode.cli.terminal import TERMINAL
from sentinode.data import open_data
from sentinode.data.layouts import PCAM_SIDE, PCAM_SPACING_UM
from sentinode.data.regions import edge_windows
from sentinode.errors import SentinodeError
from sentinode.export import export
from sentinode.formats.data import DataOptions
from sentinode.train import distill, train
from sentinode.train.runs.recipes import GEOMETRY, SCANNERS

#: Heavy pasting teaches the student early where the centre is.
FIRST_STUDENT = {"backbone": "student", "epochs": 16, "augmentations": (*GEOMETRY, "paste", "artefacts", *SCANNERS)}
#: With no pasting, the teacher is free to use the ring, which makes it rank patches better.
TEACHER = {"backbone": "student_wide", "epochs": 16, "augmentations": (*GEOMETRY, "artefacts", *SCANNERS), "seed": 1}
STUDENT = {"epochs": 16, "lr": 2e-3, "seed": 2}
WINDOWS_PER_CLASS_AND_REGION = 40

NOTES = """## {name}

It scores H&E lymph-node patches for breast-cancer metastasis: class `1` means tumour in the centre 32 px.

It learned from {source} (Veeling et al., CC0, from the CAMELYON16 slides and their pathologists' labels). \
Those slides come from two Dutch hospitals. It has seen no other cancer, stain or frozen section, and its accuracy on \
whole slides is unmeasured. It was taught that drawn glass, ink and folds and heavy blur are not tumour, so a low \
score clears a patch only where its quality is `ok`.

`python recipes/pcam_small.py DATA --out DIR`, in Sentinode's repository, rebuilds it."""


def pooled_subset(subset: Path, folder: Path) -> Path:
    """The subset as one data set in `folder`: all that comes from the training slides joins the training split."""
    if folder.exists():
        return folder
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.copytree(subset / "folders", partial, dirs_exist_ok=True)
    for name in ("lossless", "more"):
        shutil.copytree(subset / name, partial / "train", dirs_exist_ok=True)
    kaggle = open_data(subset / "kaggle").splits["train"]
    for row, label in enumerate(kaggle.truth):
        shutil.copy(kaggle.name_of(row), partial / "train" / str(label))
    for mask in sorted(subset.glob("tissue/regions/*_mask.png")):
        write_windows(mask, partial / "train")
    return partial.rename(folder)


def write_windows(mask: Path, class_folders: Path) -> None:
    """Windows along the tumour's edge in the region that `mask` belongs to."""
    name = mask.name.removesuffix("_mask.png")
    region = np.asarray(Image.open(mask.with_name(f"{name}.jpg")).convert("RGB"))
    tumour = np.asarray(Image.open(mask).convert("L")) > 127
    windows, labels = edge_windows(region, tumour, PCAM_SIDE, WINDOWS_PER_CLASS_AND_REGION)
    for number, (window, label) in enumerate(zip(windows, labels, strict=True)):
        Image.fromarray(window).save(class_folders / str(label) / f"region_{name}_{number}.png")


def rebuild(data: Path, out: Path, **machine: Any) -> None:
    """Write `out/pcam-small` and `out/pcam-best`. Only the validation split has a say in any choice."""
    source = "PatchCamelyon"
    if (data / "tissue/regions").is_dir():
        data = pooled_subset(data, out / "data")
        source = "about a tenth of PatchCamelyon, mostly as JPEG copies, and from 32 regions with tumour masks"
    first = out / "runs/first"
    teacher = out / "runs/teacher"
    student = out / "runs/student"
    common = {"recipe": "whole-slide", "optimizer": "muon", **machine}
    options = DataOptions(spacing_um=PCAM_SPACING_UM)
    train(data, first, options=options, **FIRST_STUDENT, **common)
    train(data, teacher, options=options, **TEACHER, **common)
    distill(teacher, student, data=data, weights=first, **STUDENT, **common)
    notes = NOTES.format(name="pcam-small", source=source)
    export(student, out / "pcam-small", data=data, notes=notes, **machine)
    notes = NOTES.format(name="pcam-best", source=source)
    export([student, teacher], out / "pcam-best", data=data, views=8, precisions=(), notes=notes, **machine)
    TERMINAL.say(f"{out} holds the bundles pcam-small and pcam-best.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the subset's folder, or PCam in any layout")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    try:
        rebuild(arguments.data, arguments.out, device=arguments.device, threads=arguments.threads, progress=TERMINAL)
    except SentinodeError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
