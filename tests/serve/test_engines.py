import shutil

import pytest

from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.formats.bundle import Manifest
from sentinode.gate import Gate
from sentinode.serve import Predictor, compile_bundle
from sentinode.serve.runtimes import openvino
from tests.made import Notes, drawn, write_folders


def opened(bundle, **options):
    """The variant that was chosen, and what was said."""
    with Predictor(bundle, device="cpu", progress=(notes := Notes()), **options) as predictor:
        return predictor.variant, notes


def test_auto_on_a_cpu_is_openvino_int8_and_is_built_once(bundle, cache):
    variant, notes = opened(bundle)
    assert variant == "int8" and "Running on openvino (cpu) in int8" in notes and "Building" in notes
    assert "Building" not in opened(bundle)[1]
    assert not list(bundle.glob("*.engine"))


def test_a_cut_off_or_foreign_engine_is_rebuilt(bundle, cache, monkeypatch):
    opened(bundle)
    [path] = cache.rglob("*.engine")
    path.write_bytes(path.read_bytes()[:-10])
    assert "Building" in opened(bundle)[1]
    monkeypatch.setattr(openvino, "cpu_identity", lambda: "another CPU")
    assert "Building" in opened(bundle)[1]


def test_an_engine_that_fails_its_check_gives_way_only_under_auto(bundle, cache, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    manifest = Manifest.read(copy)
    int8 = manifest.variants["int8"]
    wrong = int8.model_copy(update={"probe_logits": tuple(row[::-1] for row in int8.probe_logits)})
    manifest.model_copy(update={"variants": manifest.variants | {"int8": wrong}}).sealed().write(copy)
    variant, notes = opened(copy)
    assert variant == "fp32" and "gives wrong answers" in notes
    with pytest.raises(UnavailableError, match="gives wrong answers"):
        opened(copy, runtime="openvino", precision="int8")
    assert not list(cache.rglob("*int8*"))


def test_what_is_asked_for_by_name_never_falls_back(bundle):
    for runtime in ("tensorrt", "onnxruntime", "auto"):
        with pytest.raises(UnavailableError, match="cannot run on cuda"):
            Predictor(bundle, runtime=runtime, device="cuda:99")
    with pytest.raises(UsageError, match="does not run on cuda"):
        Predictor(bundle, runtime="openvino", device="cuda")


def test_a_variant_that_fails_a_sites_gate_is_barred_until_it_passes(bundle, folders, cache, monkeypatch):
    judge = Gate.judge
    with monkeypatch.context() as patched:
        patched.setattr(
            Gate, "judge", lambda self, logits, exact: judge(self, logits if exact else -logits, exact=exact)
        )
        int8, fp32 = compile_bundle(bundle, folders, device="cpu")
    assert "of AUC" in int8.failure and fp32.figures.patches == 200
    assert opened(bundle)[0] == opened(bundle, runtime="onnxruntime")[0] == "fp32"
    with pytest.raises(UnavailableError, match="this site's patches"):
        opened(bundle, precision="int8")
    assert not any(result.failure for result in compile_bundle(bundle, folders, device="cpu"))
    assert opened(bundle)[0] == "int8"


def test_too_few_patches_cannot_gate(bundle, tmp_path):
    with pytest.raises(InputError, match="too few"):
        compile_bundle(bundle, write_folders(tmp_path, *drawn(10)))


@pytest.mark.gpu("tensorrt")
def test_auto_on_a_gpu_is_tensorrt_and_passes_the_gate_there(bundle, folders, cache):
    results = compile_bundle(bundle, folders)
    assert [(result.runtime, result.failure) for result in results] == [("tensorrt", None)] * 3
