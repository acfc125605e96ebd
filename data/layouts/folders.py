"""Labels from the names of folders: a folder for each class, or one for each patient with the classes inside."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from sentinode.data.layouts.classes import class_sign, looks_like_classes
from sentinode.data.layouts.files import find_images, subfolders
from sentinode.errors import InputError, some

SPLIT_HINT = "Splits are named train, valid and test."
# Names of splits, folds and magnifications. `test_001` does not match: it is one of CAMELYON's slides.
_NO_PATIENT = re.compile(r"train|valid|^val(?![a-z])|hold.?out|fold(?!er)|test\D*$|^\d+x$", re.IGNORECASE)


class LabelledFolder(NamedTuple):
    """The image files of one class, and of one patient where patients have folders."""

    #: Empty for test patches without labels.
    class_name: str
    patient: str | None
    paths: list[str]


class _Folder(NamedTuple):
    """A folder directly in a split's."""

    path: Path
    images: list[str]
    #: The same images by the folder inside this one that holds them. Those in none are under ''.
    inner: dict[str, list[str]]


def labelled_folders(roots: dict[str, Path]) -> dict[str, list[LabelledFolder]]:
    """The folders of each split. Whether they stand for classes or patients is decided for all splits at once."""
    by_split = {split: _folders_in(root) for split, root in roots.items()}
    classes = _classes_of_patients(list(chain.from_iterable(by_split.values())))
    labelled = {}
    for split, folders in by_split.items():
        root = roots[split]
        loose = find_images(root, nested=False)
        if loose and split == "test" and not folders:
            labelled[split] = [LabelledFolder("", None, loose)]
        elif loose:
            names = some(path.rpartition(os.sep)[2] for path in loose)
            raise InputError(f"{root} has {len(loose)} images in no class folder: {names}. Move each into one.")
        elif classes:
            labelled[split] = []
            for folder in folders:
                labelled[split] += _of_patient(folder, classes)
        else:
            _check_classes_are_on_top(root, folders)
            labelled[split] = [LabelledFolder(folder.path.name, None, folder.images) for folder in folders]
    return labelled


def _folders_in(root: Path) -> list[_Folder]:
    folders = []
    for path in subfolders(root):
        images = find_images(path)
        inner: dict[str, list[str]] = {}
        for image in images:
            name, separator, _ = image.removeprefix(f"{path}{os.sep}").partition(os.sep)
            inner.setdefault(name if separator else "", []).append(image)
        if images:
            folders.append(_Folder(path, images, inner))
    return folders


def _classes_of_patients(folders: Sequence[_Folder]) -> set[str]:
    """The classes inside the folders, if those stand for patients. A patient may lack any of the classes."""
    outer = {folder.path.name for folder in folders}
    named_as_classes = outer <= {"0", "1"} or any(class_sign(name) and not name.isdigit() for name in outer)
    if named_as_classes or any(_NO_PATIENT.search(name) for name in outer):
        return set()
    folders_holding = Counter(name for folder in folders for name in folder.inner if name)
    classes = {name for name, holders in folders_holding.items() if holders > 1 or class_sign(name)}
    # Folders numbered beyond 0 and 1 could be the patients, or parts of a class.
    if any(name.isdigit() and not class_sign(name) for name in classes):
        return set()
    return classes if looks_like_classes(classes) else set()


def _of_patient(folder: _Folder, classes: set[str]) -> list[LabelledFolder]:
    strays = [image for name, images in folder.inner.items() if name not in classes for image in images]
    if strays:
        raise InputError(
            f"{folder.path} lies among folders of patients, but {len(strays):,} of its images are outside the class "
            f"folders {some(sorted(classes))}, such as {strays[0]}. Move them into those, or out of the data."
        )
    return [LabelledFolder(name, folder.path.name, images) for name, images in folder.inner.items()]


def _check_classes_are_on_top(root: Path, folders: Sequence[_Folder]) -> None:
    if len(folders) < 2:
        return
    shared = set.intersection(*(set(folder.inner) for folder in folders)) - {""}
    if looks_like_classes(shared):
        raise InputError(
            f"{root} would have the classes {some(folder.path.name for folder in folders)}, but each of those holds "
            f"{some(sorted(shared))}. Put the class folders at the top, or in splits. {SPLIT_HINT}"
        )
