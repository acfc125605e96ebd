"""Which case and node each slide belongs to: from a table or from CAMELYON17's names. It is never guessed."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sentinode.cases.lookup import comparable
from sentinode.errors import InputError
from sentinode.tables import read_table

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
        add_origin(rows, slide, CaseAndNode(case, node), path)
    if not rows:
        raise InputError(f"{path} has no rows. Add one for each slide, with its case and node.")
    return Cases(path, rows)


def camelyon17_case(file_name: str) -> CaseAndNode | None:
    """The case and node in a name such as `patient_004_node_4`."""
    match = _CAMELYON17_NAME.fullmatch(file_name)
    return CaseAndNode(*match.groups()) if match else None


def add_origin(rows: dict[str, CaseAndNode], slide: str, origin: CaseAndNode, table: Path) -> None:
    """Add a slide to `rows`. Raises if the table has already put it elsewhere."""
    earlier = rows.setdefault(slide, origin)
    if earlier != origin:
        raise InputError(
            f"{table} puts {slide!r} in case {earlier.case!r}, node {earlier.node!r}, "
            f"and also in case {origin.case!r}, node {origin.node!r}. Keep one row for each slide."
        )
