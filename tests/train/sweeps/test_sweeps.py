import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from sentinode.errors import InputError
from sentinode.eval.sweep_report import write_sweep_report
from sentinode.export import export_each
from sentinode.formats.run import Run
from sentinode.formats.sweep import Sweep
from sentinode.progress import Progress
from sentinode.system.atomic import sole_writer
from sentinode.system.cluster import private_head
from sentinode.system.isolation import call_isolated
from sentinode.train import plan_sweep, run_sweep
from sentinode.train.sweeps import running as sweeps
from sentinode.train.sweeps.pack import run_pack
from tests.made import Notes, command, drawn, rows_of, sentinode, wait_until, write_kaggle, write_pcam

STUDY = """
title = "Mine <script>"
[settings]
backbone = "student"
recipe = "paper"
epochs = 3
[axes.kind]
small-batch = { optimizer = "adam", batch_size = 7 }
large-batch = { optimizer = "nag", batch_size = 24, epochs = 2 }
wild = { optimizer = "sgd", lr = 1e30 }
"""
FROZEN_STUDY = """
[settings]
weights = "none"
recipe = "plain"
epochs = 1
[axes]
backbone = ["student", "timm/test_vit"]
[axes.kind]
probe = { train_blocks = 0, batch_size = 7 }
top = { train_blocks = 1, batch_size = 24 }
slow-top = { train_blocks = 1, lr = 1e-4 }
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    for seed, (split, count) in enumerate({"train": 50, "valid": 20, "test": 20}.items()):
        write_pcam(root / "pcam", split, *drawn(count, seed, side=80))
    (root / "study.toml").write_text(STUDY)
    (root / "frozen.toml").write_text(FROZEN_STUDY)
    return root


@pytest.fixture(autouse=True)
def _in_process(monkeypatch):
    """Spares a start of PyTorch for each pack, and makes chunks that batches must straddle."""
    monkeypatch.setattr(sweeps, "call_isolated", lambda work, job, progress: work(job, progress))
    monkeypatch.setattr("sentinode.train.loop.stream.CHUNK", 16)


def sweep(root, out, only=(), study="study.toml", epochs=None, **options):
    plan = plan_sweep(root / study, only=only, epochs=epochs)
    return run_sweep(plan, root / "pcam", out, device="cpu", **{"engines": False, "threads": 1} | options).sweep


@pytest.fixture(scope="module")
def unbroken(root):
    sweep(root, root / "unbroken")
    return root / "unbroken"


def timeless(folder):
    weights = {path.parent.name: path.read_bytes() for path in folder.glob("runs/*/best.safetensors")}
    return [row | {"seconds_to_converge": ""} for row in rows_of(folder / "results.csv")], weights


def test_a_diverged_cell_is_a_result_and_finished_ones_keep_only_their_weights(unbroken):
    rows = rows_of(unbroken / "results.csv")
    assert [row["status"] for row in rows] == ["finished", "finished", "diverged"]
    assert [row["test_source"] for row in rows] == ["checkpoint", "checkpoint", ""]
    assert not list(unbroken.rglob("resume.pt"))


def test_packed_equals_alone_bit_for_bit(root, unbroken, tmp_path):
    sweep(root, tmp_path, pack=1)
    assert timeless(tmp_path) == timeless(unbroken)


def test_cells_compute_the_frozen_blocks_that_they_share_once_and_learn_as_they_do_alone(root, tmp_path):
    patches_read = []

    def count_first_layer(layer, inputs):
        # Building a timm network tries it on single patches.
        if isinstance(layer, torch.nn.Conv2d) and layer.in_channels == 3 and len(inputs[0]) > 1:
            patches_read.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(count_first_layer):
        sweep(root, tmp_path / "packed", study="frozen.toml")
    # For each backbone: an epoch with its validation, and then the validation and test patches.
    assert sum(patches_read) == 2 * (50 + 20 + 20 + 20)
    sweep(root, tmp_path / "alone", study="frozen.toml", pack=1)
    assert timeless(tmp_path / "alone") == timeless(tmp_path / "packed")


class KillsTheWorker(Progress):
    """Sends SIGKILL to the pack's process, as the kernel does for lack of memory, once an epoch has ended."""

    def __init__(self, processes):
        self.processes = processes

    def note(self, text):
        if ", epoch " in text:
            os.kill(self.processes[-1].pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_cell_whose_process_is_killed_is_lost_alone_and_only_it_runs_again(root, unbroken, tmp_path, monkeypatch):
    asked, processes = [], []

    class Recorded(subprocess.Popen):
        def __enter__(self):
            processes.append(self)
            return self

    def call(work, job, progress):
        asked.append([cell.name for cell in job.cells])
        if len(asked) <= 4 and "small-batch_seed0" in asked[-1]:
            return call_isolated(work, job, KillsTheWorker(processes))
        return work(job, progress)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    monkeypatch.setattr(sweeps, "call_isolated", call)
    outcomes = [cell.outcome for cell in sweep(root, tmp_path).cells]
    assert [outcome.status for outcome in outcomes] == ["failed", "finished", "diverged"]
    assert "was killed" in outcomes[0].reason
    assert Run.read(tmp_path / "runs/small-batch_seed0").history
    sweep(root, tmp_path)
    assert asked[4:] == [["small-batch_seed0"]]
    assert timeless(tmp_path) == timeless(unbroken)


def test_slices_add_up_to_the_whole_study(root, unbroken, tmp_path):
    sweep(root, tmp_path, ["kind=wild"])
    notes = Notes()
    two = sweep(root, tmp_path, ["kind=large-batch"], overwrite=True, progress=notes)
    assert "1 of 2 cells are to run" in notes
    assert two.scaled_down == ("2 of the study's 3 cells", "only kind=large-batch,wild")
    assert sweep(root, tmp_path, ["kind=small-batch"]).scaled_down == ()
    assert timeless(tmp_path) == timeless(unbroken)
    assert "small-batch" in (tmp_path / "report.html").read_text()


def test_an_unfinished_slice_waits_for_its_own_command(root, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "copy")
    (folder / "runs/small-batch_seed0/best.safetensors").unlink()
    cells = sweep(root, folder, ["kind=large-batch"]).cells
    assert [cell.outcome.status for cell in cells] == ["planned", "finished", "diverged"]


def test_finished_cells_are_never_dropped_or_shared(root, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "copy")
    with pytest.raises(InputError, match=r"3 cells of other settings \(epochs\)"):
        sweep(root, folder, only=["kind=wild"], epochs=1)
    with sole_writer(folder), pytest.raises(InputError, match="Another process"):
        sweep(root, folder)
    sweep(root, folder, dry_run=True)
    assert timeless(folder) == timeless(unbroken)


def test_a_wider_dry_run_leaves_the_winner_and_lost_weights_are_trained_again(root, tmp_path):
    only = ["kind=large-batch"]
    finished = sweep(root, tmp_path, only)
    first = timeless(tmp_path)
    sweep(root, tmp_path, dry_run=True)
    assert [row["status"] for row in rows_of(tmp_path / "results.csv")] == ["planned", "finished", "planned"]
    assert Sweep.read(tmp_path).winner() == finished.winner()
    (finished.winner().folder(tmp_path) / "best.safetensors").unlink()
    sweep(root, tmp_path, only)
    assert timeless(tmp_path) == first


def test_kaggle_cells_write_submissions_and_take_test_figures_only_from_pcam(root, tmp_path):
    pixels, labels = drawn(30, seed=7, side=80)
    kaggle = write_kaggle(tmp_path / "kaggle", pixels, labels, pixels[:3] // 2)
    plan = plan_sweep(root / "study.toml", only=["kind=small-batch"], epochs=1)
    out = tmp_path / "out"
    [cell] = run_sweep(plan, kaggle, out).sweep.cells
    assert cell.outcome.test is None
    assert [row["id"] for row in rows_of(cell.folder(out) / "submission.csv")] == ["test0002", "test0001", "test0000"]
    assert "no test labels" in write_sweep_report(out).read_text()
    pixels, labels = drawn(12, seed=8, side=80)
    write_pcam(write_pcam(tmp_path / "pcam", "valid", pixels[:8], labels[:8]), "test", pixels[6:], labels[6:])
    again = run_sweep(plan, kaggle, out, test_data=tmp_path / "pcam", engines=False).sweep
    assert again.test_patches.startswith("12 patches of PCam")
    assert again.cells[0].outcome.test.auc is not None
    assert again.cells[0].outcome.seconds_to_converge == cell.outcome.seconds_to_converge


def test_a_later_slice_keeps_to_the_test_data_or_is_refused(root, tmp_path):
    pixels, labels = drawn(20, seed=7, side=80)
    kaggle = write_kaggle(tmp_path / "kaggle", pixels[:12], labels[:12], pixels[:3] // 2)
    pcam = write_pcam(tmp_path / "pcam", "valid", pixels[12:16], labels[12:16])
    write_pcam(pcam, "test", pixels[16:], labels[16:])

    def add_slice(kind, **options):
        plan = plan_sweep(root / "study.toml", only=[f"kind={kind}"], epochs=1)
        return run_sweep(plan, kaggle, tmp_path / "out", engines=False, threads=1, **options).sweep

    [first] = add_slice("small-batch", test_data=pcam).cells
    both = add_slice("large-batch")
    assert both.cells[0] == first
    assert both.cells[1].outcome.test.auc is not None
    moved = pcam.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="has test figures on 8 patches of PCam"):
        add_slice("wild")
    assert Sweep.read(tmp_path / "out") == both
    assert add_slice("large-batch", test_data=moved).cells == both.cells


@pytest.mark.slow
def test_best_per_exports_each_winner(unbroken, tmp_path):
    bundles = export_each(unbroken, tmp_path, "optimizer", precisions=())
    assert {bundle.folder.name: bundle.manifest.members[0].settings.batch_size for bundle in bundles} == {
        "adam": 7,
        "nag": 24,
    }


@pytest.mark.slow
def test_from_python_too_each_backbones_winner_is_tested_as_an_engine(root, tmp_path):
    plan = plan_sweep(root / "frozen.toml", only=["backbone=timm/test_vit", "kind=probe"])
    swept = run_sweep(plan, root / "pcam", tmp_path, device="cpu")
    assert "fp32 engine" in Sweep.read(tmp_path).winner().outcome.test.source
    assert "fp32 engine" in swept.report.read_text()
    assert (tmp_path / "winners/timm-test_vit/manifest.json").exists()


@pytest.mark.slow
def test_a_killed_sweep_ends_as_an_unbroken_one_with_its_winner_on_an_engine(root, unbroken, tmp_path):
    arguments = ["sweep", root / "study.toml", root / "pcam", "--out", tmp_path, "--threads", 1, "--device", "cpu"]
    with subprocess.Popen(command(*arguments)) as process:
        wait_until(lambda: list(tmp_path.glob("runs/*/resume.pt")), 300)
        process.kill()
    assert {row["status"] for row in rows_of(tmp_path / "results.csv")} == {"planned"}
    sentinode(*arguments, "--no-engines")
    assert timeless(tmp_path) == timeless(unbroken)
    assert "openvino fp32 engine" in sentinode(*arguments)
    page = (tmp_path / "report.html").read_text()
    assert "fp32 engine" in page and "Mine &lt;script&gt;" in page and "<script" not in page


@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_worker_gives_the_same_results(root, unbroken, tmp_path, monkeypatch):
    out, stalled = tmp_path / "sweep", tmp_path / "stalled"
    stalled.mkdir()

    class StallOnce(Progress):
        """Holds one run after its first epoch, and names its node, so that the node is lost in mid-run."""

        def note(self, text):
            import ray

            if text.startswith("small-batch_seed0, epoch 1") and not any(stalled.iterdir()):
                (stalled / ray.get_runtime_context().get_node_id()).touch()
                time.sleep(300)

    def lose_the_stalled_node():
        wait_until(lambda: any(stalled.iterdir()), 300)
        [node] = [node for node in nodes if (stalled / node.node_id).exists()]
        cluster.remove_node(node, allow_graceful=False)
        return Run.read(out / "runs/small-batch_seed0")

    monkeypatch.setattr(sweeps, "run_pack", lambda pack, _: run_pack(pack, StallOnce()))
    with private_head():
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "object_store_memory": 10**8})
    try:
        nodes = [cluster.add_node(num_cpus=1, object_store_memory=10**8) for _ in range(2)]
        with ThreadPoolExecutor(1) as pool:
            lost = pool.submit(lose_the_stalled_node)
            sweep(root, out, pack=1, cluster=cluster.address)
    finally:
        cluster.shutdown()
    assert lost.result().status == "running"
    assert timeless(out) == timeless(unbroken)


@pytest.mark.slow
def test_a_local_ray_cluster(root, unbroken, tmp_path):
    sweep(root, tmp_path, cluster="local")
    assert timeless(tmp_path) == timeless(unbroken)
