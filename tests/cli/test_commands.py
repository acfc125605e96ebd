import json
import os
import subprocess
import sys

import pytest
from PIL import Image

from tests.made import drawn, rows_of, sentinode


def imported_by(*arguments):
    script = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from sentinode.cli.main import main; main()"
    )
    ended = subprocess.run(
        [sys.executable, "-P", "-c", script, *map(str, arguments)], capture_output=True, text=True, check=True
    )
    return set(ended.stdout.split())


def test_help_and_scoring_import_only_what_they_need(bundle, folders, tmp_path):
    assert not imported_by("--help") & {"numpy", "pydantic", "openvino", "torch", "rich"}
    scoring = imported_by("predict", bundle, folders / "test", "--out", tmp_path / "s.csv", "--device", "cpu")
    assert "openvino" in scoring
    assert not scoring & {"torch", "onnx", "sklearn", "matplotlib", "h5py", "scipy"}


def test_refused_inputs_are_listed_as_text_and_give_exit_code_3(bundle, tmp_path):
    Image.fromarray(drawn(1)[0][0]).save(tmp_path / "good.png")
    (tmp_path / "bad\n\x1b[31m[red].png").touch()
    said = sentinode("predict", bundle, tmp_path, "--out", tmp_path / "s.csv", code=3)
    assert r"bad\n\x1b[31m[red].png is empty." in said
    assert [row["id"] for row in rows_of(tmp_path / "s.csv")] == ["good"]


def test_mistakes_get_one_message_and_their_exit_code(bundle, folders, tmp_path):
    assert "is not a bundle" in sentinode("predict", tmp_path, folders, code=1)
    assert "Choose from: auto, fp32" in sentinode("predict", bundle, folders, "--precision", "fp64", code=2)
    assert "in no known layout" in sentinode("data", "inspect", tmp_path, code=1)
    assert "Unknown data set" in sentinode("data", "fetch", "imagenet", "--out", tmp_path, code=2)
    (tmp_path / "file").touch()
    assert "Error:" in sentinode("predict", bundle, folders, "--out", tmp_path / "file/s.csv", code=1)


def test_inspect_and_doctor(folders):
    assert "120 (50.0%)" in sentinode("data", "inspect", folders)
    assert "OpenVINO" in sentinode("doctor")


def test_telemetry_is_off_before_any_library_loads():
    script = "import sentinode, os; print(*(os.environ[name] for name in os.sys.argv[1:]))"
    names = ["ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "NO_ALBUMENTATIONS_UPDATE"]
    environment = {name: value for name, value in os.environ.items() if name not in names}
    assert subprocess.check_output([sys.executable, "-P", "-c", script, *names], env=environment).split() == [b"1"] * 3


def test_bench_writes_a_table_json_and_a_plot(bundle, tmp_path):
    request = ["--runtime", "openvino", "--precision", "int8", "--batch-size", 8, "--seconds", 0.05, "--repeats", 1]
    assert "End to end /s" in sentinode("bench", bundle, "--out", tmp_path / "bench.json", *request)
    [row] = json.loads((tmp_path / "bench.json").read_text())["rows"]
    [rates] = row["batches"]
    assert (row["variant"], rates["batch_size"]) == ("int8", 8) and abs(row["auc_change"]) <= 0.002
    assert (
        0 < row["latency_p50_ms"] <= row["latency_p99_ms"] and rates["end_to_end"]["low"] > 0 < rates["peak_memory_mb"]
    )
    assert Image.open(tmp_path / "bench.png").width > 500


@pytest.mark.slow
def test_the_demo_on_real_patches_ends_in_a_submission_and_a_report(real_data, tmp_path):
    said = sentinode("demo", "--data", real_data / "kaggle", "--out", tmp_path)
    assert said.splitlines()[-1] == f"Report: {tmp_path / 'eval/report.html'}"
    assert json.loads((tmp_path / "eval/metrics.json").read_text())["auc"] > 0.8
    assert len(rows_of(tmp_path / "submission.csv")) == 300
