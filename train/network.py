"""The classifier, from uint8 pixels to logits, and the weights that go into it."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.utils import parametrize

from sentinode.errors import InputError, UnavailableError, UsageError, some
from sentinode.formats.data import DataFacts
from sentinode.formats.run import Run, TrainSettings
from sentinode.train.backbones import BACKBONES
from sentinode.train.checkpoints import Checkpoint, read_checkpoints, run_checkpoint


class Network(nn.Module):
    """Normalisation, a backbone's blocks, global average pooling, dropout and a linear head."""

    scale: Tensor
    shift: Tensor

    def __init__(self, settings: TrainSettings, classes: int, start_from: Path | None = None) -> None:
        super().__init__()
        backbone = BACKBONES[settings.backbone]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            base, blocks = backbone.build()
            self.blocks = nn.Sequential(*blocks)
            self.head = nn.Linear(backbone.features, classes)
        if start_from is not None:
            _load_base(base, start_from, settings.backbone)
        mean, std = (torch.tensor(values).view(1, 3, 1, 1) for values in (backbone.mean, backbone.std))
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)
        self.dropout = settings.dropout
        self.frozen = 0 if settings.train_blocks is None else len(blocks) - settings.train_blocks
        if self.frozen < 0:
            raise UsageError(f"{settings.backbone} has {len(blocks)} blocks; --train-blocks cannot be more.")
        self.blocks[: self.frozen].requires_grad_(False)

    def train(self, mode: bool = True) -> "Network":
        """Frozen blocks keep their batch-norm statistics too."""
        super().train(mode)
        self.blocks[: self.frozen].eval()
        return self

    def feature_maps(self, image: Tensor) -> Tensor:
        """The last block's output for [N,H,W,3] pixels from 0 to 255."""
        # TensorRT takes uint8 only into a cast, so that comes first. The permuted view is channels-last.
        maps: Tensor = self.blocks(image.float().permute(0, 3, 1, 2) * self.scale + self.shift)
        return maps

    def forward(self, image: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """[N,H,W,3] pixels from 0 to 255 in, float32 [N,classes] out. Dropout draws from `generator`."""
        features = self.feature_maps(image).float().mean((2, 3))
        if self.training and self.dropout:
            kept = torch.empty_like(features).bernoulli_(1 - self.dropout, generator=generator)
            features = features * kept / (1 - self.dropout)
        with torch.autocast(image.device.type, enabled=False):
            logits: Tensor = self.head(features)
        return logits

    def serialised(self) -> bytes:
        """The weights as a safetensors file."""
        return save({name: value.cpu().contiguous() for name, value in self.state_dict().items()})


class Ensemble(nn.Module):
    """The mean logits of every member on every view, over a temperature."""

    def __init__(self, members: Sequence[Network], views: int) -> None:
        super().__init__()
        self.members, self.views, self.temperature = nn.ModuleList(members), views, 1.0
        self.eval()

    def forward(self, image: Tensor) -> Tensor:
        image = image.float()
        if self.views == 8:
            image = torch.cat([image, image.transpose(1, 2)])
            image = torch.cat([image, image.flip(1)])
            image = torch.cat([image, image.flip(2)])
        first, *others = (member(image) for member in self.members)
        logits: Tensor = sum(others, first)
        if self.views > 1:
            logits = logits.reshape(self.views, -1, logits.shape[1]).mean(0)
        return logits / (len(self.members) * self.temperature)


def starting_weights(settings: TrainSettings, given: Path | None = None) -> Path | Checkpoint | None:
    """What to start from: the user's file, run or bundle, ImageNet's file (downloaded once), or nothing."""
    if settings.weights != "imagenet":
        return given if given is None or given.is_file() else read_checkpoints(given)[0]
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    hub_id = str(BACKBONES[settings.backbone].hub_id)
    if isinstance(cached := try_to_load_from_cache(hub_id, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(hub_id, "model.safetensors"))
    except (OSError, RuntimeError) as error:
        raise UnavailableError(
            f"The ImageNet weights {hub_id} could not be downloaded ({type(error).__name__}). "
            "Fetch its model.safetensors elsewhere and pass it with --weights."
        ) from None


def _load_base(base: nn.Module, path: Path, name: str) -> None:
    try:
        pickled = path.suffix in (".pt", ".pth", ".bin")
        given = torch.load(path, map_location="cpu", weights_only=True) if pickled else load_file(path)
    except (SafetensorError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError):
        given = None
    if not isinstance(given, dict):
        raise InputError(f"{path} is not a safetensors file or a plain PyTorch state dict.")
    # torchvision's DenseNet file still spells `norm1` as `norm.1`.
    given = {re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", key): value for key, value in given.items()}
    wanted = {key: value for key, value in base.state_dict().items() if not key.endswith("batches_tracked")}
    if wrong := [key for key, value in wanted.items() if key not in given or given[key].shape != value.shape]:
        raise InputError(f"{path} does not fit torchvision's {name}: it lacks or misshapes {some(wrong, 3)}.")
    base.load_state_dict({key: given[key] for key in wanted}, strict=False)


def starting_network(settings: TrainSettings, facts: DataFacts, start_from: Path | Checkpoint | None) -> Network:
    """A network to train. It keeps a checkpoint's head too, if that is for the same classes."""
    if not isinstance(start_from, Checkpoint):
        return Network(settings, len(facts.classes), start_from)
    network = Network(settings, len(facts.classes))
    network.load_state_dict(network.state_dict() | start_from.state(facts))
    return network


def scoring_network(checkpoint: Checkpoint, facts: DataFacts | None = None) -> Network:
    """A checkpoint's network, ready to score or export. Its outputs are in the order of `facts`' classes."""
    network = starting_network(checkpoint.settings, facts or checkpoint.facts, checkpoint)
    # Weights that were tied for training become plain ones.
    for layer in list(network.modules()):
        for name in list(getattr(layer, "parametrizations", ())):
            parametrize.remove_parametrizations(layer, name)
    return network.eval()


def load_run(folder: Path) -> tuple[Run, Network]:
    """A run's record, and its best epoch's network ready to score."""
    checkpoint = run_checkpoint(folder)
    assert isinstance(checkpoint.record, Run)
    return checkpoint.record, scoring_network(checkpoint)
