import errno
import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from sentinode.data.splitting.site import open_site
from sentinode.errors import InputError, UsageError
from sentinode.eval import evaluate
from sentinode.export import adapt
from sentinode.export.adapting.candidates import from_graph
from sentinode.export.fitting import Calibration
from sentinode.export.graphs.gating import Graphs
from sentinode.export.graphs.variants import Passed
from sentinode.export.writing import write_bundle
from sentinode.formats.bundle import Bundle, Manifest, weights_file
from sentinode.formats.seen import NO_PATCHES, SeenPatches
from sentinode.formats.slide import Extraction
from sentinode.progress import SILENT
from sentinode.serve import Predictor
from sentinode.train import distill
from tests.made import drawn, sentinode, write_folders


def write_extraction(folder, pixels, labels, slides, spacing_um=0.972, **made_with):
    """The layout that `data extract` writes."""
    write_folders(folder, pixels, labels, names=("normal", "tumour"))
    rows = "".join(f"patch{number:04},{slide}\n" for number, slide in enumerate(slides))
    (folder / "groups.csv").write_text(f"id,wsi\n{rows}")
    Extraction(made_with=made_with, spacing_um=spacing_um, slides=tuple(dict.fromkeys(slides))).write(folder)
    return folder


def slides_of(count, slides):
    return [f"patient-{number * slides // count}" for number in range(count)]


def margins(bundle, pixels):
    with Predictor(bundle, device="cpu", precision="fp32") as predictor:
        logits = predictor.predict(pixels).logits
    return logits[:, 1] - logits[:, 0]


@pytest.fixture
def weightless(bundle, tmp_path):
    """As release 0.1.0 wrote bundles, with FP32 alone, and with logits that lean far towards normal."""
    source, folder = Bundle.open(bundle), tmp_path / "old"
    graphs = Graphs.of(source)
    fp32 = graphs.passed["fp32"]
    lean = Calibration(1, np.array([2 * np.abs(fp32.variant.probe_logits).max(), 0]))
    made = from_graph(fp32.model, lean, np.array(fp32.variant.probe_logits))
    variant = fp32.variant.model_copy(update={"probe_logits": tuple(map(tuple, made.logits.tolist()))})
    manifest = source.manifest.model_copy(update={"variants": {"fp32": variant}})
    leaning = Graphs({"fp32": Passed(made.graph, variant)}, {}, graphs.probes)
    folder.mkdir()
    write_bundle(folder, manifest, leaning, [], "", SeenPatches.read(bundle, manifest))
    return folder


def test_folds_keep_slides_whole_and_every_class_in_training(bundle, tmp_path):
    pixels, _ = drawn(60)
    labels = (np.arange(60) >= 48).astype(int)
    pixels[1] = pixels[0]
    data = write_extraction(tmp_path, pixels, labels, slides_of(60, 10))
    site = open_site(data, Manifest.read(bundle).data, NO_PATCHES, None, None, SILENT)
    folds = site.folds()
    assert sorted(np.concatenate(folds)) == list(range(59))
    assert sum(len(set(site.patches.slides[fold])) for fold in folds) == 10
    assert max(site.patches.truth[fold].sum() for fold in folds) == 6


def test_without_slide_ids_patches_that_are_stained_alike_share_a_fold(bundle, tmp_path):
    tints = np.random.default_rng(0).integers(60, 240, (10, 1, 1, 3)).repeat(4, axis=0)
    pixels = (tints + np.random.default_rng(1).integers(3, size=(40, 96, 96, 3))).astype(np.uint8)
    data = write_folders(tmp_path, pixels, np.arange(40) % 2)
    site = open_site(data, Manifest.read(bundle).data, NO_PATCHES, None, None, SILENT)
    tints_by_fold = [np.unique(site.patches[fold].pixels().min(axis=(1, 2)), axis=0) for fold in site.folds()]
    assert list(map(len, tints_by_fold)) == [2] * 5


@pytest.mark.parametrize(("count", "slides", "cause"), [(20, 4, "one class has 10 patches"), (40, 1, "one slide")])
def test_too_little_data_gives_the_same_bundle_and_says_so(bundle, tmp_path, count, slides, cause):
    data = write_extraction(tmp_path / "site", *drawn(count, seed=30), slides_of(count, slides))
    adapted = adapt(bundle, data, tmp_path / "out", sensitivity=0.9)
    assert adapted.bundle.manifest.sha256 == Manifest.read(bundle).sha256
    report = (tmp_path / "out/adaptation.md").read_text()
    assert "too little to tell" in report and cause in report and "threshold was not fitted" in report


def test_shuffled_labels_give_the_same_bundle(weightless, tmp_path):
    pixels, labels = drawn(80, seed=31)
    data = write_folders(tmp_path / "site", pixels, np.random.default_rng(0).permutation(labels))
    adapted = adapt(weightless, data, tmp_path / "out")
    assert adapted.bundle.manifest.sha256 == Manifest.read(weightless).sha256
    assert "Check the labels" in adapted.report.conclusion


def test_nothing_is_lost_and_another_magnification_is_refused(bundle, tmp_path):
    data = write_folders(tmp_path / "site", *drawn(8, seed=32))
    other = shutil.copytree(bundle, tmp_path / "other")
    with pytest.raises(UsageError, match="kept as it is"):
        adapt(other, data, other, overwrite=True)
    with pytest.raises(InputError, match="overwrite=True"):
        adapt(bundle, data, other)
    first = adapt(bundle, data, out := tmp_path / "out")
    written = (out / "manifest.json").stat().st_mtime_ns
    assert adapt(bundle, data, out) == first
    assert (out / "manifest.json").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="differs in: sensitivity"):
        adapt(bundle, data, out, sensitivity=0.9)
    coarse = write_extraction(tmp_path / "coarse", *drawn(4), slides_of(4, 2), spacing_um=2)
    with pytest.raises(InputError, match="2 µm per pixel"):
        adapt(bundle, coarse, tmp_path / "refused")


def test_a_full_disk_leaves_the_bundle_in_use_and_its_report(bundle, weightless, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    data = write_folders(tmp_path / "site", *drawn(8, seed=32))
    in_use = adapt(bundle, data, out := tmp_path / "out")
    monkeypatch.setattr("sentinode.export.adapting.output.write_json", full)
    with pytest.raises(OSError, match="No space"):
        adapt(weightless, data, out, overwrite=True)
    assert adapt(bundle, data, out) == in_use


def test_a_bundle_without_weights_teaches_by_its_graph(weightless, folders, tmp_path):
    student = distill(weightless, tmp_path, data=folders, epochs=1, limit=16, recipe="plain", threads=1)
    assert student.run.settings.teachers == (Bundle.open(weightless).manifest.sha256,)


def test_a_bundle_without_weights_is_recalibrated_and_says_so(weightless, tmp_path):
    adapted = adapt(weightless, write_folders(tmp_path / "site", *drawn(80, 33)), tmp_path / "out")
    assert adapted.report.choice == "recalibrated"
    assert "carries no weights" in adapted.report.warnings[0]
    pixels, labels = drawn(60, 34)
    before, after = margins(weightless, pixels), margins(adapted.bundle, pixels)
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(1)
    assert balanced_accuracy_score(labels, after > 0) > balanced_accuracy_score(labels, before > 0) + 0.1


def test_a_reviewers_decisions_never_recalibrate(weightless, tmp_path):
    data = write_extraction(tmp_path / "site", *drawn(80, 33), slides_of(80, 4), reviewed=True)
    adapted = adapt(weightless, data, tmp_path / "out", sensitivity=0.9)
    assert adapted.bundle.manifest.sha256 == Manifest.read(weightless).sha256
    assert "picked by the model" in adapted.report.markdown()


def test_normal_patches_that_are_all_false_calls_never_recalibrate(bundle, tmp_path):
    source, graphs = Bundle.open(bundle), Graphs.of(Bundle.open(bundle))
    fp32 = graphs.passed["fp32"]
    alarmed = from_graph(fp32.model, Calibration(1, np.array([0, 100])), np.zeros((1, 2))).graph
    manifest = source.manifest.model_copy(update={"variants": {"fp32": fp32.variant}})
    only = Graphs({"fp32": Passed(alarmed, fp32.variant)}, {}, graphs.probes)
    (old := tmp_path / "old").mkdir()
    written = write_bundle(old, manifest, only, [], "", SeenPatches())
    adapted = adapt(old, write_folders(tmp_path / "site", *drawn(80, 33)), tmp_path / "out")
    assert adapted.bundle.manifest.sha256 == written.sha256


def test_patches_that_the_model_learned_from_are_left_out(bundle, folders, tmp_path):
    report = adapt(bundle, folders / "train", tmp_path / "out").report
    assert report.patches == {"0": 0, "1": 0}
    assert "trained on 240 of the patches" in report.markdown()


@pytest.mark.slow
def test_fine_tuning_wins_back_a_shifted_site(bundle, tmp_path):
    def shifted(count, seed):
        pixels, labels = drawn(count, seed)
        return np.ascontiguousarray(255 - pixels * [0, 1, 0] - (255 - pixels) * [1, 0, 1], np.uint8), labels

    data = write_extraction(tmp_path / "site", *shifted(60, 35), slides_of(60, 3))
    (data / "normal/patch0000.tif").write_bytes(b"")
    out = tmp_path / "out"
    printed = sentinode("adapt", bundle, data, "--sensitivity", 0.95, "--threads", 1, "--out", out, code=3)
    assert "fine-tuned" in printed and "patch0000.tif" in printed and "no int8 graph" in printed
    pixels, labels = shifted(100, 36)
    assert roc_auc_score(labels, margins(out, pixels)) > roc_auc_score(labels, margins(bundle, pixels)) + 0.05

    manifest = Bundle.open(out).manifest
    assert (manifest.adapted_from, manifest.target_sensitivity) == ((Manifest.read(bundle).sha256,), 0.95)
    assert manifest.dense_stride == 16 and weights_file(0) in manifest.files
    assert json.loads((out / "adaptation.json").read_text())["report"]["slides"] == 3
    for path in out.iterdir():
        assert b"patient-" not in path.read_bytes() and str(tmp_path).encode() not in path.read_bytes()
    with Predictor(out, device="cpu") as predictor, pytest.raises(InputError, match="was trained on"):
        evaluate(predictor, data, tmp_path / "evaluation")
