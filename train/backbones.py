"""The table of backbones. A row builds the convolutional base as a list of blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from torch import nn
from torchvision import models

from sentinode.train import small_networks

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_HALF = (0.5, 0.5, 0.5)

#: The module whose state-dict keys match the published weights, and its blocks from input to output.
Base = tuple[nn.Module, list[nn.Module]]


@dataclass(frozen=True)
class Backbone:
    """How to build a base, and what it expects of its input."""

    build: Callable[[], Base]
    features: int
    hub_id: str | None = None
    min_side: int = 8
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD
    #: A safe peak rate for AdamW and Muon.
    adamw_lr: float = 1e-3
    #: The total stride, if the base has no padding, so that it can scan a region in one pass.
    dense_stride: int | None = None


def _vgg16() -> Base:
    # The classifier's 120 million parameters are never built.
    features = models.vgg.make_layers(models.vgg.cfgs["D"])
    for layer in features:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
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
    return net, [layers[:4], layers[4:6], layers[6:8], layers[8:10], nn.Sequential(*layers[10:], nn.ReLU())]


def _inception_v3() -> Base:
    net = models.inception_v3(aux_logits=False, init_weights=False)
    del net.fc
    layers = dict(net.named_children())
    groups = (("Conv2d", "maxpool"), ("Mixed_5",), ("Mixed_6",), ("Mixed_7",))
    return net, [nn.Sequential(*(layers[name] for name in layers if name.startswith(group))) for group in groups]


def _resnet18_small() -> Base:
    net = models.resnet18()
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return _resnet(net)


def _of_blocks(blocks: Callable[[], list[nn.Module]]) -> Callable[[], Base]:
    def build() -> Base:
        built = blocks()
        return nn.Sequential(*built), built

    return build


BACKBONES = {
    "vgg16": Backbone(_vgg16, 512, "timm/vgg16.tv_in1k", min_side=32, adamw_lr=1e-4),
    "inception_v3": Backbone(_inception_v3, 2048, "timm/inception_v3.tv_in1k", 75, _HALF, _HALF, 5e-4),
    "resnet50": Backbone(lambda: _resnet(models.resnet50()), 2048, "timm/resnet50.tv_in1k", adamw_lr=3e-4),
    "densenet121": Backbone(_densenet121, 1024, "timm/densenet121.tv_in1k", min_side=29, adamw_lr=5e-4),
    "resnet18": Backbone(lambda: _resnet(models.resnet18()), 512, "timm/resnet18.a1_in1k"),
    "resnet18_small": Backbone(_resnet18_small, 512),
    "vgg16_small": Backbone(_of_blocks(small_networks.vgg16), 512),
    "mobilenet_small": Backbone(_of_blocks(small_networks.mobilenet), 1024),
    "student": Backbone(_of_blocks(small_networks.student), 224, min_side=80, adamw_lr=3e-3, dense_stride=16),
    "student_wide": Backbone(_of_blocks(small_networks.wide_student), 320, min_side=80, adamw_lr=3e-3, dense_stride=16),
}
