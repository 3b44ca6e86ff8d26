"""Backbones φ. Each is a plain sequence of layers, so that its Lipschitz bound can be read off layer by layer."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from gaussviz.models.card import Architecture

Shape = tuple[int, int, int]


class Normalise(nn.Module):
    """(images − mean) / std, for each channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int, mean: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full((channels, 1, 1), mean))
        self.register_buffer("std", torch.ones(channels, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Fold(nn.Module):
    """The absolute value of the first half of the channels; the rest pass through.

    This is MaxMin with each pair of channels turned by 45°, a turn that the orthogonal layers on either side
    absorb. It keeps the gradient's length just as MaxMin does, and its backward pass is one multiplication.
    """

    def forward(self, values: Tensor) -> Tensor:
        signs = values.detach().sign()
        signs[:, values.shape[1] // 2 :] = 1
        return values * signs


def lenet(shape: Shape, architecture: Architecture) -> nn.Sequential:
    """The paper's LeNet. At d = 2 it has no last ReLU, which would confine the map to one quadrant."""
    channels, height, width = shape
    layers = OrderedDict[str, nn.Module](
        conv1=nn.Conv2d(channels, 6, 5, padding=2),
        pool1=nn.MaxPool2d(2),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(6, 16, 5),
        pool2=nn.MaxPool2d(2),
        relu2=nn.ReLU(),
        flatten=nn.Flatten(),
        dense1=nn.Linear(16 * (height // 4 - 2) * (width // 4 - 2), 120),
        relu3=nn.ReLU(),
        dense2=nn.Linear(120, architecture.dim),
    )
    if architecture.dim > 2:
        layers["relu4"] = nn.ReLU()
    return nn.Sequential(layers)


def lipschitz(shape: Shape, architecture: Architecture) -> nn.Sequential:
    """Convolutions and dense layers between folds: 1-Lipschitz once training has made each layer orthogonal."""
    channels, *sides = shape
    layers = OrderedDict[str, nn.Module]()
    for number, conv in enumerate(architecture.convolutions, 1):
        layers[f"conv{number}"] = nn.Conv2d(channels, conv.channels, conv.kernel, conv.stride, conv.padding)
        layers[f"conv{number}_fold"] = Fold()
        channels = conv.channels
        sides = [(side + 2 * conv.padding - conv.kernel) // conv.stride + 1 for side in sides]
    layers["flatten"] = nn.Flatten()
    inputs = channels * sides[0] * sides[1]
    for number, width in enumerate(architecture.widths, 1):
        layers[f"dense{number}"] = nn.Linear(inputs, width)
        layers[f"dense{number}_fold"] = Fold()
        inputs = width
    layers[f"dense{len(architecture.widths) + 1}"] = nn.Linear(inputs, architecture.dim)
    return nn.Sequential(layers)


BACKBONES = {"lenet": lenet, "lipschitz": lipschitz}
# Digits sit on a black ground. Left at zero, it matches the zero padding, which would otherwise draw a frame.
INPUT_MEAN = {"lenet": 0.5, "lipschitz": 0.0}
