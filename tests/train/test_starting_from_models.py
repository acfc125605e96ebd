"""A run that starts from another neither destroys it nor forgets what it has seen."""

import shutil

import pytest

from sentinode.errors import InputError, UsageError
from sentinode.formats.run import Run
from sentinode.train import train, train_folds
from tests.made import drawn, write_folders

QUICK = {"backbone": "student", "recipe": "plain", "epochs": 1, "threads": 1}


def test_overwrite_never_deletes_the_model_to_start_from(run, folders, tmp_path):
    mine = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(UsageError, match="start from"):
        train(folders, mine, weights=mine, overwrite=True, **QUICK)
    with pytest.raises(UsageError, match="start from"):
        train_folds(folders, mine, 2, weights=mine, overwrite=True, **QUICK)
    assert Run.read(mine) == Run.read(run)


def test_folds_refuse_bad_settings_before_they_delete_anything(run, tmp_path):
    mine = shutil.copytree(run, tmp_path / "run")
    tiny = write_folders(tmp_path / "tiny", *drawn(40, side=28))
    with pytest.raises(UsageError, match="needs at least"):
        train_folds(tiny, mine, 2, overwrite=True, **QUICK)
    assert Run.read(mine) == Run.read(run)


def test_a_fine_tuned_run_remembers_its_starts_training_patches(run, folders, tmp_path):
    elsewhere = write_folders(tmp_path / "elsewhere", *drawn(30, seed=77))
    train(elsewhere, tmp_path / "tuned", weights=run, **QUICK)
    with pytest.raises(InputError, match="was trained on"):
        train_folds(folders, tmp_path / "folds", 2, weights=tmp_path / "tuned", **QUICK)
