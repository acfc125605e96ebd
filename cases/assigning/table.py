"""A table of cases: `slide,case,node`, and perhaps `nodes`, `stain` and `repeats`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sentinode.cases.names import CaseKey, case_number, numbers_in
from sentinode.cases.places import MAX_NAME_CHARACTERS, MAX_NODES_ON_A_SLIDE, Place
from sentinode.errors import InputError
from sentinode.slides.results.lookup import Lookup, SlideNames, stem_of, stems_of
from sentinode.tables import Row, read_rows

_COLUMNS = ("slide", "case", "node")
_OPTIONAL_COLUMNS = ("nodes", "stain", "repeats")
# What Excel makes of a long number, such as 2.701E+11.
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d{1,3}", re.IGNORECASE)
_COUNT = re.compile(r"(\d{1,3})([.,]0+)?")


class ListedSlide(NamedTuple):
    """A row, as it was written."""

    slide: str
    case: str
    node: str
    nodes: str
    stain: str
    repeats: str
    #: Why it gives no slide a case.
    fault: str | None = None
    #: For a row with a fault, the cases of the rows above and below.
    neighbours: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """By which the ledger knows the row again."""
        return "\n".join([self.slide, self.case, self.node, self.nodes, self.stain, self.repeats])

    @classmethod
    def with_key(cls, key: str) -> "ListedSlide":
        """The row that the ledger knows by this."""
        slide, case, node, nodes, stain, repeats = key.split("\n")
        return cls(slide, case, node, nodes, stain, repeats)

    @property
    def place(self) -> Place:
        """What a row with no fault says."""
        optional = {"stain": self.stain or None, "repeats": self.repeats or None}
        return Place(case=self.case, node=self.node, nodes=_count_in(self.nodes), **optional)

    def might_be_of(self, cases: Iterable[str]) -> list[str]:
        """The cases to which its slide might belong, given the names of all that are known."""
        if _ROUNDED_NUMBER.fullmatch(self.case):
            rounded = Decimal(self.case.replace(",", "."))
            last_digit = 10 ** int(rounded.as_tuple().exponent)
            return [case for case in cases if case.isdecimal() and abs(Decimal(case) - rounded) < last_digit]
        if self.case:
            return [self.case]
        borne = numbers_in(self.slide)
        return [case for case in cases if case_number(case) in borne] or list(self.neighbours)


@dataclass(frozen=True)
class CaseTable:
    """What a table said when it was read. Its good rows apply even if others are bad."""

    path: Path
    #: By their keys.
    rows: dict[str, ListedSlide] = field(default_factory=dict)
    #: Why none of it applies. Any rows are then only what could be made out, to tell what it might change.
    fault: str | None = None

    @cached_property
    def bad_rows(self) -> list[ListedSlide]:
        """The rows that have a fault."""
        return [row for row in self.rows.values() if row.fault is not None]

    @property
    def faults(self) -> list[str]:
        """All that is wrong with it, in words."""
        return [self.fault] if self.fault else [str(row.fault) for row in self.bad_rows]

    @cached_property
    def cases(self) -> dict[str, str]:
        """The name of each case that it lists, by its id."""
        return {CaseKey(case).id: case for case in {row.case for row in self.rows.values()} if case}

    def rows_with_stems(self, stems: Iterable[str]) -> list[ListedSlide]:
        """The rows whose slides have one of these for their `stem_of`."""
        return [row for stem in sorted(stems) for row in self._by_stem.get(stem, ())]

    def rows_fitting(self, slide: SlideNames) -> list[tuple[ListedSlide, int]]:
        """The rows that could mean a slide, each with the rank of its fit."""
        rows = self.rows_with_stems(stems_of(slide))
        ranks = Lookup(row.slide for row in rows).fits(slide)
        return [(row, ranks[row.slide]) for row in rows if row.slide in ranks]

    @cached_property
    def _by_stem(self) -> dict[str, list[ListedSlide]]:
        by_stem = defaultdict(list)
        for row in self.rows.values():
            by_stem[stem_of(row.slide)].append(row)
        return by_stem


def read_cases(path: str | Path) -> CaseTable:
    """Read a table. Whatever is wrong with it is told in what is returned."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - keeps links' names
    try:
        return CaseTable(path, _listed(list(read_rows(path, _COLUMNS, _OPTIONAL_COLUMNS))))
    except (InputError, OSError) as error:
        return CaseTable(path, _made_out(path), fault=str(error))


def _made_out(path: Path) -> dict[str, ListedSlide]:
    """The rows of a table that is not UTF-8, with a mark for each letter that cannot be read."""
    try:
        return _listed(list(read_rows(path, _COLUMNS, _OPTIONAL_COLUMNS, errors="replace")))
    except (InputError, OSError):
        return {}


def _listed(rows: Sequence[Row]) -> dict[str, ListedSlide]:
    listed = {}
    for number, row in enumerate(rows):
        slide, case, node, nodes, stain, repeats = row.cells
        text = "".join(row.cells)
        if "\n" in text or "\r" in text:
            # It may have swallowed any number of rows.
            raise InputError(f"{row.where}: a cell runs over several lines. Check its quotes.")
        written = ListedSlide(slide, case, node, nodes, stain, repeats)
        fault = row.fault or _fault_of(row.cells, case, nodes)
        if fault is not None:
            neighbours = _first_case(rows, range(number - 1, -1, -1)) + _first_case(rows, range(number + 1, len(rows)))
            written = written._replace(fault=f"{row.where}: {fault}", neighbours=neighbours)
        listed[written.key] = written
    return listed


def _fault_of(cells: Sequence[str], case: str, nodes: str) -> str | None:
    if _ROUNDED_NUMBER.fullmatch(case):
        return f"{case} is a number that a spreadsheet has rounded. Format the column as text, and type it again."
    if nodes and _count_in(nodes) is None:
        return f"{nodes!r} is no count of nodes. Give a whole number from 0 to {MAX_NODES_ON_A_SLIDE}."
    if max(map(len, cells)) > MAX_NAME_CHARACTERS:
        return f"a cell is over the limit of {MAX_NAME_CHARACTERS} characters."
    return None


def _count_in(cell: str) -> int | None:
    match = _COUNT.fullmatch(cell)
    return int(match[1]) if match and int(match[1]) <= MAX_NODES_ON_A_SLIDE else None


def _first_case(rows: Sequence[Row], numbers: range) -> tuple[str, ...]:
    for number in numbers:
        _, case, *_ = rows[number].cells
        if case:
            return (case,)
    return ()
