"""Putting a new result in a slide's folder, so that a kill leaves the old result or the new one, whole.

The files are made in a hidden folder. Writing the record is what commits them, and only then are they moved in.
"""

import shutil
from pathlib import Path

from sentinode.formats.slide import SlideResult
from sentinode.slides.results.stored import StoredSlide, waiting_folder
from sentinode.system.atomic import sha256_of


def new_draft(folder: Path) -> Path:
    """An empty hidden folder to make a result's files in."""
    draft = waiting_folder(folder, "draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    return draft


def commit(draft: Path, result: SlideResult, before: StoredSlide) -> StoredSlide:
    """Make `result`, with the files in `draft`, the slide's record. Other files that it lists stay as they are."""
    folder = before.folder
    hashes = {path.name: sha256_of(path) for path in sorted(draft.iterdir())}
    for name in hashes:
        if (folder / name).exists():
            shutil.copymode(folder / name, draft / name)
    result = result.model_copy(update={"files": result.files | hashes})
    draft.replace(waiting_folder(folder, result.result_id))
    result.write(folder)
    stored = StoredSlide(folder, result)
    finish_commit(stored)
    # A report of the old result must not stand beside the new one.
    for name in before.result.files.keys() - result.files.keys():
        (folder / name).unlink(missing_ok=True)
    return stored


def finish_commit(stored: StoredSlide) -> None:
    """Move in the files that the record commits, and delete those of results that were never committed."""
    committed = waiting_folder(stored.folder, stored.result.result_id)
    for waiting in stored.folder.glob(waiting_folder(stored.folder, "*").name):
        if waiting == committed:
            for path in list(waiting.iterdir()):
                path.replace(stored.folder / path.name)
        shutil.rmtree(waiting)


def keep_a_copy(stored: StoredSlide) -> None:
    """Copy a result into `replaced-<id>/`, before that of a different file takes its place."""
    copy = stored.folder / f"replaced-{stored.result.result_id}"
    copy.mkdir(exist_ok=True)
    for name in (*stored.result.files, SlideResult.FILE):
        if (stored.folder / name).is_file():
            shutil.copy2(stored.folder / name, copy / name)
