"""Bundles as they travel: through git, to an older server, and back into training."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from sentinode.data import PatchSet
from sentinode.errors import InputError, UsageError
from sentinode.export import export
from sentinode.export.fitting.robustness import measure_robustness
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.serve import Predictor
from sentinode.train import distill, train
from tests.made import drawn, write_folders


@pytest.fixture
def reversed_classes(tmp_path):
    """Here the positive class is number 0."""
    return write_folders(tmp_path / "site", *drawn(40, seed=40), names=("normal", "cancer"))


def test_a_bundle_that_git_gave_crlf_opens(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    for path in (copy / "manifest.json", copy / "model-card.md"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert Bundle.open(copy).manifest == Bundle.open(bundle).manifest


def test_a_newer_releases_training_options_do_not_stop_scoring(bundle, predictor, reversed_classes, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    content = json.loads((copy / "manifest.json").read_text())
    content["members"][0]["settings"] |= {"mixup": 0.2, "schedule": "linear"}
    content["data"]["options"]["folds"] = 5
    del content["sha256"]
    content["sha256"] = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    (copy / "manifest.json").write_text(json.dumps(content))
    pixels, _ = drawn(2)
    with Predictor(copy, device="cpu", precision="fp32") as newer:
        np.testing.assert_array_equal(newer.predict(pixels).logits, predictor.predict(pixels).logits)
    with pytest.raises(InputError, match="Upgrade Sentinode"):
        train(reversed_classes, tmp_path / "run", weights=copy)


def test_training_starts_from_a_bundles_weights_and_head(bundle, run, reversed_classes, tmp_path):
    trained = train(reversed_classes, tmp_path / "run", weights=bundle, epochs=1, train_blocks=0, lr=1e-9).run
    assert trained.settings.backbone == "student"
    first, second = (load_file(folder / "best.safetensors") for folder in (run, tmp_path / "run"))
    for name, value in first.items():
        if value.is_floating_point():
            torch.testing.assert_close(second[name], value.flip(0) if name.startswith("head") else value)
    with pytest.raises(UsageError, match="weights for student"):
        train(reversed_classes, tmp_path / "other", weights=bundle, backbone="resnet18")


def test_a_bundle_teaches_on_data_whose_validation_it_has_not_seen(bundle, folders, reversed_classes, tmp_path):
    with pytest.raises(UsageError, match="`data=`"):
        distill(bundle, tmp_path / "run")
    with pytest.raises(InputError, match="was trained on about 100%"):
        distill(bundle, tmp_path / "run", data=folders / "train")
    student = distill(bundle, tmp_path / "run", data=reversed_classes, epochs=1).run
    assert student.settings.teachers == (Manifest.read(bundle).members[0].weights_sha256,)


@pytest.mark.slow
def test_a_bundle_exports_again_on_other_data(bundle, predictor, reversed_classes, tmp_path):
    again = export(bundle, tmp_path / "again", data=reversed_classes, precisions=())
    assert again.manifest.variants["fp32"].gate.auc > 0.9
    pixels, _ = drawn(4)
    with Predictor(again, device="cpu") as second:
        raw = second.predict(pixels).logits * again.manifest.temperature
    np.testing.assert_allclose(raw, predictor.predict(pixels).logits * predictor.manifest.temperature, atol=1e-3)


def test_each_degradation_runs_until_the_model_fails(bundle):
    # The class is the presence of fine stripes, which blur removes and a faded stain does not.
    labels = np.arange(200) % 2
    pixels = np.full((200, 8, 8, 3), 120, np.uint8)
    pixels[labels == 1, ::2] = 40

    def score(patches):
        return np.column_stack([np.full(len(patches), 3), patches.std(axis=(1, 2, 3))])

    found = measure_robustness(Manifest.read(bundle), PatchSet.from_array(pixels, labels), score)
    blurred = [row for row in found.degraded if "Gaussian" in row.degradation]
    assert [(row.level, row.sensitivity, row.fails_beside(found.clean)) for row in blurred] == [(1, 0, True)]
    assert [row.balanced_accuracy for row in found.degraded if "Faded" in row.degradation] == [1] * 4
    assert "| Gaussian blur, deviation in px | 1 |" in (bundle / "model-card.md").read_text()
