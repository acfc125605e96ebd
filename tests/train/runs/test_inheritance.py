"""A run that starts or learns from another model neither destroys it nor forgets what it has seen."""

import shutil

import numpy as np
import pytest

from sentinode.data import PatchSet
from sentinode.data.survey import survey
from sentinode.errors import InputError, UsageError
from sentinode.eval import evaluate
from sentinode.export import export
from sentinode.formats.run import Run
from sentinode.formats.seen import INHERITED_PATCHES, SPLIT_PATCHES, SeenPatches
from sentinode.formats.slide import Extraction
from sentinode.progress import SILENT
from sentinode.serve import Predictor
from sentinode.train import distill, plan_sweep, run_sweep, train, train_folds
from sentinode.train.networks.checkpoints import read_checkpoints
from sentinode.train.runs.members import shared_split
from sentinode.train.sweeps import running as sweeps
from tests.made import Notes, drawn, write_folders, write_pcam

QUICK = {"backbone": "student", "recipe": "plain", "epochs": 1, "threads": 1}
# The first of the patches that the fixtures `run` and `bundle` were trained on, and chosen on.
LEARNED, LEARNED_LABELS = drawn(8, seed=0)
CHOSEN_ON, _ = drawn(8, seed=1)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Other patches, but for one of the 12 validation patches, which `run` was trained on."""
    root = write_pcam(tmp_path_factory.mktemp("elsewhere"), "train", *drawn(12, seed=77))
    pixels, labels = drawn(12, seed=78)
    pixels[0] = LEARNED[0]
    return write_pcam(root, "valid", pixels, labels)


@pytest.fixture(scope="module")
def student(bundle, elsewhere, tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    distill(bundle, folder, data=elsewhere, **QUICK)
    return folder


def digests_of(pixels):
    return survey(PatchSet.from_array(pixels)).digests


def assert_inherits_from_the_fixtures(run_folder):
    inherited = SeenPatches.inherited_by(run_folder)
    assert inherited.train.holds(digests_of(LEARNED)).all()
    assert inherited.valid.holds(digests_of(CHOSEN_ON)).all()
    assert not inherited.train.holds(digests_of(CHOSEN_ON)).any()


def test_overwrite_never_deletes_the_model_to_start_from(run, folders, tmp_path):
    mine = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(UsageError, match="start from"):
        train(folders, mine, weights=mine, overwrite=True, **QUICK)
    with pytest.raises(UsageError, match="start from"):
        train_folds(folders, mine, 2, weights=mine, overwrite=True, **QUICK)
    with pytest.raises(UsageError, match="learn from"):
        distill(mine, mine, overwrite=True, **QUICK)
    assert Run.read(mine) == Run.read(run)


def test_folds_refuse_bad_settings_before_they_delete_anything(run, tmp_path):
    mine = shutil.copytree(run, tmp_path / "run")
    tiny = write_folders(tmp_path / "tiny", *drawn(40, side=28))
    with pytest.raises(UsageError, match="needs at least"):
        train_folds(tiny, mine, 2, overwrite=True, **QUICK)
    assert Run.read(mine) == Run.read(run)


def test_a_fine_tuned_run_remembers_its_starts_training_patches(run, folders, elsewhere, tmp_path):
    train(elsewhere, tmp_path / "tuned", weights=run, **QUICK)
    with pytest.raises(InputError, match="was trained on"):
        train_folds(folders, tmp_path / "folds", 2, weights=tmp_path / "tuned", **QUICK)


def test_a_student_inherits_from_all_its_teachers_and_from_theirs(student, elsewhere, tmp_path):
    assert_inherits_from_the_fixtures(student)
    train(elsewhere, tmp_path / "unrelated", **QUICK)
    assert not (tmp_path / "unrelated" / INHERITED_PATCHES).exists()
    distill([tmp_path / "unrelated", student], tmp_path / "next", **QUICK)
    assert_inherits_from_the_fixtures(tmp_path / "next")


@pytest.mark.slow
def test_a_bundle_knows_the_slides_that_its_starts_patches_were_cut_from(folders, elsewhere, tmp_path):
    cut = shutil.copytree(folders, tmp_path / "cut")
    Extraction(made_with={}, spacing_um=0.972, slides=("node",), fingerprints=("f1",)).write(cut)
    (cut / "groups.csv").write_text("id,wsi\n" + "".join(f"{id_.stem},{id_.stem}\n" for id_ in cut.glob("*/*/*")))
    train(cut, tmp_path / "start", **QUICK)
    train(elsewhere, tmp_path / "tuned", weights=tmp_path / "start", **QUICK)
    assert export(tmp_path / "tuned", tmp_path / "bundle", precisions=["fp32"]).manifest.fitted_on == ("f1",)


def test_export_is_given_no_validation_patch_that_a_teacher_learned(student):
    notes = Notes()
    valid = shared_split(read_checkpoints(student), None, None, notes).valid
    np.testing.assert_array_equal(valid.pixels(), drawn(12, seed=78)[0][1:])
    assert "Leaving out 1 validation patch" in notes


def test_a_run_is_remembered_without_its_data_and_one_of_the_first_release_by_its_data(run, elsewhere, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    record = Run.read(run)
    record.model_copy(update={"data": record.data.model_copy(update={"path": str(tmp_path / "gone")})}).write(moved)
    old = shutil.copytree(run, tmp_path / "old")
    (old / SPLIT_PATCHES).unlink()
    for start in (moved, old):
        train(elsewhere, tmp_path / f"from-{start.name}", weights=start, **QUICK)
        assert_inherits_from_the_fixtures(tmp_path / f"from-{start.name}")
    (moved / SPLIT_PATCHES).write_bytes((moved / SPLIT_PATCHES).read_bytes()[:100])
    with pytest.raises(InputError, match=r"split-patches\.npz is damaged"):
        train(elsewhere, tmp_path / "refused", weights=moved, **QUICK)


def test_a_sweeps_cell_inherits_from_its_start_and_is_no_start_for_its_own_folder(
    run, elsewhere, tmp_path, monkeypatch
):
    monkeypatch.setattr(sweeps, "call_isolated", lambda work, job, progress: work(job, SILENT))

    def sweep_from(weights):
        study = tmp_path / "study.toml"
        study.write_text(f"[settings]\nweights = '{weights}'\nepochs = 1\n[axes]\nlr = [0.001]")
        return run_sweep(plan_sweep(study), elsewhere, tmp_path / "sweep", threads=1, overwrite=True).sweep

    [cell] = sweep_from(run).cells
    assert_inherits_from_the_fixtures(cell.folder(tmp_path / "sweep"))
    with pytest.raises(UsageError, match="a cell of"):
        sweep_from(tmp_path / "sweep")


@pytest.mark.slow
def test_eval_refuses_a_students_bundle_the_patches_that_its_teacher_learned(student, tmp_path):
    exported = export(student, tmp_path / "bundle", precisions=(), threads=1)
    assert exported.manifest.variants["fp32"].gate.patches == 11
    learned = write_folders(tmp_path / "learned", LEARNED, LEARNED_LABELS)
    with Predictor(exported, device="cpu") as predictor, pytest.raises(InputError, match="trained on 8 of these 8"):
        evaluate(predictor, learned, tmp_path / "evaluation")
