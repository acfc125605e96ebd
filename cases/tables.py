"""`slides.csv` and `stages.csv`: views of the slides' records."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from sentinode.cases.stages import STAGE_COLUMNS, propose_stages
from sentinode.formats.slide import COLUMNS, STAGES, TABLE, SlideBatch
from sentinode.progress import Progress
from sentinode.slides.results.stored import StoredSlide, begun_cases
from sentinode.system.atomic import replacing, sha256_of
from sentinode.tables import stream_table


def write_tables(folder: Path, batch: SlideBatch, slides: Sequence[StoredSlide], progress: Progress) -> SlideBatch:
    """Rebuild both tables, and return the folder's record as it was written."""
    rows = [slide.result.summary for slide in slides]
    stages = propose_stages([*rows, *begun_cases(batch.awaited, rows)])
    tables: dict[str, tuple[Sequence[str], Sequence[Sequence[object]]]] = {
        TABLE: (COLUMNS, [list(row.cells().values()) for row in rows]),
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


def _keep_if_edited(path: Path, batch: SlideBatch, progress: Progress) -> tuple[str, ...]:
    """Copy a table that someone has edited, since it is about to be rebuilt. Returns its hash, if it exists."""
    if not path.is_file():
        return ()
    digest = sha256_of(path)
    if digest not in batch.tables.get(path.name, ()):
        copy = path.with_name(f"{path.stem}.edited-{digest[:8]}.csv")
        shutil.copy2(path, copy)
        progress.note(f"{path} had been edited. It is rebuilt, and the edited one is kept as {copy.name}.")
    return (digest,)
