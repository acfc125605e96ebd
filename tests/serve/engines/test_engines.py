import itertools
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

from sentinode.cli.main import app
from sentinode.engine_options import EngineOptions
from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.formats.bundle import Manifest
from sentinode.gate import Gate
from sentinode.serve import Predictor, compile_bundle
from sentinode.serve.doctor import diagnose
from sentinode.serve.engines.cache import open_engine, plan_for
from sentinode.serve.engines.choice import find_bundle, usable_runtimes
from sentinode.serve.engines.engine import Engine
from sentinode.serve.engines.speeds import best_first
from sentinode.serve.runtimes import openvino
from sentinode.serve.runtimes.interface import Loaded
from sentinode.serve.runtimes.onnxruntime import cuda_provider
from sentinode.serve.runtimes.openvino_input import normalise_before_transposing
from sentinode.serve.slides import scan_slides
from sentinode.system.machine import CacheError
from tests.made import Notes, drawn, write_folders
from tests.made_slides import node, write_slide


def opened(bundle, **options):
    """The variant that was chosen, and what was said."""
    notes = Notes()
    with Predictor(bundle, device="cpu", progress=notes, **options) as predictor:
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
    monkeypatch.setattr("sentinode.serve.compile.dense_sides", lambda manifest: None)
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


def test_a_cache_that_cannot_be_written_costs_a_build_and_names_the_remedy(bundle, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SENTINODE_CACHE", str(tmp_path / "file/cache"))
    variant, notes = opened(bundle)
    assert variant == "int8" and "Set SENTINODE_CACHE" in notes
    assert any("Set SENTINODE_CACHE" in line for line in diagnose().advice)
    with pytest.raises(CacheError, match="Set SENTINODE_CACHE"):
        compile_bundle(bundle, device="cpu")


def with_lanes(monkeypatch, alter):
    """OpenVINO's lanes, with each result passed through `alter(plan, lane number, run number, logits)`."""
    load = openvino.OpenVino.load

    def altered_load(self, plan, engine, kernels):
        loaded, numbers = load(self, plan, engine, kernels), itertools.count()

        def new_lane():
            lane, number, runs = loaded.new_lane(), next(numbers), itertools.count()
            run = lane.run
            lane.run = lambda count: alter(plan, number, next(runs), run(count))
            return lane

        return Loaded(new_lane)

    monkeypatch.setattr(openvino.OpenVino, "load", altered_load)


def wrong_in_the_last_row(logits):
    logits[-1] += 1
    return logits


FAULTS = {
    "the end of a full batch": lambda plan, lane, run, rows: rows == plan.batch_size,
    "an odd batch": lambda plan, lane, run, rows: rows % 2 == 1,
    "the last lane": lambda plan, lane, run, rows: lane == 2,
    "once it has settled": lambda plan, lane, run, rows: run == 2 and rows == plan.batch_size,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_finds_an_engine_that_is_wrong_only_in(fault, bundle, cache, monkeypatch):
    def alter(plan, lane, run, logits):
        return wrong_in_the_last_row(logits) if FAULTS[fault](plan, lane, run, len(logits)) else logits

    monkeypatch.setattr(openvino.OpenVino, "settling_runs", 2)
    with_lanes(monkeypatch, alter)
    with pytest.raises(UnavailableError, match="gives wrong answers"):
        opened(bundle, runtime="openvino", precision="fp32", threads=2, batch_size=18)


@pytest.mark.parametrize("fault", ["a row too many", "the far corner", "the last run's answer"])
def test_the_check_finds_a_dense_engine_that_gives(fault, predictor, cache, monkeypatch):
    first_answers = {}

    def alter(plan, lane, run, logits):
        if fault == "a row too many":
            return np.concatenate([logits, logits[:1]])
        return wrong_in_the_last_row(logits) if fault == "the far corner" else first_answers.setdefault(lane, logits)

    monkeypatch.setattr(openvino.OpenVino, "settling_runs", 1)
    with_lanes(monkeypatch, alter)
    with pytest.raises(UnavailableError, match="gives wrong answers"):
        open_engine(predictor.bundle, "fp32", predictor.engine.runtime, 1, Notes(), 384)


def slow_int8(plan, lane, run, logits):
    time.sleep(0 if plan.exact else 0.1)
    return logits


def test_a_runtime_that_needs_timing_takes_the_fastest_variant_and_remembers(bundle, cache, monkeypatch):
    with_lanes(monkeypatch, slow_int8)
    assert opened(bundle, batch_size=1, threads=1)[0] == "int8"
    monkeypatch.setattr(openvino.OpenVino, "needs_timing", True)
    variant, notes = opened(bundle, batch_size=1, threads=1)
    assert variant == "fp32" and "Timing int8, fp32" in notes
    variant, notes = opened(bundle, batch_size=1, threads=1)
    assert variant == "fp32" and "Timing" not in notes and "Building" not in notes
    assert opened(bundle, batch_size=1, threads=1, precision="int8")[0] == "int8"


@pytest.mark.slow
def test_compile_prints_the_speeds_and_auto_follows_them(bundle, cache, monkeypatch, tmp_path):
    def int8_is_slow_on_patches_and_fp32_on_regions(plan, lane, run, logits):
        time.sleep(0.1 if plan.exact == (plan.windows > 1) else 0)
        return logits

    with_lanes(monkeypatch, int8_is_slow_on_patches_and_fp32_on_regions)
    said = (
        CliRunner()
        .invoke(app, ["compile", str(bundle), *["--device", "cpu", "--batch-size", "1", "--threads", "1"]])
        .output
    )
    assert re.search(r"Dense windows a second.*int8 +openvino \(cpu\) +\d+ +\d.*fp32 +openvino", said, re.DOTALL)
    assert "auto takes fp32 for patches, and int8 for slides" in said
    assert opened(bundle, batch_size=1, threads=1)[0] == "fp32"
    slide, notes = write_slide(tmp_path / "node.tif", node()), Notes()
    scan_slides(bundle, slide, tmp_path / "out", device="cpu", threads=1, progress=notes)
    assert "in int8" in notes and "Building the dense" not in notes


@pytest.mark.parametrize(("int8_rate", "chosen"), [(90, "fp16"), (101, "fp16"), (120, "fp16"), (130, "int8")])
def test_only_a_clear_lead_displaces_the_preferred_variant(int8_rate, chosen):
    assert best_first({"fp16": 100, "int8": int8_rate, "fp32": 50})[0] == chosen


def test_an_engine_that_two_want_at_once_is_built_once(bundle, cache):
    with ThreadPoolExecutor(2) as pool:
        said = list(pool.map(lambda _: opened(bundle)[1], range(2)))
    assert sorted("Building" in notes for notes in said) == [False, True]


def test_a_variant_that_did_not_run_when_timed_is_named_at_every_start(bundle, cache, monkeypatch):
    with_lanes(monkeypatch, lambda plan, lane, run, logits: logits if plan.exact else -logits)
    monkeypatch.setattr(openvino.OpenVino, "needs_timing", True)
    for _ in range(2):
        variant, notes = opened(bundle, batch_size=2, threads=1)
        assert variant == "fp32" and "int8 engine for openvino gives wrong answers" in notes
    assert "Building" not in notes and "`sentinode compile` tries it again" in notes


def test_kernels_that_were_compiled_during_the_check_come_back_from_the_cache(bundle, cache, monkeypatch):
    load, given = openvino.OpenVino.load, []

    def compiling_load(self, plan, engine, kernels):
        given.append(kernels)
        return Loaded(load(self, plan, engine, kernels).new_lane, lambda: b"kernels")

    monkeypatch.setattr(openvino.OpenVino, "load", compiling_load)
    opened(bundle, batch_size=2)
    opened(bundle, batch_size=2)
    assert given == [b"", b"kernels"]


def test_the_lanes_of_a_predictor_that_is_never_closed_are_freed(bundle, monkeypatch):
    closed = []
    predictor = Predictor(bundle, device="cpu", batch_size=2, threads=2)
    with predictor.engine.every_lane() as lanes:
        ours = {id(lane) for lane in lanes}
    monkeypatch.setattr(openvino._Lane, "close", lambda lane: closed.append(id(lane)))
    del predictor, lanes
    assert len(ours) == 3 and ours <= set(closed)


def test_onnx_runtime_keeps_one_shape_when_it_pads_and_tf32_off_only_for_fp32(predictor, cache, monkeypatch):
    runtime = next(usable_runtimes(EngineOptions("onnxruntime", "cpu", threads=1)))
    runtime.pads_batches = True
    sizes, session = set(), runtime._library.InferenceSession
    run = session.run
    monkeypatch.setattr(session, "run", lambda *call: sizes.add(len(call[2]["image"])) or run(*call))
    pixels, _ = drawn(5)
    with open_engine(predictor.bundle, "fp32", runtime, 4, Notes()) as engine:
        np.testing.assert_allclose(engine.logits(pixels), predictor.predict(pixels).logits, atol=1e-3)
    assert sizes == {4}
    plans = (plan_for(predictor.bundle, variant, 4) for variant in ("fp32", "fp16"))
    assert [cuda_provider(0, plan)[1]["use_tf32"] for plan in plans] == [0, 1]


def test_openvino_gives_the_written_graphs_logits_in_parts_and_with_its_input_rewritten():
    shipped = find_bundle("pcam-small")
    runtime = openvino.OpenVino(None, threads=2)
    plan = plan_for(shipped, "int8", batch_size=19)
    pixels, _ = drawn(19 + 3)
    as_written = openvino.shared_core().read_model(plan.graph)
    as_written.reshape(pixels.shape)
    wanted = openvino.shared_core().compile_model(as_written, "CPU", openvino.cpu_config(1))(pixels)[0]
    with Engine(runtime, plan, runtime.build(plan)) as engine:
        np.testing.assert_allclose(engine.logits(pixels), wanted, atol=1e-5)

    normalise_before_transposing(as_written)
    steps = [step.get_type_name() for step in as_written.get_ordered_ops()]
    assert steps.index("Add") < steps.index("Transpose")


def test_too_few_patches_cannot_gate(bundle, tmp_path):
    with pytest.raises(InputError, match="too few"):
        compile_bundle(bundle, write_folders(tmp_path, *drawn(10)))


@pytest.mark.parametrize(
    "runtime", [pytest.param(name, marks=pytest.mark.gpu(name)) for name in ("tensorrt", "onnxruntime")]
)
def test_on_a_gpu_every_variant_passes_the_gate_and_auto_takes_the_fastest(bundle, folders, cache, runtime):
    results = compile_bundle(bundle, folders, runtime=runtime, device="cuda")
    assert len(results) >= 2 and [result.failure for result in results] == [None] * len(results)
    notes = Notes()
    with Predictor(bundle, runtime=runtime, progress=notes) as predictor:
        assert predictor.variant == best_first({each.variant: each.patches_per_s for each in results})[0]
        assert "Building" not in notes and "Timing" not in notes
        keeps_timings = predictor.made_with["engine"].startswith("tensorrt ")
    assert all(result.windows_per_s for result in results)
    assert any(cache.rglob("*.timings")) == keeps_timings


def test_a_signal_is_survived_after_engines_were_freed_out_of_order():
    program = """
import gc, signal
from sentinode.serve import Predictor
first, second = (Predictor("pcam-small", runtime="openvino") for _ in range(2))
del first
gc.collect()
del second
gc.collect()
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
signal.raise_signal(signal.SIGUSR1)
"""
    ended = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout) == (0, "handled\n")
