"""The table of our own backbones. Each row builds a convolutional base as a list of blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from torch import nn
from torchvision import models

from sentinode.formats.run import TimmNetwork
from sentinode.train.networks import small as small_networks

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_HALF = (0.5, 0.5, 0.5)
_TIMM_CNN_RATE = 3e-4
# Pretrained transformers lose what they know at a CNN's rate.
_TIMM_TRANSFORMER_RATE = 3e-5

#: The module whose state-dict keys match the published weights, and its blocks from input to output.
Base = tuple[nn.Module, list[nn.Module]]


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """Where a base's weights are, and what it expects of its input and its training."""

    hub_id: str | None = None
    min_side: int = 8
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD
    #: A safe peak rate for AdamW and Muon.
    adamw_lr: float = 1e-3
    #: The total stride, if the base has no padding, so that it can scan a region in one pass.
    dense_stride: int | None = None


@dataclass(frozen=True)
class OwnBackbone(Backbone):
    """A backbone that we build ourselves."""

    build: Callable[[], Base]
    features: int


def _vgg16() -> Base:
    # The classifier's 120 million parameters are never built.
    features = models.vgg.make_layers(models.vgg.cfgs["D"])
    for layer in features:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    # Each block ends with a pooling layer.
    edges = (0, 5, 10, 17, 24, 31)
    blocks = [features[start:stop] for start, stop in pairwise(edges)]
    return nn.ModuleDict({"features": features}), blocks


def _resnet(net: models.ResNet) -> Base:
    del net.fc
    stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    return net, [stem, net.layer1, net.layer2, net.layer3, net.layer4]


def _densenet121() -> Base:
    net = models.densenet121()
    del net.classifier
    layers = net.features
    stem = layers[:4]
    # A dense block with the transition after it. The last has a norm instead, and lacks the ReLU of `forward`.
    dense_blocks = [layers[4:6], layers[6:8], layers[8:10], nn.Sequential(*layers[10:], nn.ReLU())]
    return net, [stem, *dense_blocks]


def _inception_v3() -> Base:
    net = models.inception_v3(aux_logits=False, init_weights=False)
    del net.fc
    blocks: list[nn.Module] = []
    for prefixes in (("Conv2d", "maxpool"), ("Mixed_5",), ("Mixed_6",), ("Mixed_7",)):
        layers = [layer for name, layer in net.named_children() if name.startswith(prefixes)]
        blocks.append(nn.Sequential(*layers))
    return net, blocks


def _resnet18_small() -> Base:
    net = models.resnet18()
    net.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    net.maxpool = nn.Identity()
    return _resnet(net)


def _from_blocks(blocks: Callable[[], list[nn.Module]]) -> Callable[[], Base]:
    def build() -> Base:
        built = blocks()
        return nn.Sequential(*built), built

    return build


BACKBONES = {
    "vgg16": OwnBackbone(_vgg16, 512, hub_id="timm/vgg16.tv_in1k", min_side=32, adamw_lr=1e-4),
    "inception_v3": OwnBackbone(
        _inception_v3, 2048, hub_id="timm/inception_v3.tv_in1k", min_side=75, mean=_HALF, std=_HALF, adamw_lr=5e-4
    ),
    "resnet50": OwnBackbone(lambda: _resnet(models.resnet50()), 2048, hub_id="timm/resnet50.tv_in1k", adamw_lr=3e-4),
    "densenet121": OwnBackbone(_densenet121, 1024, hub_id="timm/densenet121.tv_in1k", min_side=29, adamw_lr=5e-4),
    "resnet18": OwnBackbone(lambda: _resnet(models.resnet18()), 512, hub_id="timm/resnet18.a1_in1k"),
    "resnet18_small": OwnBackbone(_resnet18_small, 512),
    "vgg16_small": OwnBackbone(_from_blocks(small_networks.vgg16), 512),
    "mobilenet_small": OwnBackbone(_from_blocks(small_networks.mobilenet), 1024),
    "student": OwnBackbone(_from_blocks(small_networks.student), 224, min_side=80, adamw_lr=3e-3, dense_stride=16),
    "student_wide": OwnBackbone(
        _from_blocks(small_networks.wide_student), 320, min_side=80, adamw_lr=3e-3, dense_stride=16
    ),
}


def backbone_of(name: str, network: TimmNetwork | None) -> Backbone:
    """The row of one of our own backbones. Given `network`, a row for that one of timm's."""
    if network is None:
        return BACKBONES[name]
    import timm

    # timm marks no network as a transformer, but nearly all that have a fixed input size are one.
    config = timm.get_pretrained_cfg(network.architecture.partition(".")[0])
    rate = _TIMM_TRANSFORMER_RATE if config and config.fixed_input_size else _TIMM_CNN_RATE
    return Backbone(hub_id=network.hub_id, min_side=1, mean=network.mean, std=network.std, adamw_lr=rate)
