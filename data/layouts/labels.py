"""Tables that say something about each patch: its label, or its slide."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sentinode.arrays import Ints
from sentinode.data.layouts.files import without_suffix
from sentinode.errors import InputError, some
from sentinode.tables import read_table

SLIDE_COLUMN = "wsi|slide|slide_id"


def class_number(label: str) -> str | None:
    """The plain spelling of a label such as `1.0`, `1,0` or `1.000e+00`."""
    try:
        number = float(label.replace(",", "."))
    except ValueError:
        return None
    return str(int(number)) if number.is_integer() and number >= 0 else None


def _by_id(path: Path, rows: Sequence[Sequence[str]], what: str) -> dict[str, str]:
    values: dict[str, str] = {}
    conflicts = set()
    for name, value in rows:
        first_value = values.setdefault(without_suffix(name), value)
        if value != first_value:
            conflicts.add(name)
    if conflicts:
        raise InputError(f"{path} gives {len(conflicts)} ids more than one {what}: {some(sorted(conflicts))}.")
    return values


def read_labels(path: Path, ids: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
    """The class names in an `id,label` table, and the class of each of `ids`, which it must match exactly."""
    rows = read_table(path, "id", "label")
    class_names = _class_names(path, {label for _, label in rows})
    class_of_id = _by_id(path, [(name, class_names[label]) for name, label in rows], "label")
    _check_same_ids(path, labelled=set(class_of_id), images=set(ids))
    classes = in_class_order(list(class_of_id.values()))
    index = {name: number for number, name in enumerate(classes)}
    return classes, np.array([index[class_of_id[name]] for name in ids], np.int64)


def _class_names(path: Path, labels: set[str]) -> dict[str, str]:
    """The class that each label stands for. They must be all class numbers, or all words."""
    names = {label: class_number(label) or label for label in labels}
    words = sorted(label for label in labels if class_number(label) is None)
    is_mixed = 0 < len(words) < len(labels)
    # Such as -1 or 0.7.
    has_other_numbers = bool(words) and re.fullmatch(r"[-\d.,]+", words[0])
    if is_mixed or has_other_numbers:
        raise InputError(f"{path} has labels that are not class numbers: {some(words)}. Correct those rows.")
    if len({word.lower() for word in words}) < len(words):
        raise InputError(f"{path} spells a label in several ways: {some(words)}. Use one spelling.")
    return names


def _check_same_ids(path: Path, labelled: set[str], images: set[str]) -> None:
    problems = []
    without_image = sorted(labelled - images)
    if without_image:
        problems.append(f"{len(without_image)} labels have no image ({some(without_image)})")
    without_label = sorted(images - labelled)
    if without_label:
        problems.append(f"{len(without_label)} images have no label ({some(without_label)})")
    if problems:
        raise InputError(f"{path} does not match its images: {'; '.join(problems)}.")


def in_class_order(names: Sequence[str]) -> tuple[str, ...]:
    """The distinct names, numbers by value. A lone 0 or 1 is one class of the usual two."""
    distinct = set(names)
    if distinct <= {"0", "1"}:
        return ("0", "1")
    return tuple(sorted(distinct, key=lambda name: name.zfill(20) if name.isdigit() else name))


def read_groups(path: Path) -> dict[str, str]:
    """The slide of each id in an `id,wsi` table."""
    return _by_id(path, read_table(path, "id", SLIDE_COLUMN), "slide")
