import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics as reference

from sentinode.data import open_data
from sentinode.errors import InputError
from sentinode.eval import evaluate, submit
from sentinode.export import export
from sentinode.formats.seen import SeenPatches
from sentinode.serve import Predictor
from sentinode.train import train
from tests.made import Notes, drawn, rows_of, write_folders, write_kaggle, write_medmnist


@pytest.fixture
def site(tmp_path):
    """A site's own flat set, with its own class names and every fifth label wrong."""
    pixels, labels = drawn(60, seed=31)
    labels[::5] ^= 1
    return write_folders(tmp_path / "site", pixels, labels, names=("normal", "cancer"), prefix="<script>")


def test_the_figures_follow_from_the_scores_file(bundle, predictor, site, tmp_path):
    (site / "normal/broken.png").touch()
    out = tmp_path / "out"
    result = evaluate(predictor, site, out, against=Predictor(bundle, precision="int8"))
    figures, rows = json.loads((out / "metrics.json").read_text()), rows_of(out / "scores.csv")
    labels, decided, chances = ([float(row[name]) for row in rows] for name in ("label", "prediction", "probability"))
    assert 0.7 < figures["auc"] == pytest.approx(reference.roc_auc_score(labels, chances), abs=1e-3)
    assert figures["auc_interval"][0] < figures["auc"] < figures["auc_interval"][1]
    assert figures["sensitivity"] == reference.recall_score(labels, decided)
    assert figures["specificity"] == reference.recall_score(labels, decided, pos_label=0)
    assert figures["confusion"] == reference.confusion_matrix(labels, decided).tolist()
    assert (
        figures["made_with"].items()
        >= {"runtime": "openvino", "precision": "fp32", "model_sha256": predictor.manifest.sha256}.items()
    )
    assert figures["robustness"]["clean"] == figures["auc"] and len(set(figures["robustness"].values())) > 1
    assert figures["comparison"]["lead_interval"][0] <= 0 <= figures["comparison"]["lead_interval"][1]
    assert len(result.refused) == 1
    page = result.report.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "not a cleared medical device" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("data:image/png") == np.not_equal(labels, decided).sum()


def test_the_page_lists_only_the_first_files_that_were_refused(predictor, site, tmp_path):
    for number in range(103):
        (site / f"normal/empty{number}.png").touch()
    result = evaluate(predictor, site, tmp_path / "out", degrade=False)
    page = result.report.read_text()
    assert len(result.metrics["refused"]) == 103 and "103 files could not be scored" in page
    assert page.count("is empty.") == 100 and "metrics.json lists them all" in page


@pytest.mark.parametrize("name", ["1", "tumor"])
def test_one_class_has_an_undefined_auc_with_its_reason(predictor, tmp_path, name):
    site = write_folders(tmp_path / "site", drawn(4, seed=32)[0], [0] * 4, names=[name])
    result = evaluate(predictor, site, tmp_path / "out")
    assert (result.metrics["auc"], result.metrics["specificity"]) == (None, None)
    assert "AUC is undefined: every patch is labelled" in result.report.read_text()


def test_valid_means_the_models_own_split_and_leaves_no_pixels(predictor, folders, site, tmp_path, cache):
    out = tmp_path / "out"
    assert evaluate(predictor, folders, out, split="valid", degrade=False).metrics["patches"] == 200
    assert not cache.exists()
    with pytest.raises(InputError, match="overwrite=True"):
        evaluate(predictor, folders, out)
    with pytest.raises(InputError, match="does not give the split"):
        evaluate(predictor, site, tmp_path / "other", split="valid")


def test_the_interval_is_by_slide_where_slides_are_known(predictor, site, tmp_path):
    groups = tmp_path / "g.csv"
    groups.write_text("id,wsi\n" + "".join(f"<script>{n:04},{n % 5}\n" for n in range(60)))
    by_patch, by_slide = (
        evaluate(predictor, site, tmp_path / name, groups=given, degrade=False).metrics
        for name, given in (("a", None), ("b", groups))
    )
    assert by_slide["interval_by"] == "slide"
    assert np.ptp(by_slide["auc_interval"]) > 1.5 * np.ptp(by_patch["auc_interval"])


@pytest.mark.slow
def test_grey_data_of_many_classes_goes_through_every_stage(tmp_path):
    data = write_medmnist(tmp_path / "grey.npz", counts=(96, 24, 24), classes=3, side=80, grey=True)
    train(data, tmp_path / "run", backbone="student", recipe="plain", batch_size=8, epochs=3)
    predictor = Predictor(export(tmp_path / "run", tmp_path / "bundle"))
    figures = evaluate(predictor, data, tmp_path / "out").metrics
    rows = rows_of(tmp_path / "out/scores.csv")
    chances = [[float(row[f"probability_{name}"]) for name in "012"] for row in rows]
    assert (
        0.9
        < figures["auc"]
        == pytest.approx(reference.roc_auc_score([row["label"] for row in rows], chances, multi_class="ovr"))
    )


def test_a_submission_has_exactly_the_samples_ids_or_is_not_written(bundle, tmp_path):
    pixels, labels = drawn(5, seed=41)
    kaggle = write_kaggle(tmp_path / "kaggle", pixels[:2], labels[:2], pixels)
    shutil.copy(kaggle / "test/test0000.tif", kaggle / "test/unlisted.tif")
    notes = Notes()
    predictor = Predictor(bundle, progress=notes)
    out = tmp_path / "submission.csv"
    submit(predictor, kaggle, out)
    rows = rows_of(out)
    assert [row["id"] for row in rows] == [row["id"] for row in rows_of(kaggle / "sample_submission.csv")]
    assert [float(row["label"]) for row in rows] == pytest.approx(predictor.predict(pixels[::-1]).probability, abs=1e-6)
    assert list(rows[0]) == ["id", "label"] and "PCam's validation split" in notes
    (kaggle / "test/test0003.tif").write_bytes(b"")
    with pytest.raises(InputError, match=r"1 could not be scored.*test0003"):
        submit(predictor, kaggle, tmp_path / "other.csv")
    assert not (tmp_path / "other.csv").exists()


def test_training_patches_are_refused_and_validation_patches_named_under_any_name(bundle, predictor, folders, tmp_path):
    pixels = open_data(folders).splits["train"][::8].pixels()
    with pytest.raises(InputError, match="was trained on 30 of these 30 patches"):
        evaluate(predictor, write_folders(tmp_path / "copied", pixels, np.arange(30) % 2), tmp_path / "a")
    result = evaluate(predictor, folders / "valid", tmp_path / "b", degrade=False)
    assert "was chosen on 200 of these 200 patches, which flatters" in result.report.read_text()
    unaware = Predictor(bundle)
    unaware.manifest = unaware.manifest.model_copy(update={"files": {}})
    with pytest.raises(InputError, match="was trained on"):
        evaluate(unaware, tmp_path / "copied", tmp_path / "c", against=predictor)


def test_a_validation_split_that_was_learned_is_not_offered_as_the_remedy(predictor, folders, tmp_path, monkeypatch):
    seen = SeenPatches.read(predictor.bundle.folder, predictor.manifest)
    monkeypatch.setattr(SeenPatches, "read", lambda *_: SimpleNamespace(train=seen.valid, valid=seen.valid))
    with pytest.raises(InputError, match=r"was trained on .* Evaluate it on other patches\.$"):
        evaluate(predictor, folders, tmp_path, split="valid")


def test_a_sites_table_of_labels_is_all_test_at_no_assumed_spacing(predictor, tmp_path):
    site = write_kaggle(tmp_path / "site", *drawn(10, seed=77), [])
    assert open_data(site).spacing_um == 0.972
    (site / "sample_submission.csv").unlink()
    assert open_data(site).spacing_um is None
    evaluate(predictor, site, tmp_path / "out")
    assert len(rows_of(tmp_path / "out/scores.csv")) == 10
    with pytest.raises(InputError, match="overwrite=True"):
        evaluate(predictor, site, tmp_path / "out", degrade=False)
