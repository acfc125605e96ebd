"""What a release stored must open in every later one. Never remake an archive; add one for each new format.

Its patches are noise, and its network's weights are nearly all zero so that it packs small.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from sentinode.data import open_data
from sentinode.errors import InputError
from sentinode.eval.sweep_report import write_sweep_report
from sentinode.export import export
from sentinode.formats.bundle import Manifest
from sentinode.formats.run import Run
from sentinode.formats.sweep import Sweep
from sentinode.serve import Predictor
from sentinode.train import plan_sweep, run_sweep, train
from tests.made import Notes, rows_of


@pytest.fixture(scope="module", params=[1])
def stored(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(root, filter="data")
    return root


def check_scores(bundle, stored, tolerance, **engine):
    with Predictor(bundle, device="cpu", **engine) as predictor:
        logits = predictor.predict(open_data(stored / "data.npz").splits["test"]).logits
    wanted = np.load(stored / "test-logits.npy")
    np.testing.assert_allclose(logits, wanted, atol=tolerance * np.abs(wanted).max())


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("int8", 0.05)])
def test_a_bundle_gives_the_scores_that_it_gave(stored, precision, tolerance):
    check_scores(stored / "bundle", stored, tolerance, precision=precision)


@pytest.mark.slow
def test_a_run_exports_to_the_scores_that_it_gave(stored, tmp_path):
    check_scores(export(stored / "run", tmp_path, data=stored / "data.npz", precisions=()), stored, 1e-3)


def test_a_stopped_run_continues_to_the_end_that_it_had(stored):
    settings = {"backbone": "mobilenet_small", "recipe": "plain", "train_blocks": 0, "epochs": 3, "batch_size": 8}
    settings |= {"lr": 0.1, "stopping": {"watch": "loss"}, "weights": stored / "start.safetensors", "device": "cpu"}
    resumed = train(stored / "data.npz", stored / "stopped-run", progress=(notes := Notes()), **settings).run
    assert "from epoch 3" in notes
    wanted = [epoch.valid_loss for epoch in Run.read(stored / "run").history]
    # Some CPUs train in bfloat16.
    assert [epoch.valid_loss for epoch in resumed.history] == pytest.approx(wanted, rel=0.05)


def test_a_sweep_keeps_its_cells_and_reports_them(stored):
    before = rows_of(stored / "sweep/results.csv")
    plan = plan_sweep(stored / "study.toml")
    run_sweep(plan, stored / "data.npz", stored / "sweep", engines=False, progress=(notes := Notes()))
    assert "0 of 2 cells are to run" in notes
    assert Sweep.read(stored / "sweep").winner().name in write_sweep_report(stored / "sweep").read_text()
    after = rows_of(stored / "sweep/results.csv")
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize(("record", "name"), [(Run, "run"), (Sweep, "sweep"), (Manifest, "bundle")])
def test_a_newer_format_is_refused(stored, tmp_path, record, name):
    file = Path(shutil.copy(stored / name / record.FILE, tmp_path))
    newer = {"format_version": record.newest_version() + 1, "new": 1}
    file.write_text(json.dumps(json.loads(file.read_text()) | newer))
    with pytest.raises(InputError, match="Upgrade Sentinode"):
        record.read(tmp_path)
