"""Reading a file of weights, without running any code that it holds."""

import pickle
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sentinode.errors import InputError, some

_PICKLED = (".pt", ".pth", ".bin", ".ckpt", ".tar", ".torch")


def read_weights(path: Path) -> dict[str, Tensor]:
    """The state dict in a safetensors or PyTorch file."""
    try:
        pickled = any(name.suffix.lower() in _PICKLED for name in (path, path.resolve()))
        content = torch.load(path, map_location="cpu", weights_only=True) if pickled else load_file(path)
    except (SafetensorError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError):
        content = None
    # Training scripts keep the weights under one of these names, beside their optimizer's state.
    for name in ("state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(name), dict):
            content = content[name]
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a safetensors file or a plain PyTorch state dict.")
    # Training on several GPUs puts `module.` before every name.
    return {str(key).removeprefix("module."): value for key, value in content.items() if isinstance(value, Tensor)}


def load_torchvision_weights(base: nn.Module, path: Path, name: str) -> None:
    """Give the base of the backbone `name` all its weights from `path`, where they have torchvision's names."""
    # torchvision's DenseNet file still spells `norm1` as `norm.1`.
    old_spelling = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12])")
    given = {old_spelling.sub(r"\1\2", key): value for key, value in read_weights(path).items()}
    wrong = missing_or_misshapen(base, given)
    if wrong:
        raise InputError(f"{path} does not fit torchvision's {name}: it lacks or misshapes {some(wrong, 3)}.")
    load_matching(base, given)


def missing_or_misshapen(network: nn.Module, given: dict[str, Tensor]) -> list[str]:
    """The names of the weights that `network` needs, and that `given` lacks or has in another shape."""
    return [key for key, value in _needed(network).items() if key not in given or given[key].shape != value.shape]


def load_matching(network: nn.Module, given: dict[str, Tensor]) -> None:
    """Load the weights that `network` needs. `given` may have more, such as a classifier's."""
    network.load_state_dict({key: given[key] for key in _needed(network)}, strict=False)


def _needed(network: nn.Module) -> dict[str, Tensor]:
    """Published files often lack batch norm's counters."""
    return {key: value for key, value in network.state_dict().items() if not key.endswith("batches_tracked")}
