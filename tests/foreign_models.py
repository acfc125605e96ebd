"""Small classifiers as other people train and export them."""

import warnings

import numpy as np
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalised(pixels, mean=MEAN, std=STD):
    """float [N,3,H,W] for uint8 [N,H,W,3]."""
    return torch.from_numpy((pixels / 255 - np.array(mean)) / np.array(std)).float().permute(0, 3, 1, 2)


def small_resnet(outputs=2):
    stem = [nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*stem, BasicBlock(16, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, outputs))


def trained(network, pixels, labels, steps=60, rate=5e-3):
    images, targets = normalised(pixels), torch.from_numpy(labels)
    optimizer = torch.optim.Adam(network.parameters(), rate)
    for rows in np.random.default_rng(0).integers(0, len(pixels), (steps, 32)):
        loss = nn.functional.cross_entropy(network(images[rows]), targets[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return network.eval()


class Around(nn.Module):
    """`after(network(before(images)))`."""

    def __init__(self, network, before=lambda images: images, after=lambda logits: logits):
        super().__init__()
        self.network, self.before, self.after = network, before, after

    def forward(self, images):
        return self.after(self.network(self.before(images)))


def write_onnx(network, path, shape=(1, 3, 96, 96), **options):
    """With PyTorch's older exporter, which is quick, unless `dynamo`. The batch is fixed unless `options` free it."""
    with warnings.catch_warnings(action="ignore"):
        options = {"dynamo": False, "input_names": ["input"], "verbose": False} | options
        torch.onnx.export(network.eval(), (torch.zeros(shape),), path, **options)
    return path
