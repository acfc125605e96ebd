"""Whatever fails while a bundle is replaced, the folder holds the old bundle or the new one."""

import errno
import hashlib
import io
import itertools
import os
import shutil
from contextlib import suppress

import pytest

from sentinode.export.writing import copy_bundle, replacing_bundle, sole_bundle_writer
from sentinode.formats.bundle import Bundle, Manifest, bundle_folder

CALLS = {io: ["open"], shutil: ["copyfile"], os: ["fsync", "replace", "link", "mkdir", "unlink", "rmdir"]}


def tiny_bundle(folder, *more_files):
    """Each file holds the folder's name."""
    folder.mkdir()
    names = ["probes.npy", "model-card.md", "model.fp32.onnx", *more_files]
    for name in names:
        (folder / name).write_text(folder.name)
    shipped = Manifest.read(bundle_folder("pcam-small"))
    files = dict.fromkeys(names, hashlib.sha256(folder.name.encode()).hexdigest())
    shipped.model_copy(update={"files": files, "variants": {"fp32": shipped.variants["fp32"]}}).sealed().write(folder)
    return Bundle.open(folder)


def replace(folder, bundle):
    with sole_bundle_writer(folder), replacing_bundle(folder) as draft:
        copy_bundle(bundle, draft)


def fail_at(patch, is_failing):
    """Number the calls that reach the disk. Returns the list of those that were made to fail."""
    numbers, failed = itertools.count(), []

    def failing(call):
        def instead(*arguments, **options):
            if is_failing(next(numbers)):
                failed.append(call)
                raise OSError(errno.ENOSPC, "No space left on device")
            return call(*arguments, **options)

        return instead

    for module, names in CALLS.items():
        for name in names:
            patch.setattr(module, name, failing(getattr(module, name)))
    return failed


@pytest.mark.parametrize("is_failing", [int.__eq__, int.__ge__], ids=["once", "from then on, as after a kill"])
def test_a_failure_at_every_step_leaves_the_old_bundle_or_the_new_one(tmp_path, is_failing, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    old, new = tiny_bundle(tmp_path / "old", "weights.0.safetensors"), tiny_bundle(tmp_path / "new", "seen-patches.npz")
    (old.folder / "notes.txt").write_text("mine")
    survivors = []
    for step in itertools.count():
        folder = shutil.copytree(old.folder, tmp_path / str(step))
        with pytest.MonkeyPatch.context() as patch, suppress(OSError):
            failed = fail_at(patch, lambda number, step=step: is_failing(number, step))
            replace(folder, new)
        survivors.append(Bundle.open(folder).manifest.sha256)

        replace(folder, new)
        assert Bundle.open(folder) == Bundle(folder, new.manifest)
        assert {path.name for path in folder.iterdir()} == {*new.manifest.files, "manifest.json", "notes.txt"}
        if not failed:
            break
    assert set(survivors) == {old.manifest.sha256, new.manifest.sha256}
