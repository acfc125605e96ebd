import errno

import pytest

from sentinode.errors import InputError
from sentinode.system.outputs import recorded


def write(path, text, overwrite=False, **made_with):
    with recorded(path, made_with, overwrite) as (scratch, _):
        scratch.write_text(text)


def test_the_same_command_may_run_again_and_another_needs_overwrite(tmp_path):
    path = tmp_path / "scores.csv"
    write(path, "first", model="a", inputs=1)
    write(path, "first", model="a", inputs=1)
    with pytest.raises(InputError, match=r"differs in: model\."):
        write(path, "second", model="b", inputs=1)
    assert path.read_text() == "first"
    write(path, "second", overwrite=True, model="b", inputs=1)
    assert path.read_text() == "second"


def test_corrections_are_kept_until_overwrite_which_keeps_the_mode(tmp_path):
    path = tmp_path / "scores.csv"
    write(path, "ours")
    path.write_text("corrected")
    path.chmod(0o600)
    with pytest.raises(InputError, match="has changed since"):
        write(path, "ours")
    assert path.read_text() == "corrected"
    write(path, "ours", overwrite=True)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("ours", 0o600)


@pytest.mark.parametrize("name", ["scores.csv", "scores.csv.json"])
def test_a_file_with_no_record_is_someone_elses(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="no record"):
        write(tmp_path / "scores.csv", "ours")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_another_release_alone_is_no_difference(tmp_path):
    path = tmp_path / "scores.csv"
    write(path, "first", sentinode="0.1.0", against={"model": "a", "sentinode": "0.1.0"})
    write(path, "first", sentinode="0.3.0", against={"model": "a", "sentinode": "0.3.0"})
    with pytest.raises(InputError, match=r"differs in: against\."):
        write(path, "second", sentinode="0.4.0", against={"model": "b", "sentinode": "0.4.0"})


def test_no_room_for_the_record_leaves_the_old_result(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(path := tmp_path / "scores.csv", "first")
    with pytest.raises(OSError, match="No space"), recorded(path, {}, overwrite=True) as (scratch, _):
        scratch.write_text("second")
        monkeypatch.setattr("pathlib.Path.write_text", full)
    assert path.read_text() == "first"
