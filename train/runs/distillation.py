"""Distillation: the one training loop, with the teachers' probabilities mixed into its targets."""

from pathlib import Path
from typing import Any

from sentinode.progress import SILENT, Progress
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import Models
from sentinode.train.runs.members import check_together, shared_split
from sentinode.train.runs.recipes import resolve, weights_path
from sentinode.train.runs.single import Trained, train_run
from sentinode.train.runs.teachers import read_teachers

_DEFAULTS = {"backbone": "student", "optimizer": "muon", "epochs": 40}


def distill(
    teachers: Models,
    out: str | Path,
    *,
    data: str | Path | None = None,
    groups: str | Path | None = None,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **settings: Any,
) -> Trained:
    """Train a student on the teachers' split. They score each patch as the student sees it, after augmentation."""
    models = read_teachers(teachers)
    check_together(models)
    chosen = _DEFAULTS | {name: value for name, value in settings.items() if value is not None}
    resolved = resolve(**chosen, teachers=[model.weights_sha256 for model in models])
    hardware = Hardware.choose(device, threads, workers, progress)
    split = shared_split(models, data, groups, progress)
    weights = weights_path(settings.get("weights"))
    return train_run(
        Path(out), resolved, split, hardware, weights, teachers=models, overwrite=overwrite, progress=progress
    )
