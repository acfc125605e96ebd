import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sentinode.data import PatchSet, sources
from sentinode.data.splitting.labelled import labelled_split
from sentinode.data.splitting.splits import hold_out, split_again, split_data
from sentinode.data.survey import Survey
from sentinode.errors import InputError
from sentinode.formats.data import DataOptions
from tests.made import Notes, drawn, write_folders, write_medmnist, write_pcam

PIXELS, LABELS = drawn(40, side=16)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(seed=st.integers(0, 999), slides=st.sampled_from([None, 12, 60]), fraction=st.sampled_from([0.1, 0.2, 0.3]))
def test_a_made_split_is_stratified_and_has_no_leak(seed, slides, fraction):
    rng = np.random.default_rng(seed)
    digests = rng.integers(0, 20000, 1000)
    labels = (digests % 4 == 0).astype(int)
    named = slides and rng.integers(0, slides, 1000).astype(str).tolist()
    train, valid = hold_out(Survey(PatchSet.of(None, ["x"] * 1000, labels, named), digests), fraction)
    assert not set(train.digests) & set(valid.digests)
    assert slides is None or not set(train.patches.slides) & set(valid.patches.slides)
    for label in (0, 1):
        assert (valid.patches.labels == label).sum() / (labels == label).sum() == pytest.approx(fraction, abs=0.05)


def test_official_splits_are_used_as_they_are_with_their_leaks_reported(tmp_path):
    write_pcam(write_pcam(tmp_path, "train", PIXELS[:30], LABELS[:30]), "valid", PIXELS[28:], LABELS[28:])
    notes = Notes()
    split = split_data(tmp_path, progress=notes)
    np.testing.assert_array_equal(split.valid.pixels(), PIXELS[28:])
    assert "2 valid patches have the same pixels" in notes
    assert "flatter" not in notes


def test_without_slide_ids_it_says_that_validation_flatters(tmp_path):
    root = write_folders(tmp_path / "flat", PIXELS, LABELS)
    notes = Notes()
    split_data(root, progress=notes)
    assert "flatter" in notes
    groups = tmp_path / "g.csv"
    groups.write_text("ID;WSI\n" + "".join(f"patch{n:04}.tif;s{n // 4}\n" for n in range(40)))
    notes = Notes()
    split = split_data(root, groups=groups, progress=notes)
    assert (notes.lines, len(set(split.valid.slides)), len(split.valid)) == ([], 2, 8)


def test_the_split_follows_the_content_and_any_other_is_refused(tmp_path):
    facts = split_data(write_folders(tmp_path / "a", PIXELS, LABELS)).record.facts
    moved = write_folders(tmp_path / "b", PIXELS[::-1], LABELS[::-1], prefix="renamed")
    assert len(split_again(facts, moved, None, cache=False).valid) == 8
    next(moved.glob("0/*")).unlink()
    with pytest.raises(InputError, match="does not give the split"):
        split_again(facts, moved, None, cache=False)


def test_the_cache_decodes_once_and_notices_a_changed_file(tmp_path, cache, monkeypatch):
    for split, part in (("train", slice(30)), ("valid", slice(30, None))):
        write_folders(tmp_path / "d" / split, PIXELS[part], LABELS[part])
    in_use = split_data(tmp_path / "d").train
    first = in_use.pixels()
    with monkeypatch.context() as patched:
        patched.setattr(sources, "read_patch_file", None)
        np.testing.assert_array_equal(split_data(tmp_path / "d").train.pixels(), first)
    path = tmp_path / "d/train/0/patch0000.tif"
    before = path.stat()
    Image.fromarray(255 - PIXELS[0]).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(split_data(tmp_path / "d").train[:1].pixels()[0], 255 - PIXELS[0])
    assert len(list(cache.rglob("*.rgb"))) == 2
    np.testing.assert_array_equal(in_use.pixels(), first)


def test_an_unreadable_training_file_is_left_out_and_listed_every_time(tmp_path):
    root = write_folders(tmp_path, PIXELS, LABELS)
    (root / "0/patch0000.tif").write_bytes(b"")
    for split in (split_data(root), split_data(root)):
        assert split.refused == ((str(root / "0/patch0000.tif"), "is empty."),)
        assert len(split.train.pixels()) + len(split.valid.pixels()) == 39


def test_pooling_and_splitting_again(tmp_path):
    path = write_medmnist(tmp_path / "m.npz", counts=(100, 50, 50))
    split = split_data(path, DataOptions(resplit=(70, 9, 21)))
    parts = [set(map(bytes, patches.pixels())) for patches in (split.train, split.valid, split.test)]
    assert ([len(part) for part in parts], len(set.union(*parts))) == ([140, 18, 42], 200)
    assert set(map(bytes, labelled_split(split.record.facts, path, "test").pixels())) == parts[2]


def test_training_patches_never_pass_for_test_patches(tmp_path):
    root = write_folders(tmp_path / "a", PIXELS, LABELS)
    facts = split_data(root).record.facts
    with pytest.raises(InputError, match="no labelled test patches"):
        labelled_split(facts, root, "test")
    site = write_folders(tmp_path / "site", *drawn(4, seed=5, side=16), names=("normal", "cancer"))
    patches = labelled_split(facts, site, "test")
    assert dict(zip(patches.ids, patches.labels.tolist(), strict=True)) == {f"patch000{n}": n % 2 for n in range(4)}
