"""Distillation: the one training loop, with the teachers' opinions mixed into its targets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentinode.arrays import Floats
from sentinode.data import PatchSet
from sentinode.progress import SILENT, Progress
from sentinode.scores import probabilities
from sentinode.train.hardware import Hardware
from sentinode.train.members import load_members, split_of
from sentinode.train.network import Ensemble
from sentinode.train.recipes import resolve, weights_file
from sentinode.train.runs import Trained, train_run

# Teachers are nearly certain of patches that they trained on. Softening brings out which of those are hard.
_TEMPERATURE = 2.0
_TEACHERS_SHARE = 0.7
_DEFAULTS = {"backbone": "student", "optimizer": "muon", "epochs": 40}


def distill(
    teachers: str | Path | Sequence[str | Path],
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
    """Train a student on the teachers' split. They score each patch once, unaugmented."""
    runs, networks = load_members(teachers)
    chosen = _DEFAULTS | {name: value for name, value in settings.items() if value is not None}
    resolved = resolve(**chosen, teachers=[run.weights_sha256 for run in runs])
    hardware = Hardware.choose(device, threads, workers)
    split = split_of(runs[0], data, groups, progress)

    def soften(patches: PatchSet, targets: Floats) -> Floats:
        ensemble = Ensemble(networks, views=1)
        hardware.place(ensemble)
        [logits] = hardware.logits([ensemble], patches, "Asking the teachers", progress)
        mixed = _TEACHERS_SHARE * probabilities(logits / _TEMPERATURE) + (1 - _TEACHERS_SHARE) * targets
        return mixed.astype(np.float32)

    weights = weights_file(settings.get("weights"))
    return train_run(Path(out), resolved, split, hardware, weights, overwrite, progress, soften)
