"""The classifier, from uint8 pixels to logits, and the weights that go into it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from sentinode.data.layouts import PCAM_SIDE
from sentinode.errors import InputError, UsageError
from sentinode.formats.data import DataFacts
from sentinode.formats.run import PUBLISHED_WEIGHTS, Run, TrainSettings
from sentinode.settings import Setting
from sentinode.train.networks.backbones import BACKBONES, backbone_of
from sentinode.train.networks.checkpoints import Checkpoint, run_checkpoint, start_checkpoints
from sentinode.train.networks.hub import hub_file
from sentinode.train.networks.weight_files import load_torchvision_weights


class Network(nn.Module):
    """Resizing if need be, normalisation, a backbone's blocks, global pooling, dropout and a linear head."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        settings: TrainSettings,
        classes: int,
        start_from: Path | None = None,
        patch_size: tuple[int, int] = (PCAM_SIDE, PCAM_SIDE),
    ) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            #: A sequence of our own blocks, or a `TimmBase`.
            self.blocks, features, input_size = _build_base(settings, start_from, patch_size)
            self.head = nn.Linear(features, classes)
        #: The height and width that the base takes, where the patches have others.
        self.resized_to = None if input_size == patch_size else input_size
        backbone = backbone_of(settings.backbone, settings.timm)
        mean = torch.tensor(backbone.mean).view(1, 3, 1, 1)
        std = torch.tensor(backbone.std).view(1, 3, 1, 1)
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)
        self.dropout = settings.dropout
        self._is_timm = settings.timm is not None
        #: How many of the base's first stages never change. Their output can be computed ahead of a step.
        self.frozen_stages = self._freeze(settings)
        #: Networks with the same origin began with the same base, and so agree on the stages that both keep frozen.
        self.origin = settings.model_dump_json(include={"backbone", "timm", "input_size", "weights", "seed"})
        self.train()

    def _freeze(self, settings: TrainSettings) -> int:
        """Freeze all but the blocks to train, and return how many stages that leaves frozen."""
        if settings.train_blocks is None:
            return 0
        if self._is_timm:
            blocks = self.blocks.parameter_blocks()
        else:
            blocks = [list(block.parameters()) for block in self.blocks]
        frozen = len(blocks) - settings.train_blocks
        if frozen < 0:
            raise UsageError(f"{settings.backbone} has {len(blocks)} blocks. Lower {Setting('train_blocks')}.")
        for block in blocks[:frozen]:
            for parameter in block:
                parameter.requires_grad_(False)
        return int(self.blocks.find_frozen_stages()) if self._is_timm else frozen

    def train(self, mode: bool = True) -> "Network":
        """Frozen blocks keep their batch-norm statistics too."""
        super().train(mode)
        for layer in self.blocks.modules():
            trained = [parameter.requires_grad for parameter in layer.parameters()]
            if trained and not any(trained):
                layer.eval()
        return self

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """What is to be trained, for an optimizer whose default is `weight_decay`."""
        if self._is_timm:
            return [*self.blocks.parameter_groups(weight_decay), {"params": list(self.head.parameters())}]
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def forward(self, image: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """[N,H,W,3] pixels from 0 to 255 in, float32 [N,classes] out. Dropout draws from `generator`."""
        return self._logits(self.feature_maps(image), generator)

    def feature_maps(self, image: Tensor) -> Tensor:
        """The base's output for [N,H,W,3] pixels from 0 to 255. timm's bases have pooled it already."""
        maps: Tensor = self.blocks(self._prepared(image))
        return maps

    def through_frozen(self, values: Tensor, done: int = 0) -> Tensor:
        """The last frozen stage's output, from the output of the first `done` stages. With none done, from pixels."""
        if done == self.frozen_stages:
            return values
        # A stage may work in place, and other networks have yet to read these values.
        values = values.clone() if done else self._prepared(values)
        for stage in self._stages()[done : self.frozen_stages]:
            values = stage(values)
        return values

    def from_frozen(self, values: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The logits, from what `through_frozen` gave."""
        if not self.frozen_stages:
            return self.forward(values, generator)
        values = values.clone()
        for stage in self._stages()[self.frozen_stages :]:
            values = stage(values)
        return self._logits(values, generator)

    def _stages(self) -> list[Callable[[Tensor], Tensor]]:
        return list(self.blocks.stages() if self._is_timm else self.blocks)

    def _prepared(self, image: Tensor) -> Tensor:
        # TensorRT takes uint8 only into a cast, so that comes first. The permuted view is channels-last.
        image = image.float().permute(0, 3, 1, 2)
        if self.resized_to is not None:
            image = functional.interpolate(image, self.resized_to, mode="bilinear")
        return image * self.scale + self.shift

    def _logits(self, maps: Tensor, generator: torch.Generator | None) -> Tensor:
        features = maps.float() if self._is_timm else maps.float().mean((2, 3))
        if self.training and self.dropout:
            kept = torch.empty_like(features).bernoulli_(1 - self.dropout, generator=generator)
            features = features * kept / (1 - self.dropout)
        with torch.autocast(maps.device.type, enabled=False):
            logits: Tensor = self.head(features)
        return logits

    def serialised(self) -> bytes:
        """The weights as a safetensors file."""
        return save({name: value.cpu().contiguous() for name, value in self.state_dict().items()})


def _build_base(
    settings: TrainSettings, start_from: Path | None, patch_size: tuple[int, int]
) -> tuple[Any, int, tuple[int, int]]:
    """The base, how many features it gives, and the height and width that it takes."""
    if settings.timm is not None:
        # timm takes a second to import.
        from sentinode.train.networks.timm_base import TimmBase

        timm_base = TimmBase(settings.timm, start_from, patch_size, settings.input_size)
        return timm_base, timm_base.features, timm_base.input_size
    backbone = BACKBONES[settings.backbone]
    base, blocks = backbone.build()
    if start_from is not None:
        load_torchvision_weights(base, start_from, settings.backbone)
    return nn.Sequential(*blocks), backbone.features, patch_size


class Ensemble(nn.Module):
    """The mean logits of every member on every view, over a temperature."""

    def __init__(self, members: Sequence[Network], views: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.views = views
        self.temperature = 1.0
        self.eval()

    def forward(self, image: Tensor) -> Tensor:
        image = image.float()
        if self.views == 8:
            # Each line doubles the batch, which makes all the flips and turns.
            image = torch.cat([image, image.transpose(1, 2)])
            image = torch.cat([image, image.flip(1)])
            image = torch.cat([image, image.flip(2)])
        first, *others = (member(image) for member in self.members)
        logits: Tensor = sum(others, first)
        if self.views > 1:
            logits = logits.reshape(self.views, -1, logits.shape[1]).mean(0)
        return logits / (len(self.members) * self.temperature)


def starting_weights(settings: TrainSettings, given: Path | None = None) -> Path | Checkpoint | None:
    """What to start from: the user's file, run or bundle, the published file (downloaded once), or nothing."""
    if settings.weights not in PUBLISHED_WEIGHTS:
        checkpoints = start_checkpoints(given)
        return checkpoints[0] if checkpoints else given
    hub_id = str(backbone_of(settings.backbone, settings.timm).hub_id)
    if settings.timm is None:
        return hub_file(hub_id, "model.safetensors")
    if settings.timm.hub_file:
        return hub_file(hub_id, settings.timm.hub_file)
    return hub_file(hub_id, "model.safetensors", "pytorch_model.bin")


def starting_network(settings: TrainSettings, facts: DataFacts, start_from: Path | Checkpoint | None) -> Network:
    """A network to train. It keeps a checkpoint's head too, if that is for the same classes."""
    patch_size = facts.height, facts.width
    if not isinstance(start_from, Checkpoint):
        return Network(settings, len(facts.classes), start_from, patch_size)
    network = Network(settings, len(facts.classes), None, patch_size)
    try:
        network.load_state_dict(network.state_dict() | start_from.state(facts))
    except RuntimeError:
        raise InputError(
            f"The weights of {start_from.folder} do not fit {settings.backbone} for patches of {facts.shape}. "
            f"Give it the input size that it had for {start_from.facts.shape}, and the same release of timm."
        ) from None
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
