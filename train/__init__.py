"""Training: one run, its folds, a distillation, or a study's sweep. Needs the `train` extra."""

from sentinode.errors import require

require("train,cpu", "torch", "torchvision", "albumentations", "safetensors", "huggingface_hub", "timm", "tensorboard")

from sentinode.train.runs.distillation import distill  # noqa: E402
from sentinode.train.runs.folds import train_folds  # noqa: E402
from sentinode.train.runs.single import train  # noqa: E402
from sentinode.train.sweeps.running import run_sweep  # noqa: E402
from sentinode.train.sweeps.study import plan_sweep  # noqa: E402

__all__ = ["distill", "plan_sweep", "run_sweep", "train", "train_folds"]
