import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from sentinode.data import PatchSet
from sentinode.data.splitting.folds import fold_indices
from sentinode.data.splitting.splits import split_data
from sentinode.data.survey import Survey
from sentinode.errors import InputError, UsageError
from sentinode.export import export, fitting
from sentinode.formats.folds import Folds
from sentinode.formats.run import Run
from sentinode.train import train, train_folds
from sentinode.train.networks.checkpoints import read_checkpoints
from sentinode.train.networks.network import load_run
from sentinode.train.runs import single
from tests.forked import Forked
from tests.made import drawn, rows_of, write_kaggle

PIXELS, LABELS = drawn(48, side=16)
SLIDES = {f"train{number:04}": f"slide{number // 4}" for number in range(48)}
TINY = {"backbone": "timm/test_resnet", "weights": "none", "epochs": 1, "batch_size": 8, "augmentations": []}


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(seed=st.integers(0, 999), slides=st.sampled_from([None, 9, 60]), folds=st.integers(2, 7))
def test_no_patch_or_slide_is_on_both_sides_of_a_fold(seed, slides, folds):
    rng = np.random.default_rng(seed)
    # Many patches have a copy, often on another slide.
    digests = rng.integers(0, 2000, 600)
    labels = (digests % 4 == 0).astype(int)
    named = slides and rng.integers(0, slides, 600).astype(str).tolist()
    whole = Survey(PatchSet.of(None, ["x"] * 600, labels, named), digests)
    indices = fold_indices(whole, folds)
    assert sorted(np.concatenate([held for _, held in indices])) == list(range(600))
    for trained, held in indices:
        assert not set(digests[trained]) & set(digests[held])
        assert slides is None or not set(whole.patches.slides[trained]) & set(whole.patches.slides[held])
        assert labels[held].mean() == pytest.approx(labels.mean(), abs=0.03 if slides is None else 0.2)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("folds")
    write_kaggle(root / "kaggle", PIXELS, LABELS, PIXELS[:3] // 2)
    (root / "slides.csv").write_text("id,wsi\n" + "".join(f"{name},{slide}\n" for name, slide in SLIDES.items()))
    return root


def cross_validate(root, out, folds=3, **options):
    return train_folds(root / "kaggle", out, folds, groups=root / "slides.csv", device="cpu", **TINY | options)


@pytest.fixture(scope="module")
def trained(root):
    """The result, and the ids that the loop was given to train and to validate on in each fold."""
    given, fit = [], single.fit

    def watched_fit(learners, patches, valid, *rest):
        given.append((set(patches.ids), set(valid.ids)))
        fit(learners, patches, valid, *rest)

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(single, "fit", watched_fit)
        return cross_validate(root, root / "folds"), given


def test_each_score_is_from_the_run_that_did_not_see_its_slide(root, trained):
    result, given = trained
    rows = rows_of(root / "folds/out-of-fold.csv")
    assert len({row["id"] for row in rows}) == len(rows) == result.runs[0].data.facts.train_patches
    for number, (trained_on, held) in enumerate(given, 1):
        scored = [row for row in rows if row["fold"] == str(number)]
        assert {row["id"] for row in scored} == held
        assert not {SLIDES[name] for name in trained_on} & {row["slide"] for row in scored}
        pixels = torch.from_numpy(PIXELS[[int(row["id"][-4:]) for row in scored]])
        expected = load_run(root / f"folds/fold-{number}")[1](pixels).softmax(1)[:, 1].tolist()
        assert [float(row["probability"]) for row in scored] == pytest.approx(expected, abs=1e-5)
    auc = roc_auc_score([int(row["label"]) for row in rows], [float(row["probability"]) for row in rows])
    assert Folds.read(root / "folds").out_of_fold.auc == pytest.approx(auc)


def test_it_continues_and_keeps_what_differs_unless_overwritten(root, trained, tmp_path):
    folder = shutil.copytree(root / "folds", tmp_path / "copy")
    scores = (folder / "out-of-fold.csv").read_text()
    shutil.rmtree(folder / "fold-2")
    with pytest.raises(InputError, match="differs in: folds"):
        cross_validate(root, folder, folds=2)
    with pytest.raises(InputError, match="differs in: seed"):
        cross_validate(root, folder, seed=1)
    with pytest.raises(InputError, match="holds folds"):
        train(root / "kaggle", folder, **TINY)
    assert cross_validate(root, folder).runs[0] == trained[0].runs[0]
    assert (folder / "out-of-fold.csv").read_text() == scores
    (folder / "fold-1/notes.txt").write_text("mine")
    train(root / "kaggle", folder, overwrite=True, **TINY)
    assert [path.name for path in folder.glob("*fold*/*")] == ["notes.txt"]
    assert Run.is_in(folder) and not Folds.is_in(folder)


def test_what_cannot_give_honest_folds_is_refused(root, trained, tmp_path):
    with pytest.raises(UsageError, match="from 2 to"):
        cross_validate(root, tmp_path, folds=1)
    with pytest.raises(InputError, match="20 folds need 20 slides"):
        cross_validate(root, tmp_path, folds=20)
    with pytest.raises(InputError, match="of the patches that would be held out"):
        cross_validate(root, tmp_path, weights=root / "folds/fold-1")
    # Split by patch, the validation patches come from the slides that the run was trained on.
    with pytest.raises(InputError, match="of the patches that would be held out"):
        train(root / "kaggle", tmp_path, **TINY | {"weights": root / "folds/fold-1"})
    Folds(count=3, by_slide=True).write(tmp_path)
    with pytest.raises(InputError, match="have not all finished"):
        read_checkpoints(tmp_path)


@pytest.mark.slow
def test_the_ensemble_is_calibrated_and_gated_on_slides_that_no_fold_saw(root, trained, tmp_path):
    manifest = export(root / "folds", tmp_path / "bundle").manifest
    unseen = split_data(root / "kaggle", groups=root / "slides.csv").valid
    seen = {SLIDES[name] for sides in trained[1] for side in sides for name in side}
    assert not seen & set(unseen.slides)
    pixels = torch.from_numpy(unseen.pixels())
    with torch.no_grad():
        mean = sum(load_run(root / f"folds/fold-{number}")[1](pixels) for number in (1, 2, 3)).numpy() / 3
    assert manifest.temperature == pytest.approx(fitting.fit_temperature(mean, unseen.truth), rel=1e-2)
    assert (len(manifest.members), manifest.variants["fp32"].gate.patches) == (3, len(unseen))
    assert "No fold's run saw" in (tmp_path / "bundle/model-card.md").read_text()
    Forked("submit", tmp_path / "bundle", root / "kaggle", "--out", tmp_path / "submission.csv").end()
    assert len(rows_of(tmp_path / "submission.csv")) == 3
