"""A site's diagnoses: `slide,label`, CAMELYON16's reference.csv, or CAMELYON17's stage labels."""

import re
from dataclasses import dataclass
from pathlib import Path

from sentinode.cases.lookup import comparable
from sentinode.cases.stages import STAGE_ORDER
from sentinode.data.layouts.classes import class_sign
from sentinode.data.layouts.labels import class_number
from sentinode.errors import InputError, some
from sentinode.tables import has_columns, read_headerless_table, read_table

#: A slide's diagnosis is one of `stages.NODE_CLASSES`, or this where the size is not given.
TUMOUR = "tumour"
NORMAL = "none"

#: The columns of names and of labels. The first pair that a table has is read.
_LAYOUTS = (
    ("slide", "label"),
    ("slide", "diagnosis"),
    ("image", "class"),  # CAMELYON16
    ("image", "type"),
    ("patient", "stage"),  # CAMELYON17
    ("case", "stage"),
)
_CAMELYON16_NAME = r"(test|normal|tumor)_\d+(\.tif)?"
_SIZES = {
    "isolated_cells": re.compile(r"itcs?|isolated[ _](tumou?r[ _])?cells"),
    "micrometastasis": re.compile(r"micro([ -]?metasta(sis|ses))?"),
    "macrometastasis": re.compile(r"macro([ -]?metasta(sis|ses))?"),
}
_STAGES = {stage.lower(): stage for stage in STAGE_ORDER}


@dataclass(frozen=True)
class Labels:
    """What a table of diagnoses says, by the names that it uses."""

    path: Path
    #: Each slide's diagnosis.
    slides: dict[str, str]
    #: Each case's stage.
    stages: dict[str, str]


def read_slide_labels(path: str | Path) -> Labels:
    """Read a table of diagnoses. A row whose label is a pN stage names a case, and any other a slide."""
    path = Path(path)
    slides: dict[str, str] = {}
    stages: dict[str, str] = {}
    unknown = []
    for name, label in _rows(path):
        stage = _STAGES.get(comparable(label).replace(" ", ""))
        diagnosis = _diagnosis(label)
        if stage:
            # CAMELYON17 names a patient by the archive of their slides.
            add_label(stages, name.removesuffix(".zip"), stage, path)
        elif diagnosis:
            add_label(slides, name, diagnosis, path)
        else:
            unknown.append(f"{label!r} for {name}")
    if unknown:
        raise InputError(
            f"{path} has labels that are no diagnosis: {some(unknown)}. "
            "Use normal, tumour, itc, micro or macro for a slide, and a stage such as pN1mi for a case."
        )
    if not slides and not stages:
        raise InputError(f"{path} has no rows. Add one for each slide, with its label.")
    return Labels(path, slides, stages)


def add_label(labels: dict[str, str], name: str, label: str, table: Path) -> None:
    """Add a label, unless `table` has given that name another."""
    earlier = labels.setdefault(name, label)
    if earlier != label:
        raise InputError(f"{table} gives {name!r} two labels: {earlier} and {label}. Keep one row.")


def _rows(path: Path) -> list[list[str]]:
    for columns in _LAYOUTS:
        if has_columns(path, *columns):
            return read_table(path, *columns)
    rows = read_headerless_table(path, _CAMELYON16_NAME)
    if not rows:
        raise InputError(f"{path} has no header row with the columns slide,label. Add one.")
    return [_camelyon16_row(*row) for row in rows]


def _camelyon16_row(name: str, label: str = "", _histology: str = "", size: str = "", *_: str) -> list[str]:
    """The challenge's first reference.csv has no header, and rows such as `test_001,Tumor,IDC,Macro`."""
    has_size = _diagnosis(label) == TUMOUR and _diagnosis(size) in _SIZES
    return [name, size if has_size else label]


def _diagnosis(label: str) -> str | None:
    word = class_number(label) or comparable(label)
    for size, pattern in _SIZES.items():
        if pattern.fullmatch(word):
            return size
    if word == NORMAL:
        return NORMAL
    sign = class_sign(word)
    if not sign:
        return None
    return TUMOUR if sign > 0 else NORMAL
