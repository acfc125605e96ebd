import gzip
import shutil

import h5py
import numpy as np
import pytest

from sentinode.data import open_data
from sentinode.data.inspection import inspect_data
from sentinode.data.layouts.classes import positive_class
from sentinode.data.layouts.files import ids_of
from sentinode.data.sources.hdf5 import Hdf5File
from sentinode.errors import InputError, UsageError
from sentinode.images import PatchShape
from tests.made import drawn, write_folders, write_kaggle, write_medmnist, write_pcam

PIXELS, LABELS = drawn(6, side=32)


def assert_holds_the_patches(patches):
    found = sorted(zip(map(bytes, patches.pixels()), patches.labels.tolist(), strict=True))
    assert found == sorted(zip(map(bytes, PIXELS), LABELS.tolist(), strict=True))


@pytest.mark.parametrize("storage", [{}, {"chunks": (2, 32, 32, 3)}, {"compression": "gzip"}])
@pytest.mark.parametrize("label_shape", [(6,), (6, 1), (6, 1, 1, 1)])
@pytest.mark.parametrize("packed", [False, True])
def test_pcam_however_it_is_stored(tmp_path, cache, storage, label_shape, packed):
    root = write_pcam(tmp_path / "pcam", "train", PIXELS, LABELS.reshape(label_shape), list("aabbcc"), **storage)
    for path in list(root.glob("*.h5")) if packed else ():
        path.with_suffix(".h5.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    patches = open_data(root).splits["train"]
    assert_holds_the_patches(patches)
    np.testing.assert_array_equal(patches[np.array([4, 1, 2])].pixels(), PIXELS[[4, 1, 2]])
    assert patches.slides.tolist() == list("aabbcc")
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_pcam_files_that_do_not_fit_are_named(tmp_path):
    root = write_pcam(tmp_path, "train", PIXELS, LABELS[:5])
    with pytest.raises(InputError, match=r"train_x\.h5 holds 6 patches, but its label file holds 5"):
        inspect_data(root)
    path = next(write_pcam(tmp_path, "train", PIXELS, LABELS).glob("*_x.h5"))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"train_x\.h5 cannot be read"):
        inspect_data(root)


def test_an_hdf5_file_without_pixels_is_named_once(tmp_path):
    path = tmp_path / "coordinates.h5"
    with h5py.File(path, "w") as file:
        file["coords"] = np.zeros((6, 2), np.int32)
    with pytest.raises(InputError) as raised:
        Hdf5File(path).check(PatchShape(32, 32, grey=False))
    assert str(raised.value).startswith(f"{path} holds no pixels")


def test_kaggle(tmp_path):
    data = open_data(write_kaggle(tmp_path, PIXELS, LABELS, PIXELS[:2]))
    assert_holds_the_patches(data.splits["train"])
    assert (data.layout, data.splits["test"].labels, len(data.splits["test"])) == ("kaggle", None, 2)


@pytest.mark.parametrize("name", ["valid", "val", "Validation"])
def test_class_folders_with_clutter(tmp_path, name):
    for split in ("train", name):
        write_folders(tmp_path / split, PIXELS, LABELS)
    shutil.copytree(tmp_path / "train/0", tmp_path / "train/__MACOSX")
    for clutter in (".DS_Store", "._patch0000.tif", "Thumbs.db", "notes.csv"):
        (tmp_path / "train/0" / clutter).write_text("x")
    data = open_data(tmp_path)
    assert (data.classes, set(data.splits)) == (("0", "1"), {"train", "valid"})
    assert_holds_the_patches(data.splits["train"])


def test_an_image_outside_the_class_folders_is_not_passed_over(tmp_path):
    write_folders(tmp_path, PIXELS, LABELS)
    shutil.copy(tmp_path / "0/patch0000.tif", tmp_path / "stray.tif")
    with pytest.raises(InputError, match=r"1 images in no class folder: stray\.tif"):
        open_data(tmp_path)


def test_medmnist_grey_and_its_positive_class(tmp_path):
    data = open_data(write_medmnist(tmp_path / "breastmnist.npz", grey=True))
    patches = data.splits["valid"]
    assert (patches.source.shape, patches.pixels().shape) == ((16, 16, True), (16, 16, 16, 3))
    assert positive_class(data.classes) == 0


@pytest.mark.parametrize(
    ("classes", "positive"),
    [(("normal", "tumor"), 1), (("benign", "malignant"), 1), (("cancer", "normal"), 0), (("Tumor", "no_tumor"), 0)],
)
def test_the_positive_class_is_known_from_its_name(classes, positive):
    assert positive_class(classes) == positive


@pytest.mark.parametrize("classes", [("a", "b"), ("1", "2"), ("cancer", "tumor")])
def test_or_it_is_asked_for(classes):
    with pytest.raises(UsageError, match="`positive=`"):
        positive_class(classes)
    assert positive_class(classes, classes[0]) == 0


def test_ids_gain_only_what_tells_them_apart():
    paths = ["/d/a/x.tif", "/d/b/x.tif", "/d/a/y.1.PNG", "/d/a/z.png", "/d/a/z.jpg"]
    assert ids_of(paths) == ["a/x", "b/x", "y.1", "a/z.png", "a/z.jpg"]


def test_inspect_counts_leaks_and_writes_nothing(tmp_path, cache):
    root = write_pcam(tmp_path / "pcam", "train", PIXELS[[0, 1, 2, 3, 3]], LABELS[[0, 1, 2, 3, 3]], list("aabbb"))
    found = inspect_data(write_pcam(root, "valid", PIXELS[3:], LABELS[3:], list("bcc")))
    assert (found.splits["train"].by_class, found.splits["train"].repeats) == ((2, 3), 1)
    assert "1 valid patches have the same pixels" in found.leaks[0]
    assert "1 slides are in train and valid: b" in found.leaks[1]
    assert not cache.exists()


def test_the_real_layouts_hold_the_same_patches(real_data):
    folders, pcam = (open_data(real_data / name).splits["test"] for name in ("folders", "pcam"))
    order = np.argsort(folders.ids)
    np.testing.assert_array_equal(folders[order].pixels(), pcam.pixels())
    np.testing.assert_array_equal(folders.labels[order], pcam.labels)


@pytest.mark.parametrize(
    ("splits", "cause"),
    [(("train", "dev"), "beside its splits, in: dev"), (("train_data", "val_data"), "each of those holds")],
)
def test_misnamed_splits_are_neither_dropped_nor_taken_for_classes(tmp_path, splits, cause):
    for split in splits:
        write_folders(tmp_path / split, PIXELS, LABELS, names=("normal", "tumor"))
    with pytest.raises(InputError, match=cause):
        open_data(tmp_path)
