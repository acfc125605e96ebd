"""What `timm/NAME` stands for. A run records the answer, so its network can be built again without the hub."""

import difflib
import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sentinode.errors import InputError, UsageError, some
from sentinode.formats.run import TimmNetwork
from sentinode.formats.stored import explain
from sentinode.settings import Setting
from sentinode.train.networks.hub import hub_file
from sentinode.train.networks.timm_arguments import as_stored

PREFIX = "timm/"
_HUB_PREFIXES = ("hf-hub:", "hf_hub:")
_CONFIG = "config.json"


def describe_timm(backbone: str, weights: Path | None, arguments: dict[str, Any]) -> TimmNetwork:
    """The network that `backbone` names, built with `arguments` besides its own.

    A config.json beside the file `weights`, as in a download from the hub, says how to build and feed them.
    """
    name = backbone.removeprefix(PREFIX)
    local_config = _config_beside(weights)
    if name.startswith(_HUB_PREFIXES):
        repository = name.partition(":")[2]
        described = _from_config(local_config or hub_file(repository, _CONFIG))
        described["hub_id"] = repository
    else:
        described = _from_registry(name)
        if local_config is not None:
            configured = _from_config(local_config)
            if configured["architecture"] != name.partition(".")[0]:
                raise InputError(
                    f"{local_config} says that the weights beside it are for {PREFIX}{configured['architecture']}, "
                    f"not for {backbone}. Name that backbone, or move the weights away from that file."
                )
            described |= configured
    described["arguments"] = described.get("arguments", {}) | as_stored(arguments)
    try:
        return TimmNetwork.model_validate(described)
    except ValidationError as error:
        raise InputError(f"{backbone} is not a network for RGB patches that can be built. {explain(error)}.") from None


def _config_beside(weights: Path | None) -> Path | None:
    """Where `weights` is a link, it lies beside the real file or else, as in the hub's cache, beside the link."""
    if weights is None:
        return None
    places = (weights.resolve().with_name(_CONFIG), weights.with_name(_CONFIG))
    return next((place for place in places if place.is_file()), None)


def _from_registry(name: str) -> dict[str, Any]:
    import timm

    architecture = name.partition(".")[0]
    if ":" in name or "/" in name:
        raise UsageError(
            f"timm has no network {name!r}. For one on the hub, use {PREFIX}hf-hub:OWNER/MODEL. "
            f"For a local one, use {PREFIX}ARCHITECTURE and pass its file as {Setting('weights')}."
        )
    if not timm.is_model(architecture):
        raise _unknown(name, timm.list_models())
    try:
        config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        raise _unknown(name, timm.list_pretrained(f"{architecture}.*")) from None
    return {
        "architecture": f"{architecture}.{config.tag}" if config.tag else architecture,
        "hub_id": config.hf_hub_id,
        "hub_file": config.hf_hub_filename,
        "mean": config.mean,
        "std": config.std,
        "trained_size": config.input_size[1:],
    }


def _unknown(name: str, known: list[str]) -> UsageError:
    similar = difflib.get_close_matches(name, known)
    remedy = f"Did you mean {some(similar)}?" if similar else "timm.list_models() has the names."
    return UsageError(f"timm has no network {name!r}. {remedy}")


def _from_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
        # Older files have everything at the top level.
        training = config.get("pretrained_cfg", config)
        return {
            "architecture": config["architecture"],
            "arguments": dict(config.get("model_args") or {}),
            "mean": training["mean"],
            "std": training["std"],
            "trained_size": training["input_size"][1:],
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not timm's configuration of a network: it needs an architecture, a mean, a std and an "
            "input_size. Name a model that was saved for timm, or move its weights away from that file."
        ) from None
