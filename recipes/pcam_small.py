"""Rebuild pcam-small from the PCam subset, or all of PCam, and from the Pathology Atlas.

python recipes/pcam_small.py DATA --atlas CLONES --regions TABLE --out DIR

A first student learns the patches, and is then distilled from a wider teacher. Their ensemble is pcam-best. The student
then learns real tissue: once from all the cases, and once without each fold, for its threshold and its figures.
Run again, it continues. docs/accuracy.md describes the data.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from atlas import cut_regions
from PIL import Image
from real_tissue import Teaching, figures_by_case, folds_of, lesion_threshold, scan

from sentinode.cli.terminal import TERMINAL
from sentinode.data import open_data
from sentinode.data.layouts import PCAM_SIDE, PCAM_SPACING_UM
from sentinode.data.regions import edge_windows
from sentinode.data.splitting.splits import split_data
from sentinode.errors import SentinodeError
from sentinode.export import export
from sentinode.formats.bundle import Bundle
from sentinode.formats.data import DataOptions
from sentinode.serve.slides.settings import patch_threshold_behind
from sentinode.train import distill, train
from sentinode.train.runs.recipes import GEOMETRY, SCANNERS

#: Heavy pasting teaches the student early where the centre is.
FIRST_STUDENT = {"backbone": "student", "epochs": 16, "augmentations": (*GEOMETRY, "paste", "artefacts", *SCANNERS)}
#: With no pasting, the teacher is free to use the ring, which makes it rank patches better.
TEACHER = {"backbone": "student_wide", "epochs": 16, "augmentations": (*GEOMETRY, "artefacts", *SCANNERS), "seed": 1}
STUDENT = {"epochs": 16, "lr": 2e-3, "seed": 2}
WINDOWS_PER_CLASS_AND_REGION = 40
OPTIONS = DataOptions(spacing_um=PCAM_SPACING_UM)

MORE_REGIONS = Path(__file__).with_name("more-regions.csv")

NOTES = """## {name}

It scores H&E lymph-node patches for breast-cancer metastasis: class `1` means tumour in the centre 32 px.

It learned from {source} (Veeling et al., CC0, from the CAMELYON16 slides and their pathologists' labels), which come \
from two Dutch hospitals. It has seen no other stain and no frozen section. It was taught that drawn glass, ink and \
folds and heavy blur are not tumour, so a low score clears a patch only where its quality is `ok`.

{tissue}

`recipes/pcam_small.py`, in Sentinode's repository, rebuilds it."""

NO_TISSUE = "It has seen no contiguous benign tissue, and takes germinal centres, histiocytes and scar for tumour."

TISSUE = """It then learned from {regions} regions of {cases} cases in the Pathology Atlas (Serdar Balc\u0131 and \
colleagues, MIT), a third laboratory: lymph nodes, germinal centres, histiocytes, scar and inflamed fat, and \
carcinomas of several organs. Benign epithelium was taught as tumour. The regions are model-labelled, no pathologist \
has checked them, and none of their nodes is known to be axillary.

### On real tissue

Each case was scanned in FP32 by a model that was made in the same way without that case's fold, one of three. These \
cases also set the lesion threshold, {threshold}, and one fold chose the recipe, so other cases may do worse.

{table}"""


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


def learn_patches(data: Path, source: str, out: Path, **machine: Any) -> Bundle:
    """Write `out/pcam-best`, and return the student. Only the validation split has a say in any choice."""
    first = out / "runs/first"
    teacher = out / "runs/teacher"
    student = out / "runs/student"
    common = {"recipe": "whole-slide", "optimizer": "muon", "progress": TERMINAL, **machine}
    train(data, first, options=OPTIONS, **FIRST_STUDENT, **common)
    train(data, teacher, options=OPTIONS, **TEACHER, **common)
    distill(teacher, student, data=data, weights=first, **STUDENT, **common)
    notes = NOTES.format(name="pcam-best", source=source, tissue=NO_TISSUE)
    export([student, teacher], out / "pcam-best", data=data, views=8, precisions=(), notes=notes, **machine)
    return export(student, out / "bundles/patches-only", data=data, progress=TERMINAL, **machine)


def learn_tissue(base: Bundle, data: Path, source: str, clones: Path, table: Path, out: Path, **machine: Any) -> None:
    """Write `out/pcam-small`. Only the regions of `table` are reported on."""
    listed = cut_regions(clones, table, out / "regions/listed")
    regions = listed + cut_regions(clones, MORE_REGIONS, out / "regions/more")
    teaching = Teaching.of(base, split_data(data, OPTIONS), regions, out / "scans/base", **machine)
    final = teaching.without((), out / "bundles/all-cases")
    held_out = {}
    for number, cases in enumerate(folds_of(regions), 1):
        bundle = teaching.without(cases, out / f"bundles/without-fold-{number}")
        in_fold = [region for region in listed if region.case in cases]
        held_out |= scan(bundle, in_fold, out / f"scans/fold-{number}", **machine)

    threshold = lesion_threshold(held_out)
    tissue = TISSUE.format(
        regions=len(regions),
        cases=len({region.case for region in regions}),
        threshold=threshold,
        table=figures_by_case(held_out, threshold),
    )
    notes = NOTES.format(name="pcam-small", source=source, tissue=tissue)
    bundle = export(final.folder, out / "pcam-small", data=data, notes=notes, progress=TERMINAL, **machine)
    changes = {"lesion_threshold": patch_threshold_behind(threshold)}
    bundle.manifest.model_copy(update=changes).sealed().write(bundle.folder)


def rebuild(data: Path, clones: Path, table: Path, base: Path | None, out: Path, **machine: Any) -> None:
    """Both stages or, given the `base` that the first one makes, the second."""
    source = "PatchCamelyon"
    if (data / "tissue/regions").is_dir():
        data = pooled_subset(data, out / "data")
        source = "about a tenth of PatchCamelyon, mostly as JPEG copies, and from 32 regions with tumour masks"
    bundle = learn_patches(data, source, out, **machine) if base is None else Bundle.open(base)
    learn_tissue(bundle, data, source, clones, table, out, **machine)
    TERMINAL.say(f"{out} holds pcam-small.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the subset's folder, or PCam in any layout")
    parser.add_argument("--atlas", type=Path, required=True, help="a folder with a clone of each case's repository")
    parser.add_argument("--regions", type=Path, required=True, help="a table of regions, like more-regions.csv")
    parser.add_argument("--base", type=Path, help="a bundle that has learned the patches, to skip that stage")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    machine = {"device": arguments.device, "threads": arguments.threads}
    try:
        rebuild(arguments.data, arguments.atlas, arguments.regions, arguments.base, arguments.out, **machine)
    except SentinodeError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
