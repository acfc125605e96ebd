"""A sweep's training rate against PyTorch loops with an albumentations DataLoader, at batch 64.

python benchmarks/training.py DATA [--device cuda]

Each contender trains the paper's recipe for two epochs, and the second is timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

from sentinode.data.splitting.splits import split_data
from sentinode.progress import Progress
from sentinode.train.augmenting.augment import AUGMENTATIONS
from sentinode.train.loop.epochs import fit, one_hot
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.learner import Learner
from sentinode.train.networks.network import Network
from sentinode.train.runs.recipes import RECIPES, resolve
from sentinode.train.runs.single import new_run

BACKBONES = ("vgg16", "inception_v3", "resnet50", "densenet121")
OPTIMIZERS = ("adam", "nag", "adagrad", "rmsprop", "adamax", "nadam")
# The optimizer study on Kaggle's data: 18 cells a backbone, ten epochs of 80% of 220,025 patches.
STUDY_PATCHES_A_BACKBONE = 18 * 10 * 176_020


def settings(backbone, optimizer="adam"):
    return resolve(backbone=backbone, recipe="paper", optimizer=optimizer, lr=1e-5, weights="none", epochs=2)


class SecondEpoch(Progress):
    """Notes when the first epoch's summary is given, and when the second epoch's last step has run."""

    def __init__(self, hardware):
        self.hardware = hardware
        self.started = 0.0
        self.seconds = 0.0

    def note(self, text):
        self.started = time.perf_counter()

    def update(self, task, done, total):
        if task == "Training" and done == total:
            if self.hardware.is_gpu:
                torch.cuda.synchronize()
            self.seconds = time.perf_counter() - self.started


def sweep_rate(options, split, patches):
    hardware = Hardware.choose(options.device)
    targets = one_hot(patches.truth, 2)
    clock = SecondEpoch(hardware)
    with tempfile.TemporaryDirectory() as scratch:
        learners = []
        for optimizer in OPTIMIZERS[: options.cells]:
            run = new_run(settings(options.backbones[0], optimizer), split)
            learners.append(Learner(Path(scratch) / optimizer, run, targets, hardware, start_from=None))
        fit(learners, patches, split.valid.sample(16), hardware, clock)
    assert all(learner.run.status == "finished" for learner in learners)
    return len(learners) * len(patches) / clock.seconds


class Augmented(torch.utils.data.Dataset):
    def __init__(self, patches):
        import albumentations

        self.pixels = patches.pixels()
        self.labels = patches.truth
        self.augment = albumentations.Compose(
            [step for name in RECIPES["paper"]["augmentations"] for step in AUGMENTATIONS[name]()]
        )

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, row):
        return self.augment(image=self.pixels[row])["image"], self.labels[row]


def loop_rate(options, patches, tuned):
    """Patches a second in a plain loop, or in one that is `tuned`: compiled, channels-last and in bfloat16."""
    device = torch.device(options.device)
    on_gpu = device.type != "cpu"
    torch.backends.cudnn.benchmark = True
    parts = Network(settings(options.backbones[0]), 2).to(device)
    layout = torch.channels_last if tuned else torch.contiguous_format
    network = nn.Sequential(parts.blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.5), parts.head)
    network.to(memory_format=layout)
    optimizer = torch.optim.Adam(network.parameters(), 1e-5, fused=tuned or None)
    if tuned:
        network = torch.compile(network)
    workers = min(len(os.sched_getaffinity(0)) - 1, 12) if on_gpu else 0
    loader = torch.utils.data.DataLoader(
        Augmented(patches), 64, shuffle=True, num_workers=workers, persistent_workers=workers > 0, pin_memory=on_gpu
    )
    for _ in range(2):
        started = time.perf_counter()
        for pixels, labels in loader:
            pixels = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2) * parts.scale + parts.shift
            with torch.autocast(device.type, torch.bfloat16, enabled=tuned):
                logits = network(pixels.contiguous(memory_format=layout))
                loss = nn.functional.cross_entropy(logits, labels.to(device, non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        # This waits for the device.
        loss.item()
    return len(patches) / (time.perf_counter() - started)


def contender_rate(options):
    split = split_data(options.data)
    default_count = 256 if options.device == "cpu" else 16384
    patches = split.train.sample(options.count or default_count)
    if options.contender == "sweep":
        return sweep_rate(options, split, patches)
    return loop_rate(options, patches, tuned=options.contender == "tuned")


def rate_in_own_process(backbone, contender):
    """So that our allocator settings and CUDA graphs do not touch the loops."""
    command = [sys.executable, *sys.argv, "--backbones", backbone, "--contender", contender]
    return float(subprocess.check_output(command))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--count", type=int, help="patches an epoch; default: 256 on a CPU, 16,384 on a GPU")
    parser.add_argument("--cells", type=int, default=len(OPTIMIZERS), help="cells in the sweep's pack")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        print(contender_rate(options))
        return
    loops = ["plain"] if options.device == "cpu" else ["plain", "tuned"]
    hours = 0.0
    for backbone in options.backbones:
        ours = rate_in_own_process(backbone, "sweep")
        figures = [f"sweep {ours:,.0f}"]
        for loop in loops:
            theirs = rate_in_own_process(backbone, loop)
            figures.append(f"{loop} loop {theirs:,.0f} ({ours / theirs:.2f}x)")
        print(f"{backbone}, patches/s: {'; '.join(figures)}", flush=True)
        hours += STUDY_PATCHES_A_BACKBONE / ours / 3600
    print(
        f"Projection for these backbones' cells, ten epochs each on Kaggle's data, less validation: {hours:,.1f} hours"
    )


if __name__ == "__main__":
    main()
