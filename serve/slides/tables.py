"""`slides.csv` and `stages.csv`: views of the slides' records."""

import csv
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from sentinode.atomic import replacing, sha256_of
from sentinode.formats.slide import STAGES, TABLE, SlideBatch, Summary
from sentinode.progress import Progress
from sentinode.serve.slides.stored import StoredSlide, begun_cases
from sentinode.stages import STAGE_COLUMNS, propose_stages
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
            before = _keep_if_edited(folder / name, batch, progress)
            scratch = stack.enter_context(replacing(folder / name))
            stream_table(scratch, header, cells)
            # The record comes first, and knows both versions, so that a kill does not look like an edit.
            hashes[name] = (*before, sha256_of(scratch))
        batch = SlideBatch(tables=hashes, awaited=batch.awaited)
        batch.write(folder)
    return batch


def _cells(row: Summary) -> list[object]:
    return list((dict(row) | {"warnings": " ".join(row.warnings)}).values())


def _holds(path: Path, rows: Sequence[Summary]) -> bool:
    """Whether a table of release 0.1.0, which kept no hash of it, still has just these rows."""
    if not rows:
        return False
    names = list(Summary.model_fields)
    columns = names[: names.index("model_sha256") + 1]
    cells = [["" if getattr(row, name) is None else str(getattr(row, name)) for name in columns] for row in rows]
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        return list(csv.reader(file)) == [columns, *cells]


def _keep_if_edited(path: Path, batch: SlideBatch, progress: Progress) -> tuple[str, ...]:
    """Copy a table that someone has edited, since it is about to be rebuilt. Returns its hash, if it exists."""
    if not path.is_file():
        return ()
    digest = sha256_of(path)
    if digest not in batch.tables.get(path.name, ()) and not _holds(path, batch.earlier_rows):
        copy = path.with_name(f"{path.stem}.edited-{digest[:8]}.csv")
        shutil.copy2(path, copy)
        progress.note(f"{path} had been edited. It is rebuilt, and the edited one is kept as {copy.name}.")
    return (digest,)
