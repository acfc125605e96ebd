"""`slides.csv` and `stages.csv`: views of the slides' records."""

import csv
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from sentinode.cases.stages import STAGE_COLUMNS, propose_stages
from sentinode.formats.slide import STAGES, TABLE, SlideBatch, Summary
from sentinode.progress import Progress
from sentinode.setting_names import as_flags
from sentinode.slides.results.stored import StoredSlide, begun_cases
from sentinode.system.atomic import replacing, sha256_of
from sentinode.tables import stream_table


def write_tables(folder: Path, batch: SlideBatch, slides: Sequence[StoredSlide], progress: Progress) -> SlideBatch:
    """Rebuild both tables, and return the folder's record as it was written."""
    rows = [slide.result.summary for slide in slides]
    stages = propose_stages([*rows, *begun_cases(batch.awaited, rows)])
    tables: dict[str, tuple[Sequence[str], Sequence[Sequence[object]]]] = {
        TABLE: (tuple(Summary.model_fields), [_cells(row) for row in rows]),
        STAGES: (STAGE_COLUMNS, [stage.cells() for stage in stages]),
    }
    hashes = {}
    with ExitStack() as stack:
        for name, (header, cells) in tables.items():
            earlier_hash = _keep_if_edited(folder / name, batch, progress)
            scratch = stack.enter_context(replacing(folder / name))
            stream_table(scratch, header, cells)
            # The record comes first, and knows both versions, so that a kill does not look like an edit.
            hashes[name] = (*earlier_hash, sha256_of(scratch))
        batch = SlideBatch(tables=hashes, awaited=batch.awaited)
        batch.write(folder)
    return batch


def _cells(row: Summary) -> list[object]:
    """The table is the command's output, so its messages name flags."""
    cells = vars(row).copy()
    cells["reason"] = None if row.reason is None else as_flags(row.reason)
    cells["warnings"] = as_flags(" ".join(row.warnings))
    return list(cells.values())


def _is_unedited_version_1(path: Path, rows: Sequence[Summary]) -> bool:
    """Whether a table of release 0.1.0, which kept no hash of it, still has just these rows."""
    if not rows:
        return False
    names = list(Summary.model_fields)
    # Later columns were added after this one.
    columns = names[: names.index("model_sha256") + 1]
    expected = [columns]
    for row in rows:
        values = [getattr(row, name) for name in columns]
        expected.append(["" if value is None else str(value) for value in values])
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        return list(csv.reader(file)) == expected


def _keep_if_edited(path: Path, batch: SlideBatch, progress: Progress) -> tuple[str, ...]:
    """Copy a table that someone has edited, since it is about to be rebuilt. Returns its hash, if it exists."""
    if not path.is_file():
        return ()
    digest = sha256_of(path)
    if digest not in batch.tables.get(path.name, ()) and not _is_unedited_version_1(path, batch.earlier_rows):
        copy = path.with_name(f"{path.stem}.edited-{digest[:8]}.csv")
        shutil.copy2(path, copy)
        progress.note(f"{path} had been edited. It is rebuilt, and the edited one is kept as {copy.name}.")
    return (digest,)
