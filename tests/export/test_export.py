import json
import shutil

import h5py
import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from scipy.special import expit, logit

from sentinode.data import open_data
from sentinode.errors import InputError
from sentinode.export import export, fitting
from sentinode.export.graphs import variants
from sentinode.export.graphs.half import to_half
from sentinode.export.graphs.reference import Reference
from sentinode.formats.bundle import Bundle
from sentinode.gate import Gate
from sentinode.progress import SILENT
from sentinode.serve import Predictor
from sentinode.train import train
from sentinode.train.networks.network import load_run
from tests.made import drawn, rows_of, sentinode, write_folders


def checkpoint_logits(run, pixels):
    with torch.no_grad():
        return load_run(run)[1](torch.from_numpy(pixels.copy())).numpy()


def test_the_bundle_has_every_variant_and_nothing_local(bundle, folders):
    manifest = Bundle.open(bundle).manifest
    assert list(manifest.variants) == ["fp32", "fp16", "int8", "int8-symmetric"]
    for path in bundle.iterdir():
        content = path.read_bytes()
        assert not any(text.encode() in content for text in (str(folders.parent), "site-packages", "network.py"))
    for path in bundle.glob("*.onnx"):
        onnx.checker.check_model(path, full_check=True)


def test_fp32_gives_the_checkpoints_logits(run, predictor):
    pixels, _ = drawn(9, seed=11)
    expected = checkpoint_logits(run, pixels) / predictor.manifest.temperature
    np.testing.assert_allclose(predictor.predict(pixels).logits, expected, atol=1e-3)


def test_the_student_on_a_region_gives_the_scores_of_its_windows(bundle, predictor):
    region = drawn(1, side=160)[0][:, :128]
    stride = predictor.manifest.dense_stride
    windows = np.stack([region[0, y : y + 96, x : x + 96] for y in range(0, 33, stride) for x in range(0, 65, stride)])
    assert 32 % stride == 0
    dense = Reference(onnx.load(bundle / "model.fp32.onnx"), 1)(region)
    np.testing.assert_allclose(dense, predictor.predict(windows).logits, atol=1e-4)


@pytest.mark.slow
def test_views_members_and_threshold_are_inside_the_bundle(run, folders, tmp_path):
    train(folders, second := tmp_path / "second", backbone="student", epochs=1, limit=32, batch_size=8, seed=1)
    bundle = export([run, second], tmp_path / "both", views=8, sensitivity=0.9, precisions=())
    pixels, _ = drawn(3, seed=12)
    views = [np.rot90(side, turn, (1, 2)) for side in (pixels, pixels[:, ::-1]) for turn in range(4)]
    expected = np.mean([checkpoint_logits(member, view) for member in (run, second) for view in views], axis=0)
    valid = open_data(folders).splits["valid"]
    with Predictor(bundle, device="cpu") as predictor:
        np.testing.assert_allclose(predictor.predict(pixels).logits, expected / bundle.manifest.temperature, atol=1e-3)
        assert predictor.predict(valid[valid.labels == 1]).decided.mean() == pytest.approx(0.905, abs=0.0051)
    assert bundle.manifest.dense_stride is None


def test_the_temperature_is_recovered():
    rng = np.random.default_rng(0)
    margin = rng.normal(0, 2, 20000)
    labels = (rng.random(20000) < expit(margin)).astype(int)
    assert fitting.fit_temperature(np.column_stack([0 * margin, 2.5 * margin]), labels) == pytest.approx(2.5, rel=0.05)


def test_other_splits_and_other_bundles_are_refused(run, bundle, tmp_path):
    other = write_folders(tmp_path / "other", *drawn(20, seed=9))
    with pytest.raises(InputError, match="does not give the split"):
        export(run, tmp_path / "a", data=other)
    train(other, tmp_path / "run", backbone="student", epochs=1)
    with pytest.raises(InputError, match="differ in their split"):
        export([run, tmp_path / "run"], tmp_path / "b")
    before = (bundle / "manifest.json").stat().st_mtime_ns
    with pytest.raises(InputError, match="overwrite=True"):
        export(tmp_path / "run", bundle)
    export(run, bundle)
    assert (bundle / "manifest.json").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    "name", ["model.fp32.onnx", "model.int8.onnx", "probes.npy", "model-card.md", "weights.0.safetensors"]
)
def test_a_file_cut_short_is_refused_by_its_hash(bundle, tmp_path, name):
    path = shutil.copytree(bundle, tmp_path / "copy") / name
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{name} does not match"):
        Bundle.open(path.parent)


@pytest.mark.parametrize(
    ("change", "cause"), [({"threshold": 0.1}, "does not match"), ({"format_version": 99}, "Upgrade")]
)
def test_an_edited_or_newer_manifest_is_refused(bundle, tmp_path, change, cause):
    path = shutil.copytree(bundle, tmp_path / "copy") / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        Bundle.open(path.parent)


def rescaled(bundle, layer, factor):
    """The same function, with some channels between two convolutions scaled by `factor`."""
    model = onnx.load(bundle / "model.fp32.onnx")
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    first, second = [node for node in model.graph.node if node.op_type == "Conv"][layer : layer + 2]
    gains = np.ones(constants[first.input[2]].dims[0], np.float32)
    gains[::8] = factor
    for name, gain in (
        (first.input[1], gains[:, None, None, None]),
        (first.input[2], gains),
        (second.input[1], 1 / gains[:, None, None]),
    ):
        constants[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(constants[name]) * gain, name))
    return model


def make(name, model, folders):
    valid = open_data(folders).splits["valid"]
    gate = Gate(Reference(model, 2)(valid.pixels()), valid.labels, 1, 0.5)
    pixels, _ = drawn(32, seed=3)
    return variants.Variants(model, pixels, pixels[:4], 2, SILENT).make(name, gate, valid)


def test_emulation_sees_fp16_overflow(bundle, folders):
    assert "not finite" in make("fp16", rescaled(bundle, 2, 5e4), folders).failure


def test_the_emulation_rounds_as_the_fp16_graph_does(bundle):
    model, (pixels, _) = onnx.load(bundle / "model.fp32.onnx"), drawn(8)
    exact, half, emulated = (
        Reference(each, 1)(pixels) for each in (model, to_half(model), to_half(model, emulated=True))
    )
    # FP16 keeps three digits, and the errors of a few layers add up.
    limit = 0.002 * np.abs(exact).max()
    assert 1e-5 < np.abs(emulated - exact).max() < limit
    np.testing.assert_allclose(half, emulated, atol=limit)


def test_int8_kernels_compute_the_graph_exactly_even_without_vnni(bundle, tmp_path, monkeypatch):
    pixels = np.concatenate([drawn(6)[0], np.full((2, 96, 96, 3), 255, np.uint8)])
    exact = Reference(onnx.load(bundle / "model.int8.onnx"), 1)(pixels)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = pixels
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setenv("SENTINODE_CACHE", str(tmp_path))
    sentinode("predict", bundle, tmp_path / "x.h5", "--device", "cpu", "--precision", "int8", "--out", tmp_path / "s")
    found = [float(row["probability"]) for row in rows_of(tmp_path / "s")]
    np.testing.assert_allclose(logit(found), exact[:, 1] - exact[:, 0], atol=0.01 * np.abs(exact).max())


@pytest.mark.parametrize(("unevenness", "float_layers"), [(200, 0), (1e6, 1)])
def test_uneven_channels_are_evened_out_or_else_their_layer_stays_in_float(bundle, folders, unevenness, float_layers):
    variant = make("int8", rescaled(bundle, 2, unevenness), folders).passed.variant
    assert variant.float_layers == float_layers
    assert variant.gate.agreement >= 0.98
