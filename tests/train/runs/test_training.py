import os
import shutil
import stat

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file, save_file
from sklearn.metrics import log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sentinode.data import open_data
from sentinode.errors import InputError, UsageError
from sentinode.formats.run import Run
from sentinode.logits import probabilities
from sentinode.progress import Progress
from sentinode.system.atomic import sha256_of
from sentinode.train import distill, train
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.optimizers import OPTIMIZERS
from sentinode.train.loop.step import Step
from sentinode.train.networks.network import Network, load_run
from sentinode.train.runs.recipes import resolve
from tests.made import drawn, write_folders, write_medmnist, write_pcam

SMALL = {"backbone": "student", "batch_size": 8, "device": "cpu", "threads": 1}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """25 training patches, so that batches of 8 leave one over."""
    root = tmp_path_factory.mktemp("data")
    return write_pcam(write_pcam(root, "train", *drawn(25, side=80)), "valid", *drawn(8, seed=1, side=80))


def result(folder):
    run = Run.read(folder)
    return (
        run.status,
        [epoch.model_dump(exclude={"seconds"}) for epoch in run.history],
        (folder / "best.safetensors").read_bytes(),
    )


def logged(folder, tag):
    """The steps and values that TensorBoard reads."""
    events = EventAccumulator(str(folder)).Reload().Scalars(tag)
    return [event.step for event in events], [event.value for event in events]


def test_it_learns_and_keeps_the_best_epoch(run, folders):
    record, network = load_run(run)
    assert record.best.valid_auc > 0.95
    assert record.best.valid_loss == min(epoch.valid_loss for epoch in record.history)
    valid = open_data(folders).splits["valid"]
    hardware = Hardware.choose()
    hardware.place(network)
    [logits] = hardware.logits([network], valid)
    assert log_loss(valid.labels, probabilities(logits)) == pytest.approx(record.best.valid_loss, abs=1e-4)
    assert not (run / "resume.pt").exists()


class Killed(BaseException):
    pass


def test_a_kill_at_every_write_resumes_to_the_unbroken_result(data, tmp_path, monkeypatch):
    settings = SMALL | {
        "epochs": 4,
        "dropout": 0.5,
        "lr": 0.05,
        "stopping": {"rule": "lrbs", "patience": 1, "min_patience": 1},
    }
    history = train(data, tmp_path / "unbroken", **settings).run.history
    assert history[-1].batch_size > 8
    assert history[-1].steps - history[-2].steps < history[0].steps
    # A stride of 1 would never get past the first write; these two between them hit every kind.
    for stride in (2, 3):
        kills = 0
        while True:
            allowed = iter(range(stride + 1))

            def fsync(file, allowed=allowed):
                # Each write also syncs its folder.
                if stat.S_ISREG(os.fstat(file).st_mode) and next(allowed, None) is None:
                    raise Killed

            monkeypatch.setattr(os, "fsync", fsync)
            try:
                train(data, tmp_path / str(stride), **settings)
                break
            except Killed:
                kills += 1
        assert kills >= 2
        assert result(tmp_path / str(stride)) == result(tmp_path / "unbroken")
        steps, losses = logged(tmp_path / str(stride), "valid/loss")
        assert (steps, losses) == ([1, 2, 3, 4], pytest.approx([epoch.valid_loss for epoch in history]))


class LastUpdates(Progress):
    def __init__(self):
        self.share_done = {}

    def update(self, task, done, total):
        self.share_done[task] = done / total


def test_by_default_a_run_that_gains_nothing_stops_early(data, tmp_path):
    # A frozen base and a rate of almost nothing leave every epoch's AUC the same.
    idle = SMALL | {"train_blocks": 0, "lr": 1e-30, "augmentations": []}
    progress = LastUpdates()
    assert len(train(data, tmp_path / "default", progress=progress, **idle).run.history) == 4
    assert progress.share_done["Training"] == 1
    # Release 0.1.0 stored a patience of 10, and its runs are still their commands'.
    begun = train(data, tmp_path / "begun", **idle, epochs=5, stopping={"patience": 10}).run
    assert len(begun.history) == 5
    assert train(data, tmp_path / "begun", **idle, epochs=5).run == begun
    with pytest.raises(InputError, match="differs in: stopping"):
        train(data, tmp_path / "begun", **idle, epochs=5, stopping={"patience": 3})


def test_a_last_lone_patch_trains_on_inception(data, tmp_path):
    run = train(data, tmp_path, **SMALL | {"backbone": "inception_v3", "weights": "none", "epochs": 1}).run
    assert (run.status, run.history[0].steps) == ("finished", 3)


def test_divergence_is_a_status(data, tmp_path):
    assert train(data, tmp_path, **SMALL, optimizer="sgd", lr=1e30, epochs=3).run.status == "diverged"
    assert Run.read(tmp_path).status == "diverged"


def test_another_run_is_kept_unless_overwritten_and_the_users_files_always(data, tmp_path):
    kept = train(data, tmp_path, **SMALL, epochs=1).run
    (tmp_path / "notes.txt").write_text("mine")
    first = result(tmp_path)
    with pytest.raises(InputError, match="differs in: seed"):
        train(data, tmp_path, **SMALL, epochs=1, seed=1)
    with pytest.raises(UsageError, match="4 blocks"):
        train(data, tmp_path, **SMALL, epochs=1, train_blocks=9, overwrite=True)
    assert train(data, tmp_path, **SMALL, epochs=1, overwrite=True).run.history == kept.history
    assert result(tmp_path) == first
    train(data, tmp_path, **SMALL, epochs=1, seed=1, overwrite=True)
    assert result(tmp_path) != first
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_run_begun_under_the_narrower_robust_recipe_is_still_its_commands(data, tmp_path):
    narrow = ("turns", "centred_warp", "stain", "colour", "blur", "jpeg")
    begun = train(data, tmp_path, **SMALL, epochs=1, augmentations=narrow).run
    assert train(data, tmp_path, **SMALL, epochs=1).run == begun


def test_the_whole_slide_recipe_needs_two_classes(tmp_path):
    data = write_medmnist(tmp_path / "m.npz", classes=3)
    with pytest.raises(UsageError, match="needs two classes"):
        train(data, tmp_path / "run", backbone="mobilenet_small", recipe="whole-slide")


def test_changed_weights_are_kept_unless_overwritten(data, tmp_path):
    data = shutil.copytree(data, tmp_path / os.fsdecode(b"M\xfcller"))
    out = tmp_path / "run"
    train(data, out, **SMALL, epochs=1)
    first = result(out)
    (out / "best.safetensors").write_text("error 404")
    with pytest.raises(InputError, match="has changed"):
        train(data, out, **SMALL, epochs=1)
    with pytest.raises(InputError, match="plain PyTorch state dict"):
        train(data, tmp_path / "other", weights=shutil.copy(out / "best.safetensors", tmp_path / "weights.pth"))
    train(data, out, **SMALL, epochs=1, overwrite=True)
    assert result(out) == first


def test_frozen_blocks_keep_their_given_weights_and_statistics(tmp_path):
    given = torchvision.models.resnet18().state_dict()
    file = tmp_path / "weights.safetensors"
    save_file(given, file)
    path = write_medmnist(tmp_path / "m.npz")
    train(path, tmp_path / "run", backbone="resnet18", weights=file, train_blocks=1, epochs=1, batch_size=20)
    kept = load_file(tmp_path / "run/best.safetensors")
    for name in ("0.conv1.weight", "0.bn1.running_mean"):
        assert torch.equal(kept[f"blocks.3.{name}"], given[f"layer3.{name}"])
        assert not torch.equal(kept[f"blocks.4.{name}"], given[f"layer4.{name}"])
    with pytest.raises(InputError, match="does not fit torchvision's resnet50"):
        train(path, tmp_path / "other", backbone="resnet50", weights=file)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("vgg16", 14_714_688), ("inception_v3", 21_785_568), ("resnet50", 23_508_032), ("densenet121", 6_953_856)],
)
def test_bases_have_the_published_sizes(name, parameters):
    assert sum(each.numel() for each in Network(resolve(backbone=name), 2).blocks.parameters()) == parameters


def test_the_student_learns_from_its_teacher(run, folders, tmp_path):
    settings = {"epochs": 3, "limit": 96, "batch_size": 8, "augmentations": [], "stopping": {"watch": "loss"}}
    # A teacher that says the opposite of every label.
    teacher = shutil.copytree(run, tmp_path / "teacher")
    state = load_file(teacher / "best.safetensors")
    state["head.weight"] *= -8
    state["head.bias"] *= -8
    save_file(state, teacher / "best.safetensors")
    sha256 = sha256_of(teacher / "best.safetensors")
    Run.read(teacher).model_copy(update={"weights_sha256": sha256}).write(teacher)
    student = distill(teacher, tmp_path / "student", threads=1, **settings).run
    assert student.settings.teachers == (sha256,)
    assert student.history[-1].valid_auc < 0.3
    other = write_folders(tmp_path / "other", *drawn(20, seed=9))
    with pytest.raises(InputError, match="does not give the split"):
        distill(teacher, tmp_path / "refused", data=other)


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_captured_steps_equal_eager_ones(optimizer):
    hardware = Hardware.choose("cuda").exact()
    settings = resolve(backbone="student", optimizer=optimizer, dropout=0.5)
    pixels, labels = drawn(16)
    pixels, targets = torch.from_numpy(pixels).cuda(), torch.eye(2)[labels].cuda()
    losses = []
    for captured in (False, True):
        network = Network(settings, 2)
        hardware.place(network)
        step = Step(network, settings, hardware)
        step.generator.manual_seed(0)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for number, size in enumerate([8] * 6 + [5] + [8] * 2 + [16] * 6):
                step(pixels[:size], targets[:size], 1e-3 / (1 + number), usual_size=captured and size != 5)
            losses.append(float(step.loss_sum))
    np.testing.assert_allclose(losses[1], losses[0], rtol=1e-2)


def test_the_students_filters_stay_tied_across_turns_and_load_as_plain_ones(run):
    record, network = load_run(run)
    assert sum(each.numel() for each in network.parameters()) == pytest.approx(1e6, rel=0.1)
    untrained = Network(record.settings, 2)
    assert not torch.allclose(network.blocks[0][0].weight, untrained.blocks[0][0].weight, atol=1e-3)
    # Running statistics are not tied, and would hide whether the filters are.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_running_stats()
    pixels = torch.from_numpy(drawn(2)[0])
    upright = network.feature_maps(pixels).mean((2, 3))
    turned = network.feature_maps(pixels.rot90(1, (1, 2))).mean((2, 3))
    # A turn moves each of the 224 features on by a quarter.
    error = min((upright.roll(shift, 1) - turned).abs().max() for shift in (56, -56))
    assert error < 1e-3 * (upright - turned).abs().max()
