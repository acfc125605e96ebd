"""Bases that train from scratch: two for 28 to 32 px images, and the student."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


def _conv_unit(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 0, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def vgg16() -> list[nn.Module]:
    """VGG16 with batch norm. Pooling rounds up, so that 28 px survives five halvings."""
    blocks: list[nn.Module] = []
    inputs = 3
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        units = [_conv_unit(inputs, width, padding=1)]
        units += [_conv_unit(width, width, padding=1) for _ in range(depth - 1)]
        blocks.append(nn.Sequential(*units, nn.MaxPool2d(2, ceil_mode=True)))
        inputs = width
    return blocks


def mobilenet() -> list[nn.Module]:
    """MobileNet (version 1), with a stem that keeps the full resolution."""

    def separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        depthwise = _conv_unit(inputs, inputs, stride=stride, padding=1, groups=inputs)
        pointwise = _conv_unit(inputs, outputs, kernel=1)
        return nn.Sequential(depthwise, pointwise)

    blocks: list[nn.Module] = [nn.Sequential(_conv_unit(3, 32, padding=1), separable(32, 64))]
    for width, depth in ((128, 2), (256, 2), (512, 6), (1024, 2)):
        rest = [separable(width, width) for _ in range(depth - 1)]
        blocks.append(nn.Sequential(separable(width // 2, width, stride=2), *rest))
    return blocks


class _Turned(nn.Module):
    """Makes a layer's filters from a quarter as many, each in its four turns (Cohen and Welling, 2016)."""

    def __init__(self, reads_pixels: bool) -> None:
        super().__init__()
        self.reads_pixels = reads_pixels

    def forward(self, free: Tensor) -> Tensor:
        if free.ndim == 1:
            return free.repeat(4)
        # Turning a deeper layer's input also moves each of its channels on to the next turn's quarter.
        quarter = 0 if self.reads_pixels else free.shape[1] // 4
        return torch.cat([free.roll(turn * quarter, 1).rot90(turn, (2, 3)) for turn in range(4)])

    def right_inverse(self, whole: Tensor) -> Tensor:
        return whole[: len(whole) // 4].clone()


def student(widths: tuple[int, int, int, int, int] = (48, 64, 128, 160, 224)) -> list[nn.Module]:
    """Seven plain convolutions with no padding and a total stride of 16.

    A 96 px patch leaves a 2 x 2 map, whose cells are centred on the 32 px that the label speaks for. Tissue has
    no up or down, so filters are tied across turns while they train, and each patch teaches all four.
    """
    stem, second, third, fourth, last = widths
    blocks: list[nn.Module] = [
        _conv_unit(3, stem, kernel=4, stride=2),
        nn.Sequential(_conv_unit(stem, second, stride=2), _conv_unit(second, second)),
        nn.Sequential(_conv_unit(second, third, stride=2), _conv_unit(third, third)),
        nn.Sequential(_conv_unit(third, fourth), _conv_unit(fourth, last, kernel=4, stride=2)),
    ]
    # Lists, because tying a weight changes its layer's modules and parameters.
    for layer in list(nn.ModuleList(blocks).modules()):
        for name, parameter in list(layer.named_parameters(recurse=False)):
            reads_pixels = parameter.ndim == 4 and parameter.shape[1] == 3
            parametrize.register_parametrization(layer, name, _Turned(reads_pixels))
    return blocks


def wide_student() -> list[nn.Module]:
    """The student at about one and a half times the width, and twice the work: a teacher for it."""
    return student(widths=(64, 96, 192, 256, 320))
