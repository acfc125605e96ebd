"""Recipes, which are named sets of defaults, and the resolving of a user's choices into settings."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from sentinode.errors import InputError, UsageError, check_choice
from sentinode.formats.bundle import bundle_folder
from sentinode.formats.run import BEST_WEIGHTS, PUBLISHED_WEIGHTS, Run, TimmNetwork, TrainSettings
from sentinode.formats.stored import explain
from sentinode.settings import Setting
from sentinode.system.atomic import sha256_of
from sentinode.train.augmenting.augment import AUGMENTATIONS, COMPOSITES
from sentinode.train.loop.optimizers import OPTIMIZERS
from sentinode.train.networks.backbones import BACKBONES, Backbone, backbone_of
from sentinode.train.networks.checkpoints import Checkpoint, read_checkpoints
from sentinode.train.networks.timm_arguments import as_stored
from sentinode.train.networks.timm_names import PREFIX, describe_timm

_DEFAULT_BACKBONE = "resnet18"
#: The augmentations of `robust`: those that move a patch, and those that imitate other scanners and stains.
GEOMETRY = ("turns", "centred_warp")
SCANNERS = ("wide_stain", "colour", "defocus", "sharpen", "noise", "jpeg")
_ROBUST = {
    "optimizer": "adamw",
    "augmentations": (*GEOMETRY, *SCANNERS),
    "schedule": "cosine",
    "warmup_epochs": 0.25,
    "average_weights": True,
    "stopping": {"watch": "auc"},
}
# A network that has already learned the task needs smaller steps than one that has not.
_FURTHER_RATE_FACTOR = 0.1
# With all of a timm network frozen, there is nothing for a high rate to spoil.
_PROBE_RATE = 1e-3

RECIPES: dict[str, dict[str, Any]] = {
    "robust": _ROBUST,
    "whole-slide": _ROBUST | {"augmentations": (*GEOMETRY, "light_paste", "artefacts", "blurred_normals", *SCANNERS)},
    "paper": {"optimizer": "adam", "augmentations": ("flips", "paper_warp"), "dropout": 0.5},
    "small-image": {"optimizer": "momentum", "augmentations": ("mirror", "small_warp")},
    "plain": {"optimizer": "momentum", "augmentations": ()},
}


class _Chosen(BaseModel, extra="allow"):
    """The choices that are looked at before `TrainSettings` can check the rest."""

    recipe: str = ""
    backbone: str = ""
    backbone_args: dict[str, Any] = Field(default_factory=dict)
    optimizer: str = ""
    weights: str | Path = ""
    augmentations: tuple[str, ...] = ()
    stopping: dict[str, Any] = Field(default_factory=dict)


def resolve(**chosen: Any) -> TrainSettings:
    """Complete settings from some of `TrainSettings`' fields. None means default."""
    try:
        chosen = _Chosen.model_validate(_given(chosen)).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise UsageError(f"Invalid setting. {explain(error)}.") from None
    values = _with_recipe(chosen)
    path = weights_path(values.get("weights"))
    start = _only_checkpoint(path) if path and path.is_dir() else None
    if start is not None:
        _keep_network_of(start, values)
    values.setdefault("backbone", _DEFAULT_BACKBONE)
    values["timm"] = _timm_network(values, values.pop("backbone_args", {}), start or path)

    backbone = backbone_of(values["backbone"], values["timm"])
    values.setdefault("lr", _default_rate(values, backbone, is_further_training=start is not None))
    values.setdefault("weight_decay", OPTIMIZERS[values["optimizer"]].weight_decay)
    if start is not None:
        values["weights"] = start.weights_sha256
    elif path is not None:
        values["weights"] = sha256_of(path)
    else:
        values["weights"] = _published_or_none(values, backbone)
    return TrainSettings.checked(**values)


def _with_recipe(chosen: dict[str, Any]) -> dict[str, Any]:
    """The user's choices, with their recipe's defaults for the rest."""
    name = chosen.get("recipe", "robust")
    check_choice("recipe", name, RECIPES)
    recipe = RECIPES[name]
    values = {"recipe": name} | recipe | chosen
    stopping = _given(chosen.get("stopping", {}))
    # LRBS watches accuracy, as its paper does, under any recipe.
    if stopping.get("rule") != "lrbs":
        stopping = recipe.get("stopping", {}) | stopping
    values["stopping"] = stopping
    check_choice("optimizer", values["optimizer"], OPTIMIZERS)
    for augmentation in values["augmentations"]:
        check_choice("augmentation", augmentation, [*AUGMENTATIONS, *COMPOSITES])
    return values


def _keep_network_of(start: Checkpoint, values: dict[str, Any]) -> None:
    """Put into `values` the backbone and the input size of the model to start from."""
    backbone = values.setdefault("backbone", start.settings.backbone)
    if backbone != start.settings.backbone:
        raise UsageError(f"{start.folder} holds weights for {start.settings.backbone}, not for {backbone}.")
    if start.settings.input_size:
        values.setdefault("input_size", start.settings.input_size)


def _default_rate(values: dict[str, Any], backbone: Backbone, *, is_further_training: bool) -> float:
    rate = OPTIMIZERS[values["optimizer"]].lr
    if rate is None:
        is_timm_probe = values["timm"] is not None and values.get("train_blocks") == 0
        rate = _PROBE_RATE if is_timm_probe else backbone.adamw_lr
    return rate * _FURTHER_RATE_FACTOR if is_further_training else rate


def _published_or_none(values: dict[str, Any], backbone: Backbone) -> str:
    """What a run records as its `weights`, where they are no file of the user's."""
    is_timm = values["timm"] is not None
    default = "pretrained" if backbone.hub_id or is_timm else "none"
    if values.get("weights", default) == "none":
        return "none"
    if not backbone.hub_id:
        raise UsageError(
            f"{values['backbone']} has no published weights. Pass {Setting('weights', 'none')}, or a file."
        )
    return "pretrained" if is_timm else "imagenet"


def _timm_network(
    values: dict[str, Any], arguments: dict[str, Any], start: Checkpoint | Path | None
) -> TimmNetwork | None:
    """What the chosen backbone stands for, unless it is one of our own."""
    if not values["backbone"].startswith(PREFIX):
        check_choice("backbone", values["backbone"], [*BACKBONES, f"{PREFIX}NAME"])
        if arguments or "input_size" in values:
            raise UsageError(f"An input size and backbone arguments are for {PREFIX}NAME, not {values['backbone']}.")
        return None
    if not isinstance(start, Checkpoint):
        return describe_timm(values["backbone"], start, arguments)
    network = start.settings.timm
    if network and any(item not in network.arguments.items() for item in as_stored(arguments).items()):
        raise UsageError(f"{start.folder} was built with other backbone arguments, which it keeps. Leave them out.")
    return network


def weights_path(weights: str | Path | None) -> Path | None:
    """The file, run or bundle that a `weights` choice names, if it names one."""
    if weights is None or weights in (*PUBLISHED_WEIGHTS, "none"):
        return None
    path = bundle_folder(weights)
    if not path.exists():
        raise InputError(
            f"{weights} does not exist. Give {Setting('weights')} a file, a run, a bundle, pretrained or none."
        )
    real = path.resolve()
    # A run's own file means the run, whose record says what the weights are.
    if real.name == BEST_WEIGHTS and Run.is_in(real.parent):
        return real.parent
    # In the hub's cache, only the link has the file's name, and its config.json beside it.
    return real if real.is_dir() else path.absolute()


def _only_checkpoint(folder: Path) -> Checkpoint:
    checkpoints = read_checkpoints(folder)
    if len(checkpoints) > 1:
        raise UsageError(f"{folder} averages {len(checkpoints)} networks, and training starts from one. Name its run.")
    return checkpoints[0]


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
