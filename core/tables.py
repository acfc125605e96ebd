"""The one reader and the one writer of CSV files."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

from sentinode.errors import InputError, local_path
from sentinode.system.atomic import replacing

MAX_TEXT_BYTES = 512 << 20
_HEADER_WITHIN_LINES = 50
# A spreadsheet runs a cell that starts with one of these. The apostrophe is here so that escaping is reversible.
_ESCAPED_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class _Header(NamedTuple):
    delimiter: str
    #: Counted from 0.
    line: int
    #: In lower case.
    names: list[str]


class Row(NamedTuple):
    """A table's row, and what is wrong with it."""

    #: The wanted columns' cells.
    cells: list[str]
    #: As a message names it: the file and the line.
    where: str
    fault: str | None


def read_table(path: Path, *columns: str) -> list[list[str]]:
    """The named columns of every row, as text. A name may list alternatives: `"wsi|slide"`."""
    rows = []
    for row in read_rows(path, columns):
        if row.fault is not None:
            raise InputError(f"{row.where}: {row.fault}")
        rows.append(row.cells)
    return rows


def read_rows(
    path: Path, columns: Sequence[str], optional: Sequence[str] = (), errors: str = "strict"
) -> Iterator[Row]:
    """As `read_table`, but it gives bad rows too. The `optional` columns come last, and may be absent or empty."""
    lines = _lines_of(path, errors)
    header = _find_header(lines, columns)
    if header is None:
        wanted = ",".join(name.split("|")[0] for name in columns)
        raise InputError(f"{path} has no header row with the columns {wanted}. Add one.")
    indices = []
    for name in (*columns, *optional):
        matches = _indices_of(name, header.names)
        if len(matches) > 1:
            raise InputError(f"{path} has {len(matches)} columns named {name!r}. Keep one.")
        indices.append(matches[0] if matches else sys.maxsize)
    names = [header.names[index] for index in indices[: len(columns)]]

    for line, row in _rows(path, lines, header.line + 1, header.delimiter):
        cells = [row[index] if index < len(row) else "" for index in indices]
        needed = cells[: len(columns)]
        repeats_header = [cell.lower() for cell in needed] == names
        if not any(needed) or repeats_header:
            continue
        fault = None
        if not all(needed):
            fault = f"the {names[needed.index('')]!r} cell is empty. Fill it or delete the row."
        elif any(row[len(header.names) :]):
            fault = f"more cells than the header has. Quote any {header.delimiter!r}."
        yield Row([unescape(cell) for cell in cells], f"{path}, line {line}", fault)


def has_columns(path: Path, *columns: str) -> bool:
    """Whether the table has a header row with these columns, named as for `read_table`."""
    return _find_header(_lines_of(path), columns) is not None


def read_headerless_table(path: Path, first_cell: str) -> list[list[str]]:
    """The rows from the first one that starts with a cell that fits the pattern `first_cell`, if any does."""
    lines = _lines_of(path)
    for delimiter, start, cells in _opening_rows(lines):
        if len(cells) > 1 and re.fullmatch(first_cell, cells[0]):
            return [row for _, row in _rows(path, lines, start, delimiter) if any(row)]
    return []


def read_text(path: Path, errors: str = "strict") -> str:
    """A UTF-8 file's text, with its line endings as they are."""
    if not local_path(path).is_file():
        raise InputError(f"{path} does not exist.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file.")
    try:
        return path.read_bytes().decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None


def _lines_of(path: Path, errors: str = "strict") -> list[str]:
    return list(io.StringIO(read_text(path, errors), newline=""))


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row from `lines[start]` on, after the number of its line in the file."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield start + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}. Check its quotes.") from None


def _opening_rows(lines: list[str]) -> Iterator[_Header]:
    """Each of the first lines as each delimiter splits it. Titles may stand above the header."""
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            yield _Header(delimiter, number, [cell.strip().lower() for cell in next(reader, [])])


def _indices_of(column: str, names: list[str]) -> list[int]:
    return [index for index, name in enumerate(names) if name in column.split("|")]


def _find_header(lines: list[str], columns: Sequence[str]) -> _Header | None:
    for row in _opening_rows(lines):
        if all(_indices_of(column, row.names) for column in columns):
            return row
    return None


def unescape(cell: str) -> str:
    """The text of a cell that `stream_table` wrote."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_ESCAPED_STARTS) else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table whole or not at all."""
    with replacing(path) as scratch:
        stream_table(scratch, header, rows)


def stream_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` as they come. Floats keep every digit, and text cannot run as a formula."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        _write_rows(file, chain([header], rows))


def csv_line(row: Iterable[object]) -> bytes:
    """One row, as `stream_table` writes it."""
    text = io.StringIO(newline="")
    _write_rows(text, [row])
    return text.getvalue().encode(errors="backslashreplace")


def _write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    plain = csv.writer(file, lineterminator="\n")
    # With that line ending, Python before 3.13 leaves a lone carriage return unquoted.
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer = plain
        cells = list(row)
        for index, cell in enumerate(cells):
            if isinstance(cell, str):
                if cell.startswith(_ESCAPED_STARTS):
                    cells[index] = f"'{cell}"
                if "\r" in cell:
                    writer = quoted
        writer.writerow(cells)
