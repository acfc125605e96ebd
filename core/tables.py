"""The one reader and the one writer of CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

from sentinode.atomic import replacing
from sentinode.errors import InputError

MAX_TEXT_BYTES = 512 << 20
_HEADER_WITHIN_LINES = 50
# A spreadsheet runs a cell that starts with one of these. The apostrophe is here so that escaping is reversible.
_ESCAPED_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def read_table(path: Path, *columns: str) -> list[list[str]]:
    """The named columns of every row, as text. A name may list alternatives: `"wsi|slide"`."""
    lines = list(io.StringIO(read_text(path), newline=""))
    delimiter, start, places = _find_header(path, lines, columns)
    rows = []
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    header = _cells(lines[start], delimiter)
    try:
        for row in reader:
            cells = [row[place].strip() if place < len(row) else "" for place in places]
            if not any(cells) or [cell.lower() for cell in cells] == [header[place] for place in places]:
                continue
            line = start + 1 + reader.line_num
            if not all(cells):
                empty = header[places[cells.index("")]]
                raise InputError(f"{path}, line {line}: the {empty!r} cell is empty. Fill it or delete the row.")
            if any(cell.strip() for cell in row[len(header) :]):
                raise InputError(f"{path}, line {line}: more cells than the header has. Quote any {delimiter!r}.")
            rows.append([_unescape(cell) for cell in cells])
    except csv.Error as error:
        raise InputError(f"{path}, line {start + 1 + reader.line_num}: {error}. Check its quotes.") from None
    return rows


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with its line endings as they are."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB for a text file.")
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8').") from None


def _cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().lower() for cell in row]


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[str, int, list[int]]:
    """The delimiter, the header's line, and where each column is."""
    for start, line in enumerate(islice(lines, _HEADER_WITHIN_LINES)):
        for delimiter in ",;\t|":
            cells = _cells(line, delimiter)
            found = [[i for i, cell in enumerate(cells) if cell in name.split("|")] for name in columns]
            if not all(found):
                continue
            for name, places in zip(columns, found, strict=True):
                if len(places) > 1:
                    raise InputError(f"{path} has {len(places)} columns named {name!r}. Keep one.")
            return delimiter, start, [places[0] for places in found]
    wanted = ",".join(name.split("|")[0] for name in columns)
    raise InputError(f"{path} has no header row with the columns {wanted}. Add one.")


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_ESCAPED_STARTS) else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table whole or not at all."""
    with replacing(path) as scratch:
        stream_table(scratch, header, rows)


def stream_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` as they come. Floats keep every digit, and text cannot run as a formula."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        plain = csv.writer(file, lineterminator="\n")
        # With that line ending, Python before 3.13 leaves a lone carriage return unquoted.
        quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for row in chain([header], rows):
            writer, cells = plain, list(row)
            for place, cell in enumerate(cells):
                if isinstance(cell, str):
                    if cell.startswith(_ESCAPED_STARTS):
                        cells[place] = f"'{cell}"
                    if "\r" in cell:
                        writer = quoted
            writer.writerow(cells)
