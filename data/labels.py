"""Tables that say something about each patch: its label, or its slide."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sentinode.arrays import Ints
from sentinode.data.files import without_suffix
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
    conflicts = {name for name, value in rows if values.setdefault(without_suffix(name), value) != value}
    if conflicts:
        raise InputError(f"{path} gives {len(conflicts)} ids more than one {what}: {some(sorted(conflicts))}.")
    return values


def read_labels(path: Path, ids: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
    """The class names in an `id,label` table, and the class of each of `ids`, which it must match exactly."""
    rows = read_table(path, "id", "label")
    spelled = {label: class_number(label) for label in {label for _, label in rows}}
    names = {label: number or label for label, number in spelled.items()}
    strays = sorted(label for label, number in spelled.items() if not number)
    if strays and (len(strays) < len(spelled) or re.fullmatch(r"[-\d.,]+", strays[0])):
        raise InputError(f"{path} has labels that are not class numbers: {some(strays)}. Correct those rows.")
    if len({name.lower() for name in names.values()}) < len(set(names.values())):
        raise InputError(f"{path} spells a label in several ways: {some(strays)}. Use one spelling.")
    labels = _by_id(path, [(name, names[label]) for name, label in rows], "label")
    problems = [
        f"{len(odd)} {what} ({some(sorted(odd))})"
        for what, odd in (
            ("labels have no image", labels.keys() - set(ids)),
            ("images have no label", set(ids) - labels.keys()),
        )
        if odd
    ]
    if problems:
        raise InputError(f"{path} does not match its images: {'; '.join(problems)}.")
    classes = in_class_order(list(labels.values()))
    index = {name: number for number, name in enumerate(classes)}
    return classes, np.array([index[labels[name]] for name in ids], np.int64)


def in_class_order(names: Sequence[str]) -> tuple[str, ...]:
    """The distinct names, numbers by value. A lone 0 or 1 is one class of the usual two."""
    distinct = set(names) | ({"0", "1"} if set(names) <= {"0", "1"} else set())
    return tuple(sorted(distinct, key=lambda name: name.zfill(20) if name.isdigit() else name))


def read_groups(path: Path) -> dict[str, str]:
    """The slide of each id in an `id,wsi` table."""
    return _by_id(path, read_table(path, "id", SLIDE_COLUMN), "slide")
