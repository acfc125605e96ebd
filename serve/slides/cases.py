"""Which case and node each slide belongs to: from a table or from CAMELYON17's names, and never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sentinode.errors import InputError, some
from sentinode.progress import SILENT, Progress
from sentinode.serve.slides.lookup import NamedSlide, comparable, look_up_slides
from sentinode.tables import read_table
from sentinode.wording import count

_CAMELYON17_NAME = re.compile(r"(patient_\d{3})_node_(\d)")


class CaseAndNode(NamedTuple):
    """Where a slide was cut from."""

    case: str
    node: str


@dataclass(frozen=True)
class Cases:
    """A table of `slide,case,node`."""

    path: Path
    #: By the slide's name as the table has it.
    rows: dict[str, CaseAndNode]


def read_cases(path: str | Path) -> Cases:
    """Read a CSV of `slide,case,node`. Names of cases and nodes that differ only in capitals or spaces are one name."""
    path = Path(path)
    case_spellings: dict[str, str] = {}
    node_spellings: dict[tuple[str, str], str] = {}
    rows: dict[str, CaseAndNode] = {}
    for slide, written_case, written_node in read_table(path, "slide", "case", "node"):
        case = case_spellings.setdefault(comparable(written_case), written_case)
        node = node_spellings.setdefault((case, comparable(written_node)), written_node)
        _add(rows, slide, CaseAndNode(case, node), path)
    if not rows:
        raise InputError(f"{path} has no rows. Add one for each slide, with its case and node.")
    return Cases(path, rows)


def camelyon17_case(file_name: str) -> CaseAndNode | None:
    """The case and node in a name such as `patient_004_node_4`."""
    match = _CAMELYON17_NAME.fullmatch(file_name)
    return CaseAndNode(*match.groups()) if match else None


def assign_cases(
    slides: Sequence[NamedSlide], cases: Cases | None, progress: Progress = SILENT
) -> dict[str, CaseAndNode]:
    """The case and node of each slide that has them, by its name in the results. The table comes first."""
    assigned = {}
    for slide in slides:
        if origin := camelyon17_case(slide.file_name):
            assigned[slide.name] = origin
    if cases is None:
        return assigned

    names = look_up_slides(cases.rows, slides, cases.path)
    from_table: dict[str, CaseAndNode] = {}
    for written, name in names.items():
        _add(from_table, name, cases.rows[written], cases.path)
    assigned.update(from_table)

    unmatched = [written for written in cases.rows if written not in names]
    if unmatched:
        progress.note(f"{cases.path} names {count(len(unmatched), 'slide')} that cannot be found: {some(unmatched)}.")
    without_case = [slide.name for slide in slides if slide.name not in assigned]
    if without_case:
        progress.note(
            f"{cases.path} has no row for {count(len(without_case), 'slide')}: {some(without_case)}. "
            "A slide with no case counts towards no stage."
        )
    return assigned


def _add(rows: dict[str, CaseAndNode], slide: str, origin: CaseAndNode, table: Path) -> None:
    earlier = rows.setdefault(slide, origin)
    if earlier != origin:
        raise InputError(
            f"{table} puts {slide!r} in case {earlier.case!r}, node {earlier.node!r}, "
            f"and also in case {origin.case!r}, node {origin.node!r}. Keep one row for each slide."
        )
