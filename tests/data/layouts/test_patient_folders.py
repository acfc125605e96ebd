import pytest

from sentinode.data import open_data
from sentinode.data.inspection import inspect_data
from sentinode.data.splitting.splits import split_data
from sentinode.errors import InputError
from tests.made import Notes, drawn, write_folders


def touch(root, folders):
    for number, folder in enumerate(folders.split()):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / f"{number}.png").touch()
    return root


@pytest.mark.parametrize(
    ("folders", "classes", "labels", "patients"),
    [
        ("8863/0 8863/1 9022/0 9022/1", "0 1", [0, 1, 0, 1], "8863 8863 9022 9022"),
        ("a/0 a/1 b/0 c/1/deeper", "0 1", [0, 1, 0, 1], "a a b c"),
        ("0/normal 1/tumor 2/tumor", "normal tumor", [0, 1, 1], "0 1 2"),
        ("test_001/fat test_001/normal tumor_002/fat tumor_002/tumor", "fat normal tumor", [0, 1, 0, 2], None),
        ("train/a/0 train/b/1 test/c/0", "0 1", [0, 1], "a b"),
    ],
)
def test_patients_with_class_folders_inside(tmp_path, folders, classes, labels, patients):
    data = open_data(touch(tmp_path, folders))
    train = data.splits["train"]
    assert (data.layout, list(data.classes), train.labels.tolist()) == ("patients", classes.split(), labels)
    assert patients is None or train.slides.tolist() == patients.split()


@pytest.mark.parametrize("folders", ["normal/0 tumor/1", "0/a 0/b 1/a 1/c", "images/0 images/1"])
def test_other_nested_folders_give_two_classes_and_no_patients(tmp_path, folders):
    data = open_data(touch(tmp_path, folders))
    assert (data.layout, len(data.classes), data.splits["train"].slides) == ("folders", 2, None)


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("a/0 a/1 b/0 copy/a/0 copy/b/0", "copy lies among folders of patients"),
        ("a/0 a/1 b/0 b", "1 of its images are outside"),
        ("fold1/0 fold1/1 fold2/0 fold2/1", "each of those holds"),
        ("normal/0 normal/1 tumor/0 tumor/1", "each of those holds"),
    ],
)
def test_folders_that_could_be_read_in_two_ways_are_refused(tmp_path, folders, cause):
    with pytest.raises(InputError, match=cause):
        open_data(touch(tmp_path, folders))


def test_a_folder_around_the_patients_is_named_as_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"only the class archive.*name it instead"):
        split_data(touch(tmp_path, "archive/a/0 archive/a/1 archive/b/0"))


def test_inspecting_a_folder_around_the_patients_says_so_too(tmp_path):
    write_folders(tmp_path / "archive/1001", *drawn(4, side=16))
    notes = Notes()
    inspect_data(tmp_path, progress=notes)
    assert "name it instead" in notes


def test_a_split_keeps_each_patient_on_one_side(tmp_path):
    for patient in range(5):
        write_folders(tmp_path / f"100{patient}", *drawn(4, seed=patient, side=16))
    split = split_data(tmp_path, cache=False)
    assert split.record.facts.split_by == "slide" and len(set(split.train.ids)) == 16
    assert not set(split.train.slides) & set(split.valid.slides)
