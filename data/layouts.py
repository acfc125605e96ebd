"""Recognising a data set by its layout. A new layout is one function and one entry in `LAYOUTS`."""

import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.arrays import Ints
from sentinode.data.files import find_images, ids_of, subfolders
from sentinode.data.folders import SPLIT_HINT, LabelledFolder, labelled_folders
from sentinode.data.hdf5 import Hdf5File, open_labels
from sentinode.data.labels import SLIDE_COLUMN, in_class_order, read_groups, read_labels
from sentinode.data.patches import PatchSet
from sentinode.data.sources import ImageFiles, MemoryArray
from sentinode.errors import InputError, some
from sentinode.formats.slide import GROUPS, Extraction
from sentinode.tables import read_table

PCAM_SPACING_UM = 0.972
SAMPLE_SUBMISSION = "sample_submission.csv"
PCAM_SIDE = 96
SYNTHETIC_MARKER = "SYNTHETIC.txt"
MAX_CLASSES = 1000
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PCAM_PIXELS = re.compile(r"(camelyonpatch_level_2_split_(train|valid|test))_x\.h5(\.gz)?")
# In BreastMNIST the disease is class 0, so its numbers alone would make the healthy class positive.
_MEDMNIST_CLASSES = {"breastmnist": ("malignant", "benign"), "pneumoniamnist": ("normal", "pneumonia")}


@dataclass(frozen=True)
class DataSet:
    """The splits that a data set comes with. A flat set has only `train`."""

    path: Path
    layout: str
    classes: tuple[str, ...]
    splits: dict[str, PatchSet]
    spacing_um: float | None = None
    synthetic: bool = False
    #: Whether the patches came with no split names at all.
    flat: bool = False


def open_data(path: str | Path, groups: str | Path | None = None) -> DataSet:
    """Open the data set at `path`. `groups` names an `id,wsi` table of slide ids."""
    path = Path(path).resolve()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    data = next(filter(None, (layout(path) for layout in LAYOUTS)), None)
    if data is None:
        raise InputError(
            f"{path} is in no known layout. Give a folder of PCam's HDF5 files, Kaggle's download, "
            "class folders, patients' folders that hold class folders, or a MedMNIST .npz file."
        )
    if len(data.classes) > MAX_CLASSES:
        raise InputError(f"{path} has {len(data.classes):,} classes; the limit is {MAX_CLASSES:,}.")
    if groups is None and Extraction.is_in(path):
        groups = path / GROUPS
    return data if groups is None else _with_slides(data, Path(groups))


def _with_slides(data: DataSet, table: Path) -> DataSet:
    slides = read_groups(table)
    splits = {}
    for name, patches in data.splits.items():
        found = [slides.get(id_) or slides.get(id_.rpartition("/")[2]) for id_ in patches.ids]
        missing = [id_ for id_, slide in zip(patches.ids, found, strict=True) if slide is None]
        if missing and (name == "train" or len(missing) < len(patches) or len(data.splits) == 1):
            raise InputError(f"{table} has no slide for {len(missing)} {name} patches: {some(missing)}.")
        splits[name] = patches if missing else replace(patches, slides=np.array(found, dtype=object))
    return replace(data, splits=splits)


def _class_numbers(array: Any, name: str) -> Ints:
    labels = np.asarray(array)
    if labels.ndim == 0 or labels.size != len(labels):
        raise InputError(f"{name} has labels of shape {labels.shape}. Each patch must have exactly one.")
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(MAX_CLASSES)).all():
        raise InputError(f"{name} has labels that are not class numbers from 0 to {MAX_CLASSES - 1}.")
    return labels.reshape(-1).astype(np.int64)


def _numbered_classes(splits: dict[str, PatchSet]) -> tuple[str, ...]:
    return tuple(map(str, range(max(int(patches.truth.max(initial=1)) for patches in splits.values()) + 1)))


def _row_ids(split: str, count: int) -> list[str]:
    return [f"{split}_{row}" for row in range(count)]


def _pcam(folder: Path) -> DataSet | None:
    splits = {}
    # An unpacked file sorts before its .gz, and is the one to use.
    for path in sorted(folder.glob("camelyonpatch_*")):
        if not (match := _PCAM_PIXELS.fullmatch(path.name)) or match[2] in splits:
            continue
        stem, split = match[1], match[2]
        candidates = [folder / f"{stem}_y.h5", folder / f"{stem}_y.h5.gz"]
        if (label_file := next(filter(Path.exists, candidates), None)) is None:
            raise InputError(f"{path} has no label file. Put {stem}_y.h5 beside it.")
        labels = _class_numbers(open_labels(label_file), str(label_file))
        meta = folder / f"{stem}_meta.csv"
        slides = [row[0] for row in read_table(meta, SLIDE_COLUMN)] if meta.exists() else None
        if slides is not None and len(slides) != len(labels):
            raise InputError(f"{meta} has {len(slides):,} rows, but {label_file} has {len(labels):,} labels.")
        splits[split] = PatchSet.of(Hdf5File(path, len(labels)), _row_ids(split, len(labels)), labels, slides)
    return DataSet(folder, "pcam", _numbered_classes(splits), splits, PCAM_SPACING_UM) if splits else None


def _kaggle(folder: Path) -> DataSet | None:
    table = folder / "train_labels.csv"
    if not table.is_file():
        return None
    paths = find_images(folder / "train")
    ids = ids_of(paths)
    classes, labels = read_labels(table, ids)
    splits = {"train": PatchSet.of(ImageFiles(paths), ids, labels)}
    if (folder / "test").is_dir() and (paths := find_images(folder / "test")):
        splits["test"] = PatchSet.of(ImageFiles(paths), ids_of(paths))
    # A site's own patches may be labelled the same way, at a spacing that only the site knows.
    spacing_um = PCAM_SPACING_UM if (folder / SAMPLE_SUBMISSION).is_file() else None
    return DataSet(folder, "kaggle", classes, splits, spacing_um, flat="test" not in splits)


def _medmnist(path: Path) -> DataSet | None:
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    splits = {}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            for key, split in _SPLIT_NAMES.items():
                if f"{key}_images" not in arrays:
                    continue
                pixels, labels = arrays[f"{key}_images"], _class_numbers(arrays[f"{key}_labels"], str(path))
                if len(pixels) != len(labels):
                    raise InputError(f"{path} has {len(pixels):,} {key} images but {len(labels):,} labels.")
                splits[split] = PatchSet.of(MemoryArray(pixels, str(path)), _row_ids(split, len(labels)), labels)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, KeyError) as error:
        raise InputError(f"{path} cannot be read as MedMNIST arrays ({error}). Download it again.") from None
    if not splits:
        raise InputError(f"{path} holds no train_images and train_labels, as a MedMNIST file does.")
    named = (classes for name, classes in _MEDMNIST_CLASSES.items() if name in path.name.lower())
    return DataSet(path, "medmnist", next(named, _numbered_classes(splits)), splits)


def _class_folders(folder: Path) -> DataSet | None:
    if not folder.is_dir():
        return None
    roots: dict[str, Path] = {}
    for below in subfolders(folder):
        if (split := _SPLIT_NAMES.get(below.name.lower())) and roots.setdefault(split, below) != below:
            raise InputError(f"{folder} has both {roots[split].name}/ and {below.name}/. Keep one.")
    if roots and (
        others := [below.name for below in subfolders(folder) if below not in roots.values() and find_images(below)]
    ):
        raise InputError(f"{folder} has images beside its splits, in: {some(others)}. {SPLIT_HINT}")
    found = labelled_folders(roots or {"train": folder})
    names = {split: {each.class_name for each in labelled} - {""} for split, labelled in found.items()}
    every_name = set().union(*names.values())
    if not every_name:
        return None
    classes = in_class_order(list(every_name))
    if unseen := every_name - names.get("train", every_name):
        raise InputError(f"{folder} has classes that train/ lacks: {some(sorted(unseen))}. Check their spelling.")
    # One folder around the classes says nothing about where its patches came from.
    by_patient = len({each.patient for labelled in found.values() for each in labelled} - {None}) > 1
    splits = {split: _patches_of(labelled, classes, by_patient) for split, labelled in found.items() if labelled}
    spacing_um = Extraction.read(folder).spacing_um if Extraction.is_in(folder) else None
    layout = "patients" if by_patient else "folders"
    return DataSet(folder, layout, classes, splits, spacing_um, (folder / SYNTHETIC_MARKER).exists(), flat=not roots)


def _patches_of(labelled: list[LabelledFolder], classes: tuple[str, ...], by_patient: bool) -> PatchSet:
    paths = [path for each in labelled for path in each.paths]
    if not labelled[0].class_name:
        return PatchSet.of(ImageFiles(paths), ids_of(paths))
    labels = np.repeat([classes.index(each.class_name) for each in labelled], [len(each.paths) for each in labelled])
    patients = [str(each.patient) for each in labelled for _ in each.paths] if by_patient else None
    return PatchSet.of(ImageFiles(paths), ids_of(paths), labels, patients)


LAYOUTS: tuple[Callable[[Path], DataSet | None], ...] = (_medmnist, _pcam, _kaggle, _class_folders)
