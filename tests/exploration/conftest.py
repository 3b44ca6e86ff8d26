import pytest
import torch
from torch import nn

import gaussviz
from gaussviz.listener import SILENT
from gaussviz.models.foreign.last_layer import linear_layer


class Digits(nn.Module):
    """A shipped network's features, which tell all ten digits apart, under a last layer for only 0 to 3."""

    def __init__(self, trained, images, labels):
        super().__init__()
        self.normalise, self.backbone = trained.normalise, trained.backbone
        means = torch.stack([trained.embed_all(images[labels == k]).mean(dim=0) for k in range(4)])
        self.last = linear_layer(means / 10, -means.square().sum(dim=1) / 20)

    def forward(self, images):
        return self.last(self.backbone(self.normalise(images)))


@pytest.fixture(scope="session")
def by_digit(digits):
    images, labels = digits
    return [images[labels == k] for k in range(10)]


@pytest.fixture(scope="session")
def network(by_digit, digits):
    return Digits(gaussviz.load("mnist-softmax"), *digits)


@pytest.fixture
def adopted(network, by_digit, models_folder):
    """It knows the first 60 of each of 0 to 3."""
    data = torch.cat([images[:60] for images in by_digit[:4]]), torch.arange(4).repeat_interleave(60)
    return gaussviz.adopt(network, data, name="four", listener=SILENT)
