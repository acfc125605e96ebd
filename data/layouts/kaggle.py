"""Kaggle's test patches: as its download lists them, and as PCam's official files hold them."""

from collections import Counter
from pathlib import Path

import numpy as np

from sentinode.data.layouts import SAMPLE_SUBMISSION, open_data
from sentinode.data.layouts.files import find_images, ids_of, without_suffix
from sentinode.data.patches import PatchSet
from sentinode.data.sources import ImageFiles
from sentinode.data.survey import survey
from sentinode.errors import InputError, some
from sentinode.images import PatchShape
from sentinode.progress import Progress
from sentinode.tables import read_table

SUBMISSION_COLUMNS = ("id", "label")


def submission_patches(folder: Path) -> PatchSet:
    """The test patches that the sample submission lists, in its order."""
    table = folder / SAMPLE_SUBMISSION
    ids = [without_suffix(row[0]) for row in read_table(table, "id")]
    if not ids:
        raise InputError(f"{table} lists no id. Download it again.")
    repeated = [name for name, count in Counter(ids).items() if count > 1]
    if repeated:
        raise InputError(f"{table} lists {len(repeated)} ids more than once: {some(repeated)}.")
    paths = find_images(folder.resolve() / "test")
    by_id = dict(zip(ids_of(paths), paths, strict=True))
    missing = [name for name in ids if name not in by_id]
    if missing:
        raise InputError(f"{len(missing)} ids of {table} have no image of their own in test/: {some(missing)}.")
    return PatchSet.of(ImageFiles([by_id[name] for name in ids]), ids)


def official_test_patches(pcam: Path, shape: PatchShape, progress: Progress) -> PatchSet:
    """PCam's valid and test splits without duplicates, which is how Kaggle made its test set."""
    data = open_data(pcam)
    if data.layout != "pcam" or not {"valid", "test"} <= data.splits.keys():
        raise InputError(
            f"{pcam} does not hold PCam's official valid and test files. `sentinode data fetch pcam` gets them."
        )
    parts = [survey(data.splits[name], shape, cache=True, progress=progress) for name in ("valid", "test")]
    _, firsts = np.unique(np.concatenate([part.digests for part in parts]), return_index=True)
    return PatchSet.joined([part.patches for part in parts])[np.sort(firsts)]
