"""A site's diagnoses, of slides or of whole cases: reading their table, and matching it to scanned slides."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sentinode.data.layouts.classes import class_sign
from sentinode.data.layouts.labels import class_number
from sentinode.errors import InputError, Refusal, some
from sentinode.slides.results.lookup import SlideNames, comparable, identity, look_up_slides
from sentinode.slides.results.stored import StoredSlide
from sentinode.tables import has_columns, read_headerless_table, read_rows

#: A slide's diagnosis is a size class, or one of these.
TUMOUR = "tumour"
NORMAL = "none"
#: A case's is a stage, or `TUMOUR` where no stage is given.
NEGATIVE_STAGE = "pN0"
_NOT_ASSESSED = "pNX"

#: The columns of names and of labels. The first pair that a table has is read.
_CAMELYON16_LAYOUTS = (("image", "class"), ("image", "type"))
_CASE_LAYOUTS = tuple((name, label) for name in ("patient", "case") for label in ("stage", "label", "diagnosis"))
_LAYOUTS = (("slide", "label"), ("slide", "diagnosis"), *_CAMELYON16_LAYOUTS, *_CASE_LAYOUTS)
_CAMELYON16_NAME = r"(test|normal|tumor)_\d+(\.tif)?"

_DIAGNOSES = {
    "isolated_cells": re.compile(r"itcs?|isolated[ _](tumou?r[ _])?cells"),
    "micrometastasis": re.compile(r"micro([ -]?metasta(sis|ses))?"),
    "macrometastasis": re.compile(r"macro([ -]?metasta(sis|ses))?"),
    TUMOUR: re.compile(r"mixed"),
    NORMAL: re.compile(r"none"),
}
#: The AJCC's categories, by the stage that each belongs to. Under the microscope, `mol+` shows no tumour.
_STAGES = {
    NEGATIVE_STAGE: re.compile(r"n0(\(i-\)|\(mol[+-]\))*"),
    "pN0(i+)": re.compile(r"n0\(i\+\)(\(mol[+-]\))?"),
    "pN1mi": re.compile(r"n1(mic?|\(mic?\))"),
    "pN1": re.compile(r"n1[abc]?"),
    "pN2": re.compile(r"n2[ab]?"),
    "pN3": re.compile(r"n3[abc]?"),
    _NOT_ASSESSED: re.compile(r"nx"),
}
# These say when and how the nodes were taken, and nothing of what was in them.
_CIRCUMSTANCES = re.compile(r"^[yr]*p?|\((sn|f)\)")
_DASHES = re.compile(r"[\u2010-\u2015\u2212]")


@dataclass(frozen=True)
class DiagnosisTable:
    """What a table says, by the names that it uses."""

    path: Path
    slides: dict[str, str]
    cases: dict[str, str]
    #: From a `case` column beside the slides' names.
    case_of: dict[str, str]
    #: CAMELYON16's table has all the challenge's slides, of which a folder holds only some.
    is_camelyon16: bool


@dataclass(frozen=True)
class Diagnoses:
    """What a table says of some scanned slides, by the names in their results."""

    #: Each slide of a negative case is normal. A positive case does not say which of its slides have tumour.
    slides: dict[str, str]
    cases: dict[str, str]
    #: Each slide's case, where the results or the table give one.
    case_of: dict[str, str]
    #: The labels that name no slide or case, by their names in the table.
    unmatched: dict[str, str]
    #: Each row that could not be used, and why.
    refused: tuple[Refusal, ...]


def shows_tumour(label: str) -> bool:
    """Whether a slide's or a case's diagnosis is of tumour of any size."""
    return label not in (NORMAL, NEGATIVE_STAGE, _NOT_ASSESSED)


def read_diagnoses(path: str | Path) -> DiagnosisTable:
    """Read a table of diagnoses. A row whose label is a pN category names a case."""
    path = Path(path)
    layout = next((columns for columns in _LAYOUTS if has_columns(path, *columns)), None)
    table = DiagnosisTable(path, {}, {}, {}, is_camelyon16=layout is None or layout in _CAMELYON16_LAYOUTS)
    unknown: dict[str, str] = {}
    for name, label, case in _rows(path, layout) if layout else _headerless_rows(path):
        stage = _stage(label)
        diagnosis = _diagnosis(label)
        if stage:
            # CAMELYON17 names a patient by the archive of their slides.
            _add(table.cases, name.removesuffix(".zip"), stage, path)
        elif diagnosis is None:
            unknown.setdefault(label, name)
        elif layout in _CASE_LAYOUTS and layout[1] != "stage":
            _add(table.cases, name, NEGATIVE_STAGE if diagnosis == NORMAL else TUMOUR, path)
        else:
            _add(table.slides, name, diagnosis, path)
            if case and case != name:
                table.case_of[name] = case
    if unknown:
        listed = some((f"{label!r} for {name}" for label, name in unknown.items()), shown=50)
        raise InputError(
            f"{path} has labels that are no diagnosis: {listed}. "
            "Use normal, tumour, itc, micro or macro for a slide, and a category such as pN1a(sn) for a case."
        )
    if not table.slides and not table.cases:
        raise InputError(f"{path} has no rows. Add one for each slide, with its label.")
    return table


def match_diagnoses(table: DiagnosisTable, slides: Sequence[StoredSlide], case_of: Mapping[str, str]) -> Diagnoses:
    """Match the table to `slides`. `case_of` has the case of each slide that has one, by the slide's name."""
    names = look_up_slides(table.slides, [SlideNames.of(slide.result) for slide in slides], table.path)
    case_of = dict(case_of)
    spellings = {identity(case): case for case in case_of.values()}
    by_slide: dict[str, str] = {}
    for written, name in names.items():
        _add(by_slide, name, table.slides[written], table.path)
        if written in table.case_of and name not in case_of:
            case = table.case_of[written]
            case_of[name] = spellings.setdefault(identity(case), case)

    unmatched = {written: label for written, label in table.slides.items() if written not in names}
    unused = {} if table.is_camelyon16 else dict.fromkeys(unmatched, "is none of the slides")
    by_case: dict[str, str] = {}
    for written, label in table.cases.items():
        if identity(written) not in spellings:
            unmatched[written] = label
            unused[written] = "is none of the cases"
        elif label == _NOT_ASSESSED:
            unused[written] = f"is {label}, which is no diagnosis"
        else:
            _add(by_case, spellings[identity(written)], label, table.path)
    if not by_slide and not by_case:
        raise InputError(
            f"{table.path} names none of the slides or cases. It has {some([*table.slides, *table.cases])}, "
            f"and the results have {some([*spellings.values(), *(slide.name for slide in slides)])}."
        )

    for name, case in case_of.items():
        if by_case.get(case) == NEGATIVE_STAGE and by_slide.setdefault(name, NORMAL) != NORMAL:
            raise InputError(f"{table.path} gives {name} tumour, and says that its case {case} has none. Correct one.")
    refused = [Refusal(written, f"in {table.path.name} {cause}.") for written, cause in unused.items()]
    return Diagnoses(by_slide, by_case, case_of, unmatched, tuple(refused))


def _add(labels: dict[str, str], name: str, label: str, table: Path) -> None:
    earlier = labels.setdefault(name, label)
    if earlier != label:
        raise InputError(f"{table} gives {name!r} two labels: {earlier} and {label}. Keep one row.")


def _rows(path: Path, layout: tuple[str, str]) -> list[list[str]]:
    """Each row's name, label and case."""
    rows = []
    for row in read_rows(path, layout, optional=["case"]):
        if row.fault:
            raise InputError(f"{row.where}: {row.fault}")
        rows.append(row.cells)
    return rows


def _headerless_rows(path: Path) -> list[list[str]]:
    rows = read_headerless_table(path, _CAMELYON16_NAME)
    if not rows:
        raise InputError(f"{path} has no header row with the columns slide,label or case,stage. Add one.")
    return [_camelyon16_row(*row) for row in rows]


def _camelyon16_row(name: str, label: str = "", _histology: str = "", size: str = "", *_: str) -> list[str]:
    """The challenge's first reference.csv has no header, and rows such as `test_001,Tumor,IDC,Macro`."""
    has_size = _diagnosis(label) == TUMOUR and _diagnosis(size) not in (None, NORMAL)
    return [name, size if has_size else label, ""]


def _stage(label: str) -> str | None:
    category = _CIRCUMSTANCES.sub("", _DASHES.sub("-", identity(label)))
    return next((stage for stage, pattern in _STAGES.items() if pattern.fullmatch(category)), None)


def _diagnosis(label: str) -> str | None:
    word = class_number(label) or comparable(label)
    for diagnosis, pattern in _DIAGNOSES.items():
        if pattern.fullmatch(word):
            return diagnosis
    return {1: TUMOUR, -1: NORMAL}.get(class_sign(word))
