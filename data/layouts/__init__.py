"""Recognising a data set by its layout. A new layout is one function and one entry in `LAYOUTS`."""

import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.arrays import Ints
from sentinode.data.layouts.files import find_images, ids_of, subfolders
from sentinode.data.layouts.folders import SPLIT_HINT, LabelledFolder, labelled_folders
from sentinode.data.layouts.labels import SLIDE_COLUMN, in_class_order, read_groups, read_labels
from sentinode.data.patches import PatchSet
from sentinode.data.sources import ImageFiles, MemoryArray
from sentinode.data.sources.hdf5 import Hdf5File, open_labels
from sentinode.errors import InputError, local_path, some
from sentinode.formats.slide import GROUPS, Extraction
from sentinode.tables import read_table

PCAM_SPACING_UM = 0.972
SAMPLE_SUBMISSION = "sample_submission.csv"
PCAM_SIDE = 96
SYNTHETIC_MARKER = "SYNTHETIC.txt"
MAX_CLASSES = 1000
_SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}
_PCAM_PIXELS = re.compile(r"(?P<stem>camelyonpatch_level_2_split_(?P<split>train|valid|test))_x\.h5(\.gz)?")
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
    path = local_path(path).resolve()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    data = _in_any_layout(path)
    if len(data.classes) > MAX_CLASSES:
        raise InputError(f"{path} has {len(data.classes):,} classes; the limit is {MAX_CLASSES:,}.")
    if groups is None and Extraction.is_in(path):
        groups = path / GROUPS
    return data if groups is None else _with_slides(data, Path(groups))


def _in_any_layout(path: Path) -> DataSet:
    for layout in LAYOUTS:
        data = layout(path)
        if data is not None:
            return data
    raise InputError(
        f"{path} is in no known layout. Give a folder of PCam's HDF5 files, Kaggle's download, "
        "class folders, patients' folders that hold class folders, or a MedMNIST .npz file."
    )


def _with_slides(data: DataSet, table: Path) -> DataSet:
    slide_of = read_groups(table)
    splits = {}
    for name, patches in data.splits.items():
        # An id may have gained its folder, which the table need not have.
        slides = [slide_of.get(id_) or slide_of.get(id_.rpartition("/")[2]) for id_ in patches.ids]
        missing = [id_ for id_, slide in zip(patches.ids, slides, strict=True) if slide is None]
        # Beside other splits, the table may leave out all of the validation or test split.
        is_left_out = len(missing) == len(patches) and name != "train" and len(data.splits) > 1
        if not missing:
            splits[name] = replace(patches, slides=np.array(slides, dtype=object))
        elif is_left_out:
            splits[name] = patches
        else:
            raise InputError(f"{table} has no slide for {len(missing)} {name} patches: {some(missing)}.")
    return replace(data, splits=splits)


def _class_numbers(array: Any, name: str) -> Ints:
    labels = np.asarray(array)
    if labels.ndim == 0 or labels.size != len(labels):
        raise InputError(f"{name} has labels of shape {labels.shape}. Each patch must have exactly one.")
    if labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(MAX_CLASSES)).all():
        raise InputError(f"{name} has labels that are not class numbers from 0 to {MAX_CLASSES - 1}.")
    return labels.reshape(-1).astype(np.int64)


def _numbered_classes(splits: dict[str, PatchSet]) -> tuple[str, ...]:
    """The classes from 0 to the highest label, and at least two."""
    highest = max(int(patches.truth.max(initial=1)) for patches in splits.values())
    return tuple(str(number) for number in range(highest + 1))


def _row_ids(split: str, count: int) -> list[str]:
    return [f"{split}_{row}" for row in range(count)]


def _pcam(folder: Path) -> DataSet | None:
    splits = {}
    # An unpacked file sorts before its .gz, and is the one to use.
    for path in sorted(folder.glob("camelyonpatch_*")):
        match = _PCAM_PIXELS.fullmatch(path.name)
        if match and match["split"] not in splits:
            splits[match["split"]] = _pcam_split(path, match["stem"], match["split"])
    if not splits:
        return None
    return DataSet(folder, "pcam", _numbered_classes(splits), splits, PCAM_SPACING_UM)


def _pcam_split(pixel_file: Path, stem: str, split: str) -> PatchSet:
    label_file = pixel_file.with_name(f"{stem}_y.h5")
    if not label_file.exists():
        label_file = pixel_file.with_name(f"{stem}_y.h5.gz")
    if not label_file.exists():
        raise InputError(f"{pixel_file} has no label file. Put {stem}_y.h5 beside it.")
    labels = _class_numbers(open_labels(label_file), str(label_file))
    meta = pixel_file.with_name(f"{stem}_meta.csv")
    slides = None
    if meta.exists():
        slides = [slide for (slide,) in read_table(meta, SLIDE_COLUMN)]
        if len(slides) != len(labels):
            raise InputError(f"{meta} has {len(slides):,} rows, but {label_file} has {len(labels):,} labels.")
    return PatchSet.of(Hdf5File(pixel_file, len(labels)), _row_ids(split, len(labels)), labels, slides)


def _kaggle(folder: Path) -> DataSet | None:
    table = folder / "train_labels.csv"
    if not table.is_file():
        return None
    paths = find_images(folder / "train")
    ids = ids_of(paths)
    classes, labels = read_labels(table, ids)
    splits = {"train": PatchSet.of(ImageFiles(paths), ids, labels)}
    test_paths = find_images(folder / "test") if (folder / "test").is_dir() else []
    if test_paths:
        splits["test"] = PatchSet.of(ImageFiles(test_paths), ids_of(test_paths))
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
                pixels = arrays[f"{key}_images"]
                labels = _class_numbers(arrays[f"{key}_labels"], str(path))
                if len(pixels) != len(labels):
                    raise InputError(f"{path} has {len(pixels):,} {key} images but {len(labels):,} labels.")
                splits[split] = PatchSet.of(MemoryArray(pixels, str(path)), _row_ids(split, len(labels)), labels)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, KeyError) as error:
        raise InputError(f"{path} cannot be read as MedMNIST arrays ({error}). Download it again.") from None
    if not splits:
        raise InputError(f"{path} holds no train_images and train_labels, as a MedMNIST file does.")
    for name, classes in _MEDMNIST_CLASSES.items():
        if name in path.name.lower():
            return DataSet(path, "medmnist", classes, splits)
    return DataSet(path, "medmnist", _numbered_classes(splits), splits)


def _class_folders(folder: Path) -> DataSet | None:
    if not folder.is_dir():
        return None
    split_folders = _split_folders(folder)
    by_split = labelled_folders(split_folders or {"train": folder})
    all_labelled = list(chain.from_iterable(by_split.values()))
    class_names = _class_names_of(all_labelled)
    if not class_names:
        return None
    if "train" in by_split:
        untrained = sorted(class_names - _class_names_of(by_split["train"]))
        if untrained:
            raise InputError(f"{folder} has classes that train/ lacks: {some(untrained)}. Check their spelling.")
    classes = in_class_order(list(class_names))
    patients = {labelled.patient for labelled in all_labelled} - {None}
    # One folder around the classes says nothing about where its patches came from.
    by_patient = len(patients) > 1
    return DataSet(
        path=folder,
        layout="patients" if by_patient else "folders",
        classes=classes,
        splits={split: _patches_of(folders, classes, by_patient) for split, folders in by_split.items() if folders},
        spacing_um=Extraction.read(folder).spacing_um if Extraction.is_in(folder) else None,
        synthetic=(folder / SYNTHETIC_MARKER).exists(),
        flat=not split_folders,
    )


def _split_folders(folder: Path) -> dict[str, Path]:
    """The subfolders that are named as splits, by split. If there are any, no other may hold images."""
    splits: dict[str, Path] = {}
    others = []
    for subfolder in subfolders(folder):
        split = _SPLIT_NAMES.get(subfolder.name.lower())
        if split is None:
            others.append(subfolder)
        elif split in splits:
            raise InputError(f"{folder} has both {splits[split].name}/ and {subfolder.name}/. Keep one.")
        else:
            splits[split] = subfolder
    if splits:
        with_images = [other.name for other in others if find_images(other)]
        if with_images:
            raise InputError(f"{folder} has images beside its splits, in: {some(with_images)}. {SPLIT_HINT}")
    return splits


def _class_names_of(folders: list[LabelledFolder]) -> set[str]:
    return {folder.class_name for folder in folders if folder.class_name}


def _patches_of(folders: list[LabelledFolder], classes: tuple[str, ...], by_patient: bool) -> PatchSet:
    paths = [path for folder in folders for path in folder.paths]
    if not _class_names_of(folders):
        return PatchSet.of(ImageFiles(paths), ids_of(paths))
    labels: list[int] = []
    patients: list[str] = []
    for folder in folders:
        labels += [classes.index(folder.class_name)] * len(folder.paths)
        patients += [str(folder.patient)] * len(folder.paths)
    return PatchSet.of(ImageFiles(paths), ids_of(paths), np.array(labels, np.int64), patients if by_patient else None)


LAYOUTS: tuple[Callable[[Path], DataSet | None], ...] = (_medmnist, _pcam, _kaggle, _class_folders)
