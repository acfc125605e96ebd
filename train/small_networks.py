"""Bases that train from scratch: two for 28 to 32 px images, and the student."""

from torch import nn


def _unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: int = 0, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def vgg16() -> list[nn.Module]:
    """VGG16 with batch norm. Pooling rounds up, so that 28 px survives five halvings."""
    blocks: list[nn.Module] = []
    inputs = 3
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        units = [_unit(width if index else inputs, width, padding=1) for index in range(depth)]
        blocks.append(nn.Sequential(*units, nn.MaxPool2d(2, ceil_mode=True)))
        inputs = width
    return blocks


def mobilenet() -> list[nn.Module]:
    """MobileNet (version 1), with a stem that keeps the full resolution."""

    def separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(_unit(inputs, inputs, 3, stride, 1, groups=inputs), _unit(inputs, outputs, 1))

    blocks: list[nn.Module] = [nn.Sequential(_unit(3, 32, padding=1), separable(32, 64))]
    for width, depth in ((128, 2), (256, 2), (512, 6), (1024, 2)):
        rest = [separable(width, width) for _ in range(depth - 1)]
        blocks.append(nn.Sequential(separable(width // 2, width, stride=2), *rest))
    return blocks


def student() -> list[nn.Module]:
    """Seven plain convolutions with no padding and a total stride of 8.

    A 96 px patch leaves a 4 x 4 map, whose cells are centred on the 32 px that the label speaks for.
    """
    return [
        _unit(3, 32, kernel=4, stride=2),
        nn.Sequential(_unit(32, 64, stride=2), _unit(64, 64)),
        nn.Sequential(_unit(64, 128, stride=2), _unit(128, 128)),
        nn.Sequential(_unit(128, 192), _unit(192, 256)),
    ]
