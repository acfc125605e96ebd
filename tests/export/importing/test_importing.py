"""A model from elsewhere keeps its scores, cannot pass with wrong settings, and works as any other bundle."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from scipy.special import expit, softmax

from sentinode.data import open_data
from sentinode.errors import InputError, UsageError
from sentinode.eval import evaluate
from sentinode.export import adapt, export, import_model
from sentinode.formats.seen import SeenPatches
from sentinode.logits import probabilities
from sentinode.progress import SILENT
from sentinode.serve import Predictor
from sentinode.serve.triton import write_repository
from sentinode.settings import Setting
from sentinode.train import distill
from sentinode.train.loop.hardware import Hardware
from sentinode.train.runs.teachers import mean_teacher, read_teachers
from tests import made_service
from tests.foreign_models import MEAN, STD, Around, normalised, small_resnet, trained, write_onnx
from tests.forked import Forked
from tests.made import Notes, drawn, rows_of, write_folders
from tests.made_slides import node, write_slide
from tests.tensorrt_plans import TARGETS, check_plans

RIGHT = {"mean": MEAN, "std": STD, "precisions": (), "threads": 1}
PIXELS = drawn(9, seed=31)[0]


@dataclass
class Foreign:
    network: torch.nn.Module
    path: Path
    logits: np.ndarray


@pytest.fixture(scope="module")
def foreign(folders, tmp_path_factory):
    """A network, its ONNX file with a batch of 1, and its logits for PIXELS."""
    torch.manual_seed(0)
    train = open_data(folders).splits["train"]
    network = trained(small_resnet(), train.pixels(), train.truth)
    with torch.no_grad():
        logits = network(normalised(PIXELS)).numpy()
    return Foreign(network, write_onnx(network, tmp_path_factory.mktemp("foreign") / "model.onnx"), logits)


@pytest.fixture(scope="module")
def imported(foreign, folders, tmp_path_factory):
    return import_model(
        foreign.path, folders, tmp_path_factory.mktemp("imported"), mean=MEAN, std=STD, spacing_um=0.972, threads=1
    )


@pytest.fixture(scope="module")
def few(folders, tmp_path_factory):
    """Some of the training patches, in folders whose positive class comes first."""
    train = open_data(folders).splits["train"].sample(90)
    return write_folders(tmp_path_factory.mktemp("few"), train.pixels(), train.truth, names=("normal", "cancer"))


def logits_of(bundle, **options):
    with Predictor(bundle, device="cpu", precision="fp32", threads=1, **options) as predictor:
        return predictor.predict(PIXELS).logits


def tumour_probabilities(bundle):
    return probabilities(logits_of(bundle))[:, bundle.manifest.data.positive]


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_fp32_gives_the_models_own_logits(imported, foreign, runtime):
    np.testing.assert_allclose(logits_of(imported, runtime=runtime, batch_size=4), foreign.logits, atol=1e-4)


def test_every_precision_passes_and_nothing_is_local(imported, foreign):
    assert list(imported.manifest.variants) == ["fp32", "fp16", "int8", "int8-symmetric"]
    for path in imported.folder.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)
    assert not any(str(foreign.path.parent).encode() in path.read_bytes() for path in imported.folder.iterdir())
    card = (imported.folder / "model-card.md").read_text()
    assert "trained elsewhere" in card and "doubt" not in card and "epoch" not in card


@pytest.mark.parametrize("target", TARGETS)
def test_tensorrt_plans_every_precision(imported, target, capfd):
    graphs = [imported.folder / f"model.{variant}.onnx" for variant in ("fp32", "fp16", "int8-symmetric")]
    check_plans(*graphs, target, capfd, float_layers=imported.manifest.variants["int8-symmetric"].float_layers)


@pytest.mark.parametrize(
    "wrong",
    [{"mean": None, "std": None}, {"mean": 0, "std": 1 / 255}, {"mean": 0.5, "std": 0.5}, {"bgr": True}],
    ids=str,
)
def test_a_wrong_normalisation_is_refused_with_the_right_one(foreign, few, wrong, tmp_path, monkeypatch):
    monkeypatch.setattr(Setting, "spelled_as_flags", True)
    with pytest.raises(InputError, match="normalisation seems wrong") as refusal:
        import_model(foreign.path, few, tmp_path, classes=["normal", "cancer"], **RIGHT | wrong)
    right = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --classes normal,cancer."
    assert right in str(refusal.value)
    assert not (tmp_path / "manifest.json").exists()


def test_a_wrong_class_order_is_refused_and_the_right_one_is_followed(foreign, few, tmp_path):
    with pytest.raises(InputError, match=r'class order seems wrong.*`classes=\("normal", "cancer"\)`'):
        import_model(foreign.path, few, tmp_path, **RIGHT)
    bundle = import_model(foreign.path, few, tmp_path, classes=["normal", "cancer"], **RIGHT)
    assert bundle.manifest.data.classes == ("cancer", "normal")
    np.testing.assert_allclose(logits_of(bundle), foreign.logits[:, ::-1], atol=1e-4)


def test_the_order_of_many_classes_is_found(tmp_path):
    labels = np.arange(90) % 3
    pixels = np.random.default_rng(0).integers(0, 200, (90, 16, 16, 3), np.uint8)
    pixels[np.arange(90), :, :, labels] += 40
    data = write_folders(tmp_path / "data", pixels, labels, names=("red", "green", "blue"))
    colour = Around(torch.nn.AdaptiveAvgPool2d(1), after=lambda means: 30 * means[:, [1, 2, 0]])
    path = write_onnx(colour, tmp_path / "model.onnx", (1, 3, 16, 16))
    with pytest.raises(InputError, match=r'seems wrong.*`classes=\("green", "blue", "red"\)`'):
        import_model(path, data, tmp_path / "bundle", classes=["blue", "red", "green"], threads=1)


def test_a_model_that_only_guesses_needs_trust_and_its_card_says_so(few, tmp_path):
    network = small_resnet()
    torch.nn.init.zeros_(network[-1].weight)
    path = write_onnx(network, tmp_path / "model.onnx")
    with pytest.raises(InputError, match=r"no better than a guess.*trust=True"):
        import_model(path, few, tmp_path / "bundle", **RIGHT)
    notes = Notes()
    import_model(path, few, tmp_path / "bundle", trust=True, progress=notes, **RIGHT)
    assert "no better than a guess" in notes
    assert "no better than a guess" in (tmp_path / "bundle/model-card.md").read_text()


def test_with_only_a_training_split_no_patch_counts_as_unseen(foreign, folders, tmp_path):
    train = open_data(folders).splits["train"].sample(90)
    write_folders(tmp_path / "data/train", train.pixels(), train.truth)
    sure = write_onnx(Around(foreign.network, after=lambda logits: logits * 20), tmp_path / "model.onnx")
    bundle = import_model(sure, tmp_path / "data", tmp_path / "bundle", **RIGHT)
    assert len(SeenPatches.read(bundle.folder, bundle.manifest).train.hashes) == 90
    assert bundle.manifest.lesion_threshold == 0.9
    assert "no patches that the model has not learned from" in (bundle.folder / "model-card.md").read_text()


def margin(logits):
    return logits[:, 1] - logits[:, 0]


@pytest.mark.parametrize(
    ("ending", "classes"),
    [
        (lambda logits: margin(logits).squeeze(), None),
        (lambda logits: margin(logits)[:, None].sigmoid(), None),
        (lambda logits: -margin(logits), ["cancer", "normal"]),
        (lambda logits: logits.flip(1).softmax(1), None),
        (lambda logits: (logits.softmax(1) + logits.softmax(1)) / 2, ["normal", "cancer"]),
        (lambda logits: torch.stack([logits[:, 0], margin(logits)], 1).sigmoid(), ["normal", "cancer"]),
        (lambda logits: margin(logits).sigmoid().double(), None),
        (lambda logits: (logits.softmax(1)[:, 1] + margin(logits).sigmoid()) / 2, None),
        (lambda logits: 1 / (1 + margin(logits).exp()), ["cancer", "normal"]),
    ],
    ids=[
        "one logit",
        "sigmoid",
        "logit of normal",
        "softmax",
        "mean of softmaxes",
        "two sigmoids",
        "cast",
        "mean",
        "by hand",
    ],
)
def test_each_ending_gives_the_models_probability(foreign, few, ending, classes, tmp_path):
    path = write_onnx(Around(foreign.network, after=ending), tmp_path / "model.onnx")
    bundle = import_model(path, few, tmp_path / "bundle", classes=classes, **RIGHT)
    np.testing.assert_allclose(tumour_probabilities(bundle), expit(margin(foreign.logits)), atol=1e-4)


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_probabilities_that_float32_rounds_to_0_or_1_keep_their_scores(foreign, few, runtime, tmp_path):
    scale = 25 / np.abs(margin(foreign.logits)).max().item()
    sure = Around(foreign.network, after=lambda logits: (scale * margin(logits)).sigmoid().clamp(0, 1))
    bundle = import_model(write_onnx(sure, tmp_path / "model.onnx"), few, tmp_path / "bundle", **RIGHT)
    scores = probabilities(logits_of(bundle, runtime=runtime))[:, bundle.manifest.data.positive]
    np.testing.assert_allclose(scores, expit(scale * margin(foreign.logits)), atol=1e-4)


def test_a_logit_that_happens_to_lie_from_0_to_1_is_no_probability(foreign, few, tmp_path):
    timid = Around(foreign.network, after=lambda logits: margin(logits) / 200 + 0.5)
    bundle = import_model(write_onnx(timid, tmp_path / "model.onnx"), few, tmp_path / "bundle", **RIGHT)
    np.testing.assert_allclose(tumour_probabilities(bundle), expit(margin(foreign.logits) / 200 + 0.5), atol=1e-4)


@pytest.mark.slow
def test_a_graph_too_large_for_one_file_has_external_data(foreign, folders, imported, tmp_path, monkeypatch):
    monkeypatch.setattr("sentinode.export.graphs.onnx_files.MAX_FILE_BYTES", 1000)
    bundle = import_model(foreign.path, folders, tmp_path / "bundle", mean=MEAN, std=STD, threads=1)
    assert bundle.manifest.variants == imported.manifest.variants
    assert {f"model.{name}.onnx.data" for name in bundle.manifest.variants} < set(bundle.manifest.files)
    for runtime in ("openvino", "onnxruntime"):
        np.testing.assert_allclose(logits_of(bundle, runtime=runtime), foreign.logits, atol=1e-4)
    onnx.load(write_repository(bundle, tmp_path / "triton") / "1/model.onnx")
    monkeypatch.undo()
    import_model(foreign.path, folders, bundle.folder, overwrite=True, **RIGHT)
    assert not list(bundle.folder.glob("*.data"))


def test_only_calibration_changes_the_scores(foreign, folders, tmp_path):
    timid = write_onnx(Around(foreign.network, after=lambda logits: logits / 50), tmp_path / "model.onnx")
    bundle = import_model(timid, folders, tmp_path / "bundle", calibrate=True, **RIGHT)
    assert bundle.manifest.temperature < 0.5
    np.testing.assert_allclose(logits_of(bundle), foreign.logits / 50 / bundle.manifest.temperature, atol=1e-4)


@pytest.mark.slow
def test_a_module_is_imported_and_left_as_it_was(foreign, few, tmp_path):
    network = Around(foreign.network).train()
    try:
        bundle = import_model(network, few, tmp_path, classes=["normal", "cancer"], **RIGHT)
        assert network.training
    finally:
        network.eval()
    np.testing.assert_allclose(tumour_probabilities(bundle), softmax(foreign.logits, axis=1)[:, 1], atol=1e-4)
    assert b"foreign_models" not in (tmp_path / "model.fp32.onnx").read_bytes()


def test_nothing_is_lost(imported, foreign, folders, tmp_path):
    settings = {"mean": MEAN, "std": STD, "spacing_um": 0.972}
    notes = Notes()
    import_model(foreign.path, folders, imported.folder, progress=notes, **settings)
    assert "already holds this bundle" in notes
    with pytest.raises(InputError, match="overwrite=True"):
        import_model(foreign.path, folders, imported.folder, calibrate=True, **settings)
    inside = shutil.copy(foreign.path, tmp_path / "model.fp32.onnx")
    with pytest.raises(UsageError, match="would replace"):
        import_model(inside, folders, tmp_path, overwrite=True)
    with pytest.raises(InputError, match="was imported"):
        export(imported.folder, tmp_path / "again", data=folders)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"mean": (123.7, 116.3, 103.5)}, "Divide"),
        ({"std": (0.2, 0.2)}, "three numbers"),
        ({"std": 0}, "greater than 0"),
        ({"classes": ["0", "tumour"]}, "each of the data's classes once: 0, 1"),
    ],
)
def test_impossible_settings_are_usage_errors(foreign, folders, wrong, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        import_model(foreign.path, folders, tmp_path, **RIGHT | wrong)


def test_it_teaches_in_the_order_of_the_students_classes(imported, foreign, folders, tmp_path):
    facts = imported.manifest.data.model_copy(update={"classes": ("cancer", "normal"), "positive": 0})
    teacher = mean_teacher(read_teachers(imported.folder), facts, Hardware.choose("cpu", 1), SILENT)
    np.testing.assert_allclose(teacher(torch.from_numpy(PIXELS)), foreign.logits[:, ::-1], atol=1e-4)
    student = distill(imported.folder, tmp_path, data=folders, epochs=1, limit=16, batch_size=8, threads=1)
    assert student.run.settings.teachers == (imported.manifest.sha256,)


@pytest.mark.slow
def test_a_teacher_that_learned_all_the_data_still_gives_a_student_that_says_so(foreign, folders, tmp_path):
    train = open_data(folders).splits["train"].sample(90)
    write_folders(tmp_path / "data/train", train.pixels(), train.truth, names=("a", "b"))
    data = tmp_path / "data"
    teacher = import_model(foreign.path, data, tmp_path / "teacher", positive="b", spacing_um=0.972, **RIGHT)
    notes = Notes()
    distill(teacher.folder, tmp_path / "run", data=data, epochs=1, limit=16, threads=1, progress=notes)
    warning = "A teacher may have been trained on 18 of the 18 validation patches"
    assert warning in notes
    student = export(tmp_path / "run", tmp_path / "student", precisions=(), threads=1)
    assert warning in (student.folder / "model-card.md").read_text()
    assert student.manifest.data.spacing_um == 0.972
    with Predictor(student, device="cpu", threads=1) as predictor:
        figures = evaluate(predictor, data, tmp_path / "valid", split="valid", degrade=False).metrics
        with pytest.raises(InputError, match="was trained on 72 of these 90"):
            evaluate(predictor, write_folders(tmp_path / "all", train.pixels()[::-1], train.truth), tmp_path / "none")
    assert figures["overlaps"] == ["student was chosen on 18 of these 18 patches, which flatters it."]


@pytest.mark.slow
def test_the_documented_command_and_then_eval_slide_and_serve(foreign, folders, pytestconfig, tmp_path, monkeypatch):
    page = (pytestconfig.rootpath / "docs/researcher/importing.md").read_text().replace("\\\n", "")
    command = shlex.split(re.findall(r"^sentinode (import .*)", page, re.MULTILINE)[0])
    monkeypatch.chdir(tmp_path)
    shutil.copy(foreign.path, command[1])
    Path("DATA").symlink_to(folders)
    Forked(*command, "--precision", "fp32", "--threads", 1).end()
    bundle = tmp_path / command[command.index("--out") + 1]

    with Predictor(bundle, threads=1) as predictor:
        assert evaluate(predictor, folders, tmp_path / "evaluation").metrics["auc"] > 0.9
    Forked("slide", bundle, write_slide(tmp_path / "node.tif", node(6, 6, [(2, 2, 2, 2)])), "--out", "results").end()
    assert [row["verdict"] for row in rows_of(tmp_path / "results/slides.csv")] == ["lesion"]
    with made_service.serving(bundle, tmp_path) as service:
        answer = json.loads(service.post(made_service.INFER, **made_service.tensor_request(PIXELS)).content)
    served = next(output["data"] for output in answer["outputs"] if output["name"] == "logits")
    np.testing.assert_allclose(np.reshape(served, (-1, 2)), foreign.logits, atol=1e-4)


@pytest.mark.slow
def test_adapt_recalibrates_it(foreign, folders, tmp_path):
    lean = torch.tensor([0, 2 * float(np.abs(foreign.logits).max())])
    path = write_onnx(Around(foreign.network, after=lambda logits: logits + lean), tmp_path / "model.onnx")
    leaning = import_model(path, folders, tmp_path / "leaning", trust=True, **RIGHT)
    assert (tumour_probabilities(leaning) > 0.5).all()
    adapted = adapt(leaning, write_folders(tmp_path / "site", *drawn(120, seed=32)), tmp_path / "adapted", threads=1)
    assert any("was imported" in warning for warning in adapted.report.warnings)
    assert np.mean((tumour_probabilities(adapted.bundle) > 0.5) == np.arange(9) % 2) > 0.85
